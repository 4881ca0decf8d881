use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tidemark_core::definition::Definition;
use tidemark_core::ports::{Catalog, Clock, Events, Expressions, Inboxes, Job, Logins, Ports, Queue, StateStore, Task};
use tidemark_core::{Error, Result, TableId, Timestamp, layout};
use tidemark_lake::Objects;
use tidemark_lake::curated::Curated;

use crate::records::Records;

#[derive(Clone)]
pub struct Context {
    pub objects: Objects,
    pub state: Arc<dyn StateStore>,
    pub catalog: Arc<dyn Catalog>,
    pub queue: Arc<dyn Queue>,
    pub inboxes: Arc<dyn Inboxes>,
    pub clock: Arc<dyn Clock>,
    pub events: Option<Arc<dyn Events>>,
    pub logins: Option<Arc<dyn Logins>>,
    /// Only what applies batches has an engine.
    pub expressions: Option<Arc<dyn Expressions>>,
    pub limits: Limits,
}

/// Sizes that bound memory and the length of a step. Tests make them small.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The rows in the first piece of a pass, and the most in a part of a digest.
    pub piece_rows: u64,
    /// The most rows that a comparison holds in memory.
    pub compared_rows: u64,
    /// A batch is committed once it is this large, so that one invocation can apply it.
    pub batch_bytes: u64,
    /// How long a pass waits for open transactions before it leaves them to a later one.
    pub settle_wait: Duration,
    /// Deleting more than half of a table needs confirmation, from this many rows.
    pub mass_delete_rows: u64,
    /// The most files in a batch, and the most in a part of a ledger.
    pub batch_files: usize,
    pub ledger_entries: usize,
    /// How many of the older names one sweep lists.
    pub swept_files: usize,
    /// A file up to this size is fetched once, and loaded whole by one run.
    pub small_file_bytes: u64,
    /// How much of a file is parsed at a time.
    pub block_bytes: usize,
    /// Upkeep follows once this many files and snapshots have been added.
    pub litter: u64,
    pub most_snapshots: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            piece_rows: 400_000,
            compared_rows: 1_000_000,
            batch_bytes: 1 << 30,
            settle_wait: Duration::from_secs(1),
            mass_delete_rows: 1_000,
            batch_files: 10_000,
            ledger_entries: 2_000,
            swept_files: 5_000,
            small_file_bytes: 1 << 20,
            block_bytes: 1 << 20,
            litter: 24,
            most_snapshots: 100,
        }
    }
}

impl Context {
    pub fn new(Ports { objects, state, catalog, queue, inboxes, clock, events, logins }: Ports) -> Self {
        Self {
            objects,
            state,
            catalog,
            queue,
            inboxes,
            clock,
            events,
            logins,
            expressions: None,
            limits: Limits::default(),
        }
    }

    pub fn records<'a>(&'a self, table: &'a TableId) -> Records<'a> {
        Records { store: self.state.as_ref(), table }
    }

    pub fn curated(&self, table: &TableId) -> Curated {
        Curated { objects: self.objects.clone(), catalog: self.catalog.clone(), table: table.clone() }
    }

    /// The definition that `tidemark apply` stored in the lake.
    pub async fn applied_definition(&self) -> Result<Option<Definition>> {
        let Some(bytes) = self.objects.get(layout::DEFINITION).await? else { return Ok(None) };
        let text = std::str::from_utf8(&bytes)
            .map_err(|_| Error::invalid("it is not UTF-8").remedy("Run `tidemark apply`.").at(layout::DEFINITION))?;
        Definition::parse(text, Path::new(layout::DEFINITION), None).map(Some)
    }

    pub async fn required_definition(&self) -> Result<Definition> {
        let missing =
            || Error::stopped("the stack has no definition").remedy("Upload one with `tidemark --stack NAME apply`.");
        self.applied_definition().await?.ok_or_else(missing)
    }

    /// Queues the next invocation of a chain. A chain that reaches the cap ends, and the scheduler's sweep resumes
    /// the work: a fault can thus keep a function busy, but cannot make it spin without a pause.
    pub(crate) async fn continue_later(&self, job: Job, task: &Task) -> Result<()> {
        self.continue_after(job, task, Duration::ZERO).await
    }

    pub(crate) async fn continue_after(&self, job: Job, task: &Task, delay: Duration) -> Result<()> {
        const MOST_HOPS: u32 = 100;
        if task.hop >= MOST_HOPS {
            return Ok(());
        }
        self.queue.send_after(job, &Task { hop: task.hop + 1, ..task.clone() }, delay).await
    }
}

/// The time that one invocation has.
#[derive(Clone)]
pub struct Budget {
    clock: Arc<dyn Clock>,
    started_at: Timestamp,
    deadline: Option<Timestamp>,
    lease_end: Option<Timestamp>,
}

impl Budget {
    /// With no deadline, work is still committed this often, which keeps snapshots short and a crash cheap.
    const UNHURRIED_SLICE: chrono::Duration = chrono::Duration::minutes(5);

    pub fn new(context: &Context, deadline: Option<Timestamp>) -> Self {
        Self { clock: context.clock.clone(), started_at: context.clock.now(), deadline, lease_end: deadline }
    }

    /// For work with no deadline, whose lease must still end. It can commit later, unless another run took over.
    pub fn with_lease_until(self, lease_end: Option<Timestamp>) -> Self {
        Self { lease_end, ..self }
    }

    pub(crate) fn lease_end(&self) -> Option<Timestamp> {
        self.lease_end
    }

    /// How long new steps may be started for: half the time, so that the last has as long again to finish.
    pub(crate) fn slice(&self) -> chrono::Duration {
        self.deadline.map_or(Self::UNHURRIED_SLICE, |deadline| (deadline - self.started_at) / 2)
    }

    pub(crate) fn is_half_spent(&self) -> bool {
        self.has_spent_percent(50)
    }

    pub(crate) fn has_spent_percent(&self, percent: i32) -> bool {
        self.clock.now() >= self.started_at + self.slice() * percent / 50
    }

    /// Like [`Budget::is_half_spent`], for work that gains nothing by stopping early unless there is a deadline.
    pub(crate) fn is_pressed(&self) -> bool {
        self.deadline.is_some() && self.is_half_spent()
    }

    /// Gives up on a step while there is still time to commit the steps before it.
    pub(crate) async fn step<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        self.until_percent(80, work).await
    }

    /// Gives up on the whole job while there is still time to record that.
    pub(crate) async fn job<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        self.until_percent(93, work).await
    }

    async fn until_percent<T>(&self, percent: i32, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let Some(deadline) = self.deadline else { return work.await.map(Some) };
        let end = self.started_at + (deadline - self.started_at) * percent / 100;
        tokio::time::timeout((end - self.clock.now()).to_std().unwrap_or_default(), work).await.ok().transpose()
    }
}
