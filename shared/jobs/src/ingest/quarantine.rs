//! The quarantine: a report of what each run refused, and the list of what is still refused.
//!
//! A refused file stays where it was dropped. A bad row is copied to the report, since its file counts as loaded.

use serde::{Deserialize, Serialize};
use tidemark_core::definition::{Strategy, Table};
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

/// Files by name or, for a stream, records from the latest back.
pub async fn list(context: &Context, table: &Table, limit: usize) -> Result<Vec<Item>> {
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
    let (mut keys, mut items) = (objects.list(&layout::quarantine(table)).await?, Vec::new());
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
