//! Keeps a table quick to read and its metadata small: compaction, merged manifests, expiry, and removal of orphans.
//!
//! It is one commit, on the same terms as a batch's, and files are deleted only after it.

mod compaction;
mod erasure;
mod expiry;
mod relocation;
mod settings;

use compaction::Compaction;
use serde::Serialize;
pub use settings::MaintenanceSettings;
use tidemark_core::Result;

use super::commit::Prepared;
use super::snapshot::{Purpose, SnapshotDraft};
use super::{Curated, Version, files};
use crate::catalog::CatalogKind;
use crate::curated::attempt::Attempt;
use crate::error::explain;

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
pub struct MaintenanceCounts {
    pub files_compacted: u64,
    pub snapshots_expired: u64,
    pub objects_deleted: u64,
    #[serde(skip)]
    pub has_files_to_compact: bool,
}

impl std::ops::AddAssign for MaintenanceCounts {
    fn add_assign(&mut self, later: Self) {
        self.files_compacted += later.files_compacted;
        self.snapshots_expired += later.snapshots_expired;
        self.objects_deleted += later.objects_deleted;
        self.has_files_to_compact = later.has_files_to_compact;
    }
}

impl Curated {
    /// None if another writer committed first.
    pub async fn maintain(
        &self,
        current: &Version,
        settings: MaintenanceSettings,
    ) -> Result<Option<MaintenanceCounts>> {
        let kind = self.catalog.kind();
        let mut expiring = match kind {
            CatalogKind::Pointer | CatalogKind::Rest => expiry::expiring(&current.table.metadata, settings)?,
            CatalogKind::S3Tables => expiry::superseded_parts(current),
        };
        let sweeps = settings.is_thorough
            || current.checkpoint.expired + expiring.len() as u64 >= settings.most_snapshots as u64;
        let mut listed = if sweeps { self.list_collectable(current, settings.now).await? } else { Vec::new() };
        // With no listing, a snapshot's files are found only through it, so it stays until they are looked for.
        let finds_files_by_snapshot = !kind.keeps_files_in_lake() && !kind.maintains_tables();
        if finds_files_by_snapshot && !sweeps {
            expiring.clear();
        }
        if finds_files_by_snapshot && !expiring.is_empty() {
            listed.extend(self.deletable(current).await?);
        }
        let obsolete_specs = match expiring.is_empty() || !kind.keeps_files_in_lake() {
            true => Vec::new(),
            false => self.obsolete_specs(current, &expiring).await?,
        };
        let mut attempt = self.attempt(Some(current));
        let mut maintained =
            MaintenanceCounts { snapshots_expired: expiring.len() as u64, ..MaintenanceCounts::default() };
        let prepared = match self.compact(current, settings, &mut maintained, &mut attempt).await {
            Ok((_, checkpoint))
                if checkpoint == current.checkpoint
                    && expiring.is_empty()
                    && self.unused(current, &listed).await.is_ok_and(|it| it.is_empty()) =>
            {
                return Ok(Some(maintained));
            }
            Ok((builder, mut checkpoint)) => {
                checkpoint.expired = if sweeps { 0 } else { checkpoint.expired + maintained.snapshots_expired };
                let builder = expiry::expire(builder, &expiring).remove_partition_specs(&obsolete_specs);
                builder.map(|builder| (builder, checkpoint)).map_err(explain)
            }
            failed => failed,
        };
        let (Some(version), true) = self.commit(Some(current), prepared, attempt).await? else { return Ok(None) };
        maintained.objects_deleted = self.collect(&version, &listed).await?;
        Ok(Some(maintained))
    }

    async fn compact(
        &self,
        current: &Version,
        settings: MaintenanceSettings,
        maintained: &mut MaintenanceCounts,
        attempt: &mut Attempt,
    ) -> Result<Prepared> {
        let metadata = &current.writable_metadata()?;
        let layout = &current.head_schema()?;
        let base = current.head();
        let objects = current.objects();
        let mut builder = metadata.clone().into_builder(Some(current.table.location.clone()));
        let mut checkpoint = current.checkpoint.clone();
        if self.is_maintained_by_service(&checkpoint) {
            return Ok((builder, checkpoint));
        }
        let held_files = files::of_snapshot(objects, base).await?;
        let Compaction { added, removed, is_cut_short } =
            compaction::compact(objects, layout, &held_files, settings.compacted_bytes, attempt).await?;
        maintained.files_compacted = removed.len() as u64;
        checkpoint.maintenance_debt = 0;
        checkpoint.has_files_to_compact = is_cut_short;
        maintained.has_files_to_compact = is_cut_short;
        let has_many_manifests = files::manifests(objects, base).await?.len() > 4 + held_files.data.len() / 500;
        if !removed.is_empty() || has_many_manifests {
            let draft = SnapshotDraft { metadata, layout, base, purpose: Purpose::Maintenance, added, removed };
            builder = draft.add_to(builder, &mut checkpoint, objects, attempt).await?;
        } else if let Some(head) = base {
            // Our last snapshot may expire, if another engine's has followed it.
            checkpoint.snapshot_id = head.snapshot_id();
            checkpoint.snapshot_sequence = head.sequence_number();
        }
        Ok((builder, checkpoint))
    }
}
