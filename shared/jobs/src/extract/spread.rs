//! A closing stage that one run has not finished is cut into ranges, which several invocations read at once.
//!
//! A range is read without the table's lease. Its reader then takes the lease for an ordinary run, which commits the
//! files as a batch if the plan still lists the range, and cuts the next.

use std::time::Duration;

use futures::FutureExt;
use tidemark_core::bookmark::Position;
use tidemark_core::definition::WriteMode;
use tidemark_core::ports::Task;
use tidemark_core::run::{Action, Run};
use tidemark_core::schema::TableSchema;
use tidemark_core::state::{KeyRange, Plan, Spread, TableState, Tally};
use tidemark_core::{Error, ErrorKind, Result};

use super::pass::Pass;
use super::{Extracted, Extractor, Goal, add_counts, begin, closing, too_slow};
use crate::Budget;
use crate::draft::Draft;
use crate::lease::{Claim, when_free};
use crate::running::Running;
use crate::ticket::Ticket;

/// Short, because the other ranges wait for it if its holder dies.
const COMMIT_LEASE: Duration = Duration::from_secs(90);
/// Above the most workers, so that open ranges seldom share one.
const TICKETS: u64 = 64;

/// What was read of one range.
pub struct Parcel {
    range: KeyRange,
    /// With the pass that it is of, and its counts.
    run: Run,
    schema: TableSchema,
    draft: Draft,
    tally: Tally,
    piece_rows: u64,
    /// Where the rest starts, if there was no time for all.
    rest: Option<Option<Position>>,
}

/// After a run that has left some of the stage. Each range gets as many rows as that run managed.
pub async fn begin(pass: &mut Pass<'_>) -> Result<()> {
    let reading = &pass.reading;
    let plan = &mut pass.plan;
    // Where a key can repeat, the last batch would win, and not the last row.
    let has_any_order = reading.unique_keys || reading.key.is_empty() || reading.shape.write == WriteMode::Append;
    let may_spread = pass.context.services.is_deployed && pass.table.scaling.workers > 1 && has_any_order;
    if !may_spread || !pass.has_advanced || pass.table.curation.replaces_partitions {
        return Ok(());
    }
    plan.spread = Some(Spread { range_rows: pass.run.rows_read.max(1), ..Spread::default() });
    cut_ranges(pass).await
}

/// Returns whether the stage is complete.
pub async fn collect(pass: &mut Pass<'_>, draft: &mut Draft) -> Result<bool> {
    if let (Some(parcel), Some(spread)) = (pass.parcel.take(), &mut pass.plan.spread) {
        let is_wanted = parcel.run.pass == pass.plan.begun_by && parcel.schema == pass.reading.schema;
        match spread.ranges.iter().position(|range| is_wanted && *range == parcel.range) {
            Some(place) => {
                let end = spread.ranges.remove(place).end;
                parcel.rest.into_iter().for_each(|start| spread.add(start, end.clone()));
                pass.plan.tally.add(parcel.tally.rows, parcel.tally.sum);
                pass.plan.piece_rows = parcel.piece_rows;
                pass.has_advanced = true;
                pass.run.rows_read = parcel.run.rows_read;
                pass.run.started_at = parcel.run.started_at;
                add_counts(&mut pass.run.values_nulled, &parcel.run.values_nulled);
                let sequence = std::mem::replace(draft, parcel.draft).sequence;
                draft.sequence = sequence;
            }
            None => parcel.draft.discard().await,
        }
    }
    cut_ranges(pass).await?;
    Ok(pass.plan.spread.take_if(|spread| spread.is_cut && spread.ranges.is_empty()).is_some())
}

pub fn has_room(spread: &Spread, workers: usize) -> bool {
    !spread.is_cut && spread.ranges.len() < workers
}

