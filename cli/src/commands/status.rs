use futures::{StreamExt, stream};
use serde_json::json;
use tidemark_core::Result;
use tidemark_core::definition::Table;
use tidemark_jobs::commands::status::{BookmarkView, Health, TableStatus};
use tidemark_runtime::launch;

use crate::arguments::Tables;
use crate::output::{self, Output, count, moment, printable, shared, some_of, word};
use crate::session::Session;

pub const TABLES_AT_ONCE: usize = 16;

pub async fn status(session: &Session, tables: &Tables, output: Output) -> Result<bool> {
    let statuses = statuses(session, &session.definition.select(&tables.names)?).await;
    output.line(summary(&statuses));
    let errors = pattern_errors(session, tables);
    errors.iter().for_each(|(source, error)| output.problems(source, &[], Some(error)));
    output
        .shared_problems(statuses.iter().map(|table| (table.name.as_str(), &table.warnings[..], table.error.as_ref())));
    let notes = statuses.iter().flat_map(|table| notes(table).into_iter().map(|note| (table.name.as_str(), note)));
    shared(notes).iter().for_each(|(note, names)| output.line(printable(&format!("{}: {note}.", some_of(names)))));
    output.line("");
    let header = ["TABLE", "STATUS", "STRATEGY", "GUARANTEE", "LAST RUN", "ROWS", "PROVED EQUAL", "BOOKMARK"];
    grid(&by_urgency(&statuses), output, &header, |table| {
        let guarantee = table.guarantee.as_deref().and_then(|sentence| sentence.split(':').next()).unwrap_or("-");
        let rows = table.last_rows_extracted.map_or_else(|| "-".to_owned(), |rows| rows.to_string());
        let bookmark = position(table.bookmark.as_ref());
        vec![
            word(table.status),
            word(table.strategy),
            guarantee.to_owned(),
            moment(table.last_run_at),
            rows,
            moment(table.proved_equal_at),
            bookmark,
        ]
    });
    let mut jobs = Vec::new();
    for job in &session.definition.jobs {
        let error = launch::last_error(&session.context, job).await?;
        output.problems(&format!("job {}", job.name), &[], error.as_ref());
        jobs.push(json!({"name": job.name, "error": error}));
    }
    let dead_letters = match &session.dead_letters {
        Some(queues) => queues.count().await.inspect_err(|error| output.note(format!("warning: {error}"))).ok(),
        None => None,
    };
    if let Some(letters @ 1..) = dead_letters {
        output.line(format!("The stack has {}. See `tidemark dead-letters list`.", count(letters, "dead letter")));
    }
    let sources: Vec<_> = errors.iter().map(|(name, error)| json!({"name": name, "error": error})).collect();
    output.object(&json!({"tables": statuses, "jobs": jobs, "dead_letters": dead_letters, "sources": sources}));
    Ok(true)
}

/// What the last listing of each source found wrong.
fn pattern_errors<'a>(session: &'a Session, tables: &Tables) -> Vec<(&'a String, &'a String)> {
    let inventories = session
        .definition
        .inventories
        .iter()
        .filter(|(source, _)| tables.names.is_empty() || tables.names.contains(source));
    inventories.flat_map(|(source, inventory)| inventory.errors.iter().map(move |error| (source, error))).collect()
}

fn notes(table: &TableStatus) -> Vec<String> {
    // Every table of a new lake would otherwise have a line.
    let is_new = table.status == Health::New;
    let advice =
        table.advice.clone().map(|advice| if is_new { "`tidemark run` loads what is new".to_owned() } else { advice });
    let reconcile = match (&table.doubts[..], &table.reconciled) {
        ([], None) => None,
        ([], Some(reconciled)) => Some(format!("at {}, {reconciled}", moment(Some(reconciled.finished_at)))),
        (doubts, _) => Some(format!("it awaits a reconcile, because {}", doubts.join("; "))),
    };
    let backoff = table.next_try_at.map(|next| {
        format!(
            "it has failed {} times in a row, so its next scheduled run waits until {}",
            table.failures,
            moment(Some(next))
        )
    });
    [advice, reconcile, backoff].into_iter().flatten().collect()
}

fn by_urgency(statuses: &[TableStatus]) -> Vec<&TableStatus> {
    let mut sorted: Vec<&TableStatus> = statuses.iter().collect();
    sorted.sort_by_key(|table| (table.status != Health::Failed, table.status == Health::Ok));
    sorted
}

pub fn summary(statuses: &[TableStatus]) -> String {
    format!("{}.", output::summary(by_urgency(statuses).into_iter().map(|table| word(table.status))))
}

pub async fn bookmarks(session: &Session, tables: &Tables, output: Output) -> Result<bool> {
    let statuses = statuses(session, &session.definition.select(&tables.names)?).await;
    grid(&Vec::from_iter(&statuses), output, &["TABLE", "POSITION", "SETTLED", "OPEN ROWS", "PAUSED"], |table| {
        let bookmark = table.bookmark.as_ref();
        let paused = if table.paused { "yes" } else { "no" };
        vec![position(bookmark), low_watermark(bookmark), table.open_rows.to_string(), paused.to_owned()]
    });
    statuses.iter().for_each(|table| output.problems(&table.name, &table.warnings, table.error.as_ref()));
    output.tables(&statuses);
    Ok(true)
}

pub async fn statuses(session: &Session, tables: &[&Table]) -> Vec<TableStatus> {
    let reading = stream::iter(tables).map(|table| tidemark_jobs::commands::status::status(&session.context, table));
    reading.buffered(TABLES_AT_ONCE).collect().await
}

fn grid(statuses: &[&TableStatus], output: Output, header: &[&str], cells: impl Fn(&TableStatus) -> Vec<String>) {
    output.grid(header, statuses.iter().map(|table| [vec![table.name.clone()], cells(table)].concat()));
}

pub fn position(bookmark: Option<&BookmarkView>) -> String {
    let Some(values) = bookmark.and_then(|bookmark| bookmark.position.as_ref()) else { return low_watermark(bookmark) };
    values.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join(", ")
}

pub fn low_watermark(bookmark: Option<&BookmarkView>) -> String {
    bookmark.and_then(|bookmark| bookmark.low_watermark.clone()).unwrap_or_else(|| "-".to_owned())
}
