//! Brings a table up to date and waits, by running the jobs in this process or by queueing them on a stack.

use std::sync::atomic::Ordering;

use tidemark_core::definition::{Connection, Definition, Table};
use tidemark_core::ports::{Connector, FileSearch, Job, Task, TaskKind, Zone};
use tidemark_core::run::{Action, Outcome, Run};
use tidemark_core::{Error, ErrorKind, Result};
use tidemark_runtime::lease::{Claim, is_held};
use tidemark_runtime::schedule::task_to_read;
use tidemark_runtime::{Budget, Context};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

use super::poller::{Poller, RESEND_AFTER};
use super::report::{Report, Status};
use super::status::BookmarkView;
use crate::curate::migration;
use crate::curate::position::ApplyPosition;
use crate::curate::process::apply_batches;
use crate::curate::register::register_batches;
use crate::run::curated::CuratedTables;
use crate::sync::audit;
use crate::sync::dispatch::Dispatcher;
use crate::sync::files::Ingester;

const RECEIPTS_REPORTED: u64 = 100;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Venue {
    Here,
    Stack,
}

#[derive(Debug, Clone, Copy)]
pub struct Request {
    /// The kind of sync that must complete: `Extract` or `Backfill`.
    pub action: Action,
    pub stop_after_raw: bool,
    pub max_batches: Option<u64>,
}

impl Request {
    pub const SYNC: Self = Self { action: Action::Extract, stop_after_raw: false, max_batches: None };
}

/// Where a table stood when a request was made.
#[derive(Clone)]
pub struct Start {
    epoch: u64,
    is_running: bool,
    /// The last batch that the curated table had.
    applied: u64,
    pub has_batches_waiting: bool,
    bookmark: Option<BookmarkView>,
}

#[derive(Clone, Copy)]
pub struct Driver<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    pub definition: &'a Definition,
    pub venue: Venue,
    /// Whether this process connects to the sources itself.
    pub reaches_sources: bool,
    pub table: &'a Table,
    /// Shared by the drivers that read one source at once.
    pub turns: &'a Turns,
}

/// How many of a source's tables this process reads at once.
pub struct Turns {
    pub(super) runs: Semaphore,
    /// A log has one reader at a time.
    log: Mutex<()>,
}

impl Turns {
    pub fn new(connection: &Connection) -> Self {
        Self { runs: Semaphore::new(connection.permits.unwrap_or(Semaphore::MAX_PERMITS)), log: Mutex::new(()) }
    }
}

