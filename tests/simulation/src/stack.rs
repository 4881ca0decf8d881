//! A deployed stack: it invokes the jobs for their events, and loses, doubles and kills some of them.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use tidemark_core::ports::{Connector, Job, Task, TaskKind};
use tidemark_core::{ErrorKind, Result, TableId};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::timeout;

use crate::cloud::{Catalogs, Cloud, Fencing};
use crate::faults::{Faults, LEASE, STORM, TICK};
use crate::product::{Budget, Jobs, Lake, Limits, Placement, is_alarming};
use crate::throttle::Throttle;
use crate::verdict::{Verdict, ensure};

/// How many invocations may apply, or register, one table's batches at once during the storm.
const RIVALS: usize = 3;

const EXTERNAL_CATALOGS: [&str; 2] =
    ["catalog: {rest: 'https://catalog'}", "catalog: {s3_tables: 'arn:aws:s3tables:r:111122223333:bucket/tables'}"];

pub struct Stack {
    pub faults: Arc<Faults>,
    pub cloud: Cloud,
    pub jobs: Jobs,
    pub lake: Lake,
    pub tables: Vec<TableId>,
    /// By table, whether the job registers, and whether it is stormy.
    throttles: Mutex<BTreeMap<(TableId, bool, bool), Arc<Throttle>>>,
    /// Errors that no fault should be able to cause.
    alarms: Mutex<Vec<String>>,
}

impl Stack {
    /// `source` is the definition's only source.
    pub fn start(
        faults: &Arc<Faults>,
        fencing: Fencing,
        catalogs: Catalogs,
        source: &str,
        limits: Limits,
        connector: Option<Arc<dyn Connector>>,
    ) -> Arc<Self> {
        let (events, received) = unbounded_channel();
        let lease_delay =
            [None, Some(Duration::from_millis(50)), Some(Duration::from_secs(3_000))][faults.below(3) as usize];
        let limits = Limits { longest_pause: chrono::TimeDelta::minutes(1), lease_delay, joined_from: 2, ..limits };
        let is_maintained_often = faults.one_in(2);
        let limits =
            if is_maintained_often { Limits { maintenance_debt: 4, most_snapshots: 2, ..limits } } else { limits };
        let cloud = Cloud { contents: Arc::default(), faults: Some(faults.clone()), events, fencing };
        let faultless = Cloud { faults: None, ..cloud.clone() };
        let catalog = match catalogs {
            Catalogs::Glue => "",
            Catalogs::External => EXTERNAL_CATALOGS[faults.below(2) as usize],
        };
        // A table whose raw zone has expired moves only when an operator reloads it.
        let has_raw_zone = !source.contains("retain");
        let moves = catalogs == Catalogs::External && has_raw_zone && faults.one_in(3);
        let placement = Arc::new(Placement::new(catalog, source, moves));
        faults.note(catalog.to_owned());
        let jobs = Jobs::new(cloud.ports(faults.clone()), limits, placement.clone(), connector);
        let stack = Arc::new(Self {
            lake: Lake::new(faultless.clone(), faultless.ports(faults.clone()), placement.clone()),
            tables: jobs.tables(),
            throttles: Mutex::default(),
            alarms: Mutex::default(),
            faults: faults.clone(),
            jobs,
            cloud,
        });
        if faults.one_in(3) {
            tokio::spawn(stack.clone().merge_in_steps());
        }
        tokio::spawn(stack.clone().deliver(received));
        if is_maintained_often {
            for table in 0..stack.tables.len() {
                tokio::spawn(stack.clone().maintain(table));
            }
        }
        if catalogs == Catalogs::External {
            tokio::spawn(stack.clone().maintain_as_a_service(has_raw_zone));
        }
        if moves {
            let faults = faults.clone();
            tokio::spawn(async move {
                faults.pause(STORM).await;
                faults.note("the catalog changes".to_owned());
                placement.change_catalog();
            });
        }
        stack
    }

    async fn merge_in_steps(self: Arc<Self>) {
        for table in &self.tables {
            self.lake.merge_in_steps(table).await;
        }
    }

    /// Each step is done in an instant, between any two of the jobs' calls.
    async fn maintain_as_a_service(self: Arc<Self>, has_raw_zone: bool) {
        while self.faults.is_active() {
            let table = &self.tables[self.faults.below(self.tables.len() as u64) as usize];
            match self.faults.one_in(2) {
                true => _ = self.watch(self.lake.compact_as_another_engine(table)).await,
                // With no raw zone, a rollback whose snapshot expires on its way stops the table until it is reloaded.
                false if !has_raw_zone => {}
                false => self.lake.expire_snapshots(table, 1 + self.faults.below(4) as usize),
            }
            self.faults.pause(TICK * 2).await;
        }
    }

