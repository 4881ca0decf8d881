//! The extractor: reads what has changed in one table, and commits it as a batch.
//!
//! A *pass* brings a table up to date. It may take several *runs*, each of which reads some *pieces* under one
//! snapshot and commits them as at most one batch.

mod audit;
mod begin;
mod closing;
mod compare;
mod draft;
mod open;
mod pass;
mod reading;
mod settle;
mod shape;

pub use compare::{Comparison, Difference, Drift};
use draft::Draft;
pub(crate) use reading::add_counts;
pub use settle::guarantee;
pub use shape::resolve as resolve_shape;
use tidemark_core::batch::Batch;
use tidemark_core::definition::Table;
use tidemark_core::ports::{Connector, Job, Task};
use tidemark_core::run::{Action, Outcome, Run};
use tidemark_core::state::{Progress, TableState};
use tidemark_core::{Error, ErrorKind, Result};
use tidemark_lake::discard;

use crate::lease::Claim;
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

/// What a run has to commit.
struct Work {
    progress: Progress,
    batch: Option<Batch>,
    comparison: Option<Comparison>,
    /// Objects that nothing will refer to after the commit.
    superseded: Vec<String>,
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

    /// One run. If it fails, the bookmark stays where it was and the failure is in the table's history.
    pub async fn run(self, goal: Goal, budget: &Budget) -> Result<Extracted> {
        let (context, id) = (self.context, &self.table.id);
        let claim = Claim::take_lease(context, id, budget.lease_end()).await?;
        let action = match goal {
            Goal::Extract => Action::Extract,
            Goal::Verify => Action::Verify,
            Goal::Repair => Action::Repair,
        };
        let mut run = Run::begin(claim.state.epoch, action, context.clock.now(), &claim.state.progress.bookmark);
        let mut draft = Draft::new(&context.objects, id, claim.state.sequence + 1);
        let work = budget.job(self.work(goal, &claim.state, budget, &mut run, &mut draft)).await;
        let work = work.and_then(|work| work.ok_or_else(too_slow));
        run.finished_at = context.clock.now();

        let Work { progress, batch, comparison, superseded } = match work {
            Ok(work) => work,
            Err(error) => {
                let error = record_failure(claim, run, error).await;
                draft.discard().await;
                return Err(error);
            }
        };
        run.bookmark_after = progress.bookmark.clone();
        run.batch = batch.as_ref().map(|batch| batch.sequence);
        run.files = batch.as_ref().map(|batch| batch.files.clone()).unwrap_or_default();
        let has_more = progress.plan.is_some() || progress.orders.backfill.is_some();
        if let Err(error) = claim.commit(progress, batch.as_ref(), &run).await {
            if error.kind() == ErrorKind::Busy {
                draft.discard().await;
            }
            return Err(error);
        }
        if let Some(batch) = &batch
            && let Err(error) = manifest::publish(context, batch).await
        {
            tracing::warn!(table = %id, %error, "the batch is committed; its manifest is left to the next job");
        }
        discard(&context.objects, superseded).await;
        let (rows, batch) = (run.rows_extracted(), run.batch);
        tracing::info!(table = %id, run = run.number, batch, rows, outcome = ?run.outcome, "extracted");
        Ok(Extracted { run, comparison, has_more })
    }

    async fn work(
        self,
        goal: Goal,
        state: &TableState,
        budget: &Budget,
        run: &mut Run,
        draft: &mut Draft,
    ) -> Result<Work> {
        manifest::reconcile(self.context, &self.table.id, state.sequence).await?;
        let mut pass = begin::begin(self, state.progress.clone(), budget, run).await?;
        let purposes = audit::purposes(&mut pass, goal, state);
        pass.precedes_comparison = !purposes.is_empty();
        let is_complete = pass.read(draft).await?;
        let comparison = audit::after_pass(&mut pass, goal, &purposes, state, is_complete, draft).await?;
        if goal == Goal::Verify {
            let Progress { verified_at, drift, .. } = pass.progress;
            let progress = Progress { verified_at, drift, ..state.progress.clone() };
            return Ok(Work { progress, batch: None, comparison, superseded: draft.keys().to_vec() });
        }
        Ok(Work { comparison, ..pass.conclude(is_complete, draft).await? })
    }
}

fn too_slow() -> Error {
    Error::stopped("the source did not answer within one invocation")
        .remedy("Index the cursor or the key, or raise the stack's TimeoutSeconds.")
}

/// Returns the error to report.
async fn record_failure(claim: Claim<'_>, mut run: Run, error: Error) -> Error {
    let mut progress = claim.state.progress.clone();
    if run.action == Action::Backfill && error.kind() != ErrorKind::Transient {
        // Left in place, a backfill that cannot succeed would hold up the table for good.
        (progress.orders.backfill, progress.plan) = (None, None);
    }
    (run.outcome, run.error) = (Outcome::Failed, Some(error.for_operator()));
    match claim.commit(progress, None, &run).await {
        Ok(()) => error,
        // A run that was fenced may have failed only because its successor moved things.
        Err(fenced) if fenced.kind() == ErrorKind::Busy => fenced,
        // So may one that cannot tell whether it was, and the cause is not final until a run has recorded it.
        Err(unsure) => Error::transient(format!("{unsure}, while recording that the run had failed: {error}")),
    }
}
