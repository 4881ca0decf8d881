//! Making a curated table anew from the raw zone.

use tidemark_core::batch::Batch;
use tidemark_core::definition::Table;
use tidemark_core::names::identity;
use tidemark_core::run::{Action, Run};
use tidemark_core::state::SyncState;
use tidemark_core::{Error, Result};
use tidemark_runtime::Context;
use tidemark_runtime::lease::Claim;

use crate::run::curated::CuratedTables;
use crate::run::transition::take_over;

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
    let latest = records.batch(from).await?;
    let mut earlier = from;
    // A table's history, and the old versions of quarantined rows, are in the batches before its last reload.
    while earlier > expired + 1 {
        let has_quarantined = records.receipt(from).await?.is_some_and(|receipt| receipt.rows.quarantined > 0);
        if !keeps.has_history() && !has_quarantined {
            break;
        }
        earlier = records.batch(earlier - 1).await?.sync_state.base_sequence;
        if earlier <= expired || !is_same_lineage(&records.batch(earlier).await?, &latest) {
            break;
        }
        from = if state.overrides.is_undone(earlier) { from } else { earlier };
    }
    if keeps.has_history() {
        // In the catalog that it has left, the table may hold something of any batch.
        if expired > 0 && records.curated().await?.is_in_another_catalog(table.catalog_place().as_deref()) {
            return Err(gone(1));
        }
        let held = context.curated(table).load().await?.map(|version| version.checkpoint);
        if let Some(held) = held.filter(|held| held.recipe.keeps == keeps && held.began_with <= expired) {
            return Err(gone(held.began_with));
        }
    }
    state.overrides.rebuilt_by = run;
    state.overrides.rebuilt_from = from;
    Ok(())
}

/// For a rollback whose snapshot expired between the command and its batch.
pub async fn rebuild_in_place_of_restore(context: &Context, table: &Table) -> Result<()> {
    let claim = Claim::read(context, &table.id).await?;
    let mut state = claim.state.sync_state.clone();
    request_rebuild(context, table, &mut state, claim.state.epoch + 1).await?;
    commit_request(context, claim, state, Action::RebuildCurated).await
}

/// Stores a request that no operator made, as the table's next run.
pub async fn commit_request(context: &Context, claim: Claim<'_>, state: SyncState, action: Action) -> Result<()> {
    let run = Run::begin(claim.state.epoch + 1, action, context.clock.now(), &claim.state.sync_state.bookmark);
    take_over(context, claim, state, None, run).await.map(|_| ())
}

/// Whether two loads tell rows apart alike, and mask alike each column that both have.
fn is_same_lineage(one: &Batch, other: &Batch) -> bool {
    let masks = |batch: &Batch| batch.sync_state.identity().map(|identity| identity.masks.clone()).unwrap_or_default();
    let agrees = |one: &Batch, other: &Batch| {
        let theirs = masks(other);
        let lacks =
            |name: &str| other.schema().columns.iter().all(|column| identity(&column.source_name) != identity(name));
        masks(one).iter().all(|(name, mask)| theirs.get(name).map_or_else(|| lacks(name), |their| their == mask))
    };
    one.key == other.key && one.row_match == other.row_match && agrees(one, other) && agrees(other, one)
}
