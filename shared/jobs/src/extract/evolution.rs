//! What follows when the source's columns have changed.

use tidemark_core::bookmark::{Bookmark, Mark};
use tidemark_core::definition::{DeleteMarker, Strategy, Table, WriteMode};
use tidemark_core::ports::{Description, Source};
use tidemark_core::query::{Order, Predicate, Term};
use tidemark_core::run::{Outcome, Run};
use tidemark_core::schema::{Column, TableSchema};
use tidemark_core::state::{Progress, Shape, Tally};
use tidemark_core::{Error, Result};
use tidemark_lake::digest::Digest;

use crate::control::{move_to, start_over};

/// Gives the stored schema and shape the names that the source now uses.
pub fn follow_renames(table: &Table, description: &Description, progress: &mut Progress, run: &mut Run) {
    let renames = progress.schema.follow_renames(&description.columns, &table.renamed);
    let renamed = |name: &String| renames.iter().find(|(old, _)| old == name).map_or(name, |(_, new)| new).clone();
    if let Some(shape) = &mut progress.shape {
        shape.key.iter_mut().chain(&mut shape.cursor).for_each(|name| *name = renamed(name));
        for by_name in [&mut shape.collations, &mut shape.masks] {
            *by_name = by_name.iter().map(|(name, value)| (renamed(name), value.clone())).collect();
        }
        if let Some(DeleteMarker::SoftDelete(name) | DeleteMarker::Operation(name)) = &mut shape.delete_marker {
            *name = renamed(name);
        }
    }
    let is_found = |name: &String| description.columns.iter().any(|column| column.name == *name);
    // A log names columns as they were called at the time.
    let is_reused = renames.iter().any(|(old, _)| is_found(old));
    progress.orders.refill |= is_reused && table.strategy == Strategy::Cdc && progress.shape.is_some();
    run.warnings.extend(
        renames.iter().filter(|(_, new)| is_found(new)).map(|(old, new)| format!("column `{old}` is now `{new}`")),
    );
}

/// After a pass, orders the next to read every row again, if a new column needs that.
pub fn begin_refill(table: &Table, progress: &mut Progress, run: &mut Run) {
    if progress.orders.paused || !std::mem::take(&mut progress.orders.refill) {
        return;
    }
    match table.strategy {
        Strategy::Cdc => start_over(progress),
        _ => move_to(progress, Bookmark::default()),
    }
    run.outcome = Outcome::Partial;
}

/// The schema that the snapshot has, and what follows from how it differs from the last.
pub struct SchemaChange {
    pub schema: TableSchema,
    has_changed: bool,
    /// Without a key the reading order rests on the original columns, so positions in it are void once one changes.
    voids_positions: bool,
    /// Whether a pass that replaces the whole table starts with this run.
    pub replaces: bool,
}

impl SchemaChange {
    pub fn of(
        table: &Table,
        description: &Description,
        shape: &Shape,
        progress: &Progress,
        is_first: bool,
    ) -> Result<Self> {
        let follow = |afresh| progress.schema.follow(&description.columns, afresh);
        let columns = |schema: &TableSchema| {
            schema.columns.iter().map(|column| (column.name.clone(), column.column_type.clone())).collect::<Vec<_>>()
        };
        let found = follow(true)?;
        let has_changed = !is_first && columns(&found) != columns(&progress.schema);
        let is_kept =
            |old: &Column| found.by_source_name(&old.source_name).is_some_and(|new| new.column_type == old.column_type);
        let voids_positions = has_changed && shape.key.is_empty() && !progress.schema.original_columns().all(is_kept);
        // A table that is compared by whole rows can be made right again only by replacing them all.
        let replaces = (has_changed && shape.key.is_empty() && shape.finds_deletes())
            || match &progress.plan {
                Some(plan) => plan.replaces && voids_positions,
                None => is_first || table.strategy == Strategy::Full,
            };
        let schema = follow(replaces).map_err(|error| error.remedy(table.reload_remedy()))?;
        let has_gained =
            schema.columns.iter().any(|column| progress.schema.by_source_name(&column.source_name).is_none());
        let has_lost = schema.dropped.len() > progress.schema.dropped.len();
        if has_gained && has_lost && shape.key.is_empty() && progress.digest.is_some() {
            let cause = "a column was renamed, or one dropped and another added, and with no key the rows that were \
                         delivered can no longer be told from new ones";
            return Err(Error::stopped(cause).remedy(table.reload_remedy()));
        }
        Ok(Self { schema, has_changed, voids_positions, replaces })
    }

    /// Drops what no longer holds.
    pub fn invalidate(&self, progress: &mut Progress, digest: &mut Digest) {
        let has_positions = progress.plan.is_some() || digest.parts.iter().any(|part| part.until.is_some());
        if self.replaces || (self.voids_positions && has_positions) {
            progress.plan = None;
            *digest = Digest::default();
            progress.orders.replay |= !self.replaces;
        }
        if self.has_changed {
            progress.tally = progress.tally.map(Tally::void);
        }
    }

    /// Sees to it that rows which were loaded earlier get the values of new columns, or else says that they do not.
    /// `probe` is the source under its snapshot, with its cursor and the mark behind which rows are not read again.
    pub async fn fill(
        &self,
        table: &Table,
        description: &Description,
        probe: Option<(&dyn Source, &Order, Option<&Mark>)>,
        progress: &mut Progress,
    ) -> Result<Vec<String>> {
        let is_filled = self.replaces || (table.strategy == Strategy::Hash && progress.plan.is_none());
        let is_wanted = !is_filled && !table.curation.recipe.ignores_new_columns;
        let is_merged =
            progress.shape.as_ref().is_some_and(|shape| shape.write == WriteMode::Merge && !shape.key.is_empty());
        let can_refill = is_merged && !matches!(table.delete_marker, Some(DeleteMarker::Operation(_)));
        let mut warnings = Vec::new();
        for Column { source_name: name, .. } in self.schema.columns.iter().filter(|_| is_wanted) {
            if progress.schema.by_source_name(name).is_some() {
                continue;
            }
            let has_values = match probe {
                Some((source, cursor, settled)) => {
                    let behind = if progress.plan.is_some() { Predicate::TRUE } else { cursor.closed(settled) };
                    let key =
                        Order { terms: description.key.iter().cloned().map(Term::Column).collect(), ..cursor.clone() };
                    let order = if cursor.terms.is_empty() { &key } else { cursor };
                    let rows = behind.and(Predicate::NotNull(Term::Column(name.clone())));
                    !can_refill || source.nth(order, &rows, 0).await?.is_some()
                }
                None => description.traits.defaulted.contains(name),
            };
            progress.orders.refill |= has_values && can_refill;
            warnings.extend(has_values.then(|| match can_refill {
                true => format!("column `{name}` is new, and has values in rows loaded earlier, so every row is read again"),
                false => format!("column `{name}` is new, and NULL in rows loaded earlier. `tidemark bookmark reset {} --reload` fills it", table.id),
            }));
        }
        Ok(warnings)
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
