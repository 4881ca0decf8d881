//! The extractor: reads what has changed in one table, and commits it as a batch.
//!
//! A *pass* brings a table up to date. It may take several *runs*, each of which reads some *pieces* under one
//! snapshot and commits them as at most one batch.

mod audit;
mod begin;
mod capture;
mod closing;
mod compare;
mod comparison;
mod dispatch;
mod evolution;
mod open;
mod partitions;
mod pass;
mod reading;
mod settle;
mod shape;
mod spark;
mod spread;
mod unload;

pub use capture::{log_name, open_log};
pub use comparison::{Comparison, Difference, Drift};
pub use dispatch::Dispatcher;
pub(crate) use reading::{add_counts, marked_rows};
pub use settle::guarantee;
pub(crate) use settle::guarantee_of;
pub(crate) use shape::check_unchanged;
pub use shape::resolve as resolve_shape;
pub use spark::TABLE_ARGUMENT;

use std::time::Duration;

use futures::FutureExt;
use spread::Parcel;
use tidemark_core::definition::{Strategy, Table};
use tidemark_core::ports::{Connector, Task};
use tidemark_core::run::{Action, Outcome, Run};
use tidemark_core::state::{Plan, Progress, Unload};
use tidemark_core::{Error, Result};

use crate::lease::Claim;
use crate::running::{Running, Work};
use crate::{Budget, Context, manifest};

/// An invocation that only waits for Redshift is not worth paying for.
const UNLOAD_PAUSE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Goal {
    Extract,
    /// Compares the source with the curated table, and delivers nothing.
    Verify,
    /// Compares them, and delivers what differs along with what has changed.
    Repair,
}

pub struct Extracted {
    pub run: Run,
    pub comparison: Option<Comparison>,
    /// What is left to do, each with how long to wait first.
    successors: Vec<(Task, Duration)>,
}

#[derive(Clone, Copy)]
pub struct Extractor<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    pub table: &'a Table,
}

impl Extractor<'_> {
    pub async fn run(self, goal: Goal, budget: &Budget) -> Result<Extracted> {
        let action = match goal {
            Goal::Extract => Action::Extract,
            Goal::Verify => Action::Verify,
            Goal::Repair => Action::Repair,
        };
        let running = Running::start(self.context, &self.table.id, action, budget).await?;
        self.proceed(running, goal, budget, None).await
    }

    async fn proceed(
        self,
        mut running: Running<'_>,
        goal: Goal,
        budget: &Budget,
        parcel: Option<Result<Parcel>>,
    ) -> Result<Extracted> {
        let work = budget.job(self.work(goal, &mut running, budget, parcel).boxed()).await;
        let work = work.and_then(|work| work.ok_or_else(too_slow));
        let progress = work.as_ref().ok().map(|(work, _)| &work.progress);
        let is_unfinished = progress.is_some_and(Progress::is_unfinished);
        let plan = progress.and_then(|it| it.plan.clone());
        let (run, comparison) = running.finish(work).await?;

        let pause = match &plan {
            Some(Plan { spread: Some(spread), .. }) => {
                spread::has_room(spread, self.table.scaling.workers).then_some(Duration::ZERO)
            }
            Some(Plan { unload: Some(Unload { ordered_at: None, .. }), .. }) => Some(UNLOAD_PAUSE),
            // Once Spark has been started, its event or the sweep brings the next run.
            Some(Plan { unload: Some(Unload { ordered_at: Some(at), .. }), .. }) => {
                (*at >= run.started_at).then_some(Duration::ZERO)
            }
            _ => (is_unfinished || run.outcome == Outcome::Partial).then_some(Duration::ZERO),
        };
        let mut successors = Vec::from_iter(pause.map(|pause| (Task::new(&self.table.id), pause)));
        if let Some(plan) = &plan {
            successors.extend(self.idle_ranges(plan).await.into_iter().map(|task| (task, Duration::ZERO)));
        }
        Ok(Extracted { run, comparison, successors })
    }

    async fn work(
        self,
        goal: Goal,
        Running { claim: Claim { state, .. }, run, draft, .. }: &mut Running<'_>,
        budget: &Budget,
        parcel: Option<Result<Parcel>>,
    ) -> Result<(Work, Option<Comparison>)> {
        manifest::reconcile(self.context, &self.table.id, state.sequence).await?;
        let mut pass = begin::begin(self, state.progress.clone(), budget, run).await?;
        pass.parcel = parcel.transpose()?;
        let purposes = audit::purposes(&mut pass, goal, state);
        pass.precedes_comparison = !purposes.is_empty();
        let follows_log = pass.follows_log();
        let is_complete = match (goal, self.table.strategy) {
            // A comparison knows by the bookmark alone which rows are yet to be unloaded.
            (Goal::Verify, Strategy::Unload) => true,
            _ => pass.read(draft).await?,
        };
        let comparison = audit::after_pass(&mut pass, goal, &purposes, state, is_complete, draft).await?;
        if goal == Goal::Verify {
            let Progress { verified_at, drift, .. } = pass.progress;
            let progress = Progress { verified_at, drift, ..state.progress.clone() };
            return Ok((Work { progress, batch: None, superseded: draft.keys().to_vec() }, comparison));
        }
        let swaps = partitions::read_whole(&mut pass, draft).await?;
        let mut work = pass.conclude(is_complete || follows_log, draft).await?;
        if let Some(batch) = work.batch.as_mut().filter(|_| !swaps.is_empty()) {
            batch.swaps = swaps;
            batch.replay = false;
            batch.unique_keys = false;
        }
        Ok((work, comparison))
    }
}

fn too_slow() -> Error {
    Error::stopped("the source did not answer within one invocation")
        .remedy("Index the cursor or the key, or raise the stack's TimeoutSeconds.")
}
