//! Decides which comparisons follow a sync: a reconcile, the one that was asked for, and those that are due.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidemark_core::comparison::{Comparison, ComparisonPlan, Purpose, Reconciled};
use tidemark_core::definition::Table;
use tidemark_core::metric::Metric;
use tidemark_core::run::{Action, Outcome};
use tidemark_core::schedule::Schedule;
use tidemark_core::settings::OnFailure;
use tidemark_core::state::{SyncState, TableState};
use tidemark_core::{Error, Result, Timestamp};
use tidemark_lake::curated::Version;
use tidemark_runtime::{Budget, Context};

use super::compare_ranges::{self, Progress, new_plan};
use crate::read::query::reader::QueryReader;
use crate::run::curated::CuratedTables;
use crate::run::draft::Draft;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Goal {
    Extract,
    /// Compares the source with the curated table, and delivers nothing.
    Verify,
    /// Compares them, and delivers what differs along with what has changed.
    Repair,
}

/// An operator's comparison as one run leaves it. Its counts are of all ranges so far, and its keys of this run's.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Verification {
    #[serde(flatten)]
    pub found: Comparison,
    #[serde(default)]
    pub is_unfinished: bool,
    /// What the next run goes on from. With none, it starts at the beginning.
    #[serde(default)]
    pub plan: Option<ComparisonPlan>,
}

/// The comparisons of one run.
pub struct Audit {
    pub goal: Goal,
    pub verification: Verification,
}

/// What keeps a run from comparing.
#[derive(Clone, Copy, PartialEq)]
enum Obstacle {
    Syncing,
    CuratedBehind,
}

impl Goal {
    pub fn action(self) -> Action {
        match self {
            Self::Extract => Action::Extract,
            Self::Verify => Action::Verify,
            Self::Repair => Action::Repair,
        }
    }
}

/// The one that is under way comes first.
pub fn due(table: &Table, state: &SyncState, now: Timestamp) -> Vec<Purpose> {
    if state.verify.doubt.is_some() {
        return vec![Purpose::Repair];
    }
    let is_due = |schedule: &Option<Schedule>, last: Option<Timestamp>| {
        let last = last.max(state.verify.gave_up_at);
        schedule.as_ref().is_some_and(|schedule| last.is_none_or(|last| schedule.is_due(last, now)))
    };
    let under_way = state.verify.plan.as_ref().map(|plan| plan.purpose);
    let verifies = is_due(&table.verify, state.verify.verified_at);
    // Confirming a mass delete must not have to wait for the schedule.
    let is_confirmed = table.find_deletes.is_some() && state.requests.allow_deletes;
    let seeks_deletes = is_confirmed || is_due(&table.find_deletes, state.verify.deletes_sought_at);
    let mut purposes = match verifies && table.repair {
        true => vec![Purpose::Repair],
        false => seeks_deletes
            .then_some(Purpose::FindDeletes)
            .into_iter()
            .chain(verifies.then_some(Purpose::Report))
            .collect(),
    };
    purposes.sort_by_key(|purpose| Some(*purpose) != under_way);
    purposes
}

impl Audit {
    pub fn new(goal: Goal, plan: Option<ComparisonPlan>) -> Self {
        Self { goal, verification: Verification { plan, is_unfinished: true, ..Verification::default() } }
    }

    fn purposes(&self, table: &Table, state: &SyncState, now: Timestamp) -> Vec<Purpose> {
        let awaits_sync = state.verify.doubt.as_ref().is_some_and(|doubt| !doubt.is_passed);
        match self.goal {
            Goal::Verify => vec![Purpose::Report],
            Goal::Extract | Goal::Repair if awaits_sync => Vec::new(),
            Goal::Extract => due(table, state, now),
            Goal::Repair => vec![Purpose::Repair],
        }
    }

