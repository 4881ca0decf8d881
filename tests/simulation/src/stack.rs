//! What every story shares: a storm of faults, events and commands, then a calm in which the stack must recover
//! by itself.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidemark_core::batch::Batch;
use tidemark_core::definition::{Definition, Table};
use tidemark_core::ports::{Connector, Job, Task, Zone, unique_id};
use tidemark_core::{Error, ErrorKind, Result};
use tidemark_jobs::extract::{Dispatcher, Extractor};
use tidemark_jobs::ingest::Ingester;
use tidemark_jobs::{Budget, Context, Limits, maintain, process, rebuild, register, schedule};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::audit::{self, Verdict, ensure};
use crate::cloud::Cloud;
use crate::database::Row;
use crate::faults::{Faults, LEASE};

pub const TICK: Duration = Duration::from_secs(30);
const STORM_TICKS: u32 = 16;
/// Long enough for every delayed call to land, and for the longest pass.
const CALM_TICKS: u32 = 18;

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

pub struct Stack {
    pub faults: Arc<Faults>,
    pub cloud: Cloud,
    pub context: Context,
    pub definition: Definition,
    pub connector: Option<Arc<dyn Connector>>,
    /// Commands make the table be read again, which would hide a lost row, so half the seeds have none.
    pub has_operator: bool,
    /// Errors that no fault should be able to cause.
    alarms: Mutex<Vec<String>>,
}

pub fn in_virtual_time<T>(story: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(story)
}

impl Stack {
    /// `source` is the definition's only source, with its only table.
    pub fn start(
        faults: &Arc<Faults>,
        fencing: Fencing,
        source: &str,
        limits: Limits,
        connector: Option<Arc<dyn Connector>>,
    ) -> Arc<Self> {
        let (events, received) = unbounded_channel();
        let limits = Limits { longest_pause: chrono::TimeDelta::minutes(1), ..limits };
        let is_tended_often = faults.one_in(2);
        let limits = if is_tended_often { Limits { litter: 4, most_snapshots: 2, ..limits } } else { limits };
        let cloud = Cloud { contents: Arc::default(), faults: Some(faults.clone()), events, fencing };
        let stack = Arc::new(Self {
            context: Context { limits, ..Context::new(cloud.ports(faults.clone())) },
            definition: Definition::parse(&format!("sources: {{s: {{{source}}}}}"), Path::new(""), None).unwrap(),
            has_operator: faults.one_in(2),
            alarms: Mutex::default(),
            faults: faults.clone(),
            connector,
            cloud,
        });
        tokio::spawn(stack.clone().deliver(received));
        if is_tended_often {
            tokio::spawn(stack.clone().maintain());
        }
        stack
    }

    pub fn table(&self) -> &Table {
        &self.definition.tables[0]
    }

    /// The actors stop when the faults do. `is_possible` judges the rows that a reader sees meanwhile.
    /// Returns the rows and the batches at the end.
    pub async fn weather(
        self: &Arc<Self>,
        actors: Vec<JoinHandle<()>>,
        is_possible: impl Fn(&[Row]) -> Verdict,
    ) -> Verdict<(Vec<Row>, Vec<Batch>)> {
        self.pass_time(STORM_TICKS, &is_possible).await?;
        self.faults.active.store(false, Ordering::Relaxed);
        futures::future::try_join_all(actors).await.unwrap();
        self.pass_time(CALM_TICKS, &is_possible).await?;
        let data = || {
            let objects = self.cloud.contents.lock().unwrap().objects.clone();
            objects.into_keys().filter(|key| !key.starts_with("digests/")).collect::<Vec<_>>()
        };
        let settled = data();
        self.pass_time(3, &is_possible).await?;
        Ok((self.curated_rows().await?, {
            ensure(data() == settled, || "a run with nothing new wrote something".to_owned())?;
            audit::raw_zone_is_whole(&self.cloud.contents.lock().unwrap())?
        }))
    }

    pub fn summary(&self, batches: &[Batch]) -> Verdict<Summary> {
        let alarms = self.alarms.lock().unwrap();
        ensure(alarms.is_empty(), || alarms.join("; "))?;
        let (calls, faults) = (self.faults.calls.load(Ordering::Relaxed), self.faults.injected.load(Ordering::Relaxed));
        Ok(Summary { calls, faults, batches: batches.len() })
    }

    async fn curated_rows(&self) -> Verdict<Vec<Row>> {
        let auditor = Context::new(Cloud { faults: None, ..self.cloud.clone() }.ports(self.faults.clone()));
        audit::curated_rows(&auditor, &self.table().id).await
    }

