//! How far batches have been applied to a curated table.

use tidemark_core::batch::Batch;
use tidemark_core::definition::Table;
use tidemark_core::policy::check_not_dropped;
use tidemark_core::state::{CuratedState, TableState};
use tidemark_core::{Error, Result, TableId};
use tidemark_lake::curated::Version;
use tidemark_runtime::lease::Claim;
use tidemark_runtime::records::{BATCHES, numbered};
use tidemark_runtime::{Context, manifest};

use crate::run::curated::{CuratedTables, is_elsewhere};

/// How far a curated table has got, once it is known to be the one that the state describes.
pub struct ApplyPosition {
    pub version: Option<Version>,
    pub state: TableState,
    /// The batch to apply next. It may not exist yet.
    pub next: u64,
    /// Whether that is the first of a rebuild.
    pub starts_rebuild: bool,
    /// Whether the table is still in a catalog that the definition has left, and nothing is about to make it anew.
    pub must_move: bool,
}

impl ApplyPosition {
    pub fn batches_waiting(&self) -> u64 {
        (self.state.sequence + 1).saturating_sub(self.next)
    }

    /// Whether a rollback may be waiting, whose snapshot must not expire. Its batch follows those that it undoes.
    pub fn awaits_restore(&self) -> bool {
        let waiting = self.next..=self.state.sequence;
        self.state.sync_state.overrides.undone.iter().any(|(_, last)| waiting.contains(&(last + 1)))
    }

    /// Fails if the curated table was made by another definition, and nothing is about to make it anew.
    pub fn check_recipe(&self, table: &Table) -> Result<()> {
        let state = &self.state.sync_state;
        match &self.version {
            Some(version) if !state.is_loading() && !self.starts_rebuild && self.next > state.base_sequence => {
                version.check_recipe(&table.curation.recipe, &table.id)
            }
            _ => Ok(()),
        }
    }

    /// Each thing is read before the one that can be ahead of it, so that a job at work meanwhile raises no alarm.
    pub async fn read(context: &Context, table: &Table) -> Result<Self> {
        let seen = context.records(&table.id).curated().await?;
        let version = context.curated(table).load().await?;
        Self::of(context, table, &seen, version).await
    }

    pub async fn of(context: &Context, defined: &Table, seen: &CuratedState, version: Option<Version>) -> Result<Self> {
        let table = &defined.id;
        let state = Claim::read(context, table).await?.state;
        check_not_dropped(&state.sync_state)?;
        if let Some(version) = &version
            && let Some(catalog) = &defined.catalog
            && !is_ours(context, table, seen, version).await?
        {
            let cause = format!("another lake has made the table {} in {}", table.catalog_name(), catalog.place());
            return Err(Error::stopped(cause).remedy("Give `catalog` another `namespace`, or drop that table there."));
        }
        let stop = |cause: &str| {
            let remedy = format!("Undo that, or run `tidemark rebuild {table}` to recreate it from the raw zone.");
            Err(Error::stopped(format!("the curated table {cause}")).remedy(remedy).or_reload())
        };
        // A reload that has not reached the table yet starts it anew, whatever has become of it.
        let base = state.sync_state.base_sequence.max(1);
        let overrides = &state.sync_state.overrides;
        let rebuilt_by = version.as_ref().map_or(0, |version| version.checkpoint.rebuilt_by);
        if overrides.rebuilt_by > rebuilt_by.max(seen.rebuilt_by) {
            return Ok(Self { next: overrides.rebuilt_from, starts_rebuild: true, must_move: false, version, state });
        }
        if is_elsewhere(defined, seen, version.as_ref()) && rebuilt_by <= seen.rebuilt_by {
            return Ok(Self { next: base, starts_rebuild: false, must_move: true, version: None, state });
        }
        // A rebuild starts the count again.
        let had_base = seen.sequence >= base && seen.rebuilt_by >= rebuilt_by;
        // A table that keeps its past takes every batch, unless one is in its way.
        let takes_every_batch = |version: &Version| {
            let is_stuck = seen.error.is_some() && base > version.checkpoint.hidden_until;
            version.checkpoint.recipe.keeps.has_history() && !is_stuck && !version.is_rolled_back()
        };
        let next = match version.as_ref().map(|version| (version, &version.checkpoint)) {
            None if had_base => return stop("has been dropped"),
            None => base,
            Some((version, _)) if had_base && seen.table_uuid != Some(version.uuid()) => {
                return stop("has been replaced by another");
            }
            Some((_, applied)) if had_base && applied.sequence < seen.sequence => {
                return stop("has been set back to older metadata");
            }
            Some((_, applied)) if applied.sequence > state.sequence => {
                return Err(manifest::behind_the_lake(context, table));
            }
            Some((version, applied)) if applied.sequence < base && !takes_every_batch(version) => base,
            Some((version, _)) if version.is_rolled_back() => return stop("has been rolled back"),
            Some((_, applied)) if applied.batch_id != context.records(table).batch(applied.sequence).await?.id => {
                return stop("holds batches that the state does not know");
            }
            Some((_, applied)) => applied.sequence + 1,
        };
        Ok(Self { version, state, next, starts_rebuild: false, must_move: false })
    }
}

/// Several lakes may share a REST catalog, so a table's name there does not show whose it is.
pub async fn is_ours(context: &Context, table: &TableId, seen: &CuratedState, version: &Version) -> Result<bool> {
    if seen.knows(&version.uuid()) {
        return Ok(true);
    }
    let records = context.records(table);
    match records.get::<Batch>(&numbered(BATCHES, version.checkpoint.sequence)).await? {
        Some(batch) => Ok(batch.id == version.checkpoint.batch_id),
        // Its record may have expired since `seen` was read.
        None => Ok(records.curated().await?.knows(&version.uuid())),
    }
}
