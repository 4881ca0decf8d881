//! Gathers one table's changes from a log, whichever database that is of.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow_schema::{Field, Schema, SchemaRef};
use tidemark_core::bookmark::{LogPosition, Position, Value};
use tidemark_core::definition::Table;
use tidemark_core::ports::{CHUNK_BYTES, Commit, Description, Read, Share, Stale};
use tidemark_core::query::Predicate;
use tidemark_core::{Error, Result, Timestamp};
use tokio::time::Instant;

use crate::builder::{Builder, RowBuffer};
use crate::values::ValueError;

/// What reading a row again counts for, in bytes of log.
const STALE_WEIGHT: usize = 1 << 10;

/// A row as the log has it, by the description's columns.
pub trait Image {
    /// Whether the log gives the column's value, and gives it exactly.
    fn has(&self, column: usize) -> bool;

    /// Appends one value, or NULL.
    fn append(&self, column: usize, rows: &mut RowBuffer);

    /// A value of the key, for a query.
    fn literal(&self, column: usize) -> Value;
}

pub struct Changes {
    table: Table,
    /// The key's columns.
    pub key: Vec<usize>,
    from: LogPosition,
    rows: RowBuffer,
    tombstones: RowBuffer,
    stale_keys: Vec<Position>,
    /// For `rows` and for `stale_keys`, if the table keeps every change.
    commits: Vec<Commit>,
    stale_commits: Vec<Commit>,
    truncated_at: Option<Timestamp>,
    /// Whether this reading has given the table anything, and where it has ended for the table.
    has_changes: bool,
    cut_at: Option<LogPosition>,
    failure: Option<Error>,
    doubts: BTreeSet<String>,
    /// Whether no change in the log means just what it says, so that each only names a row to read again.
    pub names_rows_only: bool,
    /// The transaction that it last met a change of.
    within: Option<TransactionProgress>,
}

struct TransactionProgress {
    commit: Commit,
    /// How many of its changes have been met, and how many an earlier run has delivered.
    met: u64,
    delivered: u64,
}

/// The transaction that is being read.
pub struct Transaction {
    pub commit: Commit,
    pub name: String,
}

impl Changes {
    pub fn new(table: &Table, description: &Description, from: LogPosition) -> Self {
        let schema = schema_of(description);
        let columns = (0..description.columns.len()).collect();
        let read =
            Read { columns, schema, rows: Predicate::TRUE, order: None, flag: Some(Predicate::FALSE), limit: None };
        let buffer = || RowBuffer::new(&read, description, table.out_of_range);
        let place = |name: &String| description.columns.iter().position(|column| column.name == *name);
        Self {
            table: table.clone(),
            key: description.key.iter().filter_map(place).collect(),
            rows: buffer(),
            tombstones: buffer(),
            stale_keys: Vec::new(),
            commits: Vec::new(),
            stale_commits: Vec::new(),
            truncated_at: None,
            has_changes: false,
            cut_at: None,
            failure: None,
            doubts: BTreeSet::new(),
            names_rows_only: false,
            within: None,
            from,
        }
    }

    /// Counts a change of the transaction, and says whether the table still needs it.
    /// `has_it_whole` says whether the transaction lies behind the table's position.
    pub fn needs(&mut self, transaction: &Transaction, has_it_whole: impl FnOnce() -> bool) -> bool {
        let within = match &mut self.within {
            Some(within) if within.commit.serial == transaction.commit.serial => within,
            other => {
                let partial = self.from.partial.take_if(|(name, _)| *name == transaction.name);
                let delivered = if has_it_whole() { u64::MAX } else { partial.map_or(0, |(_, changes)| changes) };
                other.insert(TransactionProgress { commit: transaction.commit, met: 0, delivered })
            }
        };
        within.met += 1;
        within.met > within.delivered && self.failure.is_none() && self.cut_at.is_none()
    }

    /// An insert has no `before`, a delete no `after`, and an update's `before` need hold only the key.
    /// Returns whether the row has to be read again.
    pub fn change<I: Image>(&mut self, before: Option<&I>, after: Option<&I>) -> bool {
        if [before, after].into_iter().flatten().any(|image| !self.key.iter().all(|column| image.has(*column))) {
            self.doubt("the log has a change without the row's key");
            return false;
        }
        self.has_changes = true;
        let is_moved =
            |before: &&I| after.is_none_or(|after| self.key.iter().any(|it| before.literal(*it) != after.literal(*it)));
        let gone = before.filter(is_moved);
        if let Some(gone) = gone.filter(|_| !self.names_rows_only) {
            append_key(&mut self.rows, &self.key, gone);
            self.commits.extend(self.kept_commit());
        }
        let unusable = after.filter(|after| self.names_rows_only || !self.append_whole(*after));
        let mut is_stale = false;
        for stale in gone.filter(|_| self.names_rows_only).into_iter().chain(unusable) {
            append_key(&mut self.tombstones, &self.key, stale);
            self.stale_commits.extend(self.kept_commit());
            self.stale_keys.push(self.key.iter().map(|column| stale.literal(*column)).collect());
            is_stale = true;
        }
        if self.rows.chunk.has_failed() || self.tombstones.chunk.has_failed() {
            self.forget_changes();
            self.doubt("the log has a key that does not fit the key's type");
        }
        is_stale
    }

