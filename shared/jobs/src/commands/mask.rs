//! Applies a `mask` that was added after its column was loaded to what is stored.
//!
//! Each batch says which masks it has, so no value is masked twice, and repeating a masking that was cut short
//! finishes it.

use std::collections::HashSet;

use arrow_array::RecordBatch;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use tidemark_core::batch::Batch;
use tidemark_core::definition::{Mask, Table};
use tidemark_core::policy::{Cause, decide};
use tidemark_core::ports::unique_id;
use tidemark_core::run::{Action, Run};
use tidemark_core::schema::{Column, ColumnType, TableSchema};
use tidemark_core::state::SyncState;
use tidemark_core::{Error, Result, layout};
use tidemark_lake::raw::{self, RawWriter};
use tidemark_runtime::Context;
use tidemark_runtime::lease::Claim;

use super::rewrite::{begin_rewrite, delete_unused, replace_batch, scrub_history};
use crate::curate::rebuild::request_rebuild;
use crate::curate::register;
use crate::run::draft::Draft;
use crate::run::identity::is_same_column;
use crate::run::ingest::ledger::Ledger;
use crate::run::ingest::quarantine::without_records;
use crate::run::outcome::ReadOutcome;
use crate::run::redaction::ingested::check_no_new_pattern;
use crate::run::redaction::message::unquoted;
use crate::run::redaction::redactor::{MASKED, Redactor};
use crate::run::transition::transition;

#[derive(Debug, Default)]
pub struct Masking {
    pub raw_rows: u64,
    /// Whether only a sync can make the curated table anew.
    pub needs_sync: bool,
    pub warnings: Vec<String>,
}

/// Also masks the state and the quarantine, and requests that the curated table be made anew.
pub fn mask_raw_zone<'f>(context: &'f Context, table: &'f Table, is_confirmed: bool) -> BoxFuture<'f, Result<Masking>> {
    Box::pin(async move {
        let state = Claim::read(context, &table.id).await?.state.sync_state;
        if table.masks.is_empty() || state.base_sequence == 0 {
            return Err(
                Error::invalid("the table has no `mask`, or has not been loaded").remedy("There is nothing to mask.")
            );
        }
        decide(table.stored_mode(state.identity()), &state, Cause::Mask { is_confirmed })?;
        let columns = state.schema.columns.iter().chain(&state.schema.dropped);
        let table = &table.with_masks_for(columns.map(|column| column.source_name.as_str()));
        let redactor = Redactor::load(context, table).await?;
        let mut masker = Masker { context, table, redactor, latest: state.schema, masking: Masking::default() };
        let mut open = begin_rewrite(context, table, Action::Mask).await?;
        let outcome = masker.under_lease(&mut open.lease.claim, &mut open.draft).await;
        open.seal(outcome).await?;
        let scrub =
            |run: &mut Run| run.warnings.iter_mut().chain(&mut run.error).for_each(|text| *text = unquoted(text));
        scrub_history(context, &table.id, scrub, |_| true).await?;
        register::register_batches(context, &table.id).await?;
        Ok(masker.masking)
    })
}

struct Masker<'a> {
    context: &'a Context,
    table: &'a Table,
    redactor: Redactor,
    /// The table's columns now. An earlier batch may have one under another name.
    latest: TableSchema,
    masking: Masking,
}

/// The masks that some rows lack, by the columns' raw names.
type NewMasks = Vec<(String, Mask)>;

