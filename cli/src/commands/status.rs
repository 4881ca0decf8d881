use futures::{StreamExt, stream};
use serde_json::json;
use tidemark_core::Result;
use tidemark_core::definition::Table;
use tidemark_jobs::commands::status::{BookmarkView, Health, TableStatus};
use tidemark_runtime::launch;

use crate::arguments::Tables;
use crate::output::{Output, count, moment, printable, word};
use crate::session::Session;

pub const TABLES_AT_ONCE: usize = 16;

pub async fn status(session: &Session, tables: &Tables, output: Output) -> Result<bool> {
    let statuses = statuses(session, &session.definition.select(&tables.names)?).await;
    let header = ["TABLE", "STATUS", "STRATEGY", "GUARANTEE", "LAST RUN", "ROWS", "PROVED EQUAL", "BOOKMARK"];
    grid(&statuses, output, &header, |table| {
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
    output.line(format!("\n{}", summary(&statuses)));
    for table in &statuses {
        table.advice.iter().for_each(|advice| output.line(printable(&format!("{}: {advice}.", table.name))));
        if !table.doubts.is_empty() {
            output.line(printable(&format!(
                "{}: it awaits a reconcile, because {}.",
                table.name,
                table.doubts.join("; ")
            )));
        } else if let Some(reconciled) = &table.reconciled {
            output.line(printable(&format!(
                "{}: at {}, {reconciled}.",
                table.name,
                moment(Some(reconciled.finished_at))
            )));
        }
        if table.next_try_at.is_some() {
            let name = printable(&table.name);
            let failures = table.failures;
            let next = moment(table.next_try_at);
            output
                .line(format!("{name}: it has failed {failures} times in a row, so its schedule rests until {next}."));
        }
        output.findings(&table.name, &table.warnings, table.error.as_ref());
    }

    let mut jobs = Vec::new();
    for job in &session.definition.jobs {
        let error = launch::last_error(&session.context, job).await?;
        output.findings(&format!("job {}", job.name), &[], error.as_ref());
        jobs.push(json!({"name": job.name, "error": error}));
    }
    let dead_letters = match &session.dead_letters {
        Some(queues) => queues.count().await.inspect_err(|error| output.note(format!("warning: {error}"))).ok(),
        None => None,
    };
    if let Some(letters @ 1..) = dead_letters {
        output.line(format!("The stack has {}. See `tidemark dead-letters list`.", count(letters, "dead letter")));
    }
    output.object(&json!({"tables": statuses, "jobs": jobs, "dead_letters": dead_letters}));
    Ok(true)
}

/// Such as "12 tables: 11 ok, 1 failed."
pub fn summary(statuses: &[TableStatus]) -> String {
    let mut counts: Vec<(Health, usize)> = Vec::new();
    for table in statuses {
        match counts.iter_mut().find(|(health, _)| *health == table.status) {
            Some((_, tables)) => *tables += 1,
            None => counts.push((table.status, 1)),
        }
    }
    let counts: Vec<String> = counts.into_iter().map(|(health, tables)| format!("{tables} {}", word(health))).collect();
    format!("{}: {}.", count(statuses.len() as u64, "table"), counts.join(", "))
}

pub async fn bookmarks(session: &Session, tables: &Tables, output: Output) -> Result<bool> {
    let statuses = statuses(session, &session.definition.select(&tables.names)?).await;
    grid(&statuses, output, &["TABLE", "POSITION", "SETTLED", "OPEN ROWS", "PAUSED"], |table| {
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

fn grid(statuses: &[TableStatus], output: Output, header: &[&str], cells: impl Fn(&TableStatus) -> Vec<String>) {
    output.grid(header, statuses.iter().map(|table| [vec![table.name.clone()], cells(table)].concat()));
}

pub fn position(bookmark: Option<&BookmarkView>) -> String {
    let Some(values) = bookmark.and_then(|bookmark| bookmark.position.as_ref()) else { return low_watermark(bookmark) };
    values.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join(", ")
}

pub fn low_watermark(bookmark: Option<&BookmarkView>) -> String {
    bookmark.and_then(|bookmark| bookmark.low_watermark.clone()).unwrap_or_else(|| "-".to_owned())
}