    /// Events are dropped, doubled and delayed, which reorders them.
    async fn deliver(self: Arc<Self>, mut events: UnboundedReceiver<(Job, Task)>) {
        while let Some((job, task)) = events.recv().await {
            let is_stormy = self.faults.is_active();
            let copies = if is_stormy { [0, 1, 1, 1, 1, 2][self.faults.below(6) as usize] } else { 1 };
            for _ in 0..copies {
                let is_late = is_stormy && self.faults.one_in(4);
                let delay = self.faults.pause(if is_late { LEASE } else { Duration::from_millis(300) });
                let stack = self.clone();
                let task = task.clone();
                tokio::spawn(async move {
                    delay.await;
                    stack.handle(job, task).await;
                });
            }
        }
    }

    async fn handle(&self, job: Job, task: Task) {
        let throttle = self.throttle(job, &task);
        let _permit = match &throttle {
            Some(throttle) => {
                let Some(permit) = throttle.admit().await else { return };
                Some(permit)
            }
            None => None,
        };
        self.invoke(|budget| self.jobs.handle(job, &task, budget)).await;
    }

    /// Only for events that are mere hints. What stalled in the storm still races with what starts in the calm.
    fn throttle(&self, job: Job, task: &Task) -> Option<Arc<Throttle>> {
        if matches!(job, Job::Extract) || task.kind != TaskKind::Table {
            return None;
        }
        let is_stormy = self.faults.is_active();
        let key = (task.table.clone(), matches!(job, Job::Register), is_stormy);
        let new = || Arc::new(Throttle::new(if is_stormy { RIVALS } else { 1 }));
        Some(self.throttles.lock().unwrap().entry(key).or_insert_with(new).clone())
    }

    /// Beside whatever merge is running.
    async fn maintain(self: Arc<Self>, table: usize) {
        while self.faults.is_active() {
            self.invoke(|_| self.jobs.maintain(table)).await;
            self.faults.pause(TICK * 4).await;
        }
    }

    /// An invocation may be killed at any point. Or it may run on past its lease, as a frozen process does.
    /// Returns whether it succeeded.
    pub async fn invoke<Work: Future<Output = Result<()>>>(&self, work: impl FnOnce(Budget) -> Work) -> bool {
        let budget = self.jobs.budget(self.faults.one_in(2));
        let is_killed = self.faults.is_active() && self.faults.one_in(8);
        let life = if is_killed { Duration::from_millis(self.faults.below(3_000)) } else { LEASE * 100 };
        timeout(life, self.watch(Box::pin(work(budget)))).await.is_ok_and(|outcome| outcome.is_some())
    }

    /// Returns the work's result if it succeeds. The runtime would pass over a panic in a spawned task.
    pub async fn watch<T>(&self, work: impl Future<Output = Result<T>>) -> Option<T> {
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        match outcome {
            Ok(Ok(result)) => return Some(result),
            Ok(Err(error)) if is_alarming(&error) => self.raise_alarm(error.for_operator()),
            Ok(Err(_)) => {}
            Err(_) => self.raise_alarm("a job panicked".to_owned()),
        }
        None
    }

    pub fn raise_alarm(&self, cause: String) {
        let mut alarms = self.alarms.lock().unwrap();
        if !alarms.contains(&cause) {
            self.faults.note(format!("alarm: {cause}"));
            alarms.push(cause);
        }
    }

    pub fn excuse_alarms(&self, cause: &str) {
        self.alarms.lock().unwrap().retain(|alarm| !alarm.contains(cause));
    }

    pub fn check_alarms(&self) -> Verdict {
        let alarms = self.alarms.lock().unwrap();
        ensure(alarms.is_empty(), || alarms.join("; "))
    }

    pub async fn damage_and_recover(&self, table: usize) {
        self.faults.note(format!("damage to t{table}"));
        self.lake.damage_state(&self.tables[table]);
        let recover = async {
            loop {
                let outcome = self.jobs.recover_state(table).await;
                match outcome {
                    Err(error) if error.kind() != ErrorKind::Stopped => {}
                    outcome => return outcome,
                }
            }
        };
        self.watch(recover).await;
    }
}
