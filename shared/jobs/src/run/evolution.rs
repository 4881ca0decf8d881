//! What follows when the source's columns have changed.

use futures::FutureExt;
use tidemark_core::batch::Batch;
use tidemark_core::bookmark::Watermark;
use tidemark_core::definition::{DeleteMarker, Table};
use tidemark_core::names::names_column;
use tidemark_core::policy::Cause;
use tidemark_core::ports::{Description, Source};
use tidemark_core::query::{Order, Predicate, Term};
use tidemark_core::run::Run;
use tidemark_core::schema::{Column, TableSchema};
use tidemark_core::state::{Checksum, SyncIdentity, SyncState};
use tidemark_core::{Error, Result};
use tidemark_lake::hash_index::HashIndex;
use tidemark_runtime::Context;

use super::members::follow_members;
use super::redaction::redactor::MASKED;
use super::transition::transition;
use super::{doubt, identity, retype};

/// Has the state follow what has changed in the source's catalog, and returns the table's identity if that still fits.
pub async fn follow_source(
    context: &Context,
    table: &Table,
    description: &Description,
    state: &mut SyncState,
    last_batch: Option<&Batch>,
    run: &mut Run,
) -> Result<SyncIdentity> {
    run.warnings.extend(follow_renames(table, description, state));
    let identity = identity::of_database(table, description)?;
    let is_recollated = follow_identity(&identity, state, run);
    follow_masks(&identity, description, state);
    identity::check_fits(table, state, last_batch, &identity)?;
    if state.is_loading() && state.resume().is_some() && state.schema.follow(&description.columns, false).is_err() {
        // Starting the load again costs no more than converting and reconciling it.
        *state = transition(table, std::mem::take(state), Cause::OrderChanged, run.number)?;
    }
    let retyped = retype::follow_types(context, table, &description.columns, &identity, state, run).boxed().await?;
    follow_members(table, description, &identity, state, run)?;
    doubt::compare_fingerprints(table, description, &retyped, state, run);
    doubt::check_accepted(table, state, run)?;

    // A cursor can be an expression, and rows with no key are ordered by a hash of them all.
    let orders_rows = |name: &String| {
        identity.key.is_empty()
            || identity.key.contains(name)
            || table.cursor.iter().any(|term| names_column(term, name))
    };
    if state.identity().is_some() && (is_recollated || retyped.iter().any(orders_rows)) {
        let fingerprint = state.fingerprint.clone();
        *state =
            SyncState { fingerprint, ..transition(table, std::mem::take(state), Cause::OrderChanged, run.number)? };
        state.identified_by = run.number;
    }
    Ok(identity)
}

/// Takes over the parts of the identity that a reconcile can make up for. Returns whether a collation has changed.
fn follow_identity(now: &SyncIdentity, state: &mut SyncState, run: &Run) -> bool {
    let Some(stored) = state.identity_mut() else { return false };
    let is_recollated =
        stored.collations.iter().any(|(column, was)| now.collations.get(column).is_some_and(|is| is != was));
    let has_new_filter = stored.selection.filter != now.selection.filter && !now.selection.is_change_log();
    if has_new_filter {
        stored.selection.filter = now.selection.filter.clone();
    }
    doubt::raise(state, run, has_new_filter.then(|| "the `filter` has changed".to_owned()));
    doubt::raise(state, run, is_recollated.then(|| "the collation of the cursor or key has changed".to_owned()));
    is_recollated
}

/// A pattern masks a column as it appears, and lets go of one that is gone. Neither changes any stored value.
fn follow_masks(now: &SyncIdentity, description: &Description, state: &mut SyncState) {
    let known = state.schema.columns.iter().chain(&state.schema.dropped);
    let readable: Vec<String> = known.filter(|it| it.source_type != MASKED).map(|it| it.source_name.clone()).collect();
    let Some(stored) = state.identity_mut() else { return };
    stored
        .masks
        .retain(|name, _| now.masks.contains_key(name) || description.columns.iter().any(|it| it.name == *name));
    for (name, mask) in now.masks.iter().filter(|(name, _)| !readable.contains(name)) {
        stored.masks.entry(name.clone()).or_insert(mask.clone());
    }
}

/// Gives the stored schema and identity the names that the source now uses. Returns a warning for each.
fn follow_renames(table: &Table, description: &Description, state: &mut SyncState) -> Vec<String> {
    let renames = state.schema.follow_renames(&description.columns, &table.renamed);
    let renamed = |name: &String| renames.iter().find(|(old, _)| old == name).map_or(name, |(_, new)| new).clone();
    if let Some(identity) = state.identity_mut() {
        identity.key.iter_mut().chain(&mut identity.selection.cursor).for_each(|name| *name = renamed(name));
        for by_name in [&mut identity.collations, &mut identity.masks] {
            *by_name = by_name.iter().map(|(name, value)| (renamed(name), value.clone())).collect();
        }
        if let Some(DeleteMarker::SoftDelete(name) | DeleteMarker::Operation(name)) =
            &mut identity.selection.delete_marker
        {
            *name = renamed(name);
        }
    }
    let is_found = |name: &String| description.columns.iter().any(|column| column.name == *name);

    renames.iter().filter(|(_, new)| is_found(new)).map(|(old, new)| format!("column `{old}` is now `{new}`")).collect()
}

