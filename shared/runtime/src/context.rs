use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tidemark_core::definition::Definition;
use tidemark_core::metric::Metric;
use tidemark_core::ports::{
    Catalog, Clock, Expressions, Inboxes, Job, ObjectStore, Ports, Queue, Services, StateStore, Task, is_id, unique_id,
};
use tidemark_core::{Error, Result, TableId, layout};

use crate::read_ahead::{Absent, ReadAhead};
use crate::records::Records;

#[derive(Clone)]
pub struct Context {
    pub objects: Arc<dyn ObjectStore>,
    pub state: Arc<dyn StateStore>,
    pub catalog: Arc<dyn Catalog>,
    pub queue: Arc<dyn Queue>,
    pub inboxes: Arc<dyn Inboxes>,
    pub clock: Arc<dyn Clock>,
    pub services: Services,
    /// Only what applies batches has an engine.
    pub expressions: Option<Arc<dyn Expressions>>,
    pub limits: Limits,
    /// Names this work in the logs, whichever function goes on with it.
    pub run_id: String,
    pub meter: Arc<Meter>,
    /// Once it is set, runs commit what they have, as they do when their time is up.
    pub stop: Arc<AtomicBool>,
    /// Each claim to a table's lease holds the table's token for as long as it exists.
    pub claim_tokens: Arc<Mutex<HashMap<TableId, Weak<()>>>>,
}

/// How far reading has got, for a person who is watching.
#[derive(Default)]
pub struct Meter {
    pub rows_read: AtomicU64,
    /// 0 if it is not known.
    pub rows_expected: AtomicU64,
}

/// Sizes that bound memory and the length of a step. Tests make them small.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The rows in the first split of a sync, and the most in a part of a row-hash index.
    pub split_rows: u64,
    /// How many times larger a part is if the table has no key. Each is then a scan of the table, and holds only hashes.
    pub keyless_part_factor: u64,
    /// The most rows that a comparison holds in memory.
    pub compared_rows: u64,
    /// A batch is committed once it is this large, so that one invocation can apply it.
    pub batch_bytes: u64,
    /// How long a sync waits for open transactions before it leaves them to a later one.
    pub settle_wait: Duration,
    /// A run ends once its source has shown no sign of life for this long.
    pub longest_silence: Duration,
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
    /// From this many waiting batches on, those that are alike are applied in one commit.
    pub joined_from: u64,
    /// Maintenance follows once this many files and snapshots have been added.
    pub maintenance_debt: u64,
    pub most_snapshots: usize,
    /// Before a table that keeps failing is tried again.
    pub longest_pause: chrono::TimeDelta,
    /// How long an ordinary run that has written nothing goes without its lease. With none, it takes it at once.
    pub lease_delay: Option<Duration>,
}

impl Limits {
    /// Longer than an idle run takes.
    pub const LEASE_DELAY: Duration = Duration::from_secs(3);
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            split_rows: 400_000,
            keyless_part_factor: 10,
            compared_rows: 1_000_000,
            batch_bytes: 1 << 30,
            settle_wait: Duration::from_secs(1),
            longest_silence: Duration::from_secs(120),
            mass_delete_rows: 1_000,
            batch_files: 10_000,
            ledger_entries: 2_000,
            swept_files: 5_000,
            small_file_bytes: 1 << 20,
            block_bytes: 1 << 20,
            joined_from: 4,
            maintenance_debt: 24,
            most_snapshots: 100,
            longest_pause: chrono::TimeDelta::hours(1),
            lease_delay: None,
        }
    }
}

impl Context {
    pub fn new(Ports { objects, state, catalog, queue, inboxes, clock, services }: Ports) -> Self {
        let lease_delay = services.is_deployed.then_some(Limits::LEASE_DELAY);
        Self {
            objects,
            state,
            catalog,
            queue,
            inboxes,
            clock,
            services,
            run_id: unique_id(),
            meter: Arc::default(),
            stop: Arc::default(),
            claim_tokens: Arc::default(),
            expressions: None,
            limits: Limits { lease_delay, ..Limits::default() },
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// For work that follows from earlier work, whose id it keeps.
    pub fn following(&self, run_id: Option<&str>) -> Self {
        Self { run_id: run_id.filter(|id| is_id(id)).map_or_else(unique_id, str::to_owned), ..self.clone() }
    }

    /// The same, with these records read in one call. See `ReadAhead` for the work that this suits.
    pub async fn reading_ahead(&self, keys: Vec<(TableId, String)>, absent: Absent) -> Self {
        Self { state: Arc::new(ReadAhead::new(self.state.clone(), keys, absent).await), ..self.clone() }
    }

    /// On a stack nothing can tell that an operator's process has ended, so its lease must end by itself.
    pub fn command_lease(&self) -> Option<chrono::TimeDelta> {
        self.services.is_deployed.then_some(chrono::TimeDelta::minutes(15))
    }

    pub fn measure(&self, table: Option<&TableId>, figures: &[(Metric, f64)]) {
        self.services.metrics.iter().for_each(|metrics| metrics.record(table, figures));
    }

    pub fn records<'a>(&'a self, table: &'a TableId) -> Records<'a> {
        Records { store: self.state.as_ref(), table }
    }

    /// The definition that `tidemark apply` stored in the lake.
    pub async fn applied_definition(&self) -> Result<Option<Definition>> {
        let Some(bytes) = self.objects.get(layout::DEFINITION).await? else { return Ok(None) };
        let text = std::str::from_utf8(&bytes)
            .map_err(|_| Error::invalid("it is not UTF-8").remedy("Run `tidemark apply`.").at(layout::DEFINITION))?;
        let definition = Definition::parse(text, Path::new(layout::DEFINITION), None)?;
        crate::inventory::with_stored(self.objects.as_ref(), definition).await.map(Some)
    }

    pub async fn required_definition(&self) -> Result<Definition> {
        let missing =
            || Error::stopped("the stack has no definition").remedy("Upload one with `tidemark --stack NAME apply`.");
        self.applied_definition().await?.ok_or_else(missing)
    }

    /// Queues the next invocation of a chain. A chain that reaches the cap ends, and the scheduler's sweep resumes
    /// the work: a fault can thus keep a function busy, but cannot make it spin without a pause.
    pub async fn continue_after(&self, job: Job, task: &Task, delay: Duration) -> Result<()> {
        const MOST_HOPS: u32 = 100;
        if task.hop >= MOST_HOPS {
            return Ok(());
        }
        self.queue
            .send_after(job, &Task { hop: task.hop + 1, run_id: Some(self.run_id.clone()), ..task.clone() }, delay)
            .await
    }
}
