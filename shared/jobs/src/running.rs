//! One run, from taking the table's lease to committing what it did or recording that it failed.

use tidemark_core::batch::Batch;
use tidemark_core::metric::Metric;
use tidemark_core::pulse::Pulse;
use tidemark_core::run::{Action, Outcome, Run};
use tidemark_core::state::Progress;
use tidemark_core::{Error, ErrorKind, Result, TableId, Timestamp};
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
        let run = Run { run_id: context.run_id.clone(), ..run };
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
                let run_id = run.run_id.clone();
                let failures = claim.state.pulse.failures.count + 1;
                let error = record_failure(claim, run, error).await;
                report_failure(context, table, &run_id, &error, failures);
                draft.discard().await;
                return Err(error);
            }
        };
        run.bookmark_after = progress.bookmark.clone();
        run.batch = batch.as_ref().map(|batch| batch.sequence);
        run.files = batch.as_ref().map(|batch| batch.files.clone()).unwrap_or_default();
        let figures = figures(&claim.state.pulse, &run, &progress);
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
        let rows = run.rows_extracted();
        let batch = run.batch;
        context.measure(Some(table), &figures);
        tracing::info!(%table, run_id = run.run_id, run = run.number, batch, rows, outcome = ?run.outcome, "extracted");
        Ok((run, more))
    }
}

fn figures(before: &Pulse, run: &Run, progress: &Progress) -> Vec<(Metric, f64)> {
    let seconds_since = |moment: Timestamp| (run.finished_at - moment).as_seconds_f64();
    let mut figures = vec![
        (Metric::RowsExtracted, run.rows_extracted() as f64),
        (Metric::BytesWritten, run.files.iter().map(|file| file.bytes as f64).sum()),
        (Metric::RunSeconds, seconds_since(run.started_at)),
        (Metric::DuplicatesDropped, run.rows_read.saturating_sub(run.rows_extracted()) as f64),
        (Metric::RowsRejected, run.inflow.rows_quarantined as f64),
        (Metric::Failures, run.inflow.files_quarantined as f64),
        (Metric::UnexpectedEmptyRuns, f64::from(u8::from(before.is_surprised_by(run)))),
    ];
    figures.extend(before.after(run).moved_at.map(|moved| (Metric::BookmarkAgeSeconds, seconds_since(moved))));
    figures.extend(progress.log_bytes_retained.map(|bytes| (Metric::RetainedLogBytes, bytes as f64)));
    figures
}

/// One that may pass counts only once it has come three times in a row.
pub fn report_failure(context: &Context, table: &TableId, run_id: &str, error: &Error, in_a_row: u32) {
    if error.kind() != ErrorKind::Busy {
        tracing::warn!(%table, run_id, in_a_row, %error, "the run failed");
        if error.kind() != ErrorKind::Transient || in_a_row >= 3 {
            context.measure(Some(table), &[(Metric::Failures, 1.0)]);
        }
    }
}

/// Returns the error to report.
async fn record_failure(claim: Claim<'_>, mut run: Run, error: Error) -> Error {
    let mut progress = claim.state.progress.clone();
    if run.action == Action::Backfill && error.kind() != ErrorKind::Transient {
        // Left in place, a backfill that cannot succeed would hold up the table for good.
        progress.orders.backfill = None;
        progress.plan = None;
    }
    if let Some(plan) = progress.plan.as_mut().filter(|_| error.kind() != ErrorKind::Transient) {
        // Nor may an unload that has failed be waited for again.
        plan.unload = None;
    }
    run.outcome = Outcome::Failed;
    run.error = Some(error.for_operator());
    run.inflow = Default::default();
    match claim.commit(progress, None, &run).await {
        Ok(()) => error,
        // A run that was fenced may have failed only because its successor moved things.
        Err(fenced) if fenced.kind() == ErrorKind::Busy => fenced,
        // So may one that cannot tell whether it was, and the cause is not final until a run has recorded it.
        Err(unsure) => Error::transient(format!("{unsure}, while recording that the run had failed: {error}")),
    }
}
