//! The story of a database's table, whose transactions commit out of order.

use std::sync::Arc;
use std::time::Duration;

use tidemark_core::bookmark::Value;
use tidemark_core::state::Backfill;
use tidemark_core::{Error, Result};
use tidemark_jobs::control::{Command, execute};
use tidemark_jobs::extract::Goal;
use tidemark_jobs::{Budget, Limits};

use crate::audit::{self, Verdict, WRONG_ROWS, ensure};
use crate::database::Workload;
use crate::faults::{Faults, LEASE};
use crate::source::Server;
use crate::stack::{Fencing, Stack, Summary, TICK, in_virtual_time};

/// A table's entry, and whether it has a key, is updated and is deleted from.
const TABLES: [(&str, bool, bool, bool); 13] = [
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
    ("cursor: [version, id], partition_by: 'bucket(2, version)'", true, true, false),
    ("strategy: hash, write: history", true, true, true),
    ("cursor: version, retain: {raw: 0s, runs: 0s}", true, true, false),
];

#[derive(Clone)]
struct Story {
    stack: Arc<Stack>,
    server: Server,
    workload: Workload,
}

pub fn simulate(seed: u64, fencing: Fencing) -> Verdict<Summary> {
    let (entry, keyed, updates, deletes) = TABLES[seed as usize % TABLES.len()];
    let outcome = in_virtual_time(async {
        let faults = Faults::new(seed);
        let table = format!("{{{entry}, batch_rows: {}}}", [5, 12, 1_000][faults.below(3) as usize]);
        let limit = ["workers: 1", "workers: 3", "max_connections: 4"][faults.below(3) as usize];
        let source = format!("url: 'postgres://h/d', {limit}, schedule: rate(1 minute), tables: {{t: {table}}}");
        let limits = Limits { piece_rows: 3 + faults.below(20), compared_rows: 20, ..Limits::default() };
        let server = Server { database: Arc::default(), faults: faults.clone(), keyed };
        let stack = Stack::start(&faults, fencing, &source, limits, Some(Arc::new(server.clone())));
        Story { stack, server, workload: Workload { keyed, updates, deletes, descending: entry.contains("desc") } }
            .tell()
            .await
    });
    outcome.map_err(|failure| format!("{failure} ({entry}, keyed: {keyed})"))
}

impl Story {
    async fn tell(self) -> Verdict<Summary> {
        self.transact(self.stack.faults.below(20), Duration::from_millis(1)).await;
        let mut actors: Vec<_> = (0..3).map(|_| tokio::spawn(self.clone().write())).collect();
        let story = self.clone();
        actors.push(tokio::spawn(async move { story.stack.operate(|| story.give_an_order()).await }));
        let database = || self.server.database.lock().unwrap();
        let is_possible = |rows: &[_]| audit::nothing_doubled(rows, &database().history, self.workload.keyed);
        let (rows, batches) = self.stack.weather(actors, is_possible).await?;

        audit::are_equal(rows.clone(), database().rows())?;
        let extracted: u64 = batches.iter().map(|batch| batch.rows()).sum();
        let may_repeat = self.stack.has_operator || self.workload.updates;
        ensure(may_repeat || extracted == rows.len() as u64, || format!("{WRONG_ROWS}: {extracted} in the raw zone"))?;
        self.stack.summary(&batches)
    }

    async fn write(self) {
        while self.stack.faults.is_active() {
            self.stack.faults.pause(TICK * 2).await;
            let longest = if self.stack.faults.one_in(4) { LEASE * 2 } else { Duration::from_secs(2) };
            self.transact(1 + self.stack.faults.below(2), longest).await;
        }
    }

    async fn transact(&self, writes: u64, longest_pause: Duration) {
        let database = || self.server.database.lock().unwrap();
        let transaction = database().begin();
        for _ in 0..writes {
            database().write(transaction, self.workload, &self.stack.faults);
            self.stack.faults.pause(longest_pause).await;
        }
        database().end(transaction, !self.stack.faults.one_in(8));
    }

    async fn give_an_order(&self) -> Result<()> {
        let number =
            |limit: u64| Some(Value::Number((self.stack.faults.below(2 * limit) as i64 - limit as i64).to_string()));
        let command = match self.stack.faults.below(10) {
            0 => Command::Pause,
            1 => Command::Resume,
            2 => Command::Reset,
            3 => Command::Reload,
            4 => Command::Rewind(1 + self.stack.faults.below(12)),
            5 => Command::Backfill(Backfill { from: number(15), to: number(15) }),
            6 => return self.stack.damage_and_rebuild().await,
            choice => return self.verify(if choice == 7 { Goal::Repair } else { Goal::Verify }).await,
        };
        execute(&self.stack.context, self.stack.table(), &command).await.map(|_| ())
    }

    /// Nothing here makes a table drift, so whatever differs must be told to be on its way.
    async fn verify(&self, goal: Goal) -> Result<()> {
        let budget =
            Budget::new(&self.stack.context, None).with_lease_until(Some(self.stack.context.clock.now() + LEASE));
        let found = self.stack.extractor().run(goal, &budget).await?.comparison.unwrap();
        let unsought_deletes =
            if goal == Goal::Repair && self.stack.table().find_deletes.is_some() { found.extra } else { 0 };
        if found.drift() > unsought_deletes {
            Err(Error::stopped(format!("drift was found: {found:?}")))
        } else {
            Ok(())
        }
    }
}
