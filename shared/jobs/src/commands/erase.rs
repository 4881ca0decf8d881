//! Erases one key. It is first put on the table's list, so that no run brings it back, and then looked for in all that is
//! stored. Every step can be done again, so an erasure that was cut short is finished by repeating it.

use std::collections::HashSet;

use arrow_array::RecordBatch;
use arrow_select::filter::filter_record_batch;
use futures::future::BoxFuture;
use serde::Serialize;
use serde_json::json;
use tidemark_core::batch::{Batch, RawFile};
use tidemark_core::bookmark::{PendingWatermark, Value};
use tidemark_core::definition::Table;
use tidemark_core::policy::{Cause, decide};
use tidemark_core::ports::unique_id;
use tidemark_core::run::Action;
use tidemark_core::state::SyncState;
use tidemark_core::{Result, layout};
use tidemark_lake::erased::Erased;
use tidemark_lake::hash_index::{HashIndex, Part};
use tidemark_lake::{Match, conform, raw};
use tidemark_runtime::Context;
use tidemark_runtime::lease::Claim;

use super::rewrite::{begin_rewrite, delete_unused, erase_curated, erasure_warnings, replace_batch, scrub_history};
use super::traces::Traces;
use crate::curate::keys::typed_key;
use crate::curate::{announce, register};
use crate::run::ingest::quarantine::without_records;
use crate::run::outcome::ReadOutcome;
use crate::run::redaction::message::unquoted;
use crate::run::transition::transition;

#[derive(Debug, Default, Serialize)]
pub struct Erasure {
    /// With the versions in its history.
    pub curated_rows: u64,
    pub raw_rows: u64,
    pub warnings: Vec<String>,
}

struct Eraser<'a> {
    context: &'a Context,
    table: &'a Table,
    erased: Erased,
    traces: Traces<'a>,
    erasure: Erasure,
}

pub fn erase<'f>(
    context: &'f Context,
    table: &'f Table,
    values: &'f [String],
    is_confirmed: bool,
) -> BoxFuture<'f, Result<Erasure>> {
    Box::pin(async move {
        let id = &table.id;
        let state = Claim::read(context, id).await?.state.sync_state;
        decide(table.stored_mode(state.identity()), &state, Cause::Erase { is_confirmed })?;
        let key = typed_key(table, &state, values)?;
        let leads_the_cursor =
            state.identity().is_some_and(|it| it.selection.cursor.first().is_some_and(|name| it.key.contains(name)));
        let traces = Traces { values, leads_the_cursor };
        let mut eraser = Eraser { context, table, erased: Erased::default(), traces, erasure: Erasure::default() };
        let mut open = begin_rewrite(context, table, Action::Erase).await?;
        let outcome = eraser.under_lease(&mut open.lease.claim, &key).await;
        open.seal(outcome).await?;
        scrub_history(context, id, |run| eraser.traces.scrub_run(run), |error| eraser.traces.is_quoted_in(error))
            .await?;
        eraser.erasure.curated_rows = erase_curated(context, table, &eraser.erased).await?;
        eraser.erase_quarantine().await?;
        register::register_batches(context, id).await?;
        announce::emit(context, "Key Erased", id, json!({"rows": eraser.erasure.curated_rows})).await?;
        Ok(Erasure { warnings: erasure_warnings(context, table).await?, ..eraser.erasure })
    })
}

