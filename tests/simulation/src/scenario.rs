//! One seed's story: a storm of writes, faults and commands, then a calm in which the stack must recover by itself.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidemark_core::bookmark::Value;
use tidemark_core::definition::{Definition, Table};
use tidemark_core::ports::{Job, Task, Zone, unique_id};
use tidemark_core::state::Backfill;
use tidemark_core::{Error, ErrorKind, Result};
use tidemark_jobs::control::{Command, execute};
use tidemark_jobs::extract::{Extractor, Goal};
use tidemark_jobs::{Budget, Context, Limits, process, rebuild, register, schedule};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{sleep, timeout};

use crate::audit::{self, Verdict, WRONG_ROWS, ensure};
use crate::cloud::Cloud;
use crate::database::Workload;
use crate::faults::{Faults, LEASE};
use crate::source::Server;

const TICK: Duration = Duration::from_secs(30);
const STORM_TICKS: u32 = 16;
/// Long enough for every delayed call to land, and for the longest pass.
const CALM_TICKS: u32 = 18;

/// A table's entry, and whether it has a key, is updated and is deleted from.
const TABLES: [(&str, bool, bool, bool); 10] = [
    ("cursor: [version, id]", true, true, false),
    ("cursor: version, order: desc", true, true, false),
    ("cursor: version, find_deletes: rate(2 minutes), verify: rate(3 minutes)", true, true, true),
    ("cursor: version, write: append", true, false, false),
    ("cursor: version", false, false, false),
    ("cursor: version, order: desc", false, false, false),
    ("strategy: hash", true, true, true),
    ("strategy: hash", false, true, true),
    ("strategy: xmin", true, true, false),
    ("strategy: full", true, true, true),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Fencing {
    On,
    /// The state store accepts every write, whatever its condition.
    Off,
}

#[derive(Debug, PartialEq)]
pub struct Summary {
    pub calls: u64,
    pub faults: u64,
    pub batches: usize,
}

struct World {
    faults: Arc<Faults>,
    cloud: Cloud,
    context: Context,
    server: Server,
    table: Table,
    workload: Workload,
    has_operator: bool,
    /// Errors that no fault should be able to cause.
    alarms: Mutex<Vec<String>>,
}

pub fn simulate(seed: u64, fencing: Fencing) -> Verdict<Summary> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let (entry, keyed, updates, deletes) = TABLES[seed as usize % TABLES.len()];
    let outcome = runtime.block_on(async {
        let faults = Faults::new(seed);
        let (events, received) = unbounded_channel();
        let cloud = Cloud { contents: Arc::default(), faults: Some(faults.clone()), events, fencing };
        let batch_rows = [5, 12, 1_000][faults.below(3) as usize];
        let text = format!("sources: {{s: {{url: 'postgres://h/d', schedule: rate(1 minute), tables: {{t: {{{entry}, batch_rows: {batch_rows}}}}}}}}}");
        let limits = Limits { piece_rows: 3 + faults.below(20), compared_rows: 20, ..Limits::default() };
        let world = World {
            context: Context { limits, ..Context::new(cloud.ports(faults.clone())) },
            server: Server { database: Arc::default(), faults: faults.clone(), keyed },
            table: Definition::parse(&text, Path::new(""), None).unwrap().tables.remove(0),
            workload: Workload { keyed, updates, deletes, descending: entry.contains("desc") },
            // Commands make the table be read again, which would hide a lost row, so half the seeds have none.
            has_operator: faults.one_in(2),
            alarms: Mutex::default(),
            faults,
            cloud,
        };
        Arc::new(world).live(received).await
    });
    outcome.map_err(|failure| format!("{failure} ({entry}, keyed: {keyed})"))
}

impl World {
    async fn live(self: Arc<Self>, events: UnboundedReceiver<(Job, Task)>) -> Verdict<Summary> {
        self.transact(self.faults.below(20), Duration::from_millis(1)).await;
        tokio::spawn(self.clone().deliver(events));
        let actors = [self.clone(), self.clone(), self.clone()].map(|world| tokio::spawn(world.write()));
        let operator = tokio::spawn(self.clone().operate());
        self.pass_time(STORM_TICKS).await?;

        self.faults.active.store(false, Ordering::Relaxed);
        futures::future::try_join_all(actors.into_iter().chain([operator])).await.unwrap();
        self.pass_time(CALM_TICKS).await?;
        let data = || {
            let objects = self.cloud.contents.lock().unwrap().objects.clone();
            objects.into_keys().filter(|key| !key.starts_with("digests/")).collect::<Vec<_>>()
        };
        let settled = data();
        self.pass_time(3).await?;

        let rows = audit::curated_rows(&self.auditor(), &self.table.id).await?;
        audit::equals_source(rows.clone(), &self.server.database.lock().unwrap())?;
        ensure(data() == settled, || "a run with nothing new wrote something".to_owned())?;
        let alarms = self.alarms.lock().unwrap().clone();
        ensure(alarms.is_empty(), || alarms.join("; "))?;
        let batches = audit::raw_zone_is_whole(&self.cloud.contents.lock().unwrap())?;
        let extracted: u64 = batches.iter().map(|batch| batch.rows()).sum();
        let may_repeat = self.has_operator || self.workload.updates;
        ensure(may_repeat || extracted == rows.len() as u64, || format!("{WRONG_ROWS}: {extracted} in the raw zone"))?;
        let (calls, faults) = (self.faults.calls.load(Ordering::Relaxed), self.faults.injected.load(Ordering::Relaxed));
        Ok(Summary { calls, faults, batches: batches.len() })
    }

