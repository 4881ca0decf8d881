//! What the state store holds for a table.

mod plan;

use std::collections::BTreeMap;

pub use plan::{KeyRange, Plan, Spread, Stage, Tally, Unload};
use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::bookmark::{Bookmark, LogPosition, Sighting, Value};
use crate::definition::{DeleteMarker, Direction, Strategy, WriteMode};
use crate::intake::Intake;
use crate::pulse::{Failures, Pulse};
use crate::schema::TableSchema;
use crate::stored::is_default;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    /// Raised by whoever takes the lease, and by operators' commands. It numbers the runs.
    pub epoch: u64,
    pub lease: Option<Lease>,
    /// The last committed batch; 0 before the first.
    pub sequence: u64,
    pub progress: Progress,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pulse: Pulse,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub holder: String,
    /// With none, the lease ends with its holder's process.
    pub expires_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// What the bookmark was made for. None before the first load, and after a reload is asked for.
    pub shape: Option<Shape>,
    /// The run that set `shape`. Earlier runs' bookmarks mean nothing under it.
    pub shaped_by: u64,
    pub schema: TableSchema,
    pub bookmark: Bookmark,
    pub guarantee: Option<String>,
    /// Values waiting to settle, oldest first.
    pub sightings: Vec<Sighting>,
    pub digest: Option<DigestRef>,
    /// The pass in hand, which later runs join.
    pub plan: Option<Plan>,
    /// The batch that began the latest first load or reload. The curated table needs none before it.
    pub base_sequence: u64,
    /// What the last `full` pass delivered.
    pub tally: Option<Tally>,
    pub orders: Orders,
    pub deletes_sought_at: Option<Timestamp>,
    pub verified_at: Option<Timestamp>,
    /// How many rows differed at `verified_at`, and were not repaired.
    pub drift: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub intake: Option<Intake>,
    /// In the state of a source's log: how much of it the server keeps for Tidemark.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_bytes_retained: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdicts: Verdicts,
}

/// What an operator has decided about the curated table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdicts {
    /// Batches that are published whatever their checks say.
    pub released: Vec<u64>,
    /// Batches that were skipped or rolled back, with both ends included.
    pub undone: Vec<(u64, u64)>,
    /// The run that last ordered a rebuild from the raw zone, and the batch that it starts with.
    pub rebuilt_by: u64,
    pub rebuilt_from: u64,
}

impl Verdicts {
    pub fn is_undone(&self, batch: u64) -> bool {
        self.undone.iter().any(|(first, last)| (*first..=*last).contains(&batch))
    }
}

impl Progress {
    /// Where the log must be kept from. A first load has its place from its start.
    pub fn log_position(&self) -> Option<&LogPosition> {
        self.plan.as_ref().map_or(&self.bookmark, |plan| &plan.candidate).log_position()
    }

    /// Whether a first load or a reload is still to begin or to end.
    pub fn is_loading(&self) -> bool {
        self.shape.is_none() || self.plan.as_ref().is_some_and(|plan| plan.replaces)
    }

    /// Whether a run has left work for the next.
    pub fn is_unfinished(&self) -> bool {
        let has_files = self.intake.as_ref().is_some_and(|intake| intake.has_file_in_hand || intake.scan.is_some());
        self.plan.is_some() || self.orders.backfill.is_some() || has_files
    }
}

/// What an operator has asked of the coming passes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub paused: bool,
    /// The bookmark was moved, so the next pass may meet rows that were delivered before.
    pub replay: bool,
    /// The next pass may delete most of the table.
    pub allow_deletes: bool,
    pub backfill: Option<Backfill>,
    /// A new column has values in rows that were loaded before it, so all are read again after this pass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refill: bool,
}

/// A range of the leading cursor value, with both ends included.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Backfill {
    pub from: Option<Value>,
    pub to: Option<Value>,
}

/// The settings that give a bookmark and a digest their meaning. If one changes, the table stops.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// The source's table or query, or where its files lie.
    pub relation: String,
    pub strategy: Strategy,
    /// For files and streams, `order_by`.
    pub cursor: Vec<String>,
    pub direction: Direction,
    pub key: Vec<String>,
    pub write: WriteMode,
    pub filter: Option<String>,
    pub delete_marker: Option<DeleteMarker>,
    /// What orders each column of the cursor and the key.
    pub collations: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub masks: BTreeMap<String, String>,
}

impl Shape {
    /// Whether the digest covers the whole table, so that a row which it knows and the source lacks is a delete.
    pub fn finds_deletes(&self) -> bool {
        self.strategy == Strategy::Hash && self.write == WriteMode::Merge
    }
}

/// Points to the index of the digest, which lies in the lake.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DigestRef {
    pub index: String,
    pub rows: u64,
    /// Its keys still hold, but every row counts as changed.
    pub stale: bool,
}

/// What the zone processor last saw of the curated table. The table's own property is the truth; this copy
/// tells a dropped table from one never made, and lets others see progress without opening the table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CuratedState {
    pub table_uuid: Option<String>,
    pub sequence: u64,
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rebuilt_by: u64,
    /// The last receipt that was recorded and announced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub announced: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tended_at: Option<Timestamp>,
    /// Why upkeep last failed. That holds up no batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upkeep_error: Option<String>,
    /// The last batch that readers can see.
    #[serde(default, skip_serializing_if = "is_default")]
    pub visible: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failures: Failures,
}

impl CuratedState {
    pub fn is_due_for_tending(&self, now: Timestamp) -> bool {
        self.tended_at.is_some_and(|last| now - last >= chrono::TimeDelta::days(1))
    }
}

/// How far retention has got. Each is the last number that it is done with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Expiry {
    /// These batches count as gone, and their files may be.
    pub batches: u64,
    pub batch_records: u64,
    pub runs: u64,
    /// Batches whose abandoned attempts have been looked for.
    pub swept: u64,
}

/// The last batch that is a partition of the raw table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RegisteredState {
    pub sequence: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScheduleState {
    /// Occurrences up to this moment have been queued.
    pub handled_until: Timestamp,
}
