//! A database's tables, and which strategy suits each.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidemark_core::definition::{Definition, SyncStrategy};
use tidemark_core::inventory::ListedTable;
use tidemark_core::ports::{Connector, Description};
use tidemark_core::schema::ColumnType;
use tidemark_core::{Error, Result};

/// Up to here, comparing every row on every run takes seconds.
pub const SMALL_TABLE_ROWS: u64 = 1_000_000;

/// Each table, with what suits it or else why it cannot be read.
pub type Survey = Vec<(ListedTable, Result<Recommendation, String>)>;

pub async fn survey(connector: &dyn Connector, url: &str, secret: Option<&str>) -> Result<Survey> {
    let probe = |tables: Value| {
        let source = json!({"url": url, "secret": secret, "tables": tables});
        Definition::parse(&json!({"sources": {"database": source}}).to_string(), Path::new(""), None)
    };
    let mut survey = Vec::new();
    for connection in &probe(json!({}))?.connections {
        for listed in connector.list_tables(connection).await?.into_iter().filter(|it| !it.is_elsewhere) {
            let definition = probe(json!({"table": {"table": listed.relation}}))?;
            let recommending = async {
                let source = connector.open(definition.select_one("table")?).await?;
                Ok::<_, Error>(recommend(&source.description(), source.has_silent_cascades().await?))
            };
            survey.push((listed, recommending.await.map_err(|error| error.to_string())));
        }
    }
    Ok(survey)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Recommendation {
    pub strategy: SyncStrategy,
    pub cursor: Option<String>,
    pub has_key: bool,
    pub reason: String,
}

fn recommend(description: &Description, has_silent_cascades: bool) -> Recommendation {
    let traits = &description.traits;
    let key = &description.key;
    let choose = |strategy, cursor: Option<&String>, reason: String| Recommendation {
        strategy,
        cursor: cursor.cloned(),
        has_key: !key.is_empty(),
        reason,
    };
    let is_time = |name: &&String| {
        let column = description.columns.iter().find(|column| column.name == **name);
        column.is_some_and(|column| {
            matches!(column.column_type, ColumnType::Timestamp | ColumnType::Timestamptz)
                || column.source_type.contains("time")
                || name.ends_with("_at")
        })
    };
    if let Some(column) = traits.set_on_update.iter().find(is_time).filter(|_| !key.is_empty() && !has_silent_cascades)
    {
        return choose(SyncStrategy::Cursor, Some(column), format!("A trigger sets {column} on every update."));
    }
    if traits.estimated_rows.is_none_or(|rows| rows <= SMALL_TABLE_ROWS) {
        return choose(SyncStrategy::Hash, None, "No column tracks changes; comparing rows finds them all.".into());
    }
    let serial = traits.serial.iter().find(|serial| serial.cache == 1 && traits.indexed.contains(&serial.name));
    if let Some(serial) = serial.filter(|_| traits.updates_seen + traits.deletes_seen == 0 && !traits.updates_unknown) {
        return choose(
            SyncStrategy::Cursor,
            Some(&serial.name),
            "Large, and so far only inserted into. Updates would be missed.".into(),
        );
    }
    if traits.supports_xmin && !key.is_empty() {
        return choose(SyncStrategy::Xmin, None, "Large, and no column tracks changes; transaction ids do.".into());
    }
    choose(
        SyncStrategy::Hash,
        None,
        "Large, but with nothing that tracks changes: every run compares all its rows.".into(),
    )
}