    /// A comparison needs every batch in the curated table. On a stack the last run's is usually still on its way.
    pub async fn await_curated(
        &self,
        context: &Context,
        table: &Table,
        stored: &TableState,
        budget: &Budget,
    ) -> Result<()> {
        let state = &stored.sync_state;
        let is_idle = state.identity().is_some() && state.resume().is_none();
        if !context.services.is_deployed || !is_idle || self.purposes(table, state, context.clock.now()).is_empty() {
            return Ok(());
        }
        loop {
            let curated = context.records(&table.id).curated().await?;
            if curated.sequence >= stored.sequence || curated.error.is_some() || budget.has_spent_percent(25) {
                return Ok(());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Tells the reader whether its sync must be read whole, under this snapshot.
    pub fn before_sync(&self, reader: &mut QueryReader<'_>, stored: &TableState) {
        let now = reader.context.clock.now();
        if reader.state.identity().is_none() {
            // A load of everything leaves nothing to find.
            reader.state.verify.deletes_sought_at = Some(now);
            reader.state.verify.drift = 0;
        }
        let is_fresh =
            reader.state.identity().is_some() && stored.sync_state.resume().is_none() && !reader.resume.is_redelivery;
        reader.precedes_comparison = is_fresh && !self.purposes(reader.table, &reader.state, now).is_empty();
    }

    pub async fn after_sync(
        &mut self,
        reader: &mut QueryReader<'_>,
        stored: &TableState,
        is_complete: bool,
        draft: &mut Draft,
    ) -> Result<()> {
        if self.goal != Goal::Extract && reader.table.selection().is_change_log() {
            return Err(Error::stopped("a log of changes cannot be compared with the rows that it describes"));
        }
        let purposes = self.purposes(reader.table, &reader.state, reader.context.clock.now());
        if let Some(failure) = reader.run.failed_members.first().filter(|_| self.goal == Goal::Verify) {
            return Err(Error::stopped(format!("not every member can be compared: {failure}")));
        }
        if self.goal == Goal::Extract {
            reader.state.verify.plan.take_if(|plan| purposes.first() != Some(&plan.purpose));
        }
        for purpose in purposes {
            let version = match comparable(reader, stored, is_complete, draft).await? {
                Ok(version) => version,
                Err(obstacle) => {
                    if is_complete
                        && !reader.precedes_comparison
                        && let Some(doubt) = &mut reader.state.verify.doubt
                    {
                        doubt.setbacks += 1;
                    }
                    return self.put_off(reader, stored, obstacle);
                }
            };
            let is_finished = match self.compare(reader, &version, purpose, draft).await {
                Err(error) => {
                    return Err(reader.context.curated(reader.table).unless_moved_on(&version, error).await);
                }
                Ok(is_finished) => is_finished,
            };
            if !is_finished {
                break;
            }
        }
        Ok(())
    }

    fn put_off(&self, reader: &mut QueryReader<'_>, stored: &TableState, obstacle: Obstacle) -> Result<()> {
        let verify = &reader.state.verify;
        let is_under_way = verify.doubt.is_some() || verify.plan.is_some() || self.verification.plan.is_some();
        let cause = match obstacle {
            Obstacle::Syncing => "more is waiting to be loaded than one run can read",
            Obstacle::CuratedBehind => "not every batch has reached the curated table",
        };
        let gets_further = match (self.goal, obstacle) {
            (Goal::Extract, Obstacle::Syncing) => verify.doubt.is_some(),
            (Goal::Repair, Obstacle::Syncing) => is_under_way || stored.sync_state.identity().is_some(),
            (Goal::Verify, Obstacle::Syncing) => reader.snapshot.source.has_given_way(),
            (Goal::Extract, Obstacle::CuratedBehind) => false,
            // The command waits for the batch, and asks again.
            (Goal::Verify | Goal::Repair, Obstacle::CuratedBehind) => is_under_way,
        };
        if gets_further {
            reader.run.outcome = Outcome::Partial;
        } else if self.goal != Goal::Extract {
            return Err(Error::stopped(format!("the table cannot be verified: {cause}"))
                .remedy("Run `tidemark run` first. If `on_doubt: stop` stops that, add --repair."));
        } else if reader.precedes_comparison {
            let what = if verify.doubt.is_some() { "the reconcile" } else { "a scheduled comparison" };
            reader.run.warnings.push(format!("{what} is put off: {cause}"));
        }
        Ok(())
    }

    /// Returns whether the comparison is finished.
    async fn compare(
        &mut self,
        reader: &mut QueryReader<'_>,
        version: &Version,
        purpose: Purpose,
        draft: &mut Draft,
    ) -> Result<bool> {
        let is_scheduled = self.goal == Goal::Extract;
        let state = &mut reader.state;
        let voided_by = state.verify.voided_by.max(state.identified_by);
        let begun = match is_scheduled {
            true => state.verify.plan.take(),
            // Under `Verify`, doubt that this run has noticed is not stored, and is noticed again by the next.
            false => {
                self.verification.plan.take().filter(|plan| plan.begun_by > voided_by || voided_by == reader.run.number)
            }
        };
        let doubted = state.verify.doubt.as_ref().and_then(|doubt| doubt.members.clone()).filter(|_| is_scheduled);
        let mut plan = begun.unwrap_or_else(|| new_plan(reader, purpose, doubted));
        let loaded = if reader.resume.replaces() { 0 } else { draft.rows() };
        let mut differences = Vec::new();
        let progress = compare_ranges::compare(reader, version, &mut plan, &mut differences, draft).await?;
        self.verification.found =
            Comparison { differences, pending: plan.found.pending + loaded, ..plan.found.clone() };
        match progress {
            Progress::Finished => {
                self.verification.is_unfinished = false;
                record(reader, &plan);
            }
            Progress::Unfinished => {
                reader.run.outcome = Outcome::Partial;
                let kept = if is_scheduled { &mut reader.state.verify.plan } else { &mut self.verification.plan };
                *kept = Some(plan);
            }
            // The sync is still worth committing.
            Progress::Stuck if is_scheduled && reader.state.verify.doubt.is_none() => {
                reader.state.verify.gave_up_at = Some(reader.context.clock.now());
                reader.run.warnings.push(too_long().to_string());
            }
            Progress::Stuck => return Err(too_long()),
        }
        Ok(progress == Progress::Finished)
    }
}

fn too_long() -> Error {
    Error::stopped("comparing the table with its source takes longer than one invocation, and it cannot be cut smaller")
        .remedy("Run `tidemark verify --repair --here` from a machine that reaches the source.")
}

/// The curated table, or else why it cannot be compared now.
async fn comparable(
    reader: &QueryReader<'_>,
    stored: &TableState,
    is_complete: bool,
    draft: &Draft,
) -> Result<Result<Version, Obstacle>> {
    let is_too_large = !reader.resume.replaces() && draft.rows() > reader.context.limits.compared_rows;
    if !reader.precedes_comparison || !is_complete || is_too_large {
        return Ok(Err(Obstacle::Syncing));
    }
    let version = reader.context.curated(reader.table).load().await?;
    Ok(version.filter(|version| version.checkpoint.sequence == stored.sequence).ok_or(Obstacle::CuratedBehind))
}

/// Only a comparison that has covered the whole table is recorded.
fn record(reader: &mut QueryReader<'_>, plan: &ComparisonPlan) {
    let QueryReader { context, table, run, state, .. } = reader;
    let verify = &mut state.verify;
    let now = context.clock.now();
    let is_repaired = plan.purpose == Purpose::Repair;
    let is_whole = plan.members.is_none();
    if plan.purpose != Purpose::Report && is_whole {
        verify.deletes_sought_at = Some(now);
    }
    if plan.purpose == Purpose::FindDeletes {
        return;
    }
    let id = &table.id;
    let drift = plan.found.drift();
    if is_whole {
        // What a reconcile mends was expected, and needs no operator.
        let is_reconcile = is_repaired && verify.doubt.is_some();
        context.measure(Some(id), &[(Metric::DriftFound, if is_reconcile { 0.0 } else { drift as f64 })]);
        verify.verified_at = Some(now);
        verify.drift = if is_repaired { 0 } else { drift };
    }
    if is_repaired {
        verify.plan = None;
    }
    if let Some(doubt) = verify.doubt.take_if(|_| is_repaired) {
        let Comparison { missing, altered, extra, .. } = plan.found;
        let reconciled =
            Reconciled { causes: doubt.causes, run: run.number, finished_at: now, missing, altered, extra };
        tracing::info!(table = %id, missing, altered, extra, "reconciled");
        verify.last_reconcile = Some(reconciled.clone());
        run.reconciled = Some(reconciled);
    } else if drift > 0 {
        tracing::warn!(table = %id, drift, is_repaired, "rows differ from the source");
        run.warnings.push(match is_repaired {
            true => format!("{drift} rows differed from the source, and were repaired"),
            false => format!("{drift} rows differ from the source. `tidemark verify {id} --repair` fixes them"),
        });
    }
    // A row that was mended may yet go to the quarantine, and leave its old version in place.
    let may_reject = drift > 0 && table.curation.checks.iter().any(|check| check.action == OnFailure::Quarantine);
    if verify.drift == 0
        && verify.doubt.is_none()
        && plan.found.shared_keys == 0
        && !may_reject
        && is_whole
        && run.failed_members.is_empty()
    {
        verify.proved_equal_at = Some(plan.begun_at);
    }
}
