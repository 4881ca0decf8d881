//! The start of a run: settles the mark, takes the snapshot, and joins the table's plan or makes one.

use std::sync::Arc;

use tidemark_core::bookmark::{Bookmark, Mark, Value};
use tidemark_core::definition::{Strategy, Table};
use tidemark_core::ports::{CursorKind, Description, Horizon, Source};
use tidemark_core::query::Order;
use tidemark_core::run::{Action, Run};
use tidemark_core::schema::{Column, TableSchema};
use tidemark_core::state::{Plan, Progress, Shape, Stage, Tally};
use tidemark_core::{Error, Result};
use tidemark_lake::digest::Digest;

use super::pass::Pass;
use super::reading::Reading;
use super::settle::{Settler, guarantee};
use super::{Extractor, open_log, shape};
use crate::Budget;

pub async fn begin<'a>(
    extractor: Extractor<'a>,
    mut progress: Progress,
    budget: &'a Budget,
    run: &'a mut Run,
) -> Result<Pass<'a>> {
    let Extractor { context, connector, table } = extractor;
    let backfill = progress.plan.as_ref().map_or(&progress.orders.backfill, |plan| &plan.backfill).clone();
    if backfill.is_some() && run.action == Action::Extract {
        run.action = Action::Backfill;
    }
    let source = connector.open(table).await?;
    let (shape, is_first) = (shape::resolve(table, &source.description())?, progress.shape.is_none());
    adopt(table, &source.description(), &shape, &mut progress, run)?;

    let may_advance = progress.plan.is_none() && backfill.is_none() && !progress.orders.paused;
    let candidate = take_snapshot(extractor, source.as_ref(), may_advance, &mut progress, run).await?;
    let description = source.description();
    if shape::resolve(table, &description)? != shape {
        return Err(Error::transient("the table's key changed as the run began"));
    }

    let change = SchemaChange::of(table, &description, &shape, &progress, is_first)?;
    run.warnings.extend(change.warnings(table, &progress.schema));
    let found = Digest::load(&context.objects, progress.digest.as_ref()).await;
    // A replacement starts with no digest, so a damaged one must not stand in its way.
    let found = if change.replaces { found.unwrap_or_default() } else { found? };
    let mut digest = found.clone();
    let counted = progress.tally.map(|tally| tally.rows).or(progress.digest.as_ref().map(|digest| digest.rows));
    let rows_known = progress.plan.as_ref().map_or(counted.unwrap_or(0), |plan| plan.rows_known);
    change.invalidate(&mut progress, &mut digest);

    let plan = progress.plan.take().unwrap_or_else(|| {
        let replay = !change.replaces && (progress.orders.replay || backfill.is_some());
        // Rows that close with the pass need no digest, and are worth a stage of their own when they are many.
        let is_bulk =
            (change.replaces || replay) && digest.parts.is_empty() && candidate.settled != progress.bookmark.settled;
        let closes = match table.strategy {
            Strategy::Full | Strategy::Unload => true,
            Strategy::Cdc => change.replaces,
            _ => is_bulk || backfill.is_some(),
        };
        let from_the_start = progress.bookmark.settled.is_none() || description.cursor.is_empty();
        Plan {
            begun_by: run.number,
            stage: if closes { Stage::Closing } else { Stage::Open { past_candidate: false, parts_done: 0 } },
            by_key: description.key_is_enforced && !shape.key.is_empty() && from_the_start,
            candidate,
            backfill,
            replaces: change.replaces,
            has_batch: false,
            replay,
            resume_at: None,
            piece_rows: context.limits.piece_rows,
            rows_known,
            rows_deleted: 0,
            tally: Tally::default(),
            unload: None,
        }
    });
    run.pass = plan.begun_by;
    let reading = Arc::new(Reading {
        key: shape.key.iter().filter_map(|name| Some(change.schema.by_source_name(name)?.name.clone())).collect(),
        unique_keys: description.key_is_enforced,
        cursor: cursor(table, &description),
        schema: change.schema,
        source,
        shape,
    });
    Ok(Pass {
        context,
        connector,
        table,
        budget,
        run,
        reading,
        progress,
        plan,
        digest,
        found,
        has_advanced: false,
        precedes_comparison: false,
    })
}

fn cursor(table: &Table, description: &Description) -> Order {
    Order { terms: description.cursor.clone(), direction: table.direction }
}

