//! Keeps a table quick to read and its metadata small: compaction, merged manifests, expiry, and removal of orphans.
//!
//! It is one commit, on the same terms as a batch's, and files are deleted only after it.

mod compaction;
mod erasure;
mod expiry;

use std::time::Duration;

use serde::Serialize;
use tidemark_core::{Result, Timestamp};

use super::commit::{Attempt, Prepared};
use super::snapshot::{Purpose, SnapshotDraft};
use super::{Curated, Version, files};

#[derive(Clone, Copy)]
pub struct Policy {
    pub now: Timestamp,
    /// How long a snapshot is kept once another has followed it, and how many are.
    pub snapshot_life: Option<Duration>,
    pub most_snapshots: usize,
    /// The most that is rewritten at a time.
    pub compacted_bytes: u64,
    /// Whether orphans are looked for now, and not only once enough snapshots have expired.
    pub is_thorough: bool,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
pub struct Tended {
    pub files_compacted: u64,
    pub snapshots_expired: u64,
    pub objects_deleted: u64,
}

impl Curated {
    /// None if another writer committed first.
    pub async fn tend(&self, current: &Version, policy: Policy) -> Result<Option<Tended>> {
        let expiring = expiry::expiring(&current.metadata, policy)?;
        let sweeps =
            policy.is_thorough || current.checkpoint.expired + expiring.len() as u64 >= policy.most_snapshots as u64;
        let listed = if sweeps { self.list_collectable(policy.now).await? } else { Vec::new() };
        let mut attempt = Attempt::new(&self.table);
        let mut tended = Tended::default();
        tended.snapshots_expired = expiring.len() as u64;
        let prepared = match self.compact(current, policy, &mut tended, &mut attempt).await {
            Ok((_, checkpoint))
                if checkpoint == current.checkpoint
                    && expiring.is_empty()
                    && self.unused(current, &listed).await.is_ok_and(|it| it.is_empty()) =>
            {
                return Ok(Some(tended));
            }
            Ok((builder, mut checkpoint)) => {
                checkpoint.expired = if sweeps { 0 } else { checkpoint.expired + tended.snapshots_expired };
                Ok((expiry::expire(builder, &expiring), checkpoint))
            }
            failed => failed,
        };
        let (Some(version), true) = self.commit(Some(current), prepared, attempt).await? else { return Ok(None) };
        tended.objects_deleted = self.collect(&version, &listed).await?;
        Ok(Some(tended))
    }

    async fn compact(
        &self,
        current: &Version,
        policy: Policy,
        tended: &mut Tended,
        attempt: &mut Attempt,
    ) -> Result<Prepared> {
        let metadata = &current.writable_metadata()?;
        let layout = &current.head_layout()?;
        let base = current.head();
        let holdings = files::holdings(&self.objects, base).await?;
        let (added, removed) =
            compaction::compact(&self.objects, layout, &holdings, policy.compacted_bytes, attempt).await?;
        let mut builder = metadata.clone().into_builder(Some(current.location.clone()));
        let mut checkpoint = current.checkpoint.clone();
        tended.files_compacted = removed.len() as u64;
        checkpoint.litter = 0;
        let has_many_manifests = files::manifests(&self.objects, base).await?.len() > 4 + holdings.data.len() / 500;
        if !removed.is_empty() || has_many_manifests {
            let draft = SnapshotDraft { metadata, layout, base, purpose: Purpose::Upkeep, added, removed };
            builder = draft.add_to(builder, &mut checkpoint, &self.objects, attempt).await?;
        } else if let Some(head) = base {
            // Our last snapshot may expire, if another engine's has followed it.
            checkpoint.snapshot_id = head.snapshot_id();
            checkpoint.snapshot_sequence = head.sequence_number();
        }
        Ok((builder, checkpoint))
    }
}
