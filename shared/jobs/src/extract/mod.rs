//! The extractor: reads what has changed in one table, and commits it as a batch.
//!
//! A *pass* brings a table up to date. It may take several *runs*, each of which reads some *pieces* under one
//! snapshot and commits them as at most one batch.

mod audit;
mod begin;
mod closing;
mod compare;

mod open;
mod pass;
mod reading;
mod settle;
mod shape;

pub(crate) use begin::reload_remedy;
pub use compare::{Comparison, Difference, Drift};
pub(crate) use reading::{add_counts, marked_rows};
pub use settle::guarantee;
pub(crate) use settle::guarantee_of;
pub(crate) use shape::check_unchanged;
pub use shape::resolve as resolve_shape;

use tidemark_core::definition::Table;
use tidemark_core::ports::{Connector, Job, Task};
use tidemark_core::run::{Action, Run};
use tidemark_core::state::{Progress, TableState};
use tidemark_core::{Error, Result};

use crate::draft::Draft;
use crate::running::{Running, Work};
use crate::{Budget, Context, manifest};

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
    /// Whether a pass or a backfill is left to do.
    pub has_more: bool,
}

#[derive(Clone, Copy)]
pub struct Extractor<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    pub table: &'a Table,
}

impl Extractor<'_> {
    /// One run, which queues its own successor if there is more to do.
    pub async fn handle(self, task: &Task, budget: &Budget) -> Result<Run> {
        let extracted = self.run(Goal::Extract, budget).await?;
        if extracted.has_more {
            self.context.continue_later(Job::Extract, task).await?;
        }
        Ok(extracted.run)
    }

    pub async fn run(self, goal: Goal, budget: &Budget) -> Result<Extracted> {
        let action = match goal {
            Goal::Extract => Action::Extract,
            Goal::Verify => Action::Verify,
            Goal::Repair => Action::Repair,
        };
        let mut running = Running::start(self.context, &self.table.id, action, budget).await?;
        let Running { claim, run, draft, .. } = &mut running;
        let work = budget.job(self.work(goal, &claim.state, budget, run, draft)).await;
        let work = work.and_then(|work| work.ok_or_else(too_slow));
        let has_more = work.as_ref().is_ok_and(|(work, _)| work.progress.is_unfinished());
        let (run, comparison) = running.finish(work).await?;
        Ok(Extracted { run, comparison, has_more })
    }

    async fn work(
        self,
        goal: Goal,
        state: &TableState,
        budget: &Budget,
        run: &mut Run,
        draft: &mut Draft,
    ) -> Result<(Work, Option<Comparison>)> {
        manifest::reconcile(self.context, &self.table.id, state.sequence).await?;
        let mut pass = begin::begin(self, state.progress.clone(), budget, run).await?;
        let purposes = audit::purposes(&mut pass, goal, state);
        pass.precedes_comparison = !purposes.is_empty();
        let is_complete = pass.read(draft).await?;
        let comparison = audit::after_pass(&mut pass, goal, &purposes, state, is_complete, draft).await?;
        if goal == Goal::Verify {
            let Progress { verified_at, drift, .. } = pass.progress;
            let progress = Progress { verified_at, drift, ..state.progress.clone() };
            return Ok((Work { progress, batch: None, superseded: draft.keys().to_vec() }, comparison));
        }
        Ok((pass.conclude(is_complete, draft).await?, comparison))
    }
}

fn too_slow() -> Error {
    Error::stopped("the source did not answer within one invocation")
        .remedy("Index the cursor or the key, or raise the stack's TimeoutSeconds.")
}
