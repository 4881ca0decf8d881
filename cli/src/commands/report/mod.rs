//! One HTML page, which needs no other file, and a script only to search and sort.
//! It shows no value from any row but a bookmark's or a key's.

mod chart;
mod graph;
mod history;
mod page;

use std::path::Path;

use futures::{StreamExt, stream};
use history::History;
use serde_json::json;
use tidemark_core::{Error, Result};

use super::status::{TABLES_AT_ONCE, statuses};
use crate::arguments::Tables;
use crate::output::{Output, count};
use crate::session::Session;

pub async fn report(session: &Session, tables: &Tables, file: &Path, output: Output) -> Result<bool> {
    let tables = session.definition.select(&tables.names)?;
    let statuses = statuses(session, &tables).await;
    let histories = stream::iter(&tables).map(|table| History::read(&session.context, table));
    let histories: Vec<History> = histories.buffered(TABLES_AT_ONCE).collect().await;
    let page = page::render(&session.context, &session.definition.jobs, &statuses, &histories);
    std::fs::write(file, page.into_string()).map_err(|error| {
        Error::stopped(format!("cannot write {}: {error}", file.display())).remedy("Name another file with -o.")
    })?;
    output.line(format!("Wrote {} with {}.", file.display(), count(tables.len() as u64, "table")));
    output.object(&json!({"path": file.display().to_string()}));
    Ok(true)
}
