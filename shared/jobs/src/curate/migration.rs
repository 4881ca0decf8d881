//! Moves a curated table to the catalog that the definition now names, by making it anew there. The old one is left alone.

use tidemark_core::Result;
use tidemark_core::definition::Table;
use tidemark_core::policy::Cause;
use tidemark_core::run::Action;
use tidemark_core::state::SyncState;
use tidemark_runtime::Context;
use tidemark_runtime::lease::Claim;

use super::rebuild::{commit_request, request_rebuild};
use crate::run::transition::transition;

#[derive(Clone, Copy, PartialEq)]
pub enum Migration {
    FromRawZone,
    FromSource,
}

/// Has `state` request it. Fails if only the old table has some of the rows.
pub async fn request(context: &Context, table: &Table, state: &mut SyncState, run: u64) -> Result<Migration> {
    let expired = match request_rebuild(context, table, state, run).await {
        Err(error) if error.needs_reload() => error.at("it cannot move to its new `catalog` from the raw zone"),
        requested => return requested.map(|()| Migration::FromRawZone),
    };
    if table.curation.recipe.keeps.has_history() {
        return Err(expired.remedy(
            "Only the old table has its history. Change `catalog` back, or define the table under a new name to start \
             a new history.",
        ));
    }
    if !state.is_loading() {
        let refusal = |_| expired.remedy("Change `catalog` back.").or_reload();
        *state = transition(table, state.clone(), Cause::CatalogChanged, run).map_err(refusal)?;
    }
    Ok(Migration::FromSource)
}

/// For a table that must move. After a reload from the source it is called again, and then finds the rows in the raw zone.
pub async fn begin(context: &Context, table: &Table) -> Result<Migration> {
    let claim = Claim::read(context, &table.id).await?;
    let mut state = claim.state.sync_state.clone();
    let was_loading = state.is_loading();
    let migration = request(context, table, &mut state, claim.state.epoch + 1).await?;
    let action = match migration {
        Migration::FromRawZone => Action::RebuildCurated,
        Migration::FromSource if was_loading => return Ok(migration),
        Migration::FromSource => Action::Reload,
    };
    commit_request(context, claim, state, action).await.map(|()| migration)
}
