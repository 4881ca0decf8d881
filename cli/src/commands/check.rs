use indexmap::IndexMap;
use serde_json::{Value, json};
use tidemark_core::Result;
use tidemark_core::definition::{SyncStrategy, Table};
use tidemark_core::schema::{Column, ColumnType};
use tidemark_jobs::commands::checkup::{Checkup, Preview};

use crate::arguments::Tables;
use crate::output::{Output, printable, shared, some_of, summary, word};
use crate::parallel;
use crate::progress::Progress;
use crate::session::Session;
use crate::values::{cell, value};

struct Checked {
    name: String,
    /// None for a source whose tables could not all be found.
    strategy: Option<SyncStrategy>,
    status: &'static str,
    checkup: Checkup,
    error: Option<String>,
}

pub async fn check(session: &mut Session, tables: &Tables, output: Output) -> Result<bool> {
    let found = session.discover(&tables.names, false).await?;
    let tables = session.definition.select(&tables.names)?;
    let check = async |table: &&Table| {
        let outcome = if table.is_gone() { Ok(Checkup::default()) } else { session.driver(table).check().await };
        let error = outcome.as_ref().err().map(|error| error.for_operator());
        let status = match error {
            Some(_) => "failed",
            None if table.is_gone() => "gone",
            None => "ok",
        };
        Checked {
            name: table.name.clone(),
            strategy: Some(table.strategy),
            status,
            checkup: outcome.unwrap_or_default(),
            error,
        }
    };
    let mut all =
        parallel::map(&tables, session.jobs(None), check, &mut Progress::new(&tables, &session.context.meter, output));
    all.extend(found.errors.into_iter().map(|(name, error)| Checked {
        name,
        strategy: None,
        status: "failed",
        checkup: Checkup::default(),
        error: Some(error),
    }));
    print(&all, output);
    output.tables(&all.iter().map(Checked::object).collect::<Vec<_>>());
    Ok(all.iter().all(|checked| checked.error.is_none()))
}

impl Checked {
    /// Each with its label.
    fn sentences(&self) -> Vec<(&'static str, String)> {
        let Checkup { guarantee, cannot_see, advice, setup, personal_data, .. } = &self.checkup;
        let personal = (!personal_data.is_empty())
            .then(|| format!("{} may be personal data. See `mask` and `exclude_columns`", personal_data.join(", ")));
        let labelled = [("guarantee", guarantee)]
            .into_iter()
            .filter(|_| !guarantee.is_empty())
            .chain(cannot_see.iter().map(|it| ("cannot see", it)))
            .chain(advice.iter().chain(&personal).map(|it| ("advice", it)));
        let sentences = labelled.map(|(label, sentence)| (label, format!("{sentence}.")));
        sentences.chain(setup.iter().map(|statement| ("will run", format!("{statement};")))).collect()
    }

    fn object(&self) -> Value {
        let Checkup { guarantee, cannot_see, advice, setup, personal_data, preview, .. } = &self.checkup;
        json!({
            "name": self.name, "status": self.status, "strategy": self.strategy,
            "guarantee": (self.status == "ok").then_some(guarantee), "cannot_see": cannot_see, "advice": advice,
            "setup": setup, "personal_data": personal_data, "error": self.error,
            "contract": preview.as_ref().map(contract_object), "first_rows": preview.as_ref().map(first_rows_object),
        })
    }
}

/// A summary, the errors, what holds for several tables, and then what is each table's own.
fn print(all: &[Checked], output: Output) {
    let mut all: Vec<&Checked> = all.iter().collect();
    all.sort_by_key(|checked| checked.error.is_none());
    output.line(format!("{}.", summary(all.iter().map(|checked| checked.status.to_owned()))));
    output.shared_problems(all.iter().map(|checked| (checked.name.as_str(), &[][..], checked.error.as_ref())));
    let print_sentence =
        |(label, sentence): &(&str, String)| output.line(printable(&format!("  {label:10}  {sentence}")));
    let mut several =
        shared(all.iter().flat_map(|checked| checked.sentences().into_iter().map(|it| (checked.name.as_str(), it))));
    several.retain(|_, names| names.len() > 1);
    let mut by_tables = IndexMap::<_, Vec<_>>::new();
    several.iter().for_each(|(sentence, names)| by_tables.entry(names).or_default().push(sentence));
    for (names, sentences) in by_tables {
        output.line(printable(&some_of(names)));
        sentences.into_iter().for_each(print_sentence);
    }
    for checked in all {
        output.line(printable(format!("{}  {}  {}", checked.name, checked.status, word(checked.strategy)).trim_end()));
        checked.sentences().iter().filter(|sentence| !several.contains_key(*sentence)).for_each(print_sentence);
        checked.checkup.preview.iter().for_each(|preview| print_preview(preview, output));
    }
}

fn print_preview(Preview { is_stored, contract, rows, .. }: &Preview, output: Output) {
    let terms: Vec<String> = contract.iter().map(|(key, value)| format!("{key} {value:?}")).collect();
    if !terms.is_empty() {
        let when = if *is_stored { "" } else { ", once a run has stored it" };
        output.line(printable(&format!("  {:10}  {}{when}.", "contract", terms.join(", "))));
    }
    if let Some((file, rows)) = rows {
        output.line(printable(&format!("  {:10}  {file}", "first rows")));
        let names: Vec<&String> = rows.schema_ref().fields().iter().map(|field| field.name()).collect();
        let cells = |row| rows.columns().iter().map(|column| cell(&value(column, row))).collect();
        output.grid(&names, (0..rows.num_rows()).map(cells));
    }
}

fn contract_object(Preview { is_stored, contract, columns, .. }: &Preview) -> Value {
    let type_name = |column: &Column| match &column.column_type {
        ColumnType::Timestamptz => "timestamptz".to_owned(),
        other => other.to_string(),
    };
    let columns = columns.iter().map(|column| json!({"name": column.name, "type": type_name(column)}));
    let terms = contract.iter().map(|(key, value)| (*key, json!(value)));
    terms.chain([("is_stored", json!(is_stored)), ("columns", columns.collect())]).collect()
}

fn first_rows_object(preview: &Preview) -> Value {
    let Some((_, rows)) = &preview.rows else { return json!([]) };
    let names = rows.schema_ref().fields().iter().map(|field| field.name().clone());
    let object = |row| names.clone().zip(rows.columns().iter().map(|column| value(column, row))).collect::<Value>();
    (0..rows.num_rows()).map(object).collect()
}
