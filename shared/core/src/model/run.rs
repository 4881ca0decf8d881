//! The history of a table: one record for each extractor invocation and each operator's command.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::raw_file::RawFile;
use crate::bookmark::Bookmark;
use crate::comparison::Reconciled;
use crate::{Error, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// The run committed a part of its sync, and another run goes on from there.
    Partial,
    Failed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Extract,
    /// Loads the files or the records that an event brought.
    Arrival,
    /// Looks for files whose events were lost.
    Sweep,
    Backfill,
    Verify,
    Repair,
    Pause,
    Resume,
    Set,
    Rewind,
    Reset,
    Reload,
    #[serde(rename = "rebuild")]
    RecoverState,
    OrderBackfill,
    AllowDeletes,
    Retry,
    Release,
    Skip,
    Rollback,
    /// Has the curated table made anew from the raw zone.
    #[serde(rename = "replay")]
    RebuildCurated,
    Erase,
    Mask,
}

impl Action {
    pub fn is_sync(self) -> bool {
        matches!(self, Self::Extract | Self::Arrival | Self::Sweep | Self::Backfill | Self::Repair)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub number: u64,
    pub action: Action,
    pub outcome: Outcome,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    /// The run that began the sync that this one worked on.
    #[serde(rename = "pass")]
    pub sync_begun_by: u64,
    pub bookmark_before: Bookmark,
    pub bookmark_after: Bookmark,
    pub batch: Option<u64>,
    pub files: Vec<RawFile>,
    pub rows_read: u64,
    /// Values that the lake's types cannot hold and that were stored as NULL, by column.
    pub values_nulled: BTreeMap<String, u64>,
    pub warnings: Vec<String>,
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub inflow: Inflow,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub run_id: String,
    /// The rows that a TRUNCATE in the log took out of the table. The raw zone has no tombstones for them.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub rows_truncated: u64,
    /// Why the table is in doubt, if this run has noticed a cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<String>,
    /// The reconcile that this run has finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reconciled: Option<Reconciled>,
    /// For each member of a union that the run went on without: its name and its error.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_members: Vec<String>,
}

/// What became of the files or the records that a run met.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Inflow {
    pub files_loaded: u64,
    pub files_quarantined: u64,
    /// Bad rows of files that were loaded, and bad records of a stream.
    pub rows_quarantined: u64,
}

impl Inflow {
    pub fn add(&mut self, more: Self) {
        self.files_loaded += more.files_loaded;
        self.files_quarantined += more.files_quarantined;
        self.rows_quarantined += more.rows_quarantined;
    }
}

impl Run {
    pub fn begin(number: u64, action: Action, now: Timestamp, bookmark: &Bookmark) -> Self {
        Self {
            number,
            action,
            outcome: Outcome::Ok,
            started_at: now,
            finished_at: now,
            sync_begun_by: number,
            bookmark_before: bookmark.clone(),
            bookmark_after: bookmark.clone(),
            batch: None,
            files: Vec::new(),
            rows_read: 0,
            values_nulled: BTreeMap::new(),
            warnings: Vec::new(),
            error: None,
            inflow: Inflow::default(),
            run_id: String::new(),
            rows_truncated: 0,
            doubts: Vec::new(),
            reconciled: None,
            failed_members: Vec::new(),
        }
    }

    pub fn note_failed_member(&mut self, member: &str, error: &Error) {
        const MOST_NOTED: usize = 20;
        let line = format!("{member}: {}", error.for_operator());
        if self.failed_members.len() < MOST_NOTED && !self.failed_members.contains(&line) {
            self.failed_members.push(line);
        }
    }

    pub fn error_of_members(&self) -> Option<String> {
        (!self.failed_members.is_empty())
            .then(|| format!("the other members were loaded, but not {}", self.failed_members.join(" Nor ")))
    }

    pub fn bytes_written(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// Changes written to the raw zone, deletes included.
    pub fn rows_extracted(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum::<u64>() + self.rows_truncated
    }

    pub fn rows_deleted(&self) -> u64 {
        self.files.iter().map(|file| file.deletes).sum::<u64>() + self.rows_truncated
    }
}

pub fn add_counts(total: &mut BTreeMap<String, u64>, more: &BTreeMap<String, u64>) {
    more.iter().for_each(|(column, count)| *total.entry(column.clone()).or_default() += count);
}