    async fn pass_time(self: &Arc<Self>, ticks: u32, is_possible: impl Fn(&[Row]) -> Verdict) -> Verdict {
        for tick in 0..ticks {
            let stack = self.clone();
            tokio::spawn(async move { schedule::tick(&stack.context, Some(&stack.definition)).await });
            sleep(TICK).await;
            if tick % 6 == 5 {
                is_possible(&self.curated_rows().await?)?;
            }
            // Another engine commits, which makes ours conflict.
            if let Some(entry) = self.cloud.contents.lock().unwrap().tables.get_mut(&Zone::Curated) {
                entry.version = unique_id();
            }
        }
        Ok(())
    }

    /// Events are dropped, doubled and delayed, which reorders them.
    async fn deliver(self: Arc<Self>, mut events: UnboundedReceiver<(Job, Task)>) {
        while let Some((job, task)) = events.recv().await {
            let is_stormy = self.faults.is_active();
            let copies = if is_stormy { [0, 1, 1, 1, 1, 2][self.faults.below(6) as usize] } else { 1 };
            for _ in 0..copies {
                let is_late = is_stormy && self.faults.one_in(4);
                let delay = self.faults.pause(if is_late { LEASE } else { Duration::from_millis(300) });
                let (stack, task) = (self.clone(), task.clone());
                tokio::spawn(async move {
                    delay.await;
                    stack.invoke(|budget| stack.handle(job, &task, budget)).await;
                });
            }
        }
    }

    /// Beside whatever merge is running.
    async fn maintain(self: Arc<Self>) {
        while self.faults.is_active() {
            self.invoke(|_| async { maintain::maintain(&self.context, self.table()).await.map(|_| ()) }).await;
            self.faults.pause(TICK * 4).await;
        }
    }

    async fn handle(&self, job: Job, task: &Task, budget: Budget) -> Result<()> {
        let (context, table) = (&self.context, self.table());
        match (job, task.look.clone()) {
            (Job::Extract, _) => {
                let dispatcher =
                    Dispatcher { context, connector: self.extractor().connector, definition: &self.definition };
                dispatcher.handle(task, &budget).await.map(|_| ())
            }
            (Job::Process, Some(look)) => Ingester { context, table }.handle(look, task.hop, &budget).await.map(|_| ()),
            (Job::Process, None) => process::handle(context, table, task, &budget).await.map(|_| ()),
            (Job::Register, _) => register::register_batches(context, &task.table).await,
        }
    }

    /// An invocation may be killed at any point. Or it may run on past its lease, as a frozen process does.
    /// Returns whether it succeeded.
    pub async fn invoke<Work: Future<Output = Result<()>>>(&self, work: impl FnOnce(Budget) -> Work) -> bool {
        let end = Some(self.context.clock.now() + LEASE);
        let watches_the_clock = self.faults.one_in(2);
        let budget = Budget::new(&self.context, end.filter(|_| watches_the_clock)).with_lease_until(end);
        let is_killed = self.faults.is_active() && self.faults.one_in(8);
        let life = if is_killed { Duration::from_millis(self.faults.below(3_000)) } else { LEASE * 100 };
        timeout(life, work(budget)).await.is_ok_and(|outcome| outcome.inspect_err(|error| self.judge(error)).is_ok())
    }

    pub fn extractor(&self) -> Extractor<'_> {
        Extractor { context: &self.context, connector: self.connector.as_deref().unwrap(), table: self.table() }
    }

    fn judge(&self, error: &Error) {
        let expected = ["one invocation", "cannot be verified", "`state` record is unreadable"];
        if error.kind() == ErrorKind::Stopped && !expected.iter().any(|cause| error.to_string().contains(cause)) {
            self.alarms.lock().unwrap().push(error.for_operator());
        }
    }

    pub async fn operate<Order: Future<Output = Result<()>>>(&self, give_an_order: impl Fn() -> Order) {
        while self.has_operator && self.faults.is_active() {
            self.faults.pause(LEASE * 2).await;
            if let Err(error) = give_an_order().await {
                self.judge(&error);
            }
        }
    }

    pub async fn damage_and_rebuild(&self) -> Result<()> {
        if let Some(state) = self.cloud.contents.lock().unwrap().records.get_mut("state") {
            state.body.truncate(state.body.len() / 2);
        }
        while let Err(error) = rebuild::rebuild(&self.context, &self.table().id).await {
            if error.kind() == ErrorKind::Stopped {
                return Err(error);
            }
        }
        Ok(())
    }
}