/// Makes the progress follow the definition, if the two can be reconciled.
fn adopt(
    table: &Table,
    description: &Description,
    shape: &Shape,
    progress: &mut Progress,
    run: &mut Run,
) -> Result<()> {
    match progress.shape.replace(shape.clone()) {
        Some(stored) => shape::check_unchanged(table, &stored, shape)?,
        None => {
            progress.shaped_by = run.number;
            if description.leading_column().is_some_and(|column| column.source_type == "uuid") {
                run.warnings.push("the cursor is a uuid. If it is random, most new rows will be missed".to_owned());
            }
            if table.timezone.is_none() && description.cursor_kind == CursorKind::LocalTime {
                let warning = "the cursor has no time zone, so each run reads up to a day again. Set `timezone`";
                run.warnings.push(warning.to_owned());
            }
        }
    }
    progress.guarantee = Some(guarantee(table, description));
    // A command cannot check its values before the table's first run, nor against a cursor that has just changed.
    let set =
        progress.bookmark.settled.as_ref().filter(|mark| progress.orders.replay && matches!(mark, Mark::After(_)));
    let range = progress.orders.backfill.iter().flat_map(|range| [&range.from, &range.to]).flatten();
    for value in range.chain(set.and_then(Mark::leading_value)) {
        value.check_fits(&description.leading_type()).map_err(|error| error.at("`bookmark set` or `backfill`"))?;
    }
    if let (None, None, Some(start)) = (&progress.plan, &progress.bookmark.settled, &table.start) {
        progress.bookmark.settled = Some(Mark::From(Value::typed(start)));
    }
    Ok(())
}

/// Returns the bookmark that a pass under this snapshot may end at.
async fn take_snapshot(
    Extractor { context, connector, table }: Extractor<'_>,
    source: &dyn Source,
    may_advance: bool,
    progress: &mut Progress,
    run: &mut Run,
) -> Result<Bookmark> {
    let mut candidate = progress.bookmark.clone();
    if may_advance && table.strategy.has_cursor() {
        let description = &source.description();
        let settler = Settler { context, source, table, description, cursor: &cursor(table, description) };
        candidate = settler.candidate(progress, &mut run.warnings).await?;
    }
    if table.strategy == Strategy::Cdc && progress.log_position().is_none() {
        candidate = Bookmark::in_log(open_log(context, connector, &table.connection).await?.join(table).await?);
    }
    let horizon = source.freeze().await?;
    if table.strategy == Strategy::Xmin {
        let next = transaction_mark(table, &progress.bookmark, horizon)?;
        candidate.settled = may_advance.then_some(next).or(candidate.settled);
    }
    Ok(candidate)
}

/// Every transaction before the oldest open one has ended, so no row can still appear with a lower `xmin`.
fn transaction_mark(table: &Table, bookmark: &Bookmark, horizon: Horizon) -> Result<Mark> {
    match bookmark.settled {
        Some(Mark::Transaction(settled)) if settled > horizon.next => {
            Err(Error::stopped("the server's transaction ids are behind the bookmark, so it was restored or replaced")
                .remedy(reload_remedy(table)))
        }
        Some(Mark::Transaction(settled)) => Ok(Mark::Transaction(settled.max(horizon.oldest_open))),
        _ => Ok(Mark::Transaction(horizon.oldest_open)),
    }
}

pub fn reload_remedy(table: &Table) -> String {
    format!("Run `tidemark bookmark reset {} --reload` to load the table again.", table.id)
}

/// The schema that the snapshot has, and what follows from how it differs from the last.
pub struct SchemaChange {
    pub schema: TableSchema,
    has_changed: bool,
    /// Without a key the reading order rests on the original columns, so positions in it are void once one changes.
    voids_positions: bool,
    /// Whether a pass that replaces the whole table starts with this run.
    replaces: bool,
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
        let schema = follow(replaces).map_err(|error| error.remedy(reload_remedy(table)))?;
        let has_gained =
            schema.columns.iter().any(|column| progress.schema.by_source_name(&column.source_name).is_none());
        let has_lost = schema.dropped.len() > progress.schema.dropped.len();
        if has_gained && has_lost && shape.key.is_empty() && progress.digest.is_some() {
            let cause = "a column was renamed, or one dropped and another added, and with no key the rows that were \
                         delivered can no longer be told from new ones";
            return Err(Error::stopped(cause).remedy(reload_remedy(table)));
        }
        Ok(Self { schema, has_changed, voids_positions, replaces })
    }

    /// Drops what no longer holds.
    fn invalidate(&self, progress: &mut Progress, digest: &mut Digest) {
        let has_positions = progress.plan.is_some() || digest.parts.iter().any(|part| part.until.is_some());
        if self.replaces || (self.voids_positions && has_positions) {
            (progress.plan, *digest) = (None, Digest::default());
            progress.orders.replay |= !self.replaces;
        }
        if self.has_changed {
            progress.tally = progress.tally.map(Tally::void);
        }
    }

    pub fn warnings(&self, table: &Table, before: &TableSchema) -> Vec<String> {
        let is_filled = self.replaces || table.strategy == Strategy::Hash;
        let added = self
            .schema
            .columns
            .iter()
            .filter(|column| !is_filled && before.by_source_name(&column.source_name).is_none());
        let added = added.map(|column| {
            let (name, id) = (&column.source_name, &table.id);
            format!("column `{name}` is new, and NULL in rows loaded earlier. `tidemark bookmark reset {id} --reload` fills it")
        });
        let dropped = self.schema.dropped.iter().skip(before.dropped.len());
        let dropped = dropped.map(|column| {
            format!(
                "column `{}` is no longer loaded. Its old values stay in the table until a reload, and in the raw zone",
                column.source_name
            )
        });
        added.chain(dropped).collect()
    }
}