/// The source counts the rows, so ranges are even whatever the keys are like.
async fn cut_ranges(pass: &mut Pass<'_>) -> Result<()> {
    let Some(mut spread) = pass.plan.spread.take() else { return Ok(()) };
    while has_room(&spread, pass.table.scaling.workers) {
        let cutting = closing::cut(pass, pass.plan.resume_at.as_ref(), spread.range_rows);
        let Some(end) = pass.budget.step(cutting).await? else {
            if !pass.has_advanced {
                spread.range_rows = spread.range_rows.div_ceil(2);
            }
            break;
        };
        spread.is_cut = end.is_none();
        pass.has_advanced = true;
        spread.add(std::mem::replace(&mut pass.plan.resume_at, end.clone()), end);
    }
    pass.plan.spread = Some(spread);
    Ok(())
}

impl<'a> Extractor<'a> {
    fn ticket(self, plan: &Plan, range: u64) -> Ticket<'a> {
        let key = format!("range#{:02}", range % TICKETS);
        let purpose = format!("{}/{range}", plan.begun_by);
        Ticket::new(self.context, &self.table.id, key, purpose)
    }

    /// A task for each range that no one is reading.
    pub(super) async fn idle_ranges(self, plan: &Plan) -> Vec<Task> {
        let mut tasks = Vec::new();
        for range in plan.spread.iter().flat_map(|spread| &spread.ranges) {
            if !self.ticket(plan, range.number).is_out().await.unwrap_or(false) {
                tasks.push(Task { range: Some(range.number), ..Task::new(&self.table.id) });
            }
        }
        tasks
    }

    pub async fn run_range(self, number: u64, budget: &Budget) -> Result<Extracted> {
        let Self { context, table, .. } = self;
        let state = Claim::read(context, &table.id).await?.state;
        let taken = || Error::busy("the range is another run's");
        let plan = state.progress.plan.as_ref().ok_or_else(taken)?;
        let range = plan.spread.iter().flat_map(|spread| &spread.ranges).find(|range| range.number == number);
        let range = range.ok_or_else(taken)?;
        let ticket = self.ticket(plan, number).take(budget.latest_end()).await?.ok_or_else(taken)?;
        let commit = async {
            let parcel = match budget.until_percent(85, self.read_range(&state, range, budget).boxed()).await {
                Err(error) if error.kind() == ErrorKind::Transient => return Err(error),
                read => read.and_then(|parcel| parcel.ok_or_else(too_slow)),
            };
            let start = || async {
                let lease_end = budget.latest_end().min(context.clock.now() + COMMIT_LEASE);
                Running::start(context, &table.id, Action::Extract, &budget.clone().with_lease_until(Some(lease_end)))
                    .await
            };
            let running = budget.job(when_free(2 * COMMIT_LEASE, start)).await?.ok_or_else(taken)?;
            self.proceed(running, Goal::Extract, budget, parcel.transpose()).await
        };
        let outcome = commit.await;
        if outcome.is_err() {
            ticket.give_back().await;
        }
        outcome
    }

    /// None if a change of columns has voided the plan.
    async fn read_range(self, state: &TableState, range: &KeyRange, budget: &Budget) -> Result<Option<Parcel>> {
        let mut run = Run::begin(state.epoch + 1, Action::Extract, self.context.clock.now(), &state.progress.bookmark);
        let mut pass = begin::begin(self, state.progress.clone(), budget, &mut run).await?;
        if pass.plan.spread.is_none() {
            return Ok(None);
        }
        pass.plan.resume_at = range.start.clone();
        pass.range_end = range.end.clone();
        pass.plan.tally = Tally::default();
        let mut draft = Draft::ahead(&self.context.objects, &self.table.id, state.sequence + 1);
        let is_read = closing::read(&mut pass, &mut draft).await?;
        let schema = pass.reading.schema.clone();
        let Plan { tally, piece_rows, resume_at, .. } = pass.plan;
        let rest = (!is_read).then_some(resume_at);
        Ok(Some(Parcel { range: range.clone(), run, schema, draft, tally, piece_rows, rest }))
    }
}
