//! Takes keys out of a table for good: out of its files, whether or not those rows are live, and out of its past.

use roaring::RoaringTreemap;
use tidemark_core::batch::RawFile;
use tidemark_core::{Error, Result, Timestamp, layout};

use super::{compaction, expiry};
use crate::curated::attempt::Attempt;
use crate::curated::commit::Prepared;
use crate::curated::files::{self, LiveFile};
use crate::curated::scan::visit_file;
use crate::curated::snapshot::{Purpose, SnapshotDraft};
use crate::curated::{Curated, Version};
use crate::erased::Erased;
use crate::schema;

impl Curated {
    /// Returns how many live rows went, or none if another writer committed first.
    pub async fn erase(&self, current: &Version, erased: &Erased, now: Timestamp) -> Result<Option<u64>> {
        if current.checkpoint.staged || current.checkpoint.delegation.is_some() {
            return Err(Error::stopped("a load, a rebuild or a merge in Athena is under way")
                .remedy("Finish it with `tidemark run`, and erase again."));
        }
        let mut listed = self.list_collectable(current, now).await?;
        // Those of the tables that it has left in other catalogs too, which nothing reads again.
        listed.extend(self.objects.list(&layout::tombstone_index(&self.table)).await?);
        listed.extend(self.deletable(current).await?);
        let mut attempt = self.attempt(Some(current));
        let mut rows = 0;
        let prepared = self.prepare_erasure(current, erased, &mut rows, &mut attempt).await;
        let (Some(version), true) = self.commit(Some(current), prepared, attempt).await? else { return Ok(None) };
        self.collect(&version, &listed).await.map(|_| Some(rows))
    }

    async fn prepare_erasure(
        &self,
        current: &Version,
        erased: &Erased,
        rows: &mut u64,
        attempt: &mut Attempt,
    ) -> Result<Prepared> {
        let metadata = &current.writable_metadata()?;
        let layout = &current.head_schema()?;
        let base = current.head();
        let objects = current.objects();
        let held_files = files::of_snapshot(objects, base).await?;
        let wanted = schema::arrow(&layout.inner, Some(&erased.key));
        let mut tainted = Vec::new();
        for live in &held_files.data {
            let mut found = RoaringTreemap::new();
            let whole = LiveFile { deleted: RoaringTreemap::new(), ..live.clone() };
            visit_file(objects, &whole, &wanted, None, |rows, first| {
                found.extend(erased.among(rows, &erased.key)?.values().set_indices().map(|row| first + row as u64));
                Ok(())
            })
            .await?;
            *rows += found.difference_len(&live.deleted);
            tainted.extend((!found.is_empty()).then(|| LiveFile { deleted: found | &live.deleted, ..whole }));
        }
        let removed = held_files.with_their_deletes(tainted.iter().map(|live| live.path().to_owned()).collect());
        let added = compaction::rewrite(objects, objects, layout, tainted, attempt).await?;

        let mut checkpoint = current.checkpoint.clone();
        let mut tombstone_index: Vec<RawFile> = Vec::new();
        for file in &checkpoint.tombstone_index {
            let key = attempt.new_tombstone_key(&self.table);
            tombstone_index.extend(erased.copy_without(objects, file, key).await?);
        }
        checkpoint.tombstone_index = tombstone_index;
        checkpoint.expired = 0;
        let builder = metadata.clone().into_builder(Some(current.table.location.clone()));
        let draft = SnapshotDraft { metadata, layout, base, purpose: Purpose::Erasure, added, removed };
        let builder = draft.add_to(builder, &mut checkpoint, objects, attempt).await?;
        if self.is_maintained_by_service(&checkpoint) {
            return Ok((builder, checkpoint));
        }
        Ok((expiry::expire(builder, &metadata.snapshots().map(|it| it.snapshot_id()).collect::<Vec<_>>()), checkpoint))
    }
}
