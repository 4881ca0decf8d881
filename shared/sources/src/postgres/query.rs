//! Simple queries, whose rows come as text.

use tidemark_core::Result;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::errors::explain;

/// The rows that some statements return, as text.
pub async fn text_rows(client: &Client, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
    let messages = client.simple_query(sql).await.map_err(explain)?;
    let rows = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|i| row.get(i).map(str::to_owned)).collect()),
        _ => None,
    });
    Ok(rows.collect())
}

pub async fn text_column(client: &Client, sql: &str) -> Result<Vec<String>> {
    Ok(text_rows(client, sql).await?.into_iter().flatten().flatten().collect())
}
