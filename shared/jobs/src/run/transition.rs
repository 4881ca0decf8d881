//! Changes of a table's state that `policy` decides.

use tidemark_core::batch::Batch;
use tidemark_core::bookmark::Bookmark;
use tidemark_core::definition::Table;
use tidemark_core::policy::{Cause, Facts, apply, decide};
use tidemark_core::run::Run;
use tidemark_core::state::SyncState;
use tidemark_core::{Error, Result};
use tidemark_lake::discard;
use tidemark_lake::hash_index::HashIndex;
use tidemark_runtime::Context;
use tidemark_runtime::lease::Claim;

/// For a cause that names no earlier run.
pub fn transition(table: &Table, state: SyncState, cause: Cause, run: u64) -> Result<SyncState> {
    let transition = decide(table.stored_mode(state.identity()), &state, cause)?;
    Ok(apply(state, &transition, facts(table, run, Bookmark::default())))
}

pub fn facts(table: &Table, run: u64, earlier_bookmark: Bookmark) -> Facts {
    Facts { run, selection: table.selection(), earlier_bookmark }
}

/// Completes the remedy of an error that a reload would get past.
pub fn with_reload_advice(error: Error, table: &Table, state: &SyncState) -> Error {
    error.advise_reload(&table.stored_mode(state.identity()).reload_advice(&table.id))
}

/// The same for a caller that does not have the table's state.
pub async fn advised<T>(context: &Context, table: &Table, outcome: Result<T>) -> Result<T> {
    let Err(error) = outcome else { return outcome };
    if !error.needs_reload() {
        return Err(error);
    }
    match context.records(&table.id).state().await {
        Ok(state) => Err(with_reload_advice(error, table, &state.unwrap_or_default().sync_state)),
        Err(_) => Err(error),
    }
}

/// Commits a transition in one fenced write, which also stops any run that is under way from committing.
pub async fn take_over(
    context: &Context,
    claim: Claim<'_>,
    state: SyncState,
    batch: Option<Batch>,
    mut run: Run,
) -> Result<Run> {
    let dropped = claim.state.sync_state.reader.hash_index.clone().filter(|_| state.reader.hash_index.is_none());
    run.bookmark_after = state.bookmark.clone();
    run.batch = batch.as_ref().map(|batch| batch.sequence);
    let phase = state.phase_name();
    claim.commit(state, batch.as_ref(), &run).await?;
    tracing::debug!(run = run.number, action = ?run.action, batch = run.batch, phase, "committed the state");
    if let Ok(index) = HashIndex::load(&context.objects, dropped.as_ref()).await {
        discard(&context.objects, index.keys(dropped.as_ref())).await;
    }
    Ok(run)
}
