//! Brings a table up to date and waits, by running the jobs in this process or by queueing them on a stack.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use tidemark_core::definition::{Definition, Strategy, Table};
use tidemark_core::ports::{Connector, Job, Look, Task};
use tidemark_core::run::{Action, Inflow, Outcome, Run};
use tidemark_core::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use crate::control::{Command, execute};
use crate::extract::{Comparison, Dispatcher, Extractor, Goal, add_counts};
use crate::ingest::Ingester;
use crate::lease::{Claim, is_held};
use crate::privacy::{Erasure, erase};
use crate::process::{Standing, apply_batches};
use crate::register::register_batches;
use crate::status::BookmarkView;
use crate::{Budget, Context};

const RECEIPTS_REPORTED: usize = 100;
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// A task that has shown no effect for this long is sent again.
const RESEND_AFTER: Duration = Duration::from_secs(60);
/// Longer than any invocation, with its wait in the queue.
const GIVE_UP_AFTER: Duration = Duration::from_secs(20 * 60);
/// On a stack, nothing can tell that this process has ended, so its lease must end by itself.
const COMMAND_LEASE: chrono::Duration = chrono::Duration::minutes(15);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Venue {
    Here,
    Stack,
}

#[derive(Debug, Clone, Copy)]
pub struct Request {
    /// The kind of pass that must complete: `Extract` or `Backfill`.
    pub pass: Action,
    pub stop_after_raw: bool,
    pub max_batches: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[default]
    Ok,
    /// Stopped at the limit that was asked for.
    Partial,
    Busy,
    /// Some files were refused. The others were loaded.
    Quarantined,
    Failed,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    pub name: String,
    pub status: Verdict,
    pub rows_extracted: u64,
    pub rows_deleted: u64,
    pub rows_read: u64,
    pub bytes_written: u64,
    pub batches: u64,
    #[serde(flatten)]
    pub inflow: Inflow,
    pub bookmark: Option<BookmarkView>,
    pub values_nulled: BTreeMap<String, u64>,
    pub seconds: f64,
    pub warnings: Vec<String>,
    pub error: Option<String>,
}

impl Report {
    fn add(&mut self, run: &Run) {
        self.rows_extracted += run.rows_extracted();
        self.rows_deleted += run.rows_deleted();
        self.rows_read += run.rows_read;
        self.bytes_written += run.files.iter().map(|file| file.bytes).sum::<u64>();
        self.batches += u64::from(run.batch.is_some());
        self.inflow.add(run.inflow);
        self.bookmark = BookmarkView::of(&run.bookmark_after);
        self.warnings.extend(run.warnings.iter().cloned());
        add_counts(&mut self.values_nulled, &run.values_nulled);
    }
}

/// Where a table stood when a request was made.
pub struct Start {
    epoch: u64,
    is_running: bool,
    /// The last batch that the curated table had.
    applied: u64,
    bookmark: Option<BookmarkView>,
}

#[derive(Clone, Copy)]
pub struct Driver<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    pub definition: &'a Definition,
    pub venue: Venue,
    pub table: &'a Table,
}

