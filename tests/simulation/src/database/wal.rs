//! The model database's log, in the order of commits, with one publication and one slot.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use tidemark_core::schema::SourceColumn;

use crate::row::Row;

pub const CHANGE_BYTES: u64 = 1_000;

#[derive(Clone, Copy)]
pub enum Operation {
    Put(Row),
    /// An update whose new row the log gives only in part, as PostgreSQL does when a large value is unchanged.
    PutInPart(Row),
    Delete(Row),
    Truncate,
}

pub struct Change {
    pub table: usize,
    /// As they were at the time.
    pub columns: Arc<Vec<SourceColumn>>,
    pub operation: Operation,
}

pub struct Commit {
    pub lsn: u64,
    pub changes: Vec<Change>,
}

#[derive(Default)]
pub struct Wal {
    commits: VecDeque<Arc<Commit>>,
    published: BTreeSet<usize>,
    /// Every later commit has at least this number.
    end: u64,
    /// The slot keeps no commit before this.
    pub confirmed: u64,
}

impl Wal {
    pub fn append(&mut self, mut changes: Vec<Change>) {
        let lsn = self.end;
        self.end += CHANGE_BYTES * changes.len() as u64;
        changes.retain(|change| self.published.contains(&change.table));
        if !changes.is_empty() {
            self.commits.push_back(Arc::new(Commit { lsn, changes }));
        }
    }

    pub fn publish(&mut self, table: usize) {
        if self.published.is_empty() {
            self.confirmed = self.end;
        }
        self.published.insert(table);
    }

    /// The watermark is itself a record, so no two readings have the same end.
    pub fn mark_end(&mut self) -> u64 {
        self.end += 1;
        self.end
    }

    /// As in PostgreSQL, a reader that asks for what has been discarded is not told so.
    pub fn between(&self, from: u64, end: u64) -> Vec<Arc<Commit>> {
        self.commits.iter().filter(|commit| (from..end).contains(&commit.lsn)).cloned().collect()
    }

    /// Returns whether that discarded a commit.
    pub fn confirm(&mut self, lsn: u64) -> bool {
        let held = self.commits.len();
        self.confirmed = self.confirmed.max(lsn);
        self.commits.retain(|commit| commit.lsn >= lsn);
        self.commits.len() < held
    }

    /// From the oldest commit that is kept.
    pub fn bytes_retained(&self) -> u64 {
        self.commits.front().map_or(0, |oldest| self.end - oldest.lsn)
    }
}
