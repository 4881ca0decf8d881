//! Columns whose new type at the source is not one that Iceberg widens to.

use tidemark_core::definition::Table;
use tidemark_core::run::Run;
use tidemark_core::schema::{Column, SourceColumn};
use tidemark_core::state::{SyncIdentity, SyncState};
use tidemark_core::{Error, Result};
use tidemark_runtime::Context;

use super::curated::{CuratedTables, EarlierRows};
use super::doubt;

/// Has the stored schema take the new types, and returns those columns. One that is left as it is stops the run later,
/// unless the table is being replaced.
pub async fn follow_types(
    context: &Context,
    table: &Table,
    found: &[SourceColumn],
    identity: &SyncIdentity,
    state: &mut SyncState,
    run: &mut Run,
) -> Result<Vec<String>> {
    let has_history = table.curation.recipe.keeps.has_history();
    let is_replaced = state.identity().is_none() || table.strategy.traits().replaces_on_change;
    let mut retyped = Vec::new();
    for column in found {
        let name = &column.name;
        let known = state.schema.by_source_name(name).filter(|known| !known.column_type.widens_to(&column.column_type));
        let Some(known) = known.cloned() else { continue };
        let is_followed = if is_replaced { has_history } else { is_convertible(table, identity, &known, column) };
        if !is_followed {
            continue;
        }
        let change = format!("column `{name}` changed from {} to {}", known.source_type, column.source_type);
        if !has_history || keeps_every_value(context, table, &known, column).await? {
            state.schema.convert(column);
        } else if identity.key.contains(name) || table.curation.recipe.ignores_new_columns {
            return Err(Error::stopped(format!("{change}, which cannot hold every value in the table's past"))
                .remedy("Change it back, or define the table under a new name. This one keeps its rows."));
        } else if let Some(label) = state.schema.set_aside(name) {
            run.warnings.push(format!("{change}, which cannot hold all of its earlier values. They stay as `{label}`"));
        }
        doubt::raise(state, run, [change]);
        retyped.push(name.clone());
    }
    // Values of two types can have one hash, as 1.00 and 100 do.
    if let Some(index) = state.reader.hash_index.as_mut().filter(|_| !retyped.is_empty()) {
        index.stale = true;
    }
    Ok(retyped)
}

/// Whether the table can go on with its rows converted.
fn is_convertible(table: &Table, identity: &SyncIdentity, known: &Column, found: &SourceColumn) -> bool {
    let recipe = &table.curation.recipe;
    if recipe.partition_by.iter().any(|term| term.column == recipe.transform.name_of(known)) {
        return false;
    }
    if identity.row_match.merges() {
        // With no key, the table is replaced.
        return !identity.key.is_empty();
    }
    // Rows are matched by their values, or by a stored hash of those, so one that came out otherwise would be doubled.
    let stores_hashes = recipe.ignores_new_columns || recipe.transform != Default::default();
    known.column_type.converts_exactly_to(&found.column_type) && !stores_hashes
}

async fn keeps_every_value(context: &Context, table: &Table, known: &Column, found: &SourceColumn) -> Result<bool> {
    if known.column_type.converts_exactly_to(&found.column_type) {
        return Ok(true);
    }
    let curated = context.curated(table);
    let records = context.records(&table.id);
    let stored = records.state().await?.unwrap_or_default();
    let version = match EarlierRows::of(context, table, &stored.sync_state).await? {
        EarlierRows::OutOfReach => return Ok(false),
        loaded => loaded.into_version(),
    };
    let applied = match &version {
        Some(version) => version.checkpoint.sequence,
        None => records.expiry().await?.batches,
    };
    let mut waiting = Vec::new();
    for sequence in applied + 1..=records.state().await?.map_or(0, |state| state.sequence) {
        waiting.push(records.batch(sequence).await?);
    }
    match (curated.can_convert(version.as_ref(), &waiting, &known.name, &found.column_type).await, &version) {
        (Err(error), Some(version)) => Err(curated.unless_moved_on(version, error).await),
        (outcome, _) => outcome,
    }
}
