//! Lists what is still refused.

use serde::Serialize;
use tidemark_core::definition::{OnFailure, Table};
use tidemark_core::ingest::Problem;
use tidemark_core::policy::Reader;
use tidemark_core::{Result, TableId, layout, stored};
use tidemark_lake::Objects;
use tidemark_runtime::Context;
use tidemark_runtime::lease::Claim;

use crate::run::ingest::ledger::{BadRows, Ledger};
use crate::run::ingest::quarantine::Line;

#[derive(Debug, Serialize)]
pub struct Item {
    pub file: String,
    /// None if the whole file is refused. Otherwise the rest of it is loaded, and the line is that of the first.
    pub bad_rows: Option<u64>,
    pub line: Option<u64>,
    pub reason: String,
    /// The URLs of the reports that hold the rows.
    pub reports: Vec<String>,
}

/// What could not be read, and then the batches with rows that failed a check, from the latest back.
pub async fn list(context: &Context, table: &Table, limit: usize) -> Result<Vec<Item>> {
    let mut items = unreadable(context, table, limit).await?;
    let keys = context.objects.list(&layout::quarantine(&table.id)).await?;
    let batches = keys
        .iter()
        .rev()
        .filter_map(|key| Some((key, key.rsplit('/').next()?.strip_suffix(".parquet")?.parse().ok()?)));
    for (key, batch) in batches.take(limit - items.len()) {
        let receipt = context.records(&table.id).receipt(batch).await?;
        let findings =
            receipt.iter().flat_map(|receipt| &receipt.findings).filter(|it| it.action == OnFailure::Quarantine);
        let checks: Vec<String> = findings.map(|finding| format!("`{}`", finding.check)).collect();
        if let Some(receipt) = receipt.filter(|_| !checks.is_empty()) {
            let reason = format!("failed {}", checks.join(", "));
            let reports = vec![context.objects.url(key)];
            items.push(Item {
                file: format!("batch {batch}"),
                bad_rows: Some(receipt.rows.quarantined),
                line: None,
                reason,
                reports,
            });
        }
    }
    Ok(items)
}

/// Files by name or, for a stream, records from the latest back.
async fn unreadable(context: &Context, table: &Table, limit: usize) -> Result<Vec<Item>> {
    if table.strategy.reader() == Reader::Stream {
        return records(&context.objects, &table.id, limit).await;
    }
    let ingest = Claim::read(context, &table.id).await?.state.sync_state.reader.ingest.unwrap_or_default();
    let entries = Ledger::load(&context.objects, ingest.ledger.as_ref()).await?.quarantined(limit).await?;
    let items = entries.into_iter().filter_map(|(file, entry)| {
        let (bad_rows, Problem { line, reason }, reports) = match entry.refusal {
            Some(refusal) => (None, refusal.problem, Vec::new()),
            None => entry.loaded?.bad_rows.map(|BadRows { count, first, reports }| (Some(count), first, reports))?,
        };
        Some(Item {
            file,
            bad_rows,
            line,
            reason,
            reports: reports.iter().map(|key| context.objects.url(key)).collect(),
        })
    });
    Ok(items.collect())
}

async fn records(objects: &Objects, table: &TableId, limit: usize) -> Result<Vec<Item>> {
    let mut keys = objects.list(&layout::quarantine(table)).await?;
    let mut items = Vec::new();
    keys.retain(|key| key.ends_with(".jsonl"));
    for key in keys.into_iter().rev() {
        if items.len() >= limit {
            break;
        }
        let report = objects.get(&key).await?.unwrap_or_default();
        for text in report.rsplit(|byte| *byte == b'\n').filter(|text| !text.is_empty()) {
            let Line { file, line, reason, .. } = stored::decode(text, &key, "Delete it.")?;
            items.push(Item { file, bad_rows: Some(1), line, reason, reports: vec![objects.url(&key)] });
        }
    }
    items.truncate(limit);
    Ok(items)
}
