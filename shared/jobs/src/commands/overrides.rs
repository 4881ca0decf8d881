//! An operator's commands about batches. They only record an override, which the zone processor carries out.

use tidemark_core::batch::Batch;
use tidemark_core::definition::Table;
use tidemark_core::state::{SyncState, TableState};
use tidemark_core::{Error, Result, TableId};
use tidemark_runtime::Context;

use crate::curate::position::ApplyPosition;
use crate::curate::rebuild::request_rebuild;

/// Publishes a batch whatever its checks say. For one that was skipped, the table is made anew.
pub async fn release(context: &Context, table: &Table, state: &mut SyncState, batch: u64, run: u64) -> Result<()> {
    let position = ApplyPosition::read(context, table).await?;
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
    let position = ApplyPosition::read(context, table).await?;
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
            .remedy("Release it, or fix the source.")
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
