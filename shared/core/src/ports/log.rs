//! A database's log of changes, read in batches for several tables at once.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use async_trait::async_trait;

use super::{Chunk, Description};
use crate::bookmark::{LogPosition, Position};
use crate::definition::Table;
use crate::state::DoubtCause;
use crate::{Error, Result, Timestamp};

/// A reading is [`Log::mark_end`], then [`Log::follow`] for each table, then [`Log::pull`] for as long as there is time.
#[async_trait]
pub trait Log: Send + Sync {
    /// Changes nothing. Fails, naming what to set, if the table cannot be followed.
    async fn inspect(&mut self, table: &Table) -> Result<Inspection>;

    /// Makes the log carry the table. A snapshot taken later holds every change before the position that is returned.
    async fn join(&mut self, table: &Table) -> Result<LogPosition>;

    /// Undoes [`Log::join`] for one table. It succeeds if the log does not carry the table, or the table is gone.
    async fn leave(&mut self, _relation: &str) -> Result<()> {
        Ok(())
    }

    /// The reading will end after every transaction that has committed by now.
    async fn mark_end(&mut self) -> Result<()>;

    /// In place of [`Log::mark_end`], for a reading that must change nothing. A log that has a slot cannot be pulled then.
    async fn find_end(&mut self) -> Result<()> {
        self.mark_end().await
    }

    /// For a log that is kept open only to be asked this: whether anything may have been committed since it last said so.
    /// It changes nothing, and allows for one reading after each yes.
    async fn has_news(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Says that these are about to be followed, so that their catalog entries can be read together.
    async fn expect(&mut self, _tables: &[&Table]) {}

    /// Fails if the source may have gone back to before `from`, since the lake would then hold the only copy of some rows.
    async fn follow(&mut self, table: &Table, from: &LogPosition) -> Result<Following>;

    /// Reads a few megabytes, or about `most_changes`, or whatever comes in the time.
    async fn pull(&mut self, most_changes: u64, patience: Duration) -> Result<Pull>;

    /// How many bytes the server must keep for a table at this position. None if it keeps none for Tidemark's sake.
    async fn bytes_held_by(&mut self, _position: &LogPosition) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Ends the reading, and lets the server drop what lies before both its end and all of these positions.
    /// With none, what is needed is not known, and nothing is dropped. Returns how many bytes the server still keeps.
    async fn confirm(&mut self, _needed: Option<&[LogPosition]>) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Drops what [`Log::join`] has created, and names it.
    async fn remove(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

#[derive(Debug, Default)]
pub struct Inspection {
    /// The statements that the first run will try, for an administrator to run if it may not.
    pub setup: Vec<String>,
    pub cannot_see: Vec<String>,
    pub advice: Vec<String>,
}

pub enum Following {
    Continues(Followed),
    /// Why the log lacks changes that came after the position. The table takes no part in the reading.
    Gap(String),
}

pub struct Followed {
    pub description: Arc<Description>,
    pub warnings: Vec<String>,
    /// Members of a union that can be read, and not followed.
    pub failed_members: Vec<(String, Error)>,
    /// Why rows may have changed without a change in the log.
    pub doubts: Vec<DoubtCause>,
}

pub struct Pull {
    /// One for each table, in the order in which they were followed. One that has failed stays so.
    pub shares: Vec<Result<Share>>,
    pub has_ended: bool,
}

/// What happened to one table, to be applied in the order of the fields.
pub struct Share {
    pub truncated_at: Option<Timestamp>,
    /// With the description's columns, in the order of the log. A flag marks a delete.
    pub changes: Option<Chunk>,
    /// One for each of those rows, if the table keeps every change.
    pub commits: Vec<Commit>,
    pub stale: Option<Stale>,
    /// What the log has that touches the table, and is not fully understood.
    pub doubts: Vec<DoubtCause>,
    pub position: LogPosition,
    /// Whether the reading ends here for the table. One that keeps every change stops before a TRUNCATE, which starts a batch.
    pub is_cut_short: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Commit {
    /// Counts the transactions of this reading, in the order of the log.
    pub serial: u64,
    pub time: Timestamp,
}

/// Rows whose new values the log does not give exactly. A snapshot taken now holds those, or later ones.
pub struct Stale {
    pub keys: Vec<Position>,
    /// The same keys, with the description's columns, for those of the rows that are gone.
    pub tombstones: RecordBatch,
    /// One for each key, if the table keeps every change.
    pub commits: Vec<Commit>,
}
