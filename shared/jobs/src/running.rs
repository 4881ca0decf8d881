//! One run, from taking the table's lease to committing what it did or recording that it failed.

use tidemark_core::batch::Batch;
use tidemark_core::run::{Action, Outcome, Run};
use tidemark_core::state::Progress;
use tidemark_core::{Error, ErrorKind, Result, TableId};
use tidemark_lake::discard;

use crate::draft::Draft;
use crate::lease::Claim;
use crate::{Budget, Context, manifest};

pub struct Running<'a> {
    context: &'a Context,
    table: &'a TableId,
    pub claim: Claim<'a>,
    pub run: Run,
    pub draft: Draft,
}

/// What a run has to commit.
pub struct Work {
    pub progress: Progress,
    pub batch: Option<Batch>,
    /// Objects that nothing will refer to after the commit.
    pub superseded: Vec<String>,
}

impl<'a> Running<'a> {
    pub async fn start(context: &'a Context, table: &'a TableId, action: Action, budget: &Budget) -> Result<Self> {
        let claim = Claim::take_lease(context, table, budget.lease_end()).await?;
        let run = Run::begin(claim.state.epoch, action, context.clock.now(), &claim.state.progress.bookmark);
        let draft = Draft::new(&context.objects, table, claim.state.sequence + 1);
        Ok(Self { context, table, claim, run, draft })
    }

    /// If the work has failed, the bookmark stays where it was and the failure is in the table's history.
    /// Whatever came with the work is handed back once that is committed.
    pub async fn finish<T>(self, work: Result<(Work, T)>) -> Result<(Run, T)> {
        let Self { context, table, claim, mut run, draft } = self;
        run.finished_at = context.clock.now();
        let (Work { progress, batch, superseded }, more) = match work {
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
        if let Err(error) = claim.commit(progress, batch.as_ref(), &run).await {
            if error.kind() == ErrorKind::Busy {
                draft.discard().await;
            }
            return Err(error);
        }
        if let Some(batch) = &batch
            && let Err(error) = manifest::publish(context, batch).await
        {
            tracing::warn!(%table, %error, "the batch is committed; its manifest is left to the next job");
        }
        discard(&context.objects, superseded).await;
        let (rows, batch) = (run.rows_extracted(), run.batch);
        tracing::info!(%table, run = run.number, batch, rows, outcome = ?run.outcome, "extracted");
        Ok((run, more))
    }
}

/// Returns the error to report.
async fn record_failure(claim: Claim<'_>, mut run: Run, error: Error) -> Error {
    let mut progress = claim.state.progress.clone();
    if run.action == Action::Backfill && error.kind() != ErrorKind::Transient {
        // Left in place, a backfill that cannot succeed would hold up the table for good.
        (progress.orders.backfill, progress.plan) = (None, None);
    }
    if let Some(plan) = progress.plan.as_mut().filter(|_| error.kind() != ErrorKind::Transient) {
        // Nor may an unload that has failed be waited for again.
        plan.unload = None;
    }
    (run.outcome, run.error, run.inflow) = (Outcome::Failed, Some(error.for_operator()), Default::default());
    match claim.commit(progress, None, &run).await {
        Ok(()) => error,
        // A run that was fenced may have failed only because its successor moved things.
        Err(fenced) if fenced.kind() == ErrorKind::Busy => fenced,
        // So may one that cannot tell whether it was, and the cause is not final until a run has recorded it.
        Err(unsure) => Error::transient(format!("{unsure}, while recording that the run had failed: {error}")),
    }
}
