//! One run's share of a sync, and what it leaves behind.

use std::sync::Arc;
use std::time::Duration;

use tidemark_core::bookmark::Position;
use tidemark_core::definition::Table;
use tidemark_core::policy::DeleteCount;
use tidemark_core::ports::Connector;
use tidemark_core::run::Run;
use tidemark_core::state::{Resume, Stage, SyncState};
use tidemark_core::{Error, Result};
use tidemark_lake::hash_index::HashIndex;
use tidemark_runtime::{Budget, Context};

use super::snapshot::Snapshot;
use crate::run::draft::Draft;

pub struct QueryReader<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    pub table: &'a Table,
    pub budget: &'a Budget,
    pub run: &'a mut Run,
    pub snapshot: Arc<Snapshot>,
    /// Its unfinished sync is held apart, in `resume`, until the run is sealed.
    pub state: SyncState,
    pub resume: Resume,
    pub hash_index: HashIndex,
    /// The row-hash index as the run found it.
    pub found: HashIndex,
    /// Whether this run has finished a split.
    pub has_advanced: bool,
    /// A comparison needs the whole sync under its own snapshot, however many unchanged rows that reads.
    pub precedes_comparison: bool,
    /// For the reading of one range of the bulk stage: where it ends.
    pub range_end: Option<Position>,
    /// For the mass-delete guard.
    pub deletes: Vec<DeleteCount>,
}

impl QueryReader<'_> {
    pub fn follows_log(&self) -> bool {
        self.table.strategy.reads_log() && self.resume.stage != Stage::Bulk
    }

    /// Gives none if the work ran out of time, or if the source gave way to a change of schema.
    pub async fn step<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        match self.budget.step(work).await {
            Err(_) if self.snapshot.source.has_given_way() => Ok(None),
            outcome => outcome,
        }
    }

    /// How many rows the run may read.
    pub fn row_allowance(&self) -> u64 {
        if self.precedes_comparison { u64::MAX } else { self.table.batch_rows }
    }

    pub fn is_batch_full(&self, draft: &Draft) -> bool {
        let is_large = self.run.rows_read >= self.row_allowance()
            || draft.bytes() >= self.context.limits.batch_bytes
            || (self.precedes_comparison && draft.rows() > self.context.limits.compared_rows);
        let is_late = if self.precedes_comparison { self.budget.is_pressed() } else { self.budget.is_half_spent() };
        self.has_advanced && (is_large || is_late)
    }

    /// Whether a split or a range that took this long leaves time for one of twice the size.
    pub fn is_quick(&self, took: Duration) -> bool {
        (self.budget.slice() / 16).to_std().is_ok_and(|quick| took < quick)
    }

    /// After a split was read. Larger splits mean fewer scans of a table that has no index.
    pub fn advance(&mut self, resume_at: Option<Position>, split_rows: u64, took: Duration) {
        self.resume.resume_at = resume_at;
        self.has_advanced = true;
        if self.is_quick(took) {
            // With an index, even splits keep every connection busy to the end.
            let most = if self.resume.by_key { self.context.limits.split_rows } else { u64::MAX };
            self.resume.split_rows = self.resume.split_rows.max(split_rows * 2).min(most);
        }
    }

    /// After a split ran out of time. If it had the whole run to itself, the next run must try a smaller one.
    pub fn shrink_splits(&mut self, tried_rows: u64) -> Result<()> {
        if self.snapshot.source.has_given_way() {
            return Ok(());
        }
        if !self.has_advanced && tried_rows <= 1 {
            return Err(source_too_slow());
        }
        if !self.has_advanced {
            self.resume.split_rows = (tried_rows / 8).max(1);
        }
        Ok(())
    }
}

pub fn source_too_slow() -> Error {
    Error::stopped("the source did not answer within one invocation")
        .remedy("Index the cursor or the key, or raise the stack's TimeoutSeconds.")
}