    fn append_whole(&mut self, row: &impl Image) -> bool {
        if self.table.filter.is_some() || self.rows.chunk.has_failed() || !(0..self.rows.width()).all(|it| row.has(it))
        {
            return false;
        }
        (0..self.rows.width()).for_each(|column| row.append(column, &mut self.rows));
        // The row may have been mended since, and the log cannot be. It stands as a delete until it is read again.
        let is_unfit = self.rows.chunk.clear_failure();
        self.rows.end_row(1, || is_unfit);
        self.commits.extend(self.kept_commit());
        !is_unfit
    }

    fn forget_changes(&mut self) {
        for buffer in [&mut self.rows, &mut self.tombstones] {
            buffer.chunk.clear_failure();
            let _ = buffer.take_rest();
        }
        self.stale_keys.clear();
        self.commits.clear();
        self.stale_commits.clear();
    }

    fn kept_commit(&self) -> Option<Commit> {
        self.within.as_ref().filter(|_| self.table.keeps_every_change()).map(|within| within.commit)
    }

    /// `passed` covers the table's own position and all before the transaction.
    pub fn truncate(&mut self, transaction: &Transaction, passed: impl FnOnce() -> String) {
        if self.has_changes && self.table.keeps_every_change() {
            let before = self.within.as_ref().map_or(0, |within| within.met - 1);
            self.cut_at = Some(LogPosition {
                passed: passed(),
                partial: Some((transaction.name.clone(), before)),
                ..self.from.clone()
            });
            return;
        }
        self.forget_changes();
        self.has_changes = true;
        self.truncated_at = Some(transaction.commit.time);
    }

    /// For what touches the table and is not fully understood. The reading goes on, and a reconcile follows it.
    pub fn doubt(&mut self, cause: &str) {
        self.doubts.insert(cause.to_owned());
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// `passed` covers the table's own position and all that has been read. `open` is the transaction that the reading
    /// has stopped in, if it has.
    pub fn take(&mut self, passed: String, open: Option<&Transaction>) -> Result<Share> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let partial = match (open, &self.within) {
            (Some(open), Some(within)) if within.commit.serial == open.commit.serial && within.delivered < u64::MAX => {
                Some((open.name.clone(), within.met.max(within.delivered)))
            }
            _ => self.from.partial.clone(),
        };
        let keys = std::mem::take(&mut self.stale_keys);
        let commits = std::mem::take(&mut self.stale_commits);
        Ok(Share {
            truncated_at: self.truncated_at.take(),
            commits: std::mem::take(&mut self.commits),
            is_cut_short: self.cut_at.is_some(),
            changes: self.rows.take_rest()?,
            stale: self.tombstones.take_rest()?.map(|chunk| Stale { keys, tombstones: chunk.rows, commits }),
            doubts: std::mem::take(&mut self.doubts).into_iter().map(Into::into).collect(),
            position: self.cut_at.clone().unwrap_or(LogPosition { passed, partial, ..self.from.clone() }),
        })
    }
}

/// Every column can be NULL, since a delete has only the key.
pub fn schema_of(description: &Description) -> SchemaRef {
    let fields = description.columns.iter().map(|it| Field::new(&it.name, it.column_type.arrow(None), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn append_key(rows: &mut RowBuffer, key: &[usize], image: &impl Image) {
    for column in 0..rows.width() {
        match key.contains(&column) {
            true => image.append(column, rows),
            false => rows.put(column, None, |_: &mut Builder, ()| Ok::<_, ValueError>(())),
        }
    }
    rows.end_row(1, || true);
}

/// Decides when a pull has read enough.
pub struct PullLimit {
    pub until: Instant,
    changes_left: u64,
    weight: usize,
}

impl PullLimit {
    pub fn new(most_changes: u64, patience: Duration) -> Self {
        Self { until: Instant::now() + patience, changes_left: most_changes, weight: 0 }
    }

    pub fn note(&mut self, bytes: usize, is_stale: bool) {
        self.changes_left = self.changes_left.saturating_sub(1);
        self.weight += bytes + if is_stale { STALE_WEIGHT } else { 0 };
    }

    /// Only a large transaction is cut.
    pub fn is_reached(&self, is_in_transaction: bool) -> bool {
        self.changes_left == 0
            || self.weight >= CHUNK_BYTES * if is_in_transaction { 2 } else { 1 }
            || Instant::now() >= self.until
    }
}
