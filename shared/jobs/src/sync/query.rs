//! One run of a table that is read by queries.
//!
//! A *sync* brings a table up to date. It may take several *runs*, each of which reads some *splits* under one
//! snapshot and commits them as at most one batch.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tidemark_core::comparison::ComparisonPlan;
use tidemark_core::definition::{Definition, Table};
use tidemark_core::ports::{Connector, Task, TaskKind};
use tidemark_core::run::{Action, Outcome, Run};
use tidemark_core::state::{Resume, SyncState, Unload, VerifyState};
use tidemark_core::{Error, ErrorKind, Result};
use tidemark_runtime::lease::{Claim, when_free};
use tidemark_runtime::lock::AdvisoryLock;
use tidemark_runtime::{Budget, Context};

use super::audit::{Audit, Goal, Verification};
use super::log_beside_snapshot;
use super::log_retention::Leftovers;
use crate::read::query::fan_out::{self, SplitResult};
use crate::read::query::reader::source_too_slow;
use crate::read::query::start::QuerySource;
use crate::run::begin::{OpenRun, RunParts};
use crate::run::liveness::while_answering;
use crate::run::outcome::ReadOutcome;

/// An invocation that only waits for Redshift is not worth paying for.
const UNLOAD_PAUSE: Duration = Duration::from_secs(20);

/// Short, because the other ranges wait for it if its holder dies.
const COMMIT_LEASE: Duration = Duration::from_secs(90);

/// Above the most workers, so that open ranges seldom share one.
const LOCKS: u64 = 64;

pub struct Extracted {
    pub run: Run,
    pub verification: Verification,
    /// What is left to do, each with how long to wait first.
    pub successors: Vec<(Task, Duration)>,
}

#[derive(Clone, Copy)]
pub struct Extractor<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    pub definition: &'a Definition,
    pub table: &'a Table,
}

impl<'a> Extractor<'a> {
    pub async fn run(self, budget: &Budget) -> Result<Extracted> {
        let Self { context, table, .. } = self;
        // One that joins a log must hold its lease by then, or the log could be confirmed past it.
        let open = match table.strategy.reads_log() {
            true => OpenRun::begin(context, table, Action::Extract, budget).await?,
            false => OpenRun::begin_sync(context, table, Claim::read(context, &table.id).await?, budget).await?,
        };
        self.proceed(open, Audit::new(Goal::Extract, None), budget, Ok(None)).boxed().await
    }

