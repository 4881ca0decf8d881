//! The start of a run: settles the mark, takes the snapshot, and joins the table's plan or makes one.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tidemark_core::bookmark::{Bookmark, Mark, Value};
use tidemark_core::definition::{Strategy, Table};
use tidemark_core::ports::{CursorKind, Description, Horizon, Source};
use tidemark_core::query::Order;
use tidemark_core::run::{Action, Run};

use tidemark_core::state::{Plan, Progress, Shape, Stage, Tally};
use tidemark_core::{Error, Result};
use tidemark_lake::digest::Digest;

use super::evolution::{SchemaChange, follow_renames};
use super::pass::Pass;
use super::reading::{Pace, Reading};
use super::settle::{Settler, guarantee};
use super::{Extractor, open_log, shape};
use crate::{Budget, privacy};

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
    let source = privacy::open(context, connector, table).await?;
    follow_renames(table, &source.description(), &mut progress, run);
    let shape = shape::resolve(table, &source.description())?;
    let is_first = progress.shape.is_none();
    adopt(table, &source.description(), &shape, &mut progress, run)?;

    let may_advance = progress.plan.is_none() && backfill.is_none() && !progress.orders.paused;
    let candidate = take_snapshot(extractor, source.as_ref(), may_advance, &mut progress, run).await?;
    let description = source.description();
    if shape::resolve(table, &description)? != shape
        || !progress.schema.clone().follow_renames(&description.columns, &table.renamed).is_empty()
    {
        return Err(Error::transient("the table's key or columns changed as the run began"));
    }

    let change = SchemaChange::of(table, &description, &shape, &progress, is_first)?;
    let order = cursor(table, &description);
    let settled = progress.bookmark.settled.clone();
    let probe = (table.strategy != Strategy::Cdc).then_some((source.as_ref(), &order, settled.as_ref()));
    run.warnings.extend(change.fill(table, &description, probe, &mut progress).await?);
    run.warnings.extend(change.warnings(&progress.schema));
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
            spread: None,
        }
    });
    run.pass = plan.begun_by;
    let expected = description.traits.estimated_rows.filter(|_| plan.replaces || table.strategy == Strategy::Hash);
    context.meter.rows_expected.store(expected.unwrap_or(0), Ordering::Relaxed);
    let reading = Arc::new(Reading {
        key: change.schema.lake_names(&shape.key),
        unique_keys: description.key_is_enforced,
        cursor: order,
        pace: Pace::new(&context.meter, table.connection.rows_per_second),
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
        range_end: None,
        parcel: None,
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
                .remedy(table.reload_remedy()))
        }
        Some(Mark::Transaction(settled)) => Ok(Mark::Transaction(settled.max(horizon.oldest_open))),
        _ => Ok(Mark::Transaction(horizon.oldest_open)),
    }
}
