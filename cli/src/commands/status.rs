use futures::{StreamExt, stream};
use tidemark_core::Result;
use tidemark_jobs::status::{BookmarkView, TableStatus};

use crate::arguments::Tables;
use crate::output::{Output, moment, word};
use crate::session::Session;

const TABLES_AT_ONCE: usize = 16;

pub async fn status(session: &Session, tables: &Tables, output: Output) -> Result<bool> {
    let header = ["TABLE", "STATUS", "STRATEGY", "GUARANTEE", "LAST RUN", "ROWS", "BOOKMARK"];
    print(session, tables, output, &header, |table| {
        let guarantee = table.guarantee.as_deref().and_then(|sentence| sentence.split(':').next()).unwrap_or("-");
        let rows = table.last_rows_extracted.map_or_else(|| "-".to_owned(), |rows| rows.to_string());
        let bookmark = position(table.bookmark.as_ref());
        vec![word(table.status), word(table.strategy), guarantee.to_owned(), moment(table.last_run_at), rows, bookmark]
    })
    .await
}

pub async fn bookmarks(session: &Session, tables: &Tables, output: Output) -> Result<bool> {
    print(session, tables, output, &["TABLE", "POSITION", "SETTLED", "OPEN ROWS", "PAUSED"], |table| {
        let (bookmark, paused) = (table.bookmark.as_ref(), if table.paused { "yes" } else { "no" });
        vec![position(bookmark), settled(bookmark), table.open_rows.to_string(), paused.to_owned()]
    })
    .await
}

async fn print(
    session: &Session,
    tables: &Tables,
    output: Output,
    header: &[&str],
    cells: impl Fn(&TableStatus) -> Vec<String>,
) -> Result<bool> {
    let tables = stream::iter(session.definition.select(&tables.names)?);
    let reading = tables.map(|table| tidemark_jobs::status::status(&session.context, table));
    let statuses: Vec<TableStatus> = reading.buffered(TABLES_AT_ONCE).collect().await;
    output.grid(header, statuses.iter().map(|table| [vec![table.name.clone()], cells(table)].concat()));
    statuses.iter().for_each(|table| output.problems(&table.name, &table.warnings, table.error.as_ref()));
    output.tables(&statuses);
    Ok(true)
}

pub fn position(bookmark: Option<&BookmarkView>) -> String {
    let Some(values) = bookmark.and_then(|bookmark| bookmark.position.as_ref()) else { return settled(bookmark) };
    values.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join(", ")
}

pub fn settled(bookmark: Option<&BookmarkView>) -> String {
    bookmark.and_then(|bookmark| bookmark.settled.clone()).unwrap_or_else(|| "-".to_owned())
}