impl Eraser<'_> {
    async fn under_lease(&mut self, claim: &mut Claim<'_>, key: &RecordBatch) -> Result<ReadOutcome> {
        let context = self.context;
        let id = &self.table.id;
        let cause = Cause::Erase { is_confirmed: true };
        let mut state = transition(self.table, claim.state.sync_state.clone(), cause, claim.state.epoch)?;
        self.erased = Erased::load(&context.objects, id).await?;
        self.erased.add(key)?;
        self.erased.save(&context.objects, id).await?;

        let expiry = context.records(id).expiry().await?;
        let mut folders = HashSet::new();
        let mut may_have_been_loaded = expiry.batches > 0;
        for sequence in expiry.batch_records + 1..=claim.state.sequence {
            let found = context.records(id).batch(sequence).await?;
            let mut batch = found.clone();
            if sequence > expiry.batches {
                self.erase_files(&mut batch).await?;
                folders.insert(batch.folder.clone());
            }
            may_have_been_loaded |= batch.folder != found.folder;
            if may_have_been_loaded && sequence < claim.state.sequence {
                batch.sync_state.forget_inline_hashes();
            }
            self.scrub_state(&mut batch.sync_state, sequence == claim.state.sequence);
            replace_batch(context, claim, &found, &batch).await?;
        }
        self.erase_hash_index(&mut state).await?;
        state.bookmark.position.take_if(|position| self.traces.is_in(position));
        let superseded = delete_unused(context, id, claim, &folders, &state).await?;
        Ok(ReadOutcome { state, rows: None, superseded })
    }

    async fn erase_files(&mut self, batch: &mut Batch) -> Result<()> {
        let objects = &self.context.objects;
        let mut is_tainted = false;
        for file in &batch.files {
            is_tainted = is_tainted || self.erased.is_in(objects, &file.key, file.bytes).await?;
        }
        if !is_tainted {
            return Ok(());
        }
        // The copies get checksums of their own, which would vouch for a file that had been replaced.
        raw::verify_all(objects, &batch.files).await?;
        let rows = batch.rows();
        batch.folder = layout::raw_batch(&batch.table, batch.sequence, &unique_id());
        for (number, file) in std::mem::take(&mut batch.files).iter().enumerate() {
            let key = format!("{}/part-{number:05}.parquet", batch.folder);
            batch.files.extend(self.erased.copy_without(objects, file, key).await?);
        }
        self.erasure.raw_rows += rows - batch.rows();
        Ok(())
    }

    /// Lost state is recovered from the last batch, which must therefore keep its place.
    fn scrub_state(&self, state: &mut SyncState, is_last: bool) {
        state.bookmark.position.take_if(|position| self.traces.is_in(position));
        if is_last {
            return;
        }
        self.traces.scrub_bookmark(&mut state.bookmark);
        if state.resume().is_some_and(|resume| self.traces.is_in_resume(resume)) {
            state.take_resume();
        }
        let is_clean = |it: &PendingWatermark| {
            let mut tops = it
                .members
                .iter()
                .map(|(member, top)| vec![Value::Text(member.clone()), top.clone()])
                .chain([vec![it.top.clone()]]);
            !self.traces.leads_the_cursor || !tops.any(|top| self.traces.is_in(&top))
        };
        state.reader.pending_watermarks.retain(is_clean);
    }

    /// A part that ends at the key is joined with the next.
    async fn erase_hash_index(&self, sync_state: &mut SyncState) -> Result<()> {
        let objects = &self.context.objects;
        let id = &self.table.id;
        let found = HashIndex::load(objects, sync_state.reader.hash_index.as_ref()).await?;
        let mut hash_index = HashIndex::default();
        let mut joined = Vec::<&Part>::new();
        for (index, part) in found.parts.iter().enumerate() {
            joined.push(part);
            let until = part.until.clone().filter(|until| !self.traces.is_in(until));
            if until != part.until && index + 1 < found.parts.len() {
                continue;
            }
            let parts = std::mem::take(&mut joined);
            let is_untouched = parts.len() == 1 && until == part.until;
            if is_untouched && (part.hashes.is_some() || !self.erased.is_in(objects, &part.key, part.bytes).await?) {
                hash_index.parts.push(part.clone());
                continue;
            }
            let mut entries = Vec::<RecordBatch>::new();
            for part in parts.iter().rev() {
                for some in part.entries(objects).await? {
                    let some = conform(&some, &entries.first().unwrap_or(&some).schema(), Match::ByName)?;
                    entries.push(filter_record_batch(&some, &self.erased.others(&some)?)?);
                }
            }
            let columns =
                if parts.iter().all(|it| it.columns == part.columns) { part.columns.clone() } else { Vec::new() };
            hash_index.parts.extend(Part::write(objects, id, until, columns, &entries).await?);
        }
        if hash_index != found {
            sync_state.reader.hash_index = hash_index.save(objects, id).await?;
        }
        Ok(())
    }

    async fn erase_quarantine(&self) -> Result<()> {
        let objects = &self.context.objects;
        for key in objects.list(&layout::quarantine(&self.table.id)).await? {
            let Some(bytes) = objects.get(&key).await? else { continue };
            if !key.ends_with(".parquet") {
                let is_tainted = |text: &str| self.traces.is_quoted_in(text);
                if let Some(report) = without_records(&key, &bytes, is_tainted, unquoted)? {
                    objects.put(&key, report.into()).await?;
                }
            } else if self.erased.is_in(objects, &key, bytes.len() as u64).await? {
                let file = RawFile {
                    key: key.clone(),
                    bytes: bytes.len() as u64,
                    rows: 0,
                    deletes: 0,
                    checksum: String::new(),
                };
                let copy = self.erased.copy_without(objects, &file, key.clone()).await?;
                if copy.is_none() {
                    objects.delete(&key).await?;
                }
            }
        }
        Ok(())
    }
}
