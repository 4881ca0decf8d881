//! A batch: the unit that is committed to the raw zone and applied to the curated table.

pub use super::raw_file::RawFile;

use crate::mode::RowMatch;
use crate::schema::TableSchema;
use crate::settings::PartitionTerm;
use crate::state::SyncState;
use crate::{TableId, Timestamp};

/// A batch's place in a load that replaces the whole table. Readers see none of it before the last one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Replacement {
    pub first: bool,
    pub last: bool,
}

/// What a batch does to the curated table.
#[derive(Debug, Clone, PartialEq)]
pub enum BatchOp {
    /// Its rows change the table as it is.
    Increment,
    /// It holds all rows of each such partition that it has a row of, and overwrites those partitions.
    OverwritePartitions(Vec<PartitionTerm>),
    Replace(Replacement),
    /// It has no rows, and takes the table back to how an earlier batch left it.
    Restore {
        to: u64,
    },
}

/// Stored twice: in the state store, by the write that commits it, and in the lake as its manifest.
/// It says all that is needed to apply it, so a later change of definition cannot alter its meaning.
#[derive(Debug, Clone)]
pub struct Batch {
    pub table: TableId,
    /// Counts from 1, without gaps.
    pub sequence: u64,
    /// Unique to the attempt that wrote the batch.
    pub id: String,
    pub run: u64,
    pub run_id: String,
    pub committed_at: Timestamp,
    pub folder: String,
    pub files: Vec<RawFile>,
    pub op: BatchOp,
    pub row_match: RowMatch,
    /// Lake names of the key's columns.
    pub key: Vec<String>,
    /// Whether the source enforces the key, so that no key stands twice in the batch.
    pub unique_keys: bool,
    /// Whether rows may have been delivered before. An `append` table then skips those that it has.
    pub is_redelivery: bool,
    /// Columns that order the versions of a key: a row does not replace a later one, nor undo its delete.
    pub ordering: Vec<String>,
    /// Columns whose type changes with this batch, in a way that the table's rows must be converted for.
    pub retyped: Vec<String>,
    /// Whether readers must not see it until a later batch has completed its partitions.
    pub is_held_back: bool,
    /// For a table that keeps every change: the time of those that have no commit time.
    pub read_at: Option<Timestamp>,
    /// For such a table: when the TRUNCATE was committed that comes before the batch's rows.
    pub truncated_at: Option<Timestamp>,
    /// The table's state once this batch was committed, from which lost state is rebuilt.
    pub sync_state: SyncState,
}

impl Batch {
    pub fn schema(&self) -> &TableSchema {
        &self.sync_state.schema
    }

    pub fn replacement(&self) -> Option<Replacement> {
        match self.op {
            BatchOp::Replace(replacement) => Some(replacement),
            _ => None,
        }
    }

    pub fn starts_replacement(&self) -> bool {
        self.replacement().is_some_and(|replacement| replacement.first)
    }

    pub fn ends_replacement(&self) -> bool {
        self.replacement().is_some_and(|replacement| replacement.last)
    }

    /// Whether readers see it only with a later batch.
    pub fn is_staged(&self) -> bool {
        self.is_held_back || self.replacement().is_some_and(|replacement| !replacement.last)
    }

    pub fn overwritten_partitions(&self) -> &[PartitionTerm] {
        match &self.op {
            BatchOp::OverwritePartitions(terms) => terms,
            _ => &[],
        }
    }

    pub fn restores(&self) -> Option<u64> {
        match self.op {
            BatchOp::Restore { to } => Some(to),
            _ => None,
        }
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
