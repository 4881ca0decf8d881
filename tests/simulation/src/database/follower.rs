//! One table's share of a reading of the model's log.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use tidemark_core::bookmark::{LogPosition, Value};
use tidemark_core::ports::{Chunk, Description, Share, Stale};

use super::table::{self, array};
use super::wal::{Change, Operation};
use crate::coverage::{Case, Coverage};
use crate::row::{ID, Row};

/// A table has every commit before `lsn`, and of the one at `lsn`, its first `ordinal` changes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub lsn: u64,
    pub ordinal: u64,
}

impl Place {
    pub fn before(lsn: u64) -> Self {
        Self { lsn, ordinal: 0 }
    }

    pub fn of(position: &LogPosition) -> Self {
        let ordinal = position.partial.as_ref().map_or(0, |(_, changes)| *changes);
        Self { lsn: position.passed.parse().unwrap(), ordinal }
    }

    pub fn position(self, table: usize) -> LogPosition {
        LogPosition {
            passed: self.lsn.to_string(),
            partial: (self.ordinal > 0).then(|| (self.lsn.to_string(), self.ordinal)),
            lineage: table::name(table),
            ..LogPosition::default()
        }
    }
}

pub struct Follower {
    pub table: usize,
    pub place: Place,
    pub has_had_changes: bool,
    /// What takes effect if the run commits.
    pub delivered: Coverage,
    description: Arc<Description>,
    is_truncated: bool,
    /// Each with whether it is a delete.
    changes: Vec<(Row, bool)>,
    stale: Vec<Row>,
}

impl Follower {
    pub fn new(table: usize, place: Place, description: Arc<Description>) -> Self {
        Self {
            table,
            place,
            has_had_changes: false,
            delivered: (place.ordinal > 0).then_some(Case::TransactionResumed).into_iter().collect(),
            description,
            is_truncated: false,
            changes: Vec::new(),
            stale: Vec::new(),
        }
    }

    /// `place` is where the table is once it has the change.
    pub fn take(&mut self, change: &Change, place: Place) {
        self.place = place;
        self.has_had_changes = true;
        let is_exact = *change.columns == self.description.columns;
        match change.operation {
            Operation::Put(row) if is_exact => self.changes.push((row, false)),
            Operation::Put(row) | Operation::PutInPart(row) => self.stale.push(key_of(row)),
            Operation::Delete(row) => self.changes.push((key_of(row), true)),
            Operation::Truncate => {
                self.changes.clear();
                self.stale.clear();
                self.is_truncated = true;
            }
        }
    }

    /// What has been taken since the last share.
    pub fn share(&mut self) -> Share {
        let (rows, deletes): (Vec<Row>, Vec<bool>) = self.changes.drain(..).unzip();
        let changes = (!rows.is_empty()).then(|| Chunk {
            rows_withheld: 0,
            rows: self.record_batch(&rows),
            flags: Some(BooleanArray::from(deletes)),
            values_nulled: Default::default(),
        });
        let keys = std::mem::take(&mut self.stale);
        let stale = (!keys.is_empty()).then(|| Stale {
            commits: Vec::new(),
            keys: keys.iter().map(|row| vec![Value::Text(row[ID].unwrap().to_string())]).collect(),
            tombstones: self.record_batch(&keys),
        });
        let is_truncated = std::mem::take(&mut self.is_truncated);
        self.delivered.extend(is_truncated.then_some(Case::Truncated));
        self.delivered.extend(stale.is_some().then_some(Case::ReadAgainByKey));
        Share {
            truncated_at: is_truncated.then(Default::default),
            commits: Vec::new(),
            is_cut_short: false,
            changes,
            stale,
            doubts: Vec::new(),
            position: self.place.position(self.table),
        }
    }

    fn record_batch(&self, rows: &[Row]) -> RecordBatch {
        let columns = self.description.columns.iter().enumerate();
        let arrays =
            columns.map(|(index, column)| (&column.name, array(column, rows.iter().map(|row| row[index])), true));
        RecordBatch::try_from_iter_with_nullable(arrays).unwrap()
    }
}

fn key_of(row: Row) -> Row {
    [row[ID], None, None, None]
}