    /// One run of an operator's comparison. `plan` is what the run before it left.
    pub fn verify<'f>(
        self,
        repair: bool,
        plan: Option<ComparisonPlan>,
        budget: &'f Budget,
    ) -> BoxFuture<'f, Result<Verification>>
    where
        Self: 'f,
    {
        Box::pin(async move {
            let goal = if repair { Goal::Repair } else { Goal::Verify };
            // A scheduled run can come between two of its runs.
            let patience = plan.as_ref().and_then(|_| (budget.slice() / 2).to_std().ok()).unwrap_or_default();
            let begin = || OpenRun::begin(self.context, self.table, goal.action(), budget).boxed();
            let open = match when_free(patience, begin).await {
                Err(error) if error.kind() == ErrorKind::Busy && plan.is_some() => {
                    return Ok(Audit::new(goal, plan).verification);
                }
                open => open?,
            };
            Ok(self.proceed(open, Audit::new(goal, plan), budget, Ok(None)).boxed().await?.verification)
        })
    }

    /// A range is read without the table's lease, and then committed by an ordinary run.
    pub async fn run_range(self, number: u64, budget: &Budget) -> Result<Extracted> {
        let Self { context, table, .. } = self;
        let stored = Claim::read(context, &table.id).await?.state;
        let taken = || Error::busy("the range is another run's");
        let resume = stored.sync_state.resume().ok_or_else(taken)?;
        let range = resume.fan_out.iter().flat_map(|fan_out| &fan_out.ranges).find(|range| range.number == number);
        let range = range.ok_or_else(taken)?;
        let lock = self.lock(resume, number).take(budget.latest_end()).await?.ok_or_else(taken)?;
        let commit = async {
            let reading = fan_out::read_range(self.source(), &stored, range, budget).boxed();
            let split_result = match budget.until_percent(85, reading).await {
                Err(error) if error.kind() == ErrorKind::Transient => return Err(error),
                Err(_) if self.is_superseded(&stored.sync_state).await? => return Err(taken()),
                read => read.and_then(|split_result| split_result.ok_or_else(source_too_slow)),
            };
            let begin = || async {
                let lease_end = budget.latest_end().min(context.clock.now() + COMMIT_LEASE);
                OpenRun::begin(context, table, Action::Extract, &budget.clone().with_lease_until(Some(lease_end))).await
            };
            let open = budget.job(when_free(2 * COMMIT_LEASE, begin)).await?.ok_or_else(taken)?;
            self.proceed(open, Audit::new(Goal::Extract, None), budget, split_result).boxed().await
        };
        let outcome = commit.await;
        if outcome.is_err() {
            lock.release().await;
        }
        outcome
    }

    /// Whether the sync that `earlier` had is over, or its row-hash index replaced. A read from it may fail for that alone.
    async fn is_superseded(self, earlier: &SyncState) -> Result<bool> {
        let now = Claim::read(self.context, &self.table.id).await?.state.sync_state;
        let sync_of = |state: &SyncState| state.resume().map(|resume| resume.begun_by);
        Ok(sync_of(&now) != sync_of(earlier) || now.reader.hash_index != earlier.reader.hash_index)
    }

    fn source(self) -> QuerySource<'a> {
        QuerySource { context: self.context, connector: self.connector, table: self.table }
    }

    async fn proceed(
        self,
        mut open: OpenRun<'_>,
        mut audit: Audit,
        budget: &Budget,
        split_result: Result<Option<SplitResult>>,
    ) -> Result<Extracted> {
        let pending_lease = open.lease.claim.pending_lease.clone().zip(self.context.limits.lease_delay);
        let mut reading = self.read(&mut audit, open.parts(), budget, split_result).boxed();
        if let Some((lease, delay)) = &pending_lease {
            reading = lease.take_during(*delay, reading).boxed();
        }
        let reading = while_answering(self.context, self.connector, &self.table.connection, reading).boxed();
        let outcome = budget.job(reading).await.and_then(|outcome| outcome.ok_or_else(source_too_slow));
        let has_backfill = outcome.as_ref().is_ok_and(|outcome| outcome.state.requests.backfill.is_some());
        let resume = outcome.as_ref().ok().and_then(|outcome| outcome.rows.as_ref()?.resume.clone());
        let run = open.seal(outcome).boxed().await?;

        let pause = match &resume {
            Some(Resume { fan_out: Some(fan_out), .. }) => {
                fan_out::has_room(fan_out, self.table.scaling.workers).then_some(Duration::ZERO)
            }
            Some(Resume { unload: Some(Unload { ordered_at: None, .. }), .. }) => Some(UNLOAD_PAUSE),
            // Once Spark has been started, its event or the sweep brings the next run.
            Some(Resume { unload: Some(Unload { ordered_at: Some(at), .. }), .. }) => {
                (*at >= run.started_at).then_some(Duration::ZERO)
            }
            _ => (has_backfill || run.outcome == Outcome::Partial).then_some(Duration::ZERO),
        };
        let mut successors = Vec::from_iter(pause.map(|pause| (Task::new(&self.table.id), pause)));
        if let Some(resume) = &resume {
            successors.extend(self.idle_ranges(resume).await.into_iter().map(|task| (task, Duration::ZERO)));
        }
        Ok(Extracted { run, verification: audit.verification, successors })
    }

    async fn read(
        self,
        audit: &mut Audit,
        RunParts { stored, last_batch, run, draft }: RunParts<'_>,
        budget: &Budget,
        split_result: Result<Option<SplitResult>>,
    ) -> Result<ReadOutcome> {
        let Self { context, connector, definition, table } = self;
        let goal = audit.goal;
        if table.is_gone() {
            return Ok(ReadOutcome::without_rows(stored.sync_state.clone()));
        }
        if goal == Goal::Extract {
            let leftovers = Leftovers { context, connector, definition, table, budget };
            run.warnings.extend(leftovers.remove(&stored.sync_state, last_batch).await);
        }
        audit.await_curated(context, table, stored, budget).await?;
        let mut reader = self.source().start(stored.sync_state.clone(), last_batch, budget, run).boxed().await?;
        let split_result = split_result?;
        audit.before_sync(&mut reader, stored);
        let follows_log = reader.follows_log();
        let is_complete = if goal == Goal::Verify && table.strategy.traits().is_written_by_source {
            // A comparison knows by the bookmark alone which rows are yet to be unloaded.
            true
        } else if follows_log {
            log_beside_snapshot::read(&mut reader, draft).await?
        } else {
            reader.read(draft, split_result).boxed().await?
        };
        audit.after_sync(&mut reader, stored, is_complete, draft).boxed().await?;
        if goal == Goal::Verify {
            let mut state = stored.sync_state.clone();
            let VerifyState { verified_at, drift, proved_equal_at, .. } = reader.state.verify;
            state.verify = VerifyState { verified_at, drift, proved_equal_at, ..state.verify };
            return Ok(ReadOutcome { state, rows: None, superseded: draft.keys().to_vec() });
        }
        reader.conclude(is_complete || follows_log, draft).await
    }

    fn lock(self, resume: &Resume, range: u64) -> AdvisoryLock<'a> {
        let key = format!("range#{:02}", range % LOCKS);
        AdvisoryLock::new(self.context, &self.table.id, key, format!("{}/{range}", resume.begun_by))
    }

    /// A task for each range that no one is reading.
    async fn idle_ranges(self, resume: &Resume) -> Vec<Task> {
        let mut tasks = Vec::new();
        for range in resume.fan_out.iter().flat_map(|fan_out| &fan_out.ranges) {
            if !self.lock(resume, range.number).is_held().await.unwrap_or(false) {
                tasks.push(Task::of_kind(&self.table.id, TaskKind::Range(range.number)));
            }
        }
        tasks
    }
}
