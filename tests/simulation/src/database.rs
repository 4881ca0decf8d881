//! The model: a table whose transactions take their cursor values when they write, and commit in another order.

use std::collections::{BTreeMap, HashMap};

use crate::faults::Faults;

/// `id`, `version` and `value`.
pub type Row = [Option<i64>; 3];

#[derive(Clone, Copy)]
pub struct Stored {
    pub row: Row,
    pub written_by: u64,
}

/// What the application does to the table.
#[derive(Clone, Copy)]
pub struct Workload {
    pub keyed: bool,
    pub updates: bool,
    pub deletes: bool,
    pub descending: bool,
}

#[derive(Default)]
pub struct Database {
    /// By an address that the source does not show.
    pub committed: BTreeMap<i64, Stored>,
    /// The writes of each open transaction. None is a delete.
    pub open: BTreeMap<u64, BTreeMap<i64, Option<Row>>>,
    pub next_transaction: u64,
    /// How many times each row has been committed.
    pub history: HashMap<Row, usize>,
    counter: i64,
}

impl Database {
    pub fn rows(&self) -> Vec<Row> {
        self.committed.values().map(|stored| stored.row).collect()
    }

    pub fn begin(&mut self) -> u64 {
        self.next_transaction += 1;
        self.open.insert(self.next_transaction - 1, BTreeMap::new());
        self.next_transaction - 1
    }

    pub fn write(&mut self, transaction: u64, workload: Workload, chance: &Faults) {
        self.counter += 1;
        // Three writes share a version, so that there are ties. Without a key, whole rows repeat.
        let version = if workload.descending { -self.counter / 3 } else { self.counter / 3 };
        let target = self.committed.iter().nth(chance.below(self.committed.len() as u64 + 1) as usize);
        let target = target.filter(|(address, _)| self.open.values().all(|writes| !writes.contains_key(address)));
        let (address, row) = match target {
            Some((address, _)) if workload.deletes && chance.one_in(5) => (*address, None),
            Some((address, old)) if workload.updates && chance.one_in(2) => {
                (*address, Some([old.row[0], Some(version), Some(self.counter)]))
            }
            _ => {
                let id = if workload.keyed { self.counter * 37 % 1_009 } else { chance.below(2) as i64 };
                (self.counter, Some([Some(id), (!chance.one_in(10)).then_some(version), Some(0)]))
            }
        };
        self.open.get_mut(&transaction).unwrap().insert(address, row);
    }

    pub fn end(&mut self, transaction: u64, commit: bool) {
        for (address, row) in self.open.remove(&transaction).unwrap().into_iter().filter(|_| commit) {
            self.committed.remove(&address);
            if let Some(row) = row {
                self.committed.insert(address, Stored { row, written_by: transaction });
                *self.history.entry(row).or_default() += 1;
            }
        }
    }
}
