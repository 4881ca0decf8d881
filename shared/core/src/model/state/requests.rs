//! What has been asked of a table's coming syncs, and of its batches.

use serde::{Deserialize, Serialize};

use crate::bookmark::Value;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Requests {
    pub paused: bool,
    /// The bookmark was moved, so the next sync may meet rows that were delivered before.
    pub redelivery: bool,
    /// The next sync may delete most of the table.
    pub allow_deletes: bool,
    pub backfill: Option<Backfill>,
    /// No operator asked for the reload that is due, so the mass-delete guard applies to it.
    pub guard_reload: bool,
    /// `tidemark drop` has begun to remove the table, so nothing may go on with it.
    pub drop: bool,
}

/// A range of the leading cursor value, with both ends included.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Backfill {
    pub from: Option<Value>,
    pub to: Option<Value>,
}

/// What an operator has decided about the curated table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BatchOverrides {
    /// Batches that are published whatever their checks say.
    pub released: Vec<u64>,
    /// Batches that were skipped or rolled back, with both ends included.
    pub undone: Vec<(u64, u64)>,
    /// The run that last ordered a rebuild from the raw zone, and the batch that it starts with.
    pub rebuilt_by: u64,
    pub rebuilt_from: u64,
}

impl BatchOverrides {
    pub fn is_undone(&self, batch: u64) -> bool {
        self.undone.iter().any(|(first, last)| (*first..=*last).contains(&batch))
    }
}