impl Driver<'_> {
    /// Tables that share a log are read together, so the start of each is noted before any is run.
    pub async fn start(self) -> Result<Start> {
        let Self { context, table, .. } = self;
        let seen = context.records(&table.id).curated().await?;
        if seen.is_in_another_catalog(table.catalog_place().as_deref())
            && ApplyPosition::read(context, table).await.is_ok_and(|position| position.must_move)
        {
            // First, since it may need this run to read the source again. If it fails, the run's end reports why.
            let _ = migration::begin(context, table).await;
        }
        let state = Claim::read(context, &table.id).await?.state;
        let applied = seen.sequence;
        Ok(Start {
            epoch: state.epoch,
            is_running: state.lease.is_some(),
            applied,
            has_batches_waiting: state.sequence > applied,
            bookmark: BookmarkView::of(&state.sync_state.bookmark),
        })
    }

    pub async fn run(self, start: Result<Start>, request: Request) -> Report {
        let mut report = Report { name: self.table.name.clone(), ..Report::default() };
        let started = Instant::now();
        if let Err(error) = async { self.drive(start?, request, &mut report).await }.await {
            report.status = if error.kind() == ErrorKind::Busy { Status::Busy } else { Status::Failed };
            report.error = Some(error.for_operator());
        }
        report.status = match report.status {
            Status::Ok | Status::Partial if report.error.is_some() => Status::Failed,
            Status::Ok if report.inflow.files_quarantined > 0 => Status::Quarantined,
            Status::Ok if self.table.is_gone() => Status::Gone,
            other => other,
        };
        for (column, count) in &report.values_nulled {
            report.warnings.push(format!(
                "{count} values of `{column}` do not fit its type in the lake, and are NULL there. \
                 `types: {{{column}: text}}` keeps them"
            ));
        }
        Report { seconds: started.elapsed().as_millis() as f64 / 1e3, ..report }
    }

    pub(super) async fn drive(self, start: Start, request: Request, report: &mut Report) -> Result<()> {
        self.sync(&start, request, report).await?;
        if !request.stop_after_raw {
            let caught_up = self.catch_up().await;
            let records = self.context.records(&self.table.id);
            let last = records.curated().await?.sequence;
            for batch in start.applied.max(last.saturating_sub(RECEIPTS_REPORTED)) + 1..=last {
                if let Some(receipt) = records.receipt(batch).await? {
                    report.inflow.rows_quarantined += receipt.rows.quarantined;
                    report.warnings.extend(receipt.warnings());
                }
            }
            caught_up?;
        }
        let records = self.context.records(&self.table.id);
        let is_idle = report.batches == 0 && !request.stop_after_raw;
        let is_registered = async || {
            let has_table = self.context.catalog.get(Zone::Raw, &self.table.id.catalog_name()).await?.is_some();
            Ok::<_, Error>(has_table && records.registered().await?.sequence == records.curated().await?.sequence)
        };
        if self.venue == Venue::Stack || (is_idle && is_registered().await?) {
            return Ok(());
        }
        register_batches(self.context, &self.table.id).await
    }

    /// Has the table run until a sync that began after `start` is complete, or the request's limit is reached.
    async fn sync(self, start: &Start, request: Request, report: &mut Report) -> Result<()> {
        report.bookmark = start.bookmark.clone();
        let mut last_seen = start.epoch - u64::from(start.is_running);
        // Another's run can have been under way with no lease, and then has the next number.
        let mut last_stale = start.epoch + 1;
        let mut is_continuing = false;
        let message = task_to_read(self.table, FileSearch::Everything);
        let mut is_done = false;
        while let Some(message) = message.as_ref().filter(|_| !is_done) {
            let runs = match self.venue {
                Venue::Here => Box::pin(self.next_runs_here(&message.1, last_seen, request)).await?,
                Venue::Stack => self.await_runs(message, last_seen, is_continuing).await?,
            };
            for run in runs {
                last_seen = run.number;
                if run.number == start.epoch + 1 && run.run_id == self.context.run_id {
                    last_stale = start.epoch;
                }
                is_continuing = run.outcome == Outcome::Partial;
                if run.action.is_sync() {
                    report.add(&run);

                    let elsewhere = if self.venue == Venue::Stack { run.rows_read } else { 0 };
                    self.context.meter.rows_read.fetch_add(elsewhere, Ordering::Relaxed);
                    run.error.map_or(Ok(()), |error| Err(Error::stopped(error)))?;
                }
                // A sync that was begun before this request may have missed changes that were made before it too.
                let is_fresh = run.sync_begun_by > last_stale || request.action == Action::Backfill;
                // A backfill comes before any other sync, so an ordinary one shows that it is no longer requested.
                is_done |=
                    run.outcome == Outcome::Ok && [request.action, Action::Extract].contains(&run.action) && is_fresh;
            }

            if !is_done
                && (self.context.is_stopping() || request.max_batches.is_some_and(|most| report.batches >= most))
            {
                report.status = Status::Partial;
                is_done = true;
            }
        }
        Ok(())
    }

    /// A table that reads a log may have had its run along with another.
    async fn next_runs_here(self, task: &Task, last_seen: u64, request: Request) -> Result<Vec<Run>> {
        let mut _log_turn = None;
        if self.table.strategy.reads_log() {
            _log_turn = Some(self.turns.log.lock().await);
            let shared = self.runs_after(last_seen).await?;
            if !shared.is_empty() {
                return Ok(shared);
            }
        }
        let _turn = self.turns.runs.acquire().await;
        if self.context.is_stopping() {
            return Ok(Vec::new());
        }
        Ok(vec![self.run_here(task, request).await?])
    }

    async fn run_here(self, task: &Task, request: Request) -> Result<Run> {
        let state = Claim::read(self.context, &self.table.id).await?.state.sync_state;
        if !request.stop_after_raw
            && !state.is_loading()
            && !audit::due(self.table, &state, self.context.clock.now()).is_empty()
        {
            // A comparison needs the batches applied. If that fails, it is put off, and the command's end reports why.
            let _ = self.catch_up().await;
        }
        let budget = Budget::new(self.context, None);
        Ok(match &task.kind {
            TaskKind::Files(search) => {
                Ingester { context: self.context, table: self.table }.run(search, &budget).await?.0
            }
            _ => {
                let Self { context, connector, definition, .. } = self;
                Dispatcher { context, connector, definition }.run(task, &budget).await?.run?
            }
        })
    }

    /// Oldest first.
    async fn runs_after(self, last_seen: u64) -> Result<Vec<Run>> {
        let epoch = Claim::read(self.context, &self.table.id).await?.state.epoch;
        let runs = self.context.records(&self.table.id).runs(epoch.saturating_sub(last_seen) as usize + 8).await?;
        Ok(runs.into_iter().rev().filter(|run| run.number > last_seen).collect())
    }

    /// The runs after `last_seen`, once there is one.
    async fn await_runs(self, message: &(Job, Task), last_seen: u64, is_continuing: bool) -> Result<Vec<Run>> {
        let mut poller = Poller::new(self.context, message.clone(), is_continuing);
        loop {
            let lease = Claim::read(self.context, &self.table.id).await?.state.lease;
            let runs = self.runs_after(last_seen).await?;
            if !runs.is_empty() {
                return Ok(runs);
            }
            poller.wait(!is_held(self.context, lease.as_ref()).await?).await?;
        }
    }

    /// Waits until every batch committed so far is in the curated table.
    pub(super) async fn catch_up(self) -> Result<()> {
        let context = self.context;
        let table = &self.table.id;
        if self.venue == Venue::Here {
            loop {
                let waiting = apply_batches(context, self.table, &Budget::new(context, None)).await?;
                if waiting == 0 {
                    return context.curated(self.table).update_references().await;
                }
            }
        }
        let records = context.records(table);
        let mut position = ApplyPosition::read(context, self.table).await?;
        let goal = position.state.sequence;
        let old_error = records.curated().await?.error;
        // The manifest's own event is on its way, unless the processor has met these batches and failed.
        let mut poller = Poller::new(
            self.context,
            (Job::Process, Task::new(table)),
            old_error.is_none() && !position.starts_rebuild && !position.must_move,
        );
        while position.next <= goal {
            match records.curated().await?.error {
                Some(error) if Some(&error) != old_error.as_ref() || poller.has_waited(RESEND_AFTER / 4) => {
                    return Err(Error::stopped(error));
                }
                _ => poller.wait(true).await?,
            }
            let before = std::mem::replace(&mut position, ApplyPosition::read(context, self.table).await?);
            if before.next != position.next {
                poller = Poller::new(self.context, (Job::Process, Task::new(table)), true);
            }
        }
        Ok(())
    }
}