    fn auditor(&self) -> Context {
        Context::new(Cloud { faults: None, ..self.cloud.clone() }.ports(self.faults.clone()))
    }

    async fn pass_time(self: &Arc<Self>, ticks: u32) -> Verdict {
        for tick in 0..ticks {
            let world = self.clone();
            tokio::spawn(async move { schedule::tick(&world.context, std::slice::from_ref(&world.table)).await });
            sleep(TICK).await;
            if tick % 6 == 5 {
                let rows = audit::curated_rows(&self.auditor(), &self.table.id).await?;
                audit::nothing_doubled(&rows, &self.server.database.lock().unwrap(), self.workload.keyed)?;
            }
            // Another engine commits, which makes ours conflict.
            if let Some(entry) = self.cloud.contents.lock().unwrap().tables.get_mut(&Zone::Curated) {
                entry.version = unique_id();
            }
        }
        Ok(())
    }

    async fn write(self: Arc<Self>) {
        while self.faults.is_active() {
            self.faults.pause(TICK * 2).await;
            let longest = if self.faults.one_in(4) { LEASE * 2 } else { Duration::from_secs(2) };
            self.transact(1 + self.faults.below(2), longest).await;
        }
    }

    async fn transact(&self, writes: u64, longest_pause: Duration) {
        let database = || self.server.database.lock().unwrap();
        let transaction = database().begin();
        for _ in 0..writes {
            database().write(transaction, self.workload, &self.faults);
            self.faults.pause(longest_pause).await;
        }
        database().end(transaction, !self.faults.one_in(8));
    }

    /// Events are dropped, doubled and delayed, which reorders them.
    async fn deliver(self: Arc<Self>, mut events: UnboundedReceiver<(Job, Task)>) {
        while let Some((job, task)) = events.recv().await {
            let is_stormy = self.faults.is_active();
            let copies = if is_stormy { [0, 1, 1, 1, 1, 2][self.faults.below(6) as usize] } else { 1 };
            for _ in 0..copies {
                let delay = self.faults.pause(if is_stormy && self.faults.one_in(4) {
                    LEASE
                } else {
                    Duration::from_millis(300)
                });
                let (world, task) = (self.clone(), task.clone());
                tokio::spawn(async move {
                    delay.await;
                    world.invoke(job, &task).await;
                });
            }
        }
    }

    /// An invocation may be killed at any point. Or it may run on past its lease, as a frozen process does.
    async fn invoke(&self, job: Job, task: &Task) {
        let end = Some(self.context.clock.now() + LEASE);
        let watches_the_clock = self.faults.one_in(2);
        let budget = Budget::new(&self.context, end.filter(|_| watches_the_clock)).with_lease_until(end);
        let is_killed = self.faults.is_active() && self.faults.one_in(8);
        let life = if is_killed { Duration::from_millis(self.faults.below(3_000)) } else { LEASE * 100 };
        let work = async {
            match job {
                Job::Extract => self.extractor().handle(task, &budget).await.map(|_| ()),
                Job::Process => process::handle(&self.context, task, &budget).await.map(|_| ()),
                Job::Register => register::register_batches(&self.context, &task.table).await,
            }
        };
        if let Ok(Err(error)) = timeout(life, work).await {
            self.judge(&error);
        }
    }

    fn extractor(&self) -> Extractor<'_> {
        Extractor { context: &self.context, connector: &self.server, table: &self.table }
    }

    fn judge(&self, error: &Error) {
        let expected = ["one invocation", "cannot be verified", "`state` record is unreadable"];
        if error.kind() == ErrorKind::Stopped && !expected.iter().any(|cause| error.to_string().contains(cause)) {
            self.alarms.lock().unwrap().push(error.for_operator());
        }
    }

    async fn operate(self: Arc<Self>) {
        while self.has_operator && self.faults.is_active() {
            self.faults.pause(LEASE * 2).await;
            if let Err(error) = self.give_an_order().await {
                self.judge(&error);
            }
        }
    }

    async fn give_an_order(&self) -> Result<()> {
        let number = |limit: u64| Some(Value::Number((self.faults.below(2 * limit) as i64 - limit as i64).to_string()));
        let command = match self.faults.below(10) {
            0 => Command::Pause,
            1 => Command::Resume,
            2 => Command::Reset,
            3 => Command::Reload,
            4 => Command::Rewind(1 + self.faults.below(12)),
            5 => Command::Backfill(Backfill { from: number(15), to: number(15) }),
            6 => return self.damage_and_rebuild().await,
            choice => return self.verify(if choice == 7 { Goal::Repair } else { Goal::Verify }).await,
        };
        execute(&self.context, &self.table, &command).await.map(|_| ())
    }

    /// Nothing here makes a table drift, so whatever differs must be told to be on its way.
    async fn verify(&self, goal: Goal) -> Result<()> {
        let budget = Budget::new(&self.context, None).with_lease_until(Some(self.context.clock.now() + LEASE));
        let found = self.extractor().run(goal, &budget).await?.comparison.unwrap();
        let unsought_deletes = if goal == Goal::Repair && self.table.find_deletes.is_some() { found.extra } else { 0 };
        if found.drift() > unsought_deletes {
            Err(Error::stopped(format!("drift was found: {found:?}")))
        } else {
            Ok(())
        }
    }

    async fn damage_and_rebuild(&self) -> Result<()> {
        if let Some(state) = self.cloud.contents.lock().unwrap().records.get_mut("state") {
            state.body.truncate(state.body.len() / 2);
        }
        while let Err(error) = rebuild::rebuild(&self.context, &self.table.id).await {
            if error.kind() == ErrorKind::Stopped {
                return Err(error);
            }
        }
        Ok(())
    }
}
