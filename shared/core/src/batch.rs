//! A batch: the unit that is committed to the raw zone and applied to the curated table.

use serde::{Deserialize, Serialize};

use crate::definition::{PartitionTerm, WriteMode};
use crate::schema::TableSchema;
use crate::state::Progress;
use crate::stored::is_default;
use crate::{TableId, Timestamp};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RawFile {
    pub key: String,
    pub rows: u64,
    /// How many of `rows` are tombstones.
    pub deletes: u64,
    pub bytes: u64,
    /// XXH3-128 of the file's bytes, in hexadecimal. Empty if Redshift wrote it.
    pub checksum: String,
}

/// A batch's place in a load that replaces the whole table. Readers see none of it before the last one.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    pub first: bool,
    pub last: bool,
}

/// Stored twice: in the state store, by the write that commits it, and in the lake as its manifest.
/// It says all that is needed to apply it, so a later change of definition cannot alter its meaning.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub table: TableId,
    /// Counts from 1, without gaps.
    pub sequence: u64,
    /// Unique to the attempt that wrote the batch.
    pub id: String,
    pub run: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub run_id: String,
    pub committed_at: Timestamp,
    pub folder: String,
    pub files: Vec<RawFile>,
    pub write: WriteMode,
    /// Lake names of the key's columns.
    pub key: Vec<String>,
    /// Whether the source enforces the key, so that no key stands twice in the batch.
    pub unique_keys: bool,
    /// Whether rows may have been delivered before. An `append` table then skips those that it has.
    pub replay: bool,
    pub replacement: Option<Replacement>,
    /// Columns that rank the versions of a key: a row does not replace one that ranks higher, nor undo its delete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rank: Vec<String>,
    /// Columns whose type changes with this batch, in a way that the table's rows must be converted for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retyped: Vec<String>,
    /// If any, the batch holds all rows of each such partition that it has a row of, and replaces those partitions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub swaps: Vec<PartitionTerm>,
    /// Whether readers must not see it until a later batch has completed its partitions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_held_back: bool,
    /// For a batch with no rows, which takes the curated table back to how an earlier one left it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restores: Option<u64>,
    /// The table's progress once this batch was committed, from which lost state is rebuilt.
    pub progress: Progress,
}

impl Batch {
    pub fn schema(&self) -> &TableSchema {
        &self.progress.schema
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    pub fn deletes(&self) -> u64 {
        self.files.iter().map(|file| file.deletes).sum()
    }
}
