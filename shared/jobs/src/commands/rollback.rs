//! Going back to an earlier run: the bookmark alone, or the curated table too.

use tidemark_core::batch::Batch;
use tidemark_core::bookmark::Bookmark;
use tidemark_core::definition::Table;
use tidemark_core::run::Run;
use tidemark_core::state::{BatchOverrides, Requests, SyncState, TableState};
use tidemark_core::{Error, Result};
use tidemark_runtime::Context;

use super::overrides::{is_built_on, is_rolled_back};
use super::recover_ledger::recover_ledger_if_lost;
use crate::curate::rebuild::request_rebuild;
use crate::run::curated::CuratedTables;
use crate::run::draft::Draft;

/// The first and the last of some batches.
type BatchRange = (u64, u64);

pub struct RolledBack {
    pub state: SyncState,
    /// The last batch that stays, and the bookmark from which the later rows can be read again.
    pub batch: u64,
    pub bookmark: Bookmark,
}

pub async fn bookmark_to_rewind_to(context: &Context, table: &Table, stored: &TableState, to: u64) -> Result<Bookmark> {
    let run = find_run(context, table, to).await?;
    if run.number < stored.sync_state.identified_by {
        let cause = format!("run {to} was before the table was last reloaded or its cursor changed");
        return Err(Error::invalid(cause).remedy("Choose a later run, or use `bookmark set`."));
    }
    if stored.sync_state.overrides.undone.is_empty() {
        return Ok(run.bookmark_after);
    }
    if let (Some(last), _) = batches_around(context, table, stored, to).await?
        && is_rolled_back(context, &table.id, stored, last.sequence).await?
    {
        let cause = format!("run {to} was rolled back, so its bookmark would pass over rows that the table lacks");
        return Err(Error::invalid(cause).remedy(format!(
            "`tidemark run {0}` reads them again, and `tidemark rollback {0} {to}` puts them back.",
            table.id
        )));
    }
    Ok(run.bookmark_after)
}

/// Undoes the batches after run `to`. Those may be of a reload, or of another rollback. `number` is the command's run.
pub async fn roll_back(
    context: &Context,
    table: &Table,
    stored: &TableState,
    to: u64,
    number: u64,
    draft: &mut Draft,
) -> Result<RolledBack> {
    let refuse = |cause: String, remedy: &str| Err(Error::invalid(cause).remedy(remedy));
    let current = &stored.sync_state;
    let run = find_run(context, table, to).await?;
    let (Some(kept), later) = batches_around(context, table, stored, to).await? else {
        return refuse(format!("no batch of run {to} or before it is kept"), "Choose a later run.");
    };
    let has_other_identity = current.identity().is_none() || to < current.identified_by;
    if let Some(run) = later.built_on_by.filter(|_| !has_other_identity) {
        let cause = format!("run {run} replaced a file's rows or changed a type");
        return refuse(cause, "Choose a later run, or upload the earlier files again.");
    }
    let cancels_reload = current.identity().is_none() && kept.sync_state.identity().is_some();
    if kept.sequence == stored.sequence && !cancels_reload {
        return refuse(format!("nothing has been loaded since run {to}"), "Choose an earlier run.");
    }
    let undone = undone_as_of(&kept, &current.overrides, &later.rolled_back);
    if kept.is_staged() || undone.iter().any(|(_, last)| *last == kept.sequence) {
        return refuse(
            format!("readers never saw the table as run {to} left it, or it was undone"),
            "Choose another run.",
        );
    }

    let mut state = current.clone();
    let mut bookmark = run.bookmark_after;
    if has_other_identity {
        state = state_as_of(&kept, current, number);
        bookmark = kept.sync_state.bookmark.clone();
    }
    let lacks_column = state.schema.columns.iter().any(|column| !kept.schema().names().contains(&column.name));
    let can_refill = state.identity().is_some_and(|identity| identity.can_refill());
    let undoes_reconcile = current.verify.last_reconcile.as_ref().is_some_and(|reconciled| reconciled.run > to);
    if undoes_reconcile || (can_refill && lacks_column) {
        state.verify.raise_doubt(format!("the table was rolled back to run {to}"), number);
    }
    state.verify.proved_equal_at = None;
    state.verify.doubt.iter_mut().for_each(|doubt| doubt.is_accepted = true);
    let earlier = current.overrides.undone.iter().filter(|(first, _)| *first <= kept.sequence);
    let brings_batches_back =
        earlier.clone().count() != undone.len() || earlier.clone().any(|range| !undone.contains(range));
    state.overrides.undone = undone;
    state.overrides.undone.extend((kept.sequence < stored.sequence).then_some((kept.sequence + 1, stored.sequence)));
    state.base_sequence = kept.sync_state.base_sequence;
    if has_other_identity && table.strategy.is_ingested() {
        recover_ledger_if_lost(context, table, &mut state, kept.sequence, draft).await?;
    }

    let has_snapshot = !brings_batches_back && has_snapshot_of(context, table, &kept).await?;
    // A reload or a new type may have changed how the table is laid out, which going back to a snapshot does not undo.
    let crosses_reload =
        has_other_identity && (state.base_sequence != current.base_sequence || later.built_on_by.is_some());
    if !has_snapshot || crosses_reload {
        match request_rebuild(context, table, &mut state, number).await {
            Err(error) if has_snapshot && error.needs_reload() => {}
            Err(error)
                if error.needs_reload() && table.catalog.as_ref().is_some_and(|it| it.table_bucket().is_some()) =>
            {
                return Err(error.at(format!("S3 Tables has no snapshot of run {to} to go back to")));
            }
            requested => requested?,
        }
    }
    Ok(RolledBack { state, batch: kept.sequence, bookmark })
}

