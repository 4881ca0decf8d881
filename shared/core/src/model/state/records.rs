//! How far the jobs other than extraction have got.

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::health::Failures;
use crate::is_default;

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
    #[serde(rename = "tended_at")]
    pub maintained_at: Option<Timestamp>,
    /// Why maintenance last failed. That holds up no batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upkeep_error: Option<String>,
    /// The last batch that readers can see.
    #[serde(default, skip_serializing_if = "is_default")]
    pub visible: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failures: Failures,
    /// Where the table is, if not in the lake's own catalog.
    #[serde(default, skip_serializing_if = "is_default")]
    pub catalog: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub former_tables: Vec<FormerTable>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub long_merges: LongMerges,
}

/// What has been learnt from merges that ran out of time. If it is lost, it is learnt again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LongMerges {
    /// Once one has outlasted a whole invocation, all are done in steps.
    pub are_in_steps: bool,
    /// The last batch of the one that the next invocation goes on with.
    pub unfinished: Option<u64>,
    /// How many batches may be joined, until none is left waiting.
    pub most_joined: Option<u64>,
}

/// A curated table that was left behind when `catalog` changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FormerTable {
    pub catalog: Option<String>,
    pub uuid: String,
}

impl CuratedState {
    pub fn is_in_another_catalog(&self, defined: Option<&str>) -> bool {
        self.sequence > 0 && self.catalog.as_deref() != defined
    }

    /// Whether this lake is known to have made the table.
    pub fn knows(&self, uuid: &str) -> bool {
        self.table_uuid.as_deref() == Some(uuid) || self.former_tables.iter().any(|former| former.uuid == uuid)
    }

    /// Notes which table takes the batches now.
    pub fn set_table(&mut self, catalog: Option<String>, uuid: String) {
        let earlier = std::mem::replace(&mut self.catalog, catalog);
        if let Some(left) = self.table_uuid.take().filter(|_| earlier != self.catalog) {
            self.former_tables.push(FormerTable { catalog: earlier, uuid: left });
        }
        self.former_tables.retain(|former| former.uuid != uuid && former.catalog != self.catalog);
        self.table_uuid = Some(uuid);
    }

    pub fn is_due_for_maintenance(&self, now: Timestamp) -> bool {
        self.maintained_at.is_some_and(|last| now - last >= chrono::TimeDelta::days(1))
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
