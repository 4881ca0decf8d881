//! The rows of every model table, and the record of those that were ever committed.

use std::collections::{HashMap, HashSet};

/// A time is in seconds since 1970. A column that the table lacks is NULL.
pub type Row = [Option<i64>; 4];

pub const ID: usize = 0;
pub const VERSION: usize = 1;
pub const VALUE: usize = 2;
pub const ADDED: usize = 3;

pub const NAMES: [&str; 4] = ["id", "version", "value", "added"];
/// What `value` is renamed to.
pub const NEW_NAME: &str = "amount";
/// Only rows that were written before `added` existed have this in it.
pub const DEFAULT: i64 = -7;

pub fn without_added(mut row: Row) -> Row {
    row[ADDED] = None;
    row
}

#[derive(Default)]
pub struct History {
    versions: HashSet<Row>,
    /// Without the added column, since a row that gains its default is not committed a second time.
    commits: HashMap<Row, usize>,
}

impl History {
    pub fn commit(&mut self, row: Row) {
        self.versions.insert(row);
        *self.commits.entry(without_added(row)).or_default() += 1;
    }

    pub fn gain_default(&mut self, row: Row) {
        self.versions.insert(row);
    }

    pub fn has(&self, row: &Row) -> bool {
        self.versions.contains(row)
    }

    pub fn commits_of(&self, row: Row) -> usize {
        self.commits.get(&without_added(row)).copied().unwrap_or(0)
    }

    pub fn distinct_rows(&self) -> usize {
        self.versions.len()
    }
}
