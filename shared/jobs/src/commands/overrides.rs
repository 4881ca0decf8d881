//! An operator's commands about batches. They only record an override, which the zone processor carries out.

use tidemark_core::batch::Batch;
use tidemark_core::definition::Table;
use tidemark_core::state::{SyncState, TableState};
use tidemark_core::{Error, Result, TableId};
use tidemark_runtime::Context;

use crate::curate::position::ApplyPosition;
use crate::run::curated::CuratedTables;

/// Publishes a batch whatever its checks say. For one that was skipped, the table is made anew.
pub async fn release(context: &Context, table: &Table, state: &mut SyncState, batch: u64, run: u64) -> Result<()> {
    let position = ApplyPosition::read(context, &table.id).await?;
    let was_skipped = state.overrides.undone.contains(&(batch, batch))
        && !is_rolled_back(context, &table.id, &position.state, batch).await?;
    if was_skipped {
        state.overrides.undone.retain(|range| *range != (batch, batch));
        request_rebuild(context, table, state, run).await?;
    } else {
        check_is_waiting(table, &position, batch)?;
    }
    state.overrides.released.push(batch);
    Ok(())
}

pub async fn skip(context: &Context, table: &Table, state: &mut SyncState, batch: u64) -> Result<()> {
    let position = ApplyPosition::read(context, &table.id).await?;
    check_is_waiting(table, &position, batch)?;
    let record = context.records(&table.id).batch(batch).await?;
    let checkpoint = position.version.map(|version| version.checkpoint).unwrap_or_default();
    if checkpoint.delegation.is_some_and(|delegation| delegation.batch == batch) {
        return Err(
            Error::invalid(format!("Athena is merging batch {batch}")).remedy("Use `tidemark rollback` after it.")
        );
    }
    let is_staged = checkpoint.staged && batch > checkpoint.hidden_until;
    if record.replacement().is_some() || record.is_held_back || is_staged || is_built_on(&record) {
        return Err(Error::invalid(format!("batch {batch} is a part of a load, or later batches build on it"))
            .remedy("Release it, or mend the source.")
            .or_reload());
    }
    state.overrides.undone.push((batch, batch));
    Ok(())
}

fn check_is_waiting(table: &Table, position: &ApplyPosition, batch: u64) -> Result<()> {
    if (position.next..=position.state.sequence).contains(&batch) {
        return Ok(());
    }
    let remedy = format!("`tidemark status {}` names the one that is blocked.", table.id);
    Err(Error::invalid(format!("batch {batch} is not waiting to be applied")).remedy(remedy))
}

/// The ledger of files counts on a type having changed, and on a file's old rows having gone.
pub fn is_built_on(batch: &Batch) -> bool {
    !batch.retyped.is_empty()
        || (batch.sync_state.reader.ingest.is_some() && batch.row_match.appends() && batch.deletes() > 0)
}

/// Whether a rollback, and not a skip, has undone the batch. A rollback's own batch follows those that it undoes.
pub async fn is_rolled_back(context: &Context, table: &TableId, stored: &TableState, batch: u64) -> Result<bool> {
    let undone = &stored.sync_state.overrides.undone;
    for (first, last) in
        undone.iter().filter(|(first, last)| (*first..=*last).contains(&batch) && *last < stored.sequence)
    {
        if context.records(table).batch(last + 1).await?.restores() == Some(first - 1) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Has the curated table made anew from the raw zone. `run` is the command's own.
pub async fn request_rebuild(context: &Context, table: &Table, state: &mut SyncState, run: u64) -> Result<()> {
    let records = context.records(&table.id);
    let expired = records.expiry().await?.batches;
    let gone = |needed: u64| {
        Error::stopped(format!("the table needs batches from {needed} on, and those up to {expired} have expired"))
            .or_reload()
    };
    let mut from = state.base_sequence;
    if from == 0 {
        return Err(Error::invalid("the table has not been loaded yet").remedy("Run `tidemark run` first."));
    }
    if from <= expired {
        return Err(gone(from));
    }
    let keeps = table.curation.recipe.keeps;
    let lineage = |batch: Batch| (batch.sync_state.identity().map(|it| it.masks.clone()), batch.key, batch.row_match);
    let latest = lineage(records.batch(from).await?);
    let mut earlier = from;
    // A table's history, and the old versions of quarantined rows, are in the batches before its last reload.
    while earlier > expired + 1 {
        let has_quarantined = records.receipt(from).await?.is_some_and(|receipt| receipt.rows.quarantined > 0);
        if !keeps.has_history() && !has_quarantined {
            break;
        }
        earlier = records.batch(earlier - 1).await?.sync_state.base_sequence;
        if earlier <= expired || lineage(records.batch(earlier).await?) != latest {
            break;
        }
        from = if state.overrides.is_undone(earlier) { from } else { earlier };
    }
    if keeps.has_history() {
        let held = context.curated(&table.id).load().await?.map(|version| version.checkpoint);
        if let Some(held) = held.filter(|held| held.recipe.keeps == keeps && held.began_with <= expired) {
            return Err(gone(held.began_with));
        }
    }
    state.overrides.rebuilt_by = run;
    state.overrides.rebuilt_from = from;
    Ok(())
}
