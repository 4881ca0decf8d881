//! Applies one batch to a curated table, in one commit.

use std::collections::HashSet;

use futures::TryStreamExt;
use iceberg::spec::{PrimitiveType, Type};
use roaring::RoaringTreemap;
use tidemark_core::batch::{Batch, RawFile};
use tidemark_core::definition::{Curation, Keeps, Recipe};
use tidemark_core::ports::Expressions;
use tidemark_core::receipt::{Counts, Receipt};
use tidemark_core::schema::TableSchema;
use tidemark_core::state::Verdicts;
use tidemark_core::{Error, Result};

use super::changes::Changes;
use super::checkpoint::Checkpoint;
use super::commit::{Attempt, Committed, Prepared};
use super::evolve::Ground;
use super::files::{File, Holdings, LiveFile};
use super::locate::{Held, Located, locate};
use super::quality::Inspector;
use super::snapshot::{Purpose, SnapshotDraft};
use super::writer::DataWriter;
use super::{Curated, STAGING_BRANCH, Version, alerts, explain, files, graves, past, scan, schema};

/// A batch, and all else that decides how it is applied.
pub struct Order<'a> {
    pub batch: &'a Batch,
    pub curation: &'a Curation,
    pub engine: &'a dyn Expressions,
    /// These three are of the table's state, which may be ahead of the batch.
    pub verdicts: &'a Verdicts,
    pub latest: &'a TableSchema,
    pub last_batch: u64,
    /// For the last batch of a replacement of a table that keeps its past: the files of the batches before it.
    pub earlier: &'a [RawFile],
}

impl Order<'_> {
    /// Whether the batch is the first of a rebuild.
    pub(super) fn rebuilds(&self, current: Option<&Version>) -> bool {
        self.verdicts.rebuilt_by > current.map_or(0, |current| current.checkpoint.rebuilt_by)
    }

    /// Whether the table would take the batch's row groups as they are, and those are not needlessly small.
    fn can_be_copied(&self) -> bool {
        const LARGE_FILE_BYTES: u64 = 1 << 20;
        let files = &self.batch.files;
        self.curation.recipe == Recipe::default()
            && files.iter().all(|file| file.deletes == 0 && !file.checksum.is_empty())
            && files.iter().filter(|file| file.bytes < LARGE_FILE_BYTES).count() <= 1 + files.len() / 2
    }

    /// The checkpoint once the batch has had no effect.
    pub(super) fn checkpoint(&self, current: Option<&Version>, attempt: &Attempt) -> Checkpoint {
        let mut checkpoint = current.map(|current| current.checkpoint.clone()).unwrap_or_default();
        let Batch { sequence, id, .. } = self.batch;
        if self.rebuilds(current) {
            checkpoint.rebuilt_by = self.verdicts.rebuilt_by;
            checkpoint.hidden_until = self.last_batch;
            checkpoint.recent_rows.clear();
        }
        let rows = Counts { extracted: self.batch.rows(), ..Counts::default() };
        let receipt = Receipt { batch: *sequence, id: attempt.id.clone(), rows, ..Receipt::default() };
        Checkpoint { sequence: *sequence, batch_id: id.clone(), receipt, ..checkpoint }
    }
}

impl Curated {
    pub async fn apply(&self, current: Option<&Version>, order: &Order<'_>) -> Result<Committed> {
        let mut attempt = Attempt::new(&self.table);
        let has_no_effect = order.verdicts.is_undone(order.batch.sequence) || order.batch.restores.is_some();
        let mut prepared = match current.filter(|_| has_no_effect && !order.rebuilds(current)) {
            Some(current) => self.pass_over(current, order, &mut attempt).await,
            None => self.prepare(current, order, &mut attempt).await,
        };
        if let Ok((_, Checkpoint { receipt, snapshot_id, staged, .. })) = &mut prepared {
            receipt.snapshot_id = snapshot_id.to_string();
            receipt.is_visible = !*staged;
        }
        self.commit(current, prepared, attempt).await
    }

    /// Fails as a first batch with these columns would, because of the definition alone. It writes nothing.
    pub fn rehearse(&self, curation: &Curation, engine: &dyn Expressions, batch: &Batch) -> Result<()> {
        let verdicts = &Verdicts::default();
        let order = Order { batch, curation, engine, verdicts, latest: batch.schema(), last_batch: 0, earlier: &[] };
        Inspector::new(self, &order).conditions(&self.ground(None, &order)?.1.outputs).map(|_| ())
    }

