use iceberg::spec::{SnapshotRef, TableMetadata};
use serde::{Deserialize, Serialize};
use tidemark_core::batch::RawFile;
use tidemark_core::definition::Recipe;
use tidemark_core::receipt::Receipt;
use tidemark_core::{Error, Result, TableId, stored};

use super::delegated::Delegation;
use super::layout::Aliases;
use super::{STAGING_BRANCH, Version};

/// A table property, because other engines' commits and expiry erase snapshot summaries.
pub(super) const PROPERTY: &str = "tidemark.applied";

/// The last batch that was applied. It changes in the same commit as the data.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub sequence: u64,
    pub batch_id: String,
    pub receipt: Receipt,
    /// Our last snapshot, and its sequence number.
    pub(super) snapshot_id: i64,
    pub(super) snapshot_sequence: i64,
    /// Whether that snapshot is on the staging branch, where readers do not see it, and its partition spec.
    pub staged: bool,
    pub(super) spec_id: i32,
    pub(super) graves: Vec<RawFile>,
    pub recipe: Recipe,
    pub(super) aliases: Aliases,
    /// A hash of the key and the masks.
    pub(super) lineage: String,
    pub(super) dropped_columns: usize,
    /// The oldest batch that the table holds anything of.
    pub began_with: u64,
    /// The run that ordered the last rebuild, and the batch that publishes it.
    pub rebuilt_by: u64,
    pub hidden_until: u64,
    /// The sizes of recent batches, and of the replacement so far.
    pub(super) recent_rows: Vec<u64>,
    pub(super) replacement_rows: u64,
    /// Files and snapshots added since the last upkeep, and snapshots expired since files were last deleted.
    pub litter: u64,
    pub(super) expired: u64,
    /// A merge that Athena may be running, and the last batch whose merge there failed.
    pub delegation: Option<Delegation>,
    pub(super) taken_back: u64,
}

impl Checkpoint {
    pub(super) fn of(metadata: &TableMetadata, table: &TableId) -> Result<Option<Self>> {
        let remedy = format!("Drop the curated table, then run `tidemark bookmark reset {table} --reload`.");
        let decode = |text: &String| stored::decode(text.as_bytes(), format!("the property {PROPERTY}"), remedy);
        metadata.properties().get(PROPERTY).map(decode).transpose()
    }
}

impl Version {
    pub(super) fn head(&self) -> Option<&SnapshotRef> {
        if self.checkpoint.staged {
            self.metadata.snapshot_for_ref(STAGING_BRANCH)
        } else {
            self.metadata.current_snapshot()
        }
    }

    /// The head, and the snapshots that led to it.
    pub(super) fn ancestry(&self) -> impl Iterator<Item = &SnapshotRef> {
        std::iter::successors(self.head(), |child| self.metadata.snapshot_by_id(child.parent_snapshot_id()?))
    }

    /// A rollback moves the snapshot but leaves the property, which would then claim rows that are gone.
    pub fn is_rolled_back(&self) -> bool {
        let Checkpoint { snapshot_id, snapshot_sequence, .. } = self.checkpoint;
        match self.ancestry().find(|snapshot| snapshot.sequence_number() <= snapshot_sequence) {
            Some(snapshot) => snapshot.snapshot_id() != snapshot_id,
            // The line ends later than our snapshot. Expiry does that, but takes our snapshot too.
            None => self.head().is_none() || self.metadata.snapshot_by_id(snapshot_id).is_some(),
        }
    }

    pub fn check_recipe(&self, wanted: &Recipe, table: &TableId) -> Result<()> {
        let held = &self.checkpoint.recipe;
        let setting = match () {
            () if held == wanted => return Ok(()),
            () if held.keeps != wanted.keeps => "`write` or `deletes`",
            () if held.transform != wanted.transform => "`transform`",
            () if held.partition_by != wanted.partition_by => "`partition_by`",
            () => "`schema_changes`",
        };
        Err(Error::stopped(format!("{setting} has changed since the curated table was made"))
            .remedy(format!("Change it back, or run `tidemark rebuild {table}` to make it anew from the raw zone.")))
    }
}
