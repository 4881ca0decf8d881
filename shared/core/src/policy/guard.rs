//! The mass-delete guard. A source that was emptied by mistake must not empty the lake too.

use crate::{Error, Result, TableId};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct DeleteCount {
    /// The rows that a sync deletes, and those that the table held before it.
    pub deleted: u64,
    pub held: u64,
}

impl DeleteCount {
    /// Deleting more than half of a table needs confirmation, from `fewest` rows.
    pub fn is_mass_delete(self, fewest: u64) -> bool {
        self.deleted >= fewest && self.deleted > self.held / 2
    }

    pub fn check(self, fewest: u64, table: &TableId) -> Result<()> {
        if !self.is_mass_delete(fewest) {
            return Ok(());
        }
        Err(Error::stopped(format!("the run would delete {} of the table's {} rows", self.deleted, self.held))
            .remedy(format!("If the source is right, confirm with `tidemark run {table} --allow-deletes`.")))
    }
}