    async fn prepare(&self, current: Option<&Version>, order: &Order<'_>, attempt: &mut Attempt) -> Result<Prepared> {
        let objects = &self.objects;
        let batch = order.batch;
        let keeps = order.curation.recipe.keeps;
        let (ground, refinery) = self.ground(current, order)?;
        let mut checkpoint = order.checkpoint(current, attempt);
        let was_staged = checkpoint.staged;
        if ground.base.is_none() {
            checkpoint.began_with = batch.sequence;
            checkpoint.graves = Vec::new();
        }
        if batch.replacement.is_some_and(|replacement| replacement.first) {
            checkpoint.graves.clear();
        }
        let is_partial = batch.replacement.is_some_and(|replacement| !replacement.last) || batch.is_held_back;
        checkpoint.staged = is_partial || batch.sequence < checkpoint.hidden_until;

        let mut changes = Changes::new(objects, batch, refinery).await?;
        let mut inspector = Inspector::new(self, order);
        inspector.inspect_rows(&mut changes, &mut checkpoint).await?;
        let mut base = ground.base.as_ref().map(|(snapshot, _)| *snapshot);
        let mut added = Vec::new();
        let needs_holdings = super::locate::meets_the_table(batch)
            || !order.curation.checks.is_empty()
            || keeps != Keeps::Current
            || order.curation.replaces_partitions;
        let mut holdings =
            files::holdings(objects, base.filter(|_| needs_holdings || !batch.retyped.is_empty())).await?;
        if let Some(rewritten) = self.retype(&ground, batch, &holdings, attempt).await? {
            let live = |File { spec_id, file }| LiveFile { spec_id, file, deleted: RoaringTreemap::new() };
            holdings = Holdings { data: rewritten.iter().cloned().map(live).collect(), deletes: Vec::new() };
            base = None;
            added = rewritten;
        }

        let held = Held { files: &holdings.data, graves: &checkpoint.graves, layout: &ground.layout };
        let mut located = locate(&changes, &held).await?;
        while inspector.inspect_uniqueness(&mut changes, &held, &located).await? {
            located = locate(&changes, &held).await?;
        }
        let ends_replacement =
            batch.replacement.is_some_and(|it| it.last) && checkpoint.began_with < batch.progress.base_sequence;
        let mut writer = DataWriter::new(objects, &ground.layout)?;
        let lost = located.skipped.clone();
        let stamps = past::Past { changes: &changes, held: &held, keeps }
            .settle(&mut located, ends_replacement.then_some(order.earlier), &mut writer, attempt)
            .await?;
        checkpoint.graves = graves::bury(&changes, &lost, checkpoint.graves.clone(), attempt).await?;
        inspector.conclude(&changes, &mut checkpoint.receipt).await?;

        if order.can_be_copied()
            && ground.layout.spec.fields().is_empty()
            && (&located.skipped | &changes.rejected).is_empty()
        {
            checkpoint.receipt.rows.written = writer.copy(&batch.files, attempt).await?;
        } else {
            let mut rows = changes.refined(&located.skipped);
            while let Some((rows, positions)) = rows.try_next().await? {
                checkpoint.receipt.rows.written += rows.num_rows() as u64;
                writer.write(&stamps.stamp(rows, &positions)?, attempt).await?;
            }
        }
        let written = writer.finish(attempt).await?;
        reconcile(&changes, &located, &mut checkpoint.receipt.rows).await?;
        if order.curation.replaces_partitions && batch.replacement.is_none() {
            checkpoint.receipt.alerts = alerts::of_partitions(&ground.layout, &holdings.data, &located, &written);
        }
        added.extend(written);
        let removed = self.remove_rows(&holdings, &located, &mut added, attempt).await?;

        let Ground { metadata, layout, base: before } = &ground;
        let mut builder = metadata.clone().into_builder(current.map(|current| current.location.clone()));
        let has_new_schema = before.as_ref().is_some_and(|(_, before)| before.schema != layout.schema);
        checkpoint.litter += 1 + added.len() as u64;
        if base.is_none()
            || !added.is_empty()
            || !removed.is_empty()
            || has_new_schema
            || was_staged != checkpoint.staged
            || batch.replacement.is_some()
        {
            let draft = SnapshotDraft { metadata, layout, base, purpose: Purpose::Batch, added, removed };
            builder = draft.add_to(builder, &mut checkpoint, objects, attempt).await?;
        }
        if !checkpoint.staged {
            checkpoint.aliases.clear();
            builder = publish(builder, layout)?;
        }
        checkpoint.aliases.extend(layout.aliases());
        checkpoint.recipe = order.curation.recipe.clone();
        checkpoint.spec_id = layout.spec.spec_id();
        checkpoint.lineage = past::lineage(batch);
        checkpoint.dropped_columns = batch.schema().dropped.len();
        Ok((builder, checkpoint))
    }

