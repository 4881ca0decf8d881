//! The state of a table that is loaded from files or by a stream.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::is_default;

/// In every row that came from a file: its name, and the time and the number of that version of it.
pub const FILE: &str = "_tm_file";
pub const FILE_TIME: &str = "_tm_file_time";
pub const FILE_NUMBER: &str = "_tm_file_number";
pub const PROVENANCE: [&str; 3] = [FILE, FILE_TIME, FILE_NUMBER];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct IngestState {
    /// The index of the ledger, which lies in the lake and has an entry for each file that was met.
    pub ledger: Option<String>,
    /// The ledger that the last manifest names. It is kept, so that state can be rebuilt from that manifest.
    pub ledger_of_last_batch: Option<String>,
    pub files: u64,
    /// Entries of the ledger that are refused or have bad rows.
    pub quarantined: u64,
    /// Rows delivered since the table was last replaced.
    pub rows: u64,
    /// Versions of files are numbered in the order in which they are first met.
    pub last_number: u64,
    /// Whether a file is part read. The ledger's index says which, and how far.
    #[serde(rename = "has_file_in_hand")]
    pub has_partial_file: bool,
    /// A listing of every file, which later runs join.
    pub scan: Option<Scan>,
    /// Where the next sweep goes on with its round of the older files.
    pub swept_to: Option<String>,
    pub rereads: Vec<Reread>,
    /// Whether the first batch of a load that replaces the table has been committed, and its last has not.
    pub is_staged: bool,
    /// The same for batches that replace some partitions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_held_back: bool,
    /// By shard or partition.
    pub offsets: BTreeMap<String, Offset>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub begun_by: u64,
    pub after: Option<String>,
}

/// An operator's request to read files again. It lapses when a scan ends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reread {
    /// A file that a later run has read is done.
    pub ordered_by: u64,
    pub files: Selection,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selection {
    /// By name, with both ends included, and whatever starts with `to`.
    Range {
        from: Option<String>,
        to: Option<String>,
    },
    After(String),
    /// Those that were read by a run after this one.
    Since(u64),
    /// With no names, all that are in quarantine.
    Quarantined(Vec<String>),
}

impl Selection {
    pub const ALL: Self = Self::Range { from: None, to: None };
}

/// The last record that was taken from a shard or a partition.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offset {
    /// Decimal digits: Kinesis's have up to 129.
    pub number: String,
    /// The latest time that any record so far had.
    pub latest: Timestamp,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StreamRecord {
    /// What a table's `match` is tried on: Kafka's topic, or Kinesis's partition key.
    pub subject: String,
    pub shard: String,
    pub offset: String,
    pub time: Timestamp,
    /// None for Kafka's tombstone.
    pub data: Option<Bytes>,
}

/// Why a file or a row was refused. It may quote a value, so it is never logged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub line: Option<u64>,
    /// The cause, and the remedy.
    pub reason: String,
}

impl Problem {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { line: None, reason: reason.into() }
    }

    pub fn at(line: u64, reason: impl Into<String>) -> Self {
        Self { line: Some(line), reason: reason.into() }
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.line.map_or(Ok(()), |line| write!(f, "line {line}: "))?;
        f.write_str(&self.reason)
    }
}
