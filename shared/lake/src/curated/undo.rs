//! Batches that bring no rows: one that is skipped, and one that takes the table back to an earlier snapshot.

use iceberg::spec::{MAIN_BRANCH, SnapshotRef, SnapshotReference, SnapshotRetention};
use tidemark_core::batch::Batch;
use tidemark_core::receipt::BatchOutcome;
use tidemark_core::{Error, Result};

use super::attempt::Attempt;
use super::commit::Prepared;
use super::request::ApplyRequest;
use super::snapshot::{BATCH, ERASURE, FIRST_BATCH, STAGED, SnapshotDraft};
use super::{Curated, Version};
use crate::error::explain;

impl Version {
    /// The last batch of the snapshot that a rollback to this one would restore. None if that needs a rebuild.
    pub fn restore_point(&self, batch: &Batch) -> Option<u64> {
        let (_, held) = self.snapshot_after(batch.sequence)?;
        // The tombstone index is not kept by snapshot.
        let can_restore = held >= batch.sync_state.base_sequence
            && !self.checkpoint.staged
            && self.checkpoint.tombstone_index.is_empty()
            && batch.sequence <= self.checkpoint.sequence;
        can_restore.then_some(held)
    }

    /// Whether the batch is a rollback's, and the snapshot that it goes back to is gone.
    pub fn lacks_snapshot_for(&self, request: &ApplyRequest) -> bool {
        let is_rebuilt = request.rebuilds(Some(self)) || request.batch.sequence <= self.checkpoint.hidden_until;
        !is_rebuilt && request.batch.restores().is_some_and(|earlier| self.snapshot_after(earlier).is_none())
    }

    /// The id of its snapshot, unless that has expired.
    pub(super) fn last_erasure(&self) -> Option<i64> {
        self.ancestry().find(|it| it.summary().additional_properties.contains_key(ERASURE)).map(|it| it.snapshot_id())
    }

    /// With the last batch that it holds.
    pub(super) fn snapshot_after(&self, batch: u64) -> Option<(&SnapshotRef, u64)> {
        let noted = |snapshot: &SnapshotRef, name: &str| snapshot.summary().additional_properties.get(name).cloned();
        let mut ours = self.ancestry().filter_map(|snapshot| Some((snapshot, noted(snapshot, BATCH)?.parse().ok()?)));
        let first =
            |snapshot, last: u64| noted(snapshot, FIRST_BATCH).and_then(|first| first.parse().ok()).unwrap_or(last);
        let (snapshot, held) =
            ours.find(|(snapshot, held)| first(snapshot, *held) <= batch || noted(snapshot, ERASURE).is_some())?;
        let then = snapshot.schema(&self.table.metadata).ok()?;
        let now = self.table.metadata.current_schema();
        let is_readable = then.as_struct().fields().iter().all(|field| now.field_by_id(field.id).is_some());
        (held <= batch && is_readable && noted(snapshot, STAGED).is_none()).then_some((snapshot, held))
    }
}

impl Curated {
    pub(super) async fn pass_over(
        &self,
        current: &Version,
        request: &ApplyRequest<'_>,
        attempt: &mut Attempt,
    ) -> Result<Prepared> {
        let mut checkpoint = request.checkpoint(Some(current), attempt);
        let metadata = current.writable_metadata()?;
        let mut builder = metadata.clone().into_builder(Some(current.table.location.clone()));
        checkpoint.maintenance_debt += 1;
        checkpoint.receipt.outcome =
            if request.batch.restores().is_some() { BatchOutcome::RolledBack } else { BatchOutcome::Skipped };
        checkpoint.receipt.rows.passed_over = request.batch.rows();
        match request.batch.restores() {
            // A rebuild has passed over the batches that were rolled back.
            _ if request.batch.sequence < checkpoint.hidden_until => {}
            _ if request.batch.sequence == checkpoint.hidden_until => {
                let layout = &current.head_schema()?;
                let draft = SnapshotDraft::empty(&metadata, layout, current.head());
                checkpoint.staged = false;
                builder = layout.publish(draft.add_to(builder, &mut checkpoint, current.objects(), attempt).await?)?;
            }
            Some(earlier) => {
                let (snapshot, _) = current.snapshot_after(earlier).ok_or_else(|| {
                    Error::stopped("the snapshot to roll back to has expired")
                        .remedy(format!("Run `tidemark rebuild {}`.", self.table))
                })?;
                checkpoint.snapshot_id = snapshot.snapshot_id();
                checkpoint.snapshot_sequence = snapshot.sequence_number();
                checkpoint.tombstone_index.clear();
                let main = SnapshotReference::new(snapshot.snapshot_id(), SnapshotRetention::branch(None, None, None));
                builder = builder.set_ref(MAIN_BRANCH, main).map_err(explain)?;
            }
            None => {}
        }
        Ok((builder, checkpoint))
    }
}
