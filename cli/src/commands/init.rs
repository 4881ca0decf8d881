use std::collections::HashSet;
use std::path::Path;

use serde_json::json;
use tidemark_core::definition::{Connection, Engine, SyncStrategy};
use tidemark_core::names::{free_name, lake_name};
use tidemark_core::{Error, Result};
use tidemark_jobs::commands::remote::RemoteRequest;
use tidemark_jobs::commands::survey::{Recommendation, Survey, survey};

use super::apply::check_deployable;
use crate::output::{Output, count, printable};
use crate::session::{connect_to_stack, databases};

/// With a `stack`, the database is read through that.
pub async fn init(
    url: &str,
    secret: Option<String>,
    stack: Option<&str>,
    path: &Path,
    force: bool,
    output: Output,
) -> Result<bool> {
    if path.exists() && !force {
        return Err(
            Error::invalid(format!("{} exists", path.display())).remedy("Name another file with -c, or add --force.")
        );
    }
    let connection = Connection::new("database", url, Path::new(""))?;
    let survey: Survey = match stack {
        Some(name) => {
            check_deployable(&connection)
                .map_err(|error| error.remedy("Use --secret for a password, or add --here."))?;
            RemoteRequest::Survey { url: url.to_owned(), secret: secret.clone() }
                .carry_out(&connect_to_stack(name).await?.1, None)
                .await?
        }
        None => survey(&databases(), url, secret.as_deref()).await?,
    };
    let source = source_name(&connection);
    let variable = connection.password().map(|_| format!("{}_URL", source.to_uppercase()));
    let written_url = match (&variable, &connection.engine) {
        (Some(variable), _) => format!("${{{variable}}}"),
        (_, Engine::Sqlite(file)) if path.parent() != Some(Path::new("")) => {
            value(&format!("sqlite:{}", std::path::absolute(file).unwrap_or_else(|_| file.clone()).display()))
        }
        _ => value(url),
    };
    let secret =
        secret.map_or_else(|| format!("# secret: tidemark/{source}"), |name| format!("secret: {}", value(&name)));
    let mut text = format!(
        "# Run `tidemark check` to see what each table's strategy cannot see, and `tidemark run` to load.\n\
         lake: ./lake  # for runs on this machine; a stack uses its own bucket\n\
         sources:\n  {}:\n    url: {written_url}\n    \
         {secret}  # on a stack, the password comes from Secrets Manager\n    \
         # timezone: UTC  # of times that have no zone; until it is set, such cursors read up to a day again\n    \
         schedule: rate(15 minutes)\n    tables:\n",
        scalar(&source)
    );

    let relations = survey.iter().map(|(relation, _)| relation.as_str()).collect();
    let mut entries = HashSet::new();
    let mut tables = Vec::new();
    for (relation, recommendation) in &survey {
        let entry = free_name(lake_name(relation), relation, &relations, &mut entries);
        match recommendation {
            Ok(recommendation) => {
                text += &table_entry(&entry, relation, recommendation);
                tables.push(json!({"name": format!("{source}.{entry}"), "strategy": recommendation.strategy}));
            }
            Err(error) => text += &format!("      # {entry} is left out: {error}\n"),
        }
    }
    if tables.is_empty() {
        return Err(
            Error::stopped("the database has no table that this user can read").remedy("Grant it SELECT on some.")
        );
    }
    std::fs::write(path, text).map_err(|error| Error::stopped(format!("cannot write {}: {error}", path.display())))?;

    output.line(format!("Wrote {} with {}.", path.display(), count(tables.len() as u64, "table")));
    if let Some(variable) = &variable {
        output.line(format!(
            "The URL holds a password, so the file reads it from the environment: export {variable}=URL"
        ));
    }
    output.line("Next: tidemark check");
    output.object(&json!({"path": path.display().to_string(), "url_variable": variable, "tables": tables}));
    Ok(true)
}

fn source_name(connection: &Connection) -> String {
    let name = match &connection.engine {
        Engine::Sqlite(file) => file.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        _ => connection.database().unwrap_or_default(),
    };
    // It also names an environment variable, which cannot start with a digit.
    if name.starts_with(char::is_alphabetic) { lake_name(&name) } else { "db".to_owned() }
}

fn table_entry(entry: &str, relation: &str, recommendation: &Recommendation) -> String {
    let list = |names: &[String]| names.iter().map(|name| scalar(name)).collect::<Vec<_>>().join(", ");
    let mut keys = Vec::new();
    if entry != relation {
        keys.push(format!("table: {}", value(relation)));
    }
    keys.push(match recommendation.strategy {
        SyncStrategy::Cursor => format!("cursor: [{}]", list(&recommendation.cursor)),
        strategy => format!("strategy: {}", strategy.name()),
    });
    if !recommendation.has_key {
        keys.push("# key: [...]  # it has no primary key".to_owned());
    } else if !recommendation.strategy.traits().sees_deletes {
        keys.push("find_deletes: rate(1 day)".to_owned());
    }
    keys.extend(["verify: rate(1 day)", "repair: true"].map(str::to_owned));
    let keys: String = keys.iter().map(|key| format!("        {key}\n")).collect();
    format!("      # {}\n      {}:\n{keys}", printable(&recommendation.reason), scalar(entry))
}

/// Quoted, unless YAML is sure to read it as the same text.
fn scalar(text: &str) -> String {
    let is_word = text.starts_with(char::is_alphabetic) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_special = ["null", "true", "false", "nan", "inf", "infinity"].contains(&text.to_lowercase().as_str());
    if is_word && !is_special { text.to_owned() } else { json!(text).to_string() }
}

/// For a key in whose value variables are expanded.
fn value(text: &str) -> String {
    scalar(&text.replace("${", "$${"))
}
