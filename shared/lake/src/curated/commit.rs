//! The commit of a curated table: its data and its checkpoint together, or neither.

use std::collections::HashMap;

use iceberg::spec::{TableMetadata, TableMetadataBuilder};
use tidemark_core::{Result, stored};

use super::attempt::Attempt;
use super::checkpoint::{Checkpoint, PROPERTY};
use super::snapshot::SnapshotDraft;
use super::write_schema::built;
use super::{Curated, Version};
use crate::catalog::{Commit, CommitOutcome};
use crate::discard;

/// The table as it is after a try, and whether that try committed. If not, another writer came first.
pub type Committed = (Option<Version>, bool);

/// What a commit changes.
pub(super) type Prepared = (TableMetadataBuilder, Checkpoint);

impl Curated {
    pub(super) async fn commit(
        &self,
        current: Option<&Version>,
        prepared: Result<Prepared>,
        mut attempt: Attempt,
    ) -> Result<Committed> {
        let name = &self.table.catalog_name();
        let objects = current.map_or(&self.objects, Version::objects);
        let metadata = match self.next_metadata(current, prepared, &mut attempt).await {
            Ok(metadata) => metadata,
            Err(error) => {
                discard(objects, attempt.keys).await;
                // After another commit, maintenance may have removed what this one was reading.
                let table = self.catalog.load(name).await?;
                let has_moved = table.as_ref().map(|table| table.location.as_str()) != current.map(Version::location);
                return if has_moved { Ok((self.version_of(table)?, false)) } else { Err(error) };
            }
        };
        let base = current.map(|current| &current.table);
        let Commit { outcome, table } = self.catalog.commit(name, base, &metadata).await?;
        tracing::debug!(table = %self.table, attempt = attempt.id, ?outcome, "committed to the catalog");
        if outcome == CommitOutcome::Conflict {
            discard(objects, attempt.keys).await;
        }
        if outcome == CommitOutcome::Committed
            && let Err(error) = self.update_references().await
        {
            tracing::warn!(table = %self.table, %error, "the table is committed; what refers to it is left to the next run");
        }
        Ok((self.version_of(table)?, outcome == CommitOutcome::Committed))
    }

    async fn next_metadata(
        &self,
        current: Option<&Version>,
        prepared: Result<Prepared>,
        attempt: &mut Attempt,
    ) -> Result<TableMetadata> {
        let (builder, mut checkpoint) = match current.filter(|_| self.catalog.kind().fences_only_snapshots()) {
            Some(current) => with_new_snapshot(current, prepared?, attempt).await?,
            None => prepared?,
        };
        if self.is_maintained_by_service(&checkpoint) {
            checkpoint.maintenance_debt = 0;
            checkpoint.has_files_to_compact = false;
        }
        built(builder.set_properties(HashMap::from([(PROPERTY.to_owned(), stored::encode(&checkpoint)?)])))
    }

    /// S3 Tables does nothing for a replacement that is being gathered, and expires no snapshot while its branch exists.
    pub(super) fn is_maintained_by_service(&self, checkpoint: &Checkpoint) -> bool {
        self.catalog.kind().maintains_tables() && !checkpoint.staged
    }
}

/// Adds a snapshot that changes no row, if the commit has none of its own. A branch thus moves with each commit, and never
/// to where it has been, so that a commit which was prepared before this one cannot land after it.
async fn with_new_snapshot(current: &Version, prepared: Prepared, attempt: &mut Attempt) -> Result<Prepared> {
    let (builder, mut checkpoint) = prepared;
    let metadata = built(Ok(builder))?;
    let builder = metadata.clone().into_builder(None);
    if metadata.last_sequence_number() > current.table.metadata.last_sequence_number() {
        return Ok((builder, checkpoint));
    }
    let next = Version { table: current.table.with_metadata(metadata), checkpoint: checkpoint.clone() };
    let layout = &next.head_schema()?;
    let draft = SnapshotDraft::empty(&next.table.metadata, layout, next.head());
    let builder = draft.add_to(builder, &mut checkpoint, current.objects(), attempt).await?;
    // Taking the new snapshot for our last would hide that another engine has rolled the table back.
    Ok((builder, if next.is_rolled_back() { next.checkpoint } else { checkpoint }))
}
