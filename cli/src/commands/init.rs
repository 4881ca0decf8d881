use std::collections::HashSet;
use std::path::Path;

use serde_json::json;
use tidemark_core::definition::{Connection, Engine, NamePattern};
use tidemark_core::inventory::ListedTable;
use tidemark_core::names::{free_name, lake_name};
use tidemark_core::{Error, Result};
use tidemark_jobs::commands::remote::RemoteRequest;
use tidemark_jobs::commands::survey::{Recommendation, Survey, survey};

use crate::deployable::check_deployable;
use crate::output::{Output, count, printable, shared};
use crate::session::{connect_to_stack, databases};

const MOST_SCHEMAS_NAMED: usize = 8;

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
         schedule: rate(15 minutes)\n",
        scalar(&source)
    );

    text += &include_and_exclude(&survey);
    let (settings, tables) = table_settings(&survey);
    text += &settings;
    let tables: Vec<_> = tables
        .iter()
        .map(|(entry, it)| json!({"name": format!("{source}.{entry}"), "strategy": it.strategy}))
        .collect();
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

fn include_and_exclude(survey: &Survey) -> String {
    let mut schemas: Vec<&str> =
        survey.iter().filter(|(_, it)| it.is_ok()).map(|(table, _)| table.schema.as_str()).collect();
    schemas.sort_unstable();
    schemas.dedup();
    let include: Vec<String> = match schemas.len() {
        ..=MOST_SCHEMAS_NAMED => {
            schemas.iter().map(|schema| scalar(&format!("{}.*", NamePattern::escape(schema)))).collect()
        }
        _ => vec![scalar("*")],
    };
    let mut text =
        format!("    include: [{}]  # a new table that matches is loaded by the next run\n", include.join(", "));

    let is_included =
        |table: &ListedTable| schemas.len() > MOST_SCHEMAS_NAMED || schemas.contains(&table.schema.as_str());
    let unreadable = survey
        .iter()
        .filter(|(table, _)| is_included(table))
        .filter_map(|(table, it)| Some((table, it.as_ref().err()?)));
    let exclude: String = unreadable
        .map(|(table, error)| {
            format!("      - {}  # {}\n", scalar(&NamePattern::escape(&table.full_name())), printable(error))
        })
        .collect();
    if !exclude.is_empty() {
        text += &format!("    exclude:\n{exclude}");
    }
    text
}

/// The keys `defaults` and `tables`, and each table's name in the lake.
fn table_settings(survey: &Survey) -> (String, Vec<(String, &Recommendation)>) {
    let readable: Vec<(&ListedTable, &Recommendation)> =
        survey.iter().filter_map(|(table, it)| Some((table, it.as_ref().ok()?))).collect();
    // New tables get the defaults too, and must not be only appended to for that.
    let mut usual =
        shared(readable.iter().filter(|(_, it)| !appends(it)).map(|(table, it)| (table.relation.as_str(), keys(it))));
    usual.reverse();
    let defaults = usual.into_iter().max_by_key(|(_, tables)| tables.len()).map(|(keys, _)| keys).unwrap_or_default();
    let checking = ["verify: rate(1 day)", "repair: true"].map(str::to_owned);
    let mut text = format!("    defaults: {{{}}}\n", [&defaults[..], &checking].concat().join(", "));

    let relations = readable.iter().map(|(table, _)| table.relation.as_str()).collect();
    let mut taken = HashSet::new();
    let mut entries = String::new();
    let mut tables = Vec::new();
    for (ListedTable { relation, .. }, recommendation) in readable {
        let name = free_name(lake_name(relation), relation, &relations, &mut taken);
        let mut own = Some(keys(recommendation)).filter(|own| *own != defaults).unwrap_or_default();
        let remark = if own.is_empty() { "Another table has its name." } else { &recommendation.reason };
        if name != *relation && (!own.is_empty() || name != lake_name(relation)) {
            own.insert(0, format!("table: {}", value(relation)));
        }
        if !own.is_empty() {
            entries += &format!("      {}: {{{}}}  # {}\n", scalar(&name), own.join(", "), printable(remark));
        }
        tables.push((name, recommendation));
    }
    if !entries.is_empty() {
        text += &format!("    tables:\n{entries}");
    }
    (text, tables)
}

fn appends(recommendation: &Recommendation) -> bool {
    !recommendation.has_key && !recommendation.strategy.traits().sees_deletes
}

fn keys(recommendation: &Recommendation) -> Vec<String> {
    let mut keys = vec![match &recommendation.cursor {
        Some(column) => format!("cursor: {}", scalar(column)),
        None => format!("strategy: {}", recommendation.strategy.name()),
    }];
    if appends(recommendation) {
        keys.push("write: append".to_owned());
    } else if !recommendation.strategy.traits().sees_deletes {
        keys.push("find_deletes: rate(1 day)".to_owned());
    }
    keys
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
