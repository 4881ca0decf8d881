//! Applies one batch to a curated table, in one commit.

use std::collections::HashSet;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use iceberg::spec::{PrimitiveType, Type};
use roaring::RoaringTreemap;
use tidemark_core::Result;
use tidemark_core::batch::Batch;
use tidemark_core::definition::{Curation, Rule};
use tidemark_core::ports::Expressions;
use tidemark_core::state::BatchOverrides;

use super::attempt::Attempt;
use super::carry_over::CarryOver;
use super::changes::Changes;
use super::checkpoint::Checkpoint;
use super::commit::{Committed, Prepared};
use super::evolve::CommitBase;
use super::files::{self, File, LiveFile, SnapshotFiles};
use super::locate::{Held, Located, depends_on_table};
use super::quality::Validator;
use super::receipts::reconcile;
use super::request::ApplyRequest;
use super::snapshot::{Purpose, SnapshotDraft};
use super::timeline::Timeline;
use super::write_schema::WriteSchema;
use super::writer::DataWriter;
use super::{Curated, Version, alerts, change_log, history, scan, tombstone_index};
use crate::convert::convert_rows;
use crate::read_cache::ReadCache;
use crate::{raw, schema};

/// What gives a batch's rows the values of Tidemark's own columns.
enum Stamps {
    OfBatch(history::Stamps),
    OfEachChange(Timeline),
}

impl Curated {
    pub async fn apply(&self, current: Option<&Version>, request: &ApplyRequest<'_>) -> Result<Committed> {
        let mut reserved = None;
        if current.is_none() && !self.catalog.kind().keeps_files_in_lake() {
            let wanted = self.commit_base(None, None, request)?.0.metadata;
            match self.catalog.reserve(&self.table.catalog_name(), &wanted).await? {
                Some(table) if self.is_reserved(&table) => {
                    reserved = Some(Version { table, checkpoint: Checkpoint::default() });
                }
                table => return Ok((self.version_of(table)?, false)),
            }
        }
        let base = current.or(reserved.as_ref());
        let mut attempt = self.attempt(base);
        let mut prepared = match current.filter(|_| !request.has_effect(current)) {
            Some(current) => self.pass_over(current, request, &mut attempt).await,
            None => {
                let objects = ReadCache::over(base.map_or(&self.objects, Version::objects));
                let cached = Self { objects, ..self.clone() };
                match cached.prepare(current, reserved.as_ref(), request, &mut attempt).await {
                    Err(error) => Err(self.unless_excerpts_are_gone(request, error).await),
                    prepared => prepared,
                }
            }
        };
        if let Ok((_, Checkpoint { receipt, joined, snapshot_id, staged, .. })) = &mut prepared {
            for receipt in joined.iter_mut().chain([receipt]) {
                receipt.snapshot_id = snapshot_id.to_string();
                receipt.is_visible = !*staged;
            }
        }
        self.commit(base, prepared, attempt).await
    }

    /// Fails as a first batch with these columns would, because of the definition alone. It writes nothing.
    pub fn rehearse(&self, curation: &Curation, engine: &dyn Expressions, batch: &Batch) -> Result<()> {
        let overrides = &BatchOverrides::default();
        let request = ApplyRequest {
            batch,
            curation,
            replaces_partitions: false,
            engine,
            overrides,
            latest: batch.schema(),
            last_batch: 0,
            earlier: &[],
            joined: &[],
            excerpts: None,
        };
        Validator::new(self, &request).conditions(&self.commit_base(None, None, &request)?.1.outputs).map(|_| ())
    }