/// The schema that the snapshot has, and what follows from how it differs from the last.
pub struct SchemaChange {
    pub schema: TableSchema,
    has_changed: bool,
    /// Without a key the reading order rests on the original columns, so positions in it are void once one changes.
    voids_positions: bool,
    /// Whether a sync that replaces the whole table starts with this run.
    pub replaces: bool,
}

impl SchemaChange {
    pub fn of(table: &Table, description: &Description, identity: &SyncIdentity, state: &SyncState) -> Result<Self> {
        let is_first = state.identity().is_none();
        let follow = |afresh| state.schema.follow(&description.columns, afresh);
        let columns = |schema: &TableSchema| {
            schema.columns.iter().map(|column| (column.name.clone(), column.column_type.clone())).collect::<Vec<_>>()
        };
        let found = follow(true)?;
        let has_changed = !is_first && columns(&found) != columns(&state.schema);
        let is_kept =
            |old: &Column| found.by_source_name(&old.source_name).is_some_and(|new| new.column_type == old.column_type);
        let voids_positions = has_changed && identity.key.is_empty() && !state.schema.original_columns().all(is_kept);
        // A table that is compared by whole rows can be made right again only by replacing them all.
        let replaces =
            (has_changed && identity.key.is_empty() && table.stored_mode(Some(identity)).capabilities().diffs_deletes)
                || match state.resume() {
                    Some(resume) => resume.replaces() && voids_positions,
                    None => is_first || table.strategy.traits().replaces_on_change,
                };
        let mut schema = follow(replaces).map_err(|error| error.or_reload())?;
        if replaces && table.curation.recipe.keeps.has_history() {
            // The table keeps its dropped columns through a replacement, so their names stay taken.
            schema = follow(false).unwrap_or(TableSchema { dropped: state.schema.dropped.clone(), ..schema });
            schema.columns.iter_mut().for_each(|column| column.added_later = false);
        }
        let has_gained = schema.columns.iter().any(|column| state.schema.by_source_name(&column.source_name).is_none());
        let has_lost = schema.dropped.len() > state.schema.dropped.len();
        if has_gained && has_lost && identity.key.is_empty() && state.reader.hash_index.is_some() {
            let cause = "a column was renamed, or one dropped and another added, and with no key the rows that were \
                         delivered can no longer be told from new ones";
            return Err(Error::stopped(cause).or_reload());
        }
        Ok(Self { schema, has_changed, voids_positions, replaces })
    }

    /// Drops what no longer holds.
    pub fn invalidate(&self, state: &mut SyncState, hash_index: &mut HashIndex) {
        let has_positions = state.resume().is_some() || hash_index.parts.iter().any(|part| part.until.is_some());
        if self.replaces || (self.voids_positions && has_positions) {
            state.take_resume();
            *hash_index = HashIndex::default();
            state.requests.redelivery |= !self.replaces;
        }
        if self.has_changed {
            state.reader.checksum = state.reader.checksum.map(Checksum::void);
        }
    }

    /// Sees to it that rows which were loaded earlier get the values of new columns, or else says that they do not.
    /// `probe` is the source under its snapshot, with its cursor and the watermark behind which rows are not read again.
    pub async fn fill(
        &self,
        table: &Table,
        description: &Description,
        identity: &SyncIdentity,
        probe: Option<(&dyn Source, &Order, Option<&Watermark>)>,
        state: &mut SyncState,
        run: &mut Run,
    ) -> Result<()> {
        let is_filled = self.replaces || (table.strategy.diffs_snapshots() && state.resume().is_none());
        // A union's members are reconciled one by one as they are altered.
        let is_wanted = !is_filled && !table.curation.recipe.ignores_new_columns && description.members.is_empty();
        let can_refill = identity.can_refill();

        for Column { source_name: name, .. } in self.schema.columns.iter().filter(|_| is_wanted) {
            if state.schema.by_source_name(name).is_some() {
                continue;
            }
            let has_values = match probe {
                Some((source, cursor, low_watermark)) => {
                    let behind = if state.resume().is_some() { Predicate::TRUE } else { cursor.closed(low_watermark) };
                    let key =
                        Order { terms: description.key.iter().cloned().map(Term::Column).collect(), ..cursor.clone() };
                    let order = if cursor.terms.is_empty() { &key } else { cursor };
                    let rows = behind.and(Predicate::NotNull(Term::Column(name.clone())));
                    !can_refill || source.nth(order, &rows, 0).await?.is_some()
                }
                None => description.traits.defaulted.contains(name),
            };
            if has_values && can_refill {
                doubt::raise(state, run, [format!("column `{name}` is new, and has values in rows loaded earlier")]);
            } else if has_values {
                run.warnings.push(format!("column `{name}` is new, and NULL in rows loaded earlier"));
            }
        }
        Ok(())
    }

    pub fn warnings(&self, before: &TableSchema) -> Vec<String> {
        let dropped = self.schema.dropped.iter().skip(before.dropped.len());
        let dropped = dropped.map(|column| {
            format!(
                "column `{}` is no longer loaded. Its old values stay in the table until a reload, and in the raw zone",
                column.source_name
            )
        });
        dropped.collect()
    }
}
