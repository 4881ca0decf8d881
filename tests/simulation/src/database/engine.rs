//! Transactions, which take their cursor values before they commit, and commit in another order.

use std::collections::BTreeMap;

use super::table::{Alteration, Stored, Table};
use super::wal::{Change, Operation, Wal};
use crate::coverage::{Case, Coverage};
use crate::faults::Faults;
use crate::row::{ADDED, ID, Row, VALUE, VERSION};
use crate::scenario::{Cursor, Kind};

/// A clock ticks once in so many seconds, so that times tie.
const CLOCK_SECONDS: i64 = 20;
const YEAR_SECONDS: i64 = 365 * 86_400;

struct Write {
    table: usize,
    address: i64,
    operation: Operation,
}

pub struct Transaction {
    began_at: i64,
    /// Each table's `latest_read` when it began.
    read_before: Vec<Option<i64>>,
    writes: Vec<Write>,
}

pub struct Database {
    pub tables: Vec<Table>,
    pub open: BTreeMap<u64, Transaction>,
    pub next_transaction: u64,
    pub wal: Wal,
    pub coverage: Coverage,
    counter: i64,
}

impl Database {
    pub fn new(kinds: &[Kind]) -> Self {
        Self {
            tables: kinds.iter().copied().map(Table::new).collect(),
            open: BTreeMap::new(),
            next_transaction: 0,
            wal: Wal::default(),
            coverage: Coverage::new(),
            counter: 0,
        }
    }

    pub fn begin(&mut self, now: i64) -> u64 {
        let transaction = self.next_transaction;
        let read_before = self.tables.iter().map(|table| table.latest_read).collect();
        self.next_transaction += 1;
        self.open.insert(transaction, Transaction { began_at: now, read_before, writes: Vec::new() });
        transaction
    }

    pub fn write(&mut self, transaction: u64, table: usize, chance: &Faults) {
        self.counter += 1;
        let kind = self.tables[table].kind;
        let version = self.version(transaction, kind, chance);
        let is_wide = self.tables[table].has_had(Alteration::Widen(VALUE));
        let value = if is_wide { self.counter << 32 } else { self.counter };
        let choice = chance.below(10);
        let (address, operation) = match self.target(transaction, table, chance) {
            Some((address, Some(old))) if kind.deletes && choice < 2 => (address, Operation::Delete(old)),
            Some((address, Some(old))) if kind.updates && choice < 6 => {
                let row = [old[ID], Some(version), Some(value), None];
                (address, if choice == 2 { Operation::PutInPart(row) } else { Operation::Put(row) })
            }
            Some((address, None)) => {
                (address, Operation::Put([Some(key_at(address)), Some(version), Some(value), None]))
            }
            _ => {
                // Without a key, whole rows repeat.
                let id = if kind.keyed { key_at(self.counter) } else { chance.below(2) as i64 };
                let is_null = chance.one_in(10);
                (self.counter, Operation::Put([Some(id), (!is_null).then_some(version), Some(0), None]))
            }
        };
        self.open.get_mut(&transaction).unwrap().writes.push(Write { table, address, operation });
    }

    fn version(&self, transaction: u64, kind: Kind, chance: &Faults) -> i64 {
        // Three writes share a number, so that there are ties.
        match kind.cursor {
            Cursor::Rising => self.counter / 3,
            Cursor::Falling => -self.counter / 3,
            Cursor::Time { lag } => {
                let offset = match chance.below(12) {
                    0 => YEAR_SECONDS,
                    1 => chance.below(600) as i64,
                    _ => -(chance.below(lag + 1) as i64),
                };
                (self.open[&transaction].began_at + offset) / CLOCK_SECONDS * CLOCK_SECONDS
            }
        }
    }

    /// An address that the transaction may write to, and the row that it sees there.
    ///
    /// Only a log can tell a row's versions within a transaction apart, so only a logged table has several, or has a
    /// deleted key come back.
    fn target(&self, transaction: u64, table: usize, chance: &Faults) -> Option<(i64, Option<Row>)> {
        let Table { kind, committed, deleted, .. } = &self.tables[table];
        let own = || self.open[&transaction].writes.iter().filter(|write| write.table == table);
        let addresses: Vec<i64> = match chance.below(8) {
            0 | 1 if kind.is_logged() => own().map(|write| write.address).collect(),
            2 if kind.is_logged() => deleted.clone(),
            _ => committed.keys().copied().collect(),
        };
        let address = *addresses.get(chance.below(addresses.len() as u64 + 1) as usize)?;
        let mut holders = self.open.iter().filter(|(id, _)| **id != transaction || !kind.is_logged());
        if holders.any(|(_, open)| open.writes.iter().any(|write| write.table == table && write.address == address)) {
            return None;
        }
        let row = match own().rfind(|write| write.address == address).map(|write| write.operation) {
            Some(Operation::Put(row) | Operation::PutInPart(row)) => Some(row),
            Some(Operation::Delete(_) | Operation::Truncate) => None,
            None => committed.get(&address).map(|stored| stored.row),
        };
        Some((address, row))
    }

    /// The transaction must commit at once. Others' writes to the table's rows then count as having waited for its
    /// lock, and found nothing.
    pub fn truncate(&mut self, transaction: u64, table: usize) {
        let committed = &self.tables[table].committed;
        for (_, other) in self.open.iter_mut().filter(|(id, _)| **id != transaction) {
            other.writes.retain(|write| write.table != table || !committed.contains_key(&write.address));
        }
        self.counter += 1;
        let address = self.counter;
        let first_row = [Some(key_at(address)), None, Some(0), None];
        let writes =
            [Operation::Truncate, Operation::Put(first_row)].map(|operation| Write { table, address, operation });
        self.open.get_mut(&transaction).unwrap().writes.extend(writes);
    }

    pub fn abort(&mut self, transaction: u64) {
        self.open.remove(&transaction);
    }

    /// Writes that were open while a column was added count as having waited for it, and so have a value in it.
    pub fn commit(&mut self, transaction: u64) {
        let Transaction { writes, read_before, .. } = self.open.remove(&transaction).unwrap();
        let mut changes = Vec::new();
        for Write { table: index, address, mut operation } in writes {
            let table = &mut self.tables[index];
            match &mut operation {
                Operation::Put(row) | Operation::PutInPart(row) => {
                    row[ADDED] = table.has_had(Alteration::AddColumn).then_some(transaction as i64);
                    table.committed.insert(address, Stored { row: *row, written_by: transaction });
                    table.history.commit(*row);
                    let is_behind = |read: Option<i64>| row[VERSION].is_some() && row[VERSION] < read;
                    self.coverage.extend(is_behind(table.latest_read).then_some(Case::LateTime));
                    self.coverage.extend(is_behind(read_before[index]).then_some(Case::LookbackNeeded));
                }
                Operation::Delete(_) => {
                    table.committed.remove(&address);
                    table.deleted.push(address);
                }
                Operation::Truncate => table.deleted.extend(std::mem::take(&mut table.committed).into_keys()),
            }
            changes.push(Change { table: index, columns: table.columns.clone(), operation });
        }
        self.wal.append(changes);
    }
}

/// Keys come in another order than their rows.
fn key_at(address: i64) -> i64 {
    address * 37 % 1_009
}
