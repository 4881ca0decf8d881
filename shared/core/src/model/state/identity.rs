//! The settings that give a bookmark and a row-hash index their meaning. If one changes, the table stops.

use std::collections::BTreeMap;

use crate::mode::{RowMatch, SyncStrategy};
use crate::settings::{DeleteMarker, Direction};

#[derive(Debug, Clone)]
pub struct SyncIdentity {
    pub strategy: SyncStrategy,
    pub row_match: RowMatch,
    pub key: Vec<String>,
    pub selection: RowSelection,
    /// What orders each column of the cursor and the key.
    pub collations: BTreeMap<String, String>,
    pub masks: BTreeMap<String, String>,
}

/// The part that may change without a reload, if the bookmark is given anew.
#[derive(Debug, Clone, PartialEq)]
pub struct RowSelection {
    /// The source's table or query, or where its files lie.
    pub relation: String,
    /// For files and streams, `order_by`.
    pub cursor: Vec<String>,
    pub direction: Direction,
    pub filter: Option<String>,
    pub delete_marker: Option<DeleteMarker>,
}

impl SyncIdentity {
    /// The columns by which rows are told apart, ordered or deleted.
    pub fn needed_columns(&self) -> impl Iterator<Item = &str> {
        let marker = self.selection.delete_marker.as_ref().map(DeleteMarker::column);
        self.key.iter().chain(&self.selection.cursor).map(String::as_str).chain(marker)
    }
}

impl RowSelection {
    /// Whether the rows describe changes to another table's, so that only their order gives them a meaning.
    pub fn is_change_log(&self) -> bool {
        matches!(self.delete_marker, Some(DeleteMarker::Operation(_)))
    }
}
