use arrow_schema::SchemaRef;
use iceberg::spec::{FormatVersion, SnapshotRef, TableMetadata};
use tidemark_core::definition::Recipe;
use tidemark_core::{Error, Result, TableId};

use super::checkpoint::Checkpoint;
use crate::catalog::{LoadedTable, STAGING_BRANCH};
use crate::{Objects, schema};

/// A curated table as one read of the catalog found it.
pub struct Version {
    pub(super) table: LoadedTable,
    pub checkpoint: Checkpoint,
}

impl Version {
    pub fn committed_at(&self) -> tidemark_core::Timestamp {
        tidemark_core::Timestamp::from_timestamp_millis(self.table.metadata.last_updated_ms()).unwrap_or_default()
    }

    pub fn uuid(&self) -> String {
        self.table.metadata.uuid().to_string()
    }

    pub fn schema(&self) -> SchemaRef {
        schema::arrow(self.table.metadata.current_schema(), None)
    }

    /// False while a first load is still being gathered.
    pub fn is_visible(&self) -> bool {
        self.table.metadata.current_snapshot().is_some()
    }

    pub fn location(&self) -> &str {
        &self.table.location
    }

    pub(super) fn objects(&self) -> &Objects {
        &self.table.objects
    }

    /// Whether the table holds a column of the raw zone as it is there.
    pub fn holds(&self, name: &str) -> bool {
        self.published_schema().is_ok_and(|layout| layout.inner.field_by_name(name).is_some())
    }

    pub(super) fn writable_metadata(&self) -> Result<TableMetadata> {
        if self.table.metadata.format_version() == FormatVersion::V2 {
            return Ok(self.table.metadata.clone());
        }
        Err(Error::stopped("another engine has changed the curated table's format version")
            .remedy("Rename it, then recreate it with `tidemark rebuild TABLE`."))
    }

    pub(super) fn head(&self) -> Option<&SnapshotRef> {
        if self.checkpoint.staged {
            self.table.metadata.snapshot_for_ref(STAGING_BRANCH)
        } else {
            self.table.metadata.current_snapshot()
        }
    }

    /// The head, and the snapshots that led to it.
    pub(super) fn ancestry(&self) -> impl Iterator<Item = &SnapshotRef> {
        std::iter::successors(self.head(), |child| self.table.metadata.snapshot_by_id(child.parent_snapshot_id()?))
    }

    /// A rollback moves the snapshot but leaves the property, which would then claim rows that are gone.
    pub fn is_rolled_back(&self) -> bool {
        let Checkpoint { snapshot_id, snapshot_sequence, .. } = self.checkpoint;
        match self.ancestry().find(|snapshot| snapshot.sequence_number() <= snapshot_sequence) {
            Some(snapshot) => snapshot.snapshot_id() != snapshot_id,
            // The line ends later than our snapshot. Expiry does that, but takes our snapshot too.
            None => self.head().is_none() || self.table.metadata.snapshot_by_id(snapshot_id).is_some(),
        }
    }

    pub fn check_recipe(&self, wanted: &Recipe, table: &TableId) -> Result<()> {
        let held = &self.checkpoint.recipe;
        if held == wanted {
            return Ok(());
        }
        let differences = [
            (held.keeps != wanted.keeps, "`valid_from`, `write` or `deletes`"),
            (held.transform != wanted.transform, "`transform`"),
            (held.partition_by != wanted.partition_by, "`partition_by`"),
        ];
        let setting = differences.iter().find(|(differs, _)| *differs).map_or("`schema_changes`", |(_, name)| name);
        Err(Error::stopped(format!("{setting} has changed since the curated table was made"))
            .remedy(format!("Change it back, or run `tidemark rebuild {table}` to recreate it from the raw zone.")))
    }
}
