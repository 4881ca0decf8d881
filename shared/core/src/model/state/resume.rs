//! A sync that later runs join.

use serde::{Deserialize, Serialize};

use super::Backfill;
use crate::Timestamp;
use crate::bookmark::{Bookmark, Position, Watermark};

/// A sync reads the rows behind its new low watermark, which need no row-hash index, and then the overlap window.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Everything between the low watermark and the candidate.
    #[serde(rename = "closing")]
    Bulk,
    /// The overlap window. `past_candidate` says that a bulk stage has read what lies before that.
    #[serde(rename = "open")]
    Overlap { past_candidate: bool, parts_done: usize },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Resume {
    /// The run that began the sync.
    pub begun_by: u64,
    /// The bookmark once the sync is complete.
    pub candidate: Bookmark,
    pub kind: SyncKind,
    /// Whether a batch of it has been committed.
    pub has_batch: bool,
    pub is_redelivery: bool,
    pub stage: Stage,
    /// Whether the bulk stage walks the key, and not the cursor.
    pub by_key: bool,
    /// Where the stage resumes, inclusive.
    pub resume_at: Option<Position>,
    /// How many rows to read at a time. It is lowered when that many do not fit in an invocation.
    pub split_rows: u64,
    /// Rows known when the sync began, and rows that it has deleted so far.
    pub rows_known: u64,
    pub rows_deleted: u64,
    /// What a `full` sync has read so far.
    pub checksum: Checksum,
    pub unload: Option<Unload>,
    pub fan_out: Option<FanOut>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum SyncKind {
    Incremental,
    /// Its rows replace the curated table.
    Replace,
    Backfill(Backfill),
}

/// A bulk stage that several invocations read at once. The sync's `resume_at` is where the next range will start.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FanOut {
    pub range_rows: u64,
    /// Those that are cut and not committed.
    pub ranges: Vec<KeyRange>,
    pub last_number: u64,
    /// Whether the last range has been cut.
    pub is_cut: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyRange {
    pub number: u64,
    pub start: Option<Position>,
    /// Exclusive.
    pub end: Option<Position>,
}

impl FanOut {
    pub fn add(&mut self, start: Option<Position>, end: Option<Position>) {
        self.last_number += 1;
        self.ranges.push(KeyRange { number: self.last_number, start, end });
    }
}

/// A split that Redshift or Spark is writing to the lake.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Unload {
    /// Redshift's statement, or the id of Spark's order.
    pub statement: String,
    pub folder: String,
    /// Exclusive. With none, the split is the last.
    pub end: Option<Position>,
    /// For Spark.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ordered_at: Option<Timestamp>,
}

/// A count of rows and the sum of their hashes, which does not depend on their order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub rows: u64,
    #[serde(with = "hexadecimal")]
    pub sum: u128,
}

impl Checksum {
    /// The same count, with a sum that no rows have.
    pub fn void(self) -> Self {
        Self { sum: u128::MAX, ..self }
    }

    pub fn add(&mut self, rows: u64, sum: u128) {
        self.rows += rows;
        self.sum = self.sum.wrapping_add(sum);
    }
}

/// JSON's numbers cannot be trusted with 128 bits.
mod hexadecimal {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(number: &u128, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{number:032x}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u128, D::Error> {
        u128::from_str_radix(&String::deserialize(deserializer)?, 16).map_err(serde::de::Error::custom)
    }
}

impl Resume {
    pub fn replaces(&self) -> bool {
        self.kind == SyncKind::Replace
    }

    pub fn backfill(&self) -> Option<&Backfill> {
        match &self.kind {
            SyncKind::Backfill(range) => Some(range),
            SyncKind::Incremental | SyncKind::Replace => None,
        }
    }

    pub fn candidate_watermark(&self) -> Option<&Watermark> {
        self.candidate.low_watermark.as_ref()
    }

    /// Whether files may be being written for it by something that does not hold the table's lease.
    pub fn has_outside_writers(&self) -> bool {
        self.unload.is_some() || self.fan_out.is_some()
    }
}