impl Driver<'_> {
    /// Tables that share a log are read together, so the start of each is noted before any is run.
    pub async fn start(self) -> Result<Start> {
        let state = Claim::read(self.context, &self.table.id).await?.state;
        Ok(Start {
            epoch: state.epoch,
            is_running: state.lease.is_some(),
            applied: self.context.records(&self.table.id).curated().await?.sequence,
            bookmark: BookmarkView::of(&state.progress.bookmark),
        })
    }

    /// `on_progress` is told the figures so far, whenever a run leaves more to do.
    pub async fn run(self, start: Result<Start>, request: Request, on_progress: &(dyn Fn(&Report) + Sync)) -> Report {
        let (mut report, started) = (Report { name: self.table.name.clone(), ..Report::default() }, Instant::now());
        if let Err(error) = async { self.drive(start?, request, &mut report, on_progress).await }.await {
            report.status = if error.kind() == ErrorKind::Busy { Verdict::Busy } else { Verdict::Failed };
            report.error = Some(error.for_operator());
        }
        if report.status == Verdict::Ok && report.inflow.files_quarantined > 0 {
            report.status = Verdict::Quarantined;
        }
        for (column, count) in &report.values_nulled {
            report.warnings.push(format!(
                "{count} values of `{column}` do not fit its type in the lake, and are NULL there. \
                 `types: {{{column}: text}}` keeps them"
            ));
        }
        Report { seconds: started.elapsed().as_millis() as f64 / 1e3, ..report }
    }

    /// Always compares in this process, which must therefore reach the source.
    pub async fn verify(self, goal: Goal) -> Result<Comparison> {
        self.catch_up().await?;
        let lease_end = self.lease().map(|lease| self.context.clock.now() + lease);
        let extracted =
            self.extractor().run(goal, &Budget::new(self.context, None).with_lease_until(lease_end)).await?;
        self.catch_up().await?;
        extracted.comparison.ok_or_else(|| Error::stopped("no comparison was made"))
    }

    /// Takes a key out of all that is stored. It runs in this process.
    pub async fn erase(self, values: &[String]) -> Result<Erasure> {
        erase(self.context, self.table, values, self.lease()).await
    }

    /// Gives a command about the curated table, and waits until that has been carried out.
    pub async fn order(self, command: &Command) -> Result<Run> {
        let run = execute(self.context, self.table, command).await?;
        if self.venue == Venue::Stack {
            self.context.queue.send(Job::Process, &Task::new(&self.table.id)).await?;
        }
        self.catch_up().await.map(|()| run)
    }

    fn lease(self) -> Option<chrono::Duration> {
        (self.venue == Venue::Stack).then_some(COMMAND_LEASE)
    }

    fn extractor(&self) -> Extractor<'_> {
        Extractor { context: self.context, connector: self.connector, table: self.table }
    }

    async fn drive(
        self,
        start: Start,
        request: Request,
        report: &mut Report,
        on_progress: &(dyn Fn(&Report) + Sync),
    ) -> Result<()> {
        report.bookmark = start.bookmark;
        let (mut last_seen, mut is_continuing) = (start.epoch - u64::from(start.is_running), false);
        let order = Task::to_read(self.table, Look::Everything);
        let mut is_done = false;
        while let Some(order) = order.as_ref().filter(|_| !is_done) {
            let runs = match self.venue {
                Venue::Here => match self.runs_after(last_seen).await? {
                    shared if !shared.is_empty() && self.table.strategy == Strategy::Cdc => shared,
                    _ => vec![self.run_here(&order.1).await?],
                },
                Venue::Stack => self.await_runs(order, last_seen, is_continuing).await?,
            };
            for run in runs {
                (last_seen, is_continuing) = (run.number, run.outcome == Outcome::Partial);
                if run.action.is_pass() {
                    report.add(&run);
                    run.error.map_or(Ok(()), |error| Err(Error::stopped(error)))?;
                }
                // A pass that was begun before this request may have missed changes that were made before it too.
                let is_fresh = run.pass > start.epoch || request.pass == Action::Backfill;
                // A backfill comes before any other pass, so an ordinary one shows that it is no longer on order.
                is_done |=
                    run.outcome == Outcome::Ok && [request.pass, Action::Extract].contains(&run.action) && is_fresh;
            }
            if !is_done && request.max_batches.is_some_and(|most| report.batches >= most) {
                (report.status, is_done) = (Verdict::Partial, true);
            }
            if !is_done {
                on_progress(report);
            }
        }
        if !request.stop_after_raw {
            let caught_up = self.catch_up().await;
            let records = self.context.records(&self.table.id);
            for batch in (start.applied + 1..=records.curated().await?.sequence)
                .rev()
                .take(RECEIPTS_REPORTED)
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
            {
                if let Some(receipt) = records.receipt(batch).await? {
                    report.inflow.rows_quarantined += receipt.rows.quarantined;
                    report.warnings.extend(receipt.warnings());
                }
            }
            caught_up?;
        }
        match self.venue {
            Venue::Here => register_batches(self.context, &self.table.id).await,
            Venue::Stack => Ok(()),
        }
    }

    async fn run_here(self, task: &Task) -> Result<Run> {
        let budget = Budget::new(self.context, None);
        Ok(match &task.look {
            Some(look) => Ingester { context: self.context, table: self.table }.run(look, &budget).await?.0,
            None => {
                let Self { context, connector, definition, .. } = self;
                Dispatcher { context, connector, definition }.run(&self.table.id, &budget).await?.run?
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
    async fn await_runs(self, order: &(Job, Task), last_seen: u64, is_continuing: bool) -> Result<Vec<Run>> {
        let mut nudger = Nudger::new(self, order.clone(), is_continuing);
        loop {
            let lease = Claim::read(self.context, &self.table.id).await?.state.lease;
            let runs = self.runs_after(last_seen).await?;
            if !runs.is_empty() {
                return Ok(runs);
            }
            nudger.wait(!is_held(self.context, lease.as_ref())).await?;
        }
    }

    /// Waits until every batch committed so far is in the curated table.
    pub async fn catch_up(self) -> Result<()> {
        let (context, table) = (self.context, &self.table.id);
        if self.venue == Venue::Here {
            while apply_batches(context, self.table, &Budget::new(context, None)).await? > 0 {}
            return Ok(());
        }
        let (records, mut standing) = (context.records(table), Standing::read(context, table).await?);
        let (goal, old_error) = (standing.state.sequence, records.curated().await?.error);
        // The manifest's own event is on its way, unless the processor has met these batches and failed.
        let mut nudger =
            Nudger::new(self, (Job::Process, Task::new(table)), old_error.is_none() && !standing.starts_rebuild);
        while standing.next <= goal {
            match records.curated().await?.error {
                Some(error) if Some(&error) != old_error.as_ref() || nudger.has_waited(RESEND_AFTER / 4) => {
                    return Err(Error::stopped(error));
                }
                _ => nudger.wait(true).await?,
            }
            let before = std::mem::replace(&mut standing, Standing::read(context, table).await?);
            if before.next != standing.next {
                nudger = Nudger::new(self, (Job::Process, Task::new(table)), true);
            }
        }
        Ok(())
    }
}

/// Queues a job on a stack, and again while nothing comes of it.
struct Nudger<'a> {
    driver: Driver<'a>,
    order: (Job, Task),
    started: Instant,
    sent: Option<Instant>,
}

impl<'a> Nudger<'a> {
    fn new(driver: Driver<'a>, order: (Job, Task), is_on_its_way: bool) -> Self {
        Self { driver, order, started: Instant::now(), sent: is_on_its_way.then(Instant::now) }
    }

    fn has_waited(&self, span: Duration) -> bool {
        self.started.elapsed() > span
    }

    async fn wait(&mut self, may_send: bool) -> Result<()> {
        if self.has_waited(GIVE_UP_AFTER) {
            return Err(
                Error::transient("the stack did not answer").remedy("See its functions' logs and dead-letter queues.")
            );
        }
        if may_send && self.sent.is_none_or(|sent| sent.elapsed() > RESEND_AFTER) {
            self.driver.context.queue.send(self.order.0, &self.order.1).await?;
            self.sent = Some(Instant::now());
        }
        sleep(POLL_INTERVAL).await;
        Ok(())
    }
}