impl Masker<'_> {
    async fn under_lease(&mut self, claim: &mut Claim<'_>, draft: &mut Draft) -> Result<ReadOutcome> {
        let Self { context, table, .. } = *self;
        let run = claim.state.epoch;
        let mut state = claim.state.sync_state.clone();
        self.check_can_mask(&state)?;
        state = transition(table, state, Cause::Mask { is_confirmed: true }, run)?;
        self.masking.needs_sync = state.is_loading();
        // A reload leaves a table's history as it is.
        let rebuilds = !state.is_loading() || table.curation.recipe.keeps.has_history();
        if rebuilds {
            // So that nothing is rewritten if the batches that it needs have expired.
            request_rebuild(context, table, &mut state, run).await?;
        }

        let expiry = context.records(&table.id).expiry().await?;
        let mut folders = HashSet::new();
        let mut masked_columns = Vec::new();
        for sequence in expiry.batch_records + 1..=claim.state.sequence {
            let found = context.records(&table.id).batch(sequence).await?;
            let mut batch = found.clone();
            masked_columns.extend(self.masked_columns(batch.schema()).into_iter().map(|(column, _)| column.name));
            let masks = self.mask_state(&mut batch.sync_state);
            if !masks.is_empty() {
                batch.sync_state.forget_inline_hashes();
            }
            batch.retyped.retain(|name| masks.iter().all(|(masked, _)| masked != name));
            if sequence > expiry.batches {
                self.mask_files(&mut batch, found.schema(), &masks).await?;
                folders.insert(batch.folder.clone());
            }
            replace_batch(context, claim, &found, &batch).await?;
        }
        self.mask_state(&mut state);
        self.mask_quarantine(&masked_columns).await?;
        self.mask_ledger(&mut state, draft).await?;
        if rebuilds {
            // Now that earlier loads have the same masks, their history belongs to the table again.
            request_rebuild(context, table, &mut state, run).await?;
        }
        let superseded = delete_unused(context, &table.id, claim, &folders, &state).await?;
        Ok(ReadOutcome { state, rows: None, superseded })
    }

    fn check_can_mask(&self, state: &SyncState) -> Result<()> {
        if state.reader.ingest.as_ref().is_some_and(|ingest| ingest.has_partial_file || ingest.is_staged) {
            return Err(
                Error::stopped("a load is under way").remedy("Remove the new mask, and finish it with `tidemark run`.")
            );
        }
        if let Some(loaded) = state.identity() {
            check_no_new_pattern(self.table, loaded, &state.schema)?;
        }
        let is_masked = |name: &&str| self.table.masks.keys().any(|masked| is_same_column(self.table, masked, name));
        match state.identity().and_then(|identity| identity.needed_columns().find(is_masked)) {
            Some(name) => Err(Error::invalid(format!(
                "`{name}` is masked, and the key, the cursor or the delete marker needs it"
            ))
            .remedy("Mask another column.")),
            None => Ok(()),
        }
    }

    fn masked_columns(&self, schema: &TableSchema) -> Vec<(Column, Mask)> {
        let mask_of = |column: &Column| {
            let latest = self.latest.columns.iter().find(|latest| latest.name == column.name).unwrap_or(column);
            let found =
                self.redactor.masks().iter().find(|(name, _)| is_same_column(self.table, name, &latest.source_name));
            found.map(|(_, mask)| (column.clone(), *mask))
        };
        schema.columns.iter().chain(&schema.dropped).filter_map(mask_of).collect()
    }

    /// Gives the schema and the identity the masks that they lack, and returns those.
    fn mask_state(&self, state: &mut SyncState) -> NewMasks {
        let held: Vec<String> = state.identity().iter().flat_map(|identity| identity.masks.keys().cloned()).collect();
        let is_held = |column: &Column| held.iter().any(|name| is_same_column(self.table, name, &column.source_name));
        let masks: NewMasks = self
            .masked_columns(&state.schema)
            .into_iter()
            .filter(|(column, _)| !is_held(column) && column.source_type != MASKED)
            .map(|(column, mask)| (column.name, mask))
            .collect();
        let is_ingested = self.table.strategy.is_ingested();
        for columns in [&mut state.schema.columns, &mut state.schema.dropped] {
            columns.retain(|column| !masks.contains(&(column.name.clone(), Mask::Drop)));
            for column in columns {
                let Some((_, mask)) = masks.iter().find(|(name, _)| *name == column.name) else { continue };
                column.source_type = MASKED.to_owned();
                if *mask != Mask::Null || is_ingested {
                    column.column_type = ColumnType::String;
                    column.element_id = None;
                }
            }
        }
        if let Some(identity) = state.identity_mut() {
            for (name, setting) in self.redactor.settings() {
                identity.masks.entry(name).or_insert(setting);
            }
        }
        masks
    }

    async fn mask_files(&mut self, batch: &mut Batch, before: &TableSchema, masks: &NewMasks) -> Result<()> {
        let objects = &self.context.objects;
        if batch.files.is_empty() || masks.is_empty() {
            return Ok(());
        }
        raw::verify_all(objects, &batch.files).await?;
        self.masking.raw_rows += batch.rows();
        batch.folder = layout::raw_batch(&batch.table, batch.sequence, &unique_id());
        for (number, file) in std::mem::take(&mut batch.files).into_iter().enumerate() {
            let mut writer =
                RawWriter::new(objects, format!("{}/part-{number:05}.parquet", batch.folder), batch.schema());
            let commit_fields = raw::commit_fields().into_iter().filter(|_| batch.read_at.is_some());
            let mut all = raw::read(objects, &[file], before.columns.iter().map(Column::field).chain(commit_fields));
            while let Some(rows) = all.try_next().await? {
                let mut columns = Vec::new();
                for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
                    let mask = masks.iter().find(|(name, _)| name == field.name()).map(|(_, mask)| *mask);
                    columns.push((field.name(), self.redactor.mask(mask, values)?));
                }
                writer.write(&RecordBatch::try_from_iter(columns)?, raw::deleted(&rows).clone()).await?;
            }
            batch.files.extend(writer.finish().await?);
        }
        Ok(())
    }

    /// Nothing says whether these were masked before, so they lose the columns, and bad rows lose their text.
    async fn mask_quarantine(&self, columns: &[String]) -> Result<()> {
        let objects = &self.context.objects;
        for key in objects.list(&layout::quarantine(&self.table.id)).await? {
            let Some(bytes) = objects.get(&key).await? else { continue };
            if key.ends_with(".parquet") {
                raw::drop_columns(objects, &key, bytes.len() as u64, columns).await?;
            } else if let Some(report) = without_records(&key, &bytes, |_| true, unquoted)? {
                objects.put(&key, report.into()).await?;
            }
        }
        Ok(())
    }

    /// The reason why a file or a row was refused may quote a value.
    async fn mask_ledger(&self, state: &mut SyncState, draft: &mut Draft) -> Result<()> {
        let Some(ingest) = &mut state.reader.ingest else { return Ok(()) };
        let mut ledger = Ledger::load(&self.context.objects, ingest.ledger.as_ref()).await?;
        for (name, mut entry) in ledger.quarantined(usize::MAX).await? {
            let bad_rows =
                entry.loaded.iter_mut().flat_map(|loaded| &mut loaded.bad_rows).map(|bad_rows| &mut bad_rows.first);
            for problem in bad_rows.chain(entry.refusal.iter_mut().map(|refusal| &mut refusal.problem)) {
                problem.reason = unquoted(&problem.reason);
            }
            ledger.set(&name, Some(entry));
        }
        ingest.ledger = ledger.save(&self.table.id, self.context.limits.ledger_entries, draft).await?;
        ingest.ledger_of_last_batch = ingest.ledger.clone();
        Ok(())
    }
}