    async fn prepare(
        &self,
        current: Option<&Version>,
        reserved: Option<&Version>,
        request: &ApplyRequest<'_>,
        attempt: &mut Attempt,
    ) -> Result<Prepared> {
        let objects = &self.objects;
        let batch = request.batch;
        raw::verify_all(objects, &batch.files).await?;
        let (commit_base, transformer) = self.commit_base(current, reserved, request)?;
        let CommitBase { metadata, layout, base: before, replaced } = &commit_base;
        let mut checkpoint = request.checkpoint(current, attempt);
        let was_staged = checkpoint.staged;
        begin_checkpoint(&mut checkpoint, batch, &commit_base);
        let mut changes = Changes::new(objects, batch, transformer).await?;
        let mut validator = Validator::new(self, request);
        validator.count_rows(&mut checkpoint);

        let mut base = before.as_ref().map(|(snapshot, _)| *snapshot);
        let mut added = Vec::new();
        let mut held_files = files::of_snapshot(objects, base.filter(|_| needs_held_files(request))).await?;
        if let Some(rewritten) = self.retype(&commit_base, batch, &held_files, attempt).await? {
            let live = |File { spec_id, file }| LiveFile { spec_id, file, deleted: RoaringTreemap::new() };
            held_files = SnapshotFiles { data: rewritten.iter().cloned().map(live).collect(), deletes: Vec::new() };
            base = None;
            added = rewritten;
        }

        let ends_replacement = batch.ends_replacement() && checkpoint.began_with < batch.sync_state.base_sequence;
        let stand_ins = self.stand_ins(&held_files.data, layout, request, ends_replacement).await?;
        let searched_files = stand_ins.as_ref().unwrap_or(&held_files.data);
        let held = Held { files: searched_files, tombstone_index: &checkpoint.tombstone_index, layout };
        let mut located = validator.locate_valid_rows(&mut changes, &held).await?;
        let outranked = located.skipped.clone();

        let mut writer = DataWriter::new(objects, layout)?;
        let history = history::History { changes: &changes, held: &held, keeps: request.curation.recipe.keeps };
        let replaced_by = ends_replacement.then_some(request.earlier);
        let stamps = match history.keeps.has_every_change() {
            true => Stamps::OfEachChange(
                Timeline::settle(&history, &mut located, replaced_by, &mut writer, attempt).boxed().await?,
            ),
            false => Stamps::OfBatch(history.settle(&mut located, replaced_by, &mut writer, attempt).await?),
        };
        let carry_over = CarryOver { changes: &changes, held: &held, located: &located, replaced: replaced.as_ref() };
        let carried = carry_over.write(&mut writer, attempt).await?;
        checkpoint.tombstone_index =
            tombstone_index::add_deletes(&changes, &outranked, checkpoint.tombstone_index.clone(), attempt).await?;
        validator.conclude(&changes, &mut checkpoint.receipt).await?;
        let can_copy = request.can_be_copied() && layout.spec.fields().is_empty();
        checkpoint.receipt.rows.written =
            write_rows(&changes, &located.skipped, &stamps, can_copy, &mut writer, attempt).await?;
        let written = writer.finish(attempt).await?;

        if let Some(excerpts) = request.excerpts {
            located.removed = excerpts.trace_back(objects, searched_files, &located.removed).await?;
        }
        reconcile(&changes, &located, request.joined, &mut checkpoint).await?;
        checkpoint.receipt.rows.removed = checkpoint.receipt.rows.removed.saturating_sub(carried);
        if request.replaces_partitions && batch.replacement().is_none() {
            checkpoint.receipt.alerts = alerts::of_partitions(layout, &held_files.data, &located, &written);
        }
        added.extend(written);
        let removed = self.remove_rows(&held_files, &located, &mut added, attempt).await?;

        let mut builder = metadata.clone().into_builder(current.map(|current| current.table.location.clone()));
        let changes_files = base.is_none() || !added.is_empty() || !removed.is_empty();
        let has_new_schema = before.as_ref().is_some_and(|(_, before)| before.schema != layout.schema);
        let needs_record =
            was_staged != checkpoint.staged || batch.replacement().is_some() || !request.joined.is_empty();
        checkpoint.maintenance_debt += 1 + added.len() as u64;
        if changes_files || has_new_schema || needs_record {
            let draft = SnapshotDraft { metadata, layout, base, purpose: Purpose::Batch, added, removed };
            builder = draft.add_to(builder, &mut checkpoint, objects, attempt).await?;
        }
        if !checkpoint.staged {
            builder = layout.publish(builder)?;
        }
        end_checkpoint(&mut checkpoint, request, layout);
        Ok((builder, checkpoint))
    }

    /// What is searched in place of the table's files, if anything is.
    async fn stand_ins(
        &self,
        files: &[LiveFile],
        layout: &WriteSchema,
        request: &ApplyRequest<'_>,
        ends_replacement: bool,
    ) -> Result<Option<Vec<LiveFile>>> {
        if let Some(excerpts) = request.excerpts {
            return excerpts.as_files(&self.objects, files).await.map(Some);
        }
        // Telling a change log's current rows takes a scan, so that is done only where all of them matter.
        let checks_uniqueness = request.curation.checks.iter().any(|check| matches!(check.rule, Rule::Unique(_)));
        if request.curation.recipe.keeps.is_change_log() && (ends_replacement || checks_uniqueness) {
            return change_log::current(&self.objects, files.to_vec(), &layout.inner, &request.batch.key)
                .await
                .map(Some);
        }
        Ok(None)
    }

