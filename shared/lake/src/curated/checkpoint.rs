use iceberg::spec::{SnapshotRef, TableMetadata};
use serde::{Deserialize, Serialize};
use tidemark_core::batch::RawFile;
use tidemark_core::{Result, TableId, stored};

use super::{STAGING_BRANCH, Version};

/// A table property, because other engines' commits and expiry erase snapshot summaries.
pub(super) const PROPERTY: &str = "tidemark.applied";

/// The last batch that was applied. It changes in the same commit as the data.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub sequence: u64,
    pub batch_id: String,
    /// Unique to the attempt that applied the batch.
    pub(super) commit_id: String,
    /// The snapshot that held the batch, and that snapshot's sequence number.
    pub(super) snapshot_id: i64,
    pub(super) snapshot_sequence: i64,
    /// Whether that snapshot is on the staging branch, where readers do not see it.
    pub staged: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) graves: Vec<RawFile>,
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

    /// A rollback moves the snapshot but leaves the property, which would then claim rows that are gone.
    pub fn is_rolled_back(&self) -> bool {
        let Checkpoint { snapshot_id, snapshot_sequence, .. } = self.checkpoint;
        let parent = |child: &&SnapshotRef| self.metadata.snapshot_by_id(child.parent_snapshot_id()?);
        match std::iter::successors(self.head(), parent)
            .find(|snapshot| snapshot.sequence_number() <= snapshot_sequence)
        {
            Some(snapshot) => snapshot.snapshot_id() != snapshot_id,
            // The line ends later than our snapshot. Expiry does that, but takes our snapshot too.
            None => self.head().is_none() || self.metadata.snapshot_by_id(snapshot_id).is_some(),
        }
    }
}