    /// Every row anew, if a column with values changes its type. One that was text had none, and its new field reads as
    /// NULL in the old files.
    async fn retype(
        &self,
        ground: &Ground<'_>,
        batch: &Batch,
        holdings: &Holdings,
        attempt: &mut Attempt,
    ) -> Result<Option<Vec<File>>> {
        let Some((_, before)) = &ground.base else { return Ok(None) };
        let had_values = |name: &String| {
            before.inner.field_by_name(name).is_some_and(|it| *it.field_type != Type::Primitive(PrimitiveType::String))
        };
        if !batch.retyped.iter().any(had_values) {
            return Ok(None);
        }
        let mut writer = DataWriter::new(&self.objects, &ground.layout)?;
        let mut rows = scan::rows(&self.objects, holdings.data.clone(), schema::arrow(&before.inner, None));
        while let Some(rows) = rows.try_next().await? {
            writer.write(&rows, attempt).await?;
        }
        writer.finish(attempt).await.map(Some)
    }

    /// Adds files of deletes, and returns the files that have no row left.
    async fn remove_rows(
        &self,
        holdings: &Holdings,
        located: &Located,
        added: &mut Vec<File>,
        attempt: &mut Attempt,
    ) -> Result<HashSet<String>> {
        let mut emptied = HashSet::new();
        for live in &holdings.data {
            match located.removed.get(live.path()).filter(|positions| !positions.is_empty()) {
                Some(positions) if positions.len() == live.rows() => _ = emptied.insert(live.path().to_owned()),
                Some(positions) => {
                    let key = attempt.new_key("data", "deletes.parquet");
                    added.push(files::write_deletes(&self.objects, key, live, positions).await?);
                }
                None => {}
            }
        }
        added.retain(|it| !emptied.contains(it.file.file_path()));
        Ok(holdings.with_their_deletes(emptied))
    }
}

pub(super) fn publish(
    builder: iceberg::spec::TableMetadataBuilder,
    layout: &super::layout::Layout,
) -> Result<iceberg::spec::TableMetadataBuilder> {
    let builder = builder.remove_ref(STAGING_BRANCH).set_current_schema(layout.schema.schema_id());
    builder.and_then(|builder| builder.set_default_partition_spec(layout.spec.spec_id())).map_err(explain)
}

/// Accounts for every row that was extracted. `written` has been counted as the rows went by.
async fn reconcile(changes: &Changes<'_>, located: &Located, counts: &mut Counts) -> Result<()> {
    let batch = changes.batch;
    let mut passed_over = &located.skipped - &changes.filtered - &changes.rejected;
    if batch.deletes() > 0 && !passed_over.is_empty() {
        passed_over -= changes.tombstones().await?;
    }
    counts.tombstones = batch.deletes();
    counts.filtered = changes.filtered.len();
    counts.quarantined = changes.rejected.len();
    counts.passed_over = passed_over.len();
    counts.removed = located.removed.values().map(RoaringTreemap::len).sum();
    let accounted = counts.written + counts.tombstones + counts.filtered + counts.quarantined + counts.passed_over;
    if accounted != counts.extracted {
        return Err(Error::stopped(format!(
            "batch {} has {accounted} rows, and not {}",
            batch.sequence, counts.extracted
        ))
        .remedy("Its files were changed. Load the table again with `tidemark bookmark reset TABLE --reload`."));
    }
    Ok(())
}