    /// Every row anew, if a column with values changes its type. A column of files that was text had none, and its new
    /// field reads as NULL in the old files.
    async fn retype(
        &self,
        commit_base: &CommitBase<'_>,
        batch: &Batch,
        held_files: &SnapshotFiles,
        attempt: &mut Attempt,
    ) -> Result<Option<Vec<File>>> {
        let Some((_, before)) = &commit_base.base else { return Ok(None) };
        let had_values = |name: &String| {
            let is_of_database = batch.sync_state.reader.ingest.is_none();
            before
                .inner
                .field_by_name(name)
                .is_some_and(|it| is_of_database || *it.field_type != Type::Primitive(PrimitiveType::String))
        };
        if !batch.retyped.iter().any(had_values) {
            return Ok(None);
        }
        let mut writer = DataWriter::new(&self.objects, &commit_base.layout)?;
        let mut rows = scan::rows(&self.objects, held_files.data.clone(), schema::arrow(&before.inner, None));
        let converted = schema::arrow(&commit_base.layout.inner, None);
        while let Some(rows) = rows.try_next().await? {
            writer.write(&convert_rows(&rows, &converted)?, attempt).await?;
        }
        writer.finish(attempt).await.map(Some)
    }

    /// Adds files of deletes, and returns the files that have no row left.
    async fn remove_rows(
        &self,
        held_files: &SnapshotFiles,
        located: &Located,
        added: &mut Vec<File>,
        attempt: &mut Attempt,
    ) -> Result<HashSet<String>> {
        let mut emptied = HashSet::new();
        let mut writes = Vec::new();
        for live in &held_files.data {
            match located.removed.get(live.path()).filter(|positions| !positions.is_empty()) {
                Some(positions) if positions.len() == live.rows() => {
                    emptied.insert(live.path().to_owned());
                }
                Some(positions) => {
                    let key = attempt.new_key("data", "deletes.parquet");
                    writes.push(files::write_deletes(&self.objects, key, live, positions));
                }
                None => {}
            }
        }
        added.extend(stream::iter(writes).buffered(files::READS_AT_ONCE).try_collect::<Vec<_>>().await?);
        added.retain(|it| !emptied.contains(it.file.file_path()));
        Ok(held_files.with_their_deletes(emptied))
    }
}

fn needs_held_files(request: &ApplyRequest) -> bool {
    depends_on_table(request.batch)
        || !request.batch.retyped.is_empty()
        || !request.curation.checks.is_empty()
        || request.curation.recipe.keeps.has_history()
        || request.replaces_partitions
}

/// Writes the batch's own rows, and returns how many.
async fn write_rows(
    changes: &Changes<'_>,
    skipped: &RoaringTreemap,
    stamps: &Stamps,
    can_copy: bool,
    writer: &mut DataWriter<'_>,
    attempt: &mut Attempt,
) -> Result<u64> {
    if can_copy && skipped.is_empty() && changes.rejected.is_empty() {
        return writer.copy(&changes.batch.files, attempt).await;
    }
    let mut written = 0;
    let mut all = changes.transformed(skipped);
    while let Some((rows, positions)) = all.try_next().await? {
        written += rows.num_rows() as u64;
        let rows = match stamps {
            Stamps::OfBatch(stamps) => stamps.stamp(rows, &positions)?,
            Stamps::OfEachChange(timeline) => timeline.stamp(&rows, &positions)?,
        };
        writer.write(&rows, attempt).await?;
    }
    Ok(written)
}

/// Notes what the batch starts anew, and which branch it goes to.
fn begin_checkpoint(checkpoint: &mut Checkpoint, batch: &Batch, commit_base: &CommitBase) {
    if commit_base.base.is_none() {
        checkpoint.began_with = batch.sequence;
        checkpoint.tombstone_index.clear();
    }
    if batch.starts_replacement() {
        checkpoint.tombstone_index.clear();
        // In a rebuild, what this replaces is no branch's head once this batch is staged.
        checkpoint.can_carry_over = commit_base.replaced.is_some() && batch.sequence > checkpoint.hidden_until;
    }
    checkpoint.staged = batch.is_staged() || batch.sequence < checkpoint.hidden_until;
}

/// Notes what the rows were written with.
fn end_checkpoint(checkpoint: &mut Checkpoint, request: &ApplyRequest, layout: &WriteSchema) {
    let batch = request.batch;
    if !checkpoint.staged {
        checkpoint.can_carry_over = false;
        checkpoint.aliases.clear();
    }
    checkpoint.aliases.extend(layout.aliases());
    checkpoint.recipe = request.curation.recipe.clone();
    checkpoint.spec_id = layout.spec.spec_id();
    checkpoint.lineage = history::lineage(batch);
    checkpoint.key = if checkpoint.recipe.keeps.is_change_log() { batch.key.clone() } else { Vec::new() };
    checkpoint.dropped_columns = batch.schema().dropped.len();
}
