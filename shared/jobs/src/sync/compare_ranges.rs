//! Takes a comparison through as many ranges as a run has time for.

use std::collections::BTreeSet;

use futures::{FutureExt, TryStreamExt};
use tidemark_core::Result;
use tidemark_core::bookmark::Position;
use tidemark_core::comparison::{Comparison, ComparisonPlan, Difference, Purpose};
use tidemark_core::definition::Direction;
use tidemark_core::policy::DeleteCount;
use tidemark_core::query::{Order, Predicate, Term};
use tidemark_core::schema::Column;
use tidemark_lake::curated::Version;
use tidemark_lake::raw::RawWriter;
use tidemark_lake::row_range::RowRange;
use tokio::time::Instant;

use super::compare::{Range, Sides};
use crate::read::query::reader::QueryReader;
use crate::run::curated::CuratedTables;
use crate::run::draft::Draft;

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Finished,
    Unfinished,
    /// Not even the smallest range can be compared in one invocation.
    Stuck,
}

pub fn new_plan(reader: &QueryReader<'_>, purpose: Purpose, members: Option<BTreeSet<String>>) -> ComparisonPlan {
    // A range in which rows differ is read twice.
    let rate = reader.table.connection.rows_per_second;
    let allowed = rate.map_or(u64::MAX, |rate| (rate * reader.budget.slice().as_seconds_f64() / 4.0) as u64);
    ComparisonPlan {
        purpose,
        members,
        begun_by: reader.run.number,
        begun_at: reader.run.started_at,
        ranged_by: Vec::new(),
        is_one_range: false,
        resume_at: None,
        range_rows: reader.context.limits.split_rows.min(reader.table.batch_rows).min(allowed).max(1),
        found: Comparison::default(),
    }
}

/// The keys that differ go into `named`, since a plan is stored.
pub async fn compare(
    reader: &mut QueryReader<'_>,
    version: &Version,
    plan: &mut ComparisonPlan,
    named: &mut Vec<Difference>,
    draft: &mut Draft,
) -> Result<Progress> {
    let extra_before = plan.found.extra;
    let progress = compare_ranges(reader, version, plan, draft).await?;
    named.append(&mut plan.found.differences);
    let deleted = plan.found.extra;
    if plan.purpose != Purpose::Report && deleted > extra_before && deleted >= reader.context.limits.mass_delete_rows {
        let held = match progress {
            Progress::Finished if plan.members.is_none() => plan.found.curated_rows,
            Progress::Finished | Progress::Unfinished | Progress::Stuck => {
                extra_before + count_curated(reader, version).await?
            }
        };
        reader.deletes.push(DeleteCount { deleted, held });
    }
    Ok(progress)
}

async fn compare_ranges(
    reader: &QueryReader<'_>,
    version: &Version,
    plan: &mut ComparisonPlan,
    draft: &mut Draft,
) -> Result<Progress> {
    let sides = Sides::new(reader, version, plan, draft).await?;
    let mut has_compared = false;
    loop {
        let (columns, terms): (Vec<&Column>, Vec<Term>) =
            range_columns(reader, &sides).into_iter().filter(|_| !plan.is_one_range).unzip();
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        if names != plan.ranged_by {
            *plan = ComparisonPlan { ranged_by: names, resume_at: None, found: Comparison::default(), ..plan.clone() };
        }
        let order = Order { terms, direction: Direction::Asc };
        let started = Instant::now();
        let mut writer = draft.writer(&reader.snapshot.schema);
        let Some(compared) =
            reader.step(compare_next(reader, &sides, &columns, &order, plan, &mut writer).boxed()).await?
        else {
            if has_compared || reader.snapshot.source.has_given_way() {
                return Ok(Progress::Unfinished);
            }
            let can_shrink = !columns.is_empty() && plan.range_rows > 1;
            plan.range_rows = (plan.range_rows / 8).max(1);
            return Ok(if can_shrink { Progress::Unfinished } else { Progress::Stuck });
        };
        let Some((found, end)) = compared else {
            plan.is_one_range = true;
            if has_compared {
                return Ok(Progress::Unfinished);
            }
            continue;
        };
        has_compared = true;

        // Each range reads the lake's row groups that it overlaps, so fewer and larger ones read less in all.
        let is_quick = reader.is_quick(started.elapsed());
        let most_rows = if found.drift() > 0 { reader.context.limits.compared_rows } else { u64::MAX };
        plan.range_rows = plan.range_rows.saturating_mul(if is_quick { 2 } else { 1 }).min(most_rows);
        if reader.resume.replaces() {
            // The sync replaces every row, so whatever differs is on its way.
            let Comparison { source_rows, curated_rows, .. } = found;
            plan.found.add(Comparison { source_rows, curated_rows, pending: found.drift(), ..Comparison::default() });
        } else {
            plan.found.add(found);
            draft.add(writer).await?;
        }
        plan.resume_at = end;
        if plan.resume_at.is_none() {
            return Ok(Progress::Finished);
        }
        let is_full = draft.rows() >= reader.table.batch_rows || draft.bytes() >= reader.context.limits.batch_bytes;
        if reader.budget.is_half_spent() || (is_full && plan.purpose != Purpose::Report) {
            return Ok(Progress::Unfinished);
        }
    }
}

/// What was found, and where the range ends. None if the lake cannot tell which of its rows lie in the range.
async fn compare_next(
    reader: &QueryReader<'_>,
    sides: &Sides<'_>,
    columns: &[&Column],
    order: &Order,
    plan: &ComparisonPlan,
    writer: &mut RawWriter,
) -> Result<Option<(Comparison, Option<Position>)>> {
    let start = plan.resume_at.as_ref();
    let rows = sides.members.clone().unwrap_or(Predicate::TRUE);
    let end = match columns {
        [] => None,
        _ => reader.snapshot.split_end(order, rows.clone(), start, plan.range_rows).await?,
    };
    let Some(in_lake) = RowRange::new(columns, start, end.as_ref()) else { return Ok(None) };
    let range = Range { in_source: rows.and(order.between(start, end.as_ref())), in_lake };
    Ok(sides.compare(&range, writer).await?.map(|found| (found, end)))
}

/// As many of the key's first columns as both sides order alike. Without a key, equal rows share a range of any column.
fn range_columns<'a>(reader: &'a QueryReader<'_>, sides: &Sides<'_>) -> Vec<(&'a Column, Term)> {
    let snapshot = &reader.snapshot;
    let description = snapshot.source.description();
    let usable = |name: &String| {
        let column = snapshot.schema.by_source_name(name).filter(|column| sides.can_range_by(column))?;
        Some((column, description.lake_orders.get(name)?.clone()))
    };
    if !snapshot.key.is_empty() {
        return snapshot.identity.key.iter().map_while(usable).collect();
    }
    let any = description.columns.iter().map(|column| &column.name);
    reader.table.cursor.iter().chain(&description.traits.indexed).chain(any).find_map(usable).into_iter().collect()
}

async fn count_curated(reader: &QueryReader<'_>, version: &Version) -> Result<u64> {
    let snapshot = &reader.snapshot;
    let first = snapshot.schema.columns.iter().position(|column| snapshot.key.contains(&column.name)).unwrap_or(0);
    let wanted = snapshot.schema.arrow().project(&[first])?;
    let rows = reader.context.curated(reader.table).read_as_source(version, wanted.into(), None).await?;
    rows.try_fold(0, async |count, rows| Ok(count + rows.num_rows() as u64)).await
}
