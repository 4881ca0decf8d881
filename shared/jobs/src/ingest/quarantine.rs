//! The quarantine: a report of what each run refused, and the list of what is still refused.
//!
//! A refused file stays where it was dropped. A bad row is copied to the report, since its file counts as loaded.

use serde::{Deserialize, Serialize};
use tidemark_core::definition::{OnFailure, Strategy, Table};
use tidemark_core::intake::Problem;
use tidemark_core::ports::Upload;
use tidemark_core::{Result, TableId, layout, stored};
use tidemark_lake::Objects;

use super::ledger::{BadRows, Ledger};
use crate::Context;
use crate::draft::Draft;
use crate::lease::Claim;

/// One line of a report.
#[derive(Serialize, Deserialize)]
struct Line {
    /// For a stream, the shard and the offset.
    file: String,
    line: Option<u64>,
    reason: String,
    /// None if the whole file is refused.
    record: Option<String>,
}

/// One run's report, in JSON Lines. It is created by its first line.
pub(super) struct Report {
    objects: Objects,
    key: String,
    upload: Option<Box<dyn Upload>>,
}

impl Report {
    pub fn new(objects: &Objects, table: &TableId, run: u64, attempt: &str) -> Self {
        let key = format!("{}/{run:012}-{attempt}.jsonl", layout::quarantine(table));
        Self { objects: objects.clone(), key, upload: None }
    }

    pub fn key(&self) -> String {
        self.key.clone()
    }

    pub async fn add<'a>(
        &mut self,
        file: &str,
        problems: impl IntoIterator<Item = (&'a Problem, Option<&'a str>)>,
    ) -> Result<()> {
        let line = |(Problem { line, reason }, record): (&Problem, Option<&str>)| {
            let line =
                Line { file: file.to_owned(), line: *line, reason: reason.clone(), record: record.map(str::to_owned) };
            Ok(stored::encode(&line)? + "\n")
        };
        let lines = problems.into_iter().map(line).collect::<Result<String>>()?;
        let upload = match &mut self.upload {
            Some(upload) => upload,
            none => none.insert(self.objects.upload(&self.key).await?),
        };
        upload.write(lines.into()).await
    }

    pub async fn finish(&mut self, draft: &mut Draft) -> Result<()> {
        let Some(upload) = self.upload.take() else { return Ok(()) };
        draft.note(&self.key);
        upload.finish().await
    }
}

/// The report without the text of the rows that are tainted, if it has any.
pub(crate) fn without_records(
    key: &str,
    report: &[u8],
    is_tainted: impl Fn(&str) -> bool,
    unquoted: impl Fn(&str) -> String,
) -> Result<Option<String>> {
    let mut rewritten = String::new();
    let mut has_changed = false;
    for text in report.split(|byte| *byte == b'\n').filter(|text| !text.is_empty()) {
        let mut line: Line = stored::decode(text, key, "Delete it.")?;
        if line.record.iter().chain([&line.reason]).any(|text| is_tainted(text)) {
            line.record = None;
            line.reason = unquoted(&line.reason);
            has_changed = true;
        }
        rewritten += &(stored::encode(&line)? + "\n");
    }
    Ok(has_changed.then_some(rewritten))
}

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
    let mut items = unread(context, table, limit).await?;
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
async fn unread(context: &Context, table: &Table, limit: usize) -> Result<Vec<Item>> {
    if table.strategy == Strategy::Stream {
        return records(&context.objects, &table.id, limit).await;
    }
    let intake = Claim::read(context, &table.id).await?.state.progress.intake.unwrap_or_default();
    let entries = Ledger::load(&context.objects, intake.ledger.as_ref()).await?.quarantined(limit).await?;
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
    while let Some(key) = keys.pop_if(|_| items.len() < limit) {
        let report = objects.get(&key).await?.unwrap_or_default();
        for text in report.rsplit(|byte| *byte == b'\n').filter(|text| !text.is_empty()) {
            let Line { file, line, reason, .. } = stored::decode(text, &key, "Delete it.")?;
            items.push(Item { file, bad_rows: Some(1), line, reason, reports: vec![objects.url(&key)] });
        }
    }
    items.truncate(limit);
    Ok(items)
}
