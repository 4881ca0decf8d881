//! The quarantine: a report of what each run refused.
//!
//! A refused file stays where it was dropped. A bad row is copied to the report, since its file counts as loaded.

use serde::{Deserialize, Serialize};
use tidemark_core::ingest::Problem;
use tidemark_core::ports::Upload;
use tidemark_core::{Result, TableId, layout, stored};
use tidemark_lake::Objects;

use crate::run::draft::Draft;

/// One line of a report.
#[derive(Serialize, Deserialize)]
pub struct Line {
    /// For a stream, the shard and the offset.
    pub file: String,
    pub line: Option<u64>,
    pub reason: String,
    /// None if the whole file is refused.
    pub record: Option<String>,
}

/// One run's report, in JSON Lines. It is created by its first line.
pub struct QuarantineReport {
    objects: Objects,
    key: String,
    upload: Option<Box<dyn Upload>>,
}

impl QuarantineReport {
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
pub fn without_records(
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