/// Whether a snapshot shows the table as this batch left it.
async fn has_snapshot_of(context: &Context, table: &Table, batch: &Batch) -> Result<bool> {
    let Some(version) = context.curated(table).load().await? else { return Ok(false) };
    let Some(held) = version.restore_point(batch) else { return Ok(false) };
    // A batch with no snapshot has changed nothing, or was never applied because a reload had overtaken it.
    for sequence in (held + 1..=batch.sequence).filter(|sequence| *sequence != version.checkpoint.sequence) {
        if context.records(&table.id).receipt(sequence).await?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn find_run(context: &Context, table: &Table, number: u64) -> Result<Run> {
    let missing =
        || Error::invalid(format!("there is no run {number}")).remedy(format!("See `tidemark runs {}`.", table.id));
    context.records(&table.id).run(number).await?.ok_or_else(missing)
}

/// What matters of the batches after a run.
#[derive(Default)]
struct Later {
    /// What the rollbacks among them undid.
    rolled_back: Vec<BatchRange>,
    /// The last run whose batch the ledger of files counts on.
    built_on_by: Option<u64>,
}

/// The last batch of a run or before it, if that is still kept, and those after.
async fn batches_around(
    context: &Context,
    table: &Table,
    stored: &TableState,
    run: u64,
) -> Result<(Option<Batch>, Later)> {
    let records = context.records(&table.id);
    let mut later = Later::default();
    for sequence in (records.expiry().await?.batch_records + 1..=stored.sequence).rev() {
        let batch = records.batch(sequence).await?;
        if batch.run <= run {
            return Ok((Some(batch), later));
        }
        later.rolled_back.extend(batch.restores().map(|to| (to + 1, sequence - 1)));
        later.built_on_by = later.built_on_by.or(is_built_on(&batch).then_some(batch.run));
    }
    Ok((None, later))
}

/// The batches that were undone when `kept` was committed, and those up to it that have been skipped since.
fn undone_as_of(kept: &Batch, current: &BatchOverrides, rolled_back_since: &[BatchRange]) -> Vec<BatchRange> {
    let mut undone = kept.sync_state.overrides.undone.clone();
    for range @ (first, last) in &current.undone {
        if first == last && *last <= kept.sequence && !rolled_back_since.contains(range) && !undone.contains(range) {
            undone.push(*range);
        }
    }
    undone
}

/// The state that a batch was committed with, and what must not go back with it.
fn state_as_of(kept: &Batch, current: &SyncState, run: u64) -> SyncState {
    let mut state = kept.sync_state.clone();
    state.take_resume();
    state.identified_by = run;
    state.requests = Requests { paused: current.requests.paused, ..Requests::default() };
    state.overrides = current.overrides.clone();
    // The id of a column, the number of a file's version and a stream's offset are never used twice.
    state.schema.last_id = state.schema.last_id.max(current.schema.last_id);
    if let Some((ingest, now)) = state.reader.ingest.as_mut().zip(current.reader.ingest.as_ref()) {
        ingest.last_number = ingest.last_number.max(now.last_number);
        ingest.offsets.extend(now.offsets.clone());
    }
    state
}
