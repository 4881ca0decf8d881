//! The story of a database's tables, whose transactions commit out of order and whose columns change.

use std::sync::Arc;

use tidemark_core::ports::Clock;
use tokio::task::JoinHandle;

use crate::audit;
use crate::cloud::{Catalogs, Fencing};
use crate::coverage::Case;
use crate::database::{Application, CHANGE_BYTES, Driver, LOG_GAP, Server, table};
use crate::faults::Faults;
use crate::operator::Operator;
use crate::product::{Limits, View};
use crate::replica::{self, Replica};
use crate::scenario::{self, Kind, ROUND};
use crate::stack::Stack;
use crate::verdict::{Verdict, ensure};
use crate::weather::{Outcome, Summary, Weather, in_virtual_time, summary};

struct Story {
    kinds: &'static [Kind],
    stack: Arc<Stack>,
    server: Server,
    operator: Arc<Operator>,
    has_operator: bool,
    hold_log: u64,
}

/// Commands and `hold_log` make a table be read again, which would hide a lost row, so half the seeds have neither.
pub fn has_operator(seed: u64) -> bool {
    seed / ROUND % 2 == 1
}

pub fn simulate(seed: u64, fencing: Fencing, catalogs: Catalogs) -> Verdict<Summary> {
    in_virtual_time(async {
        let faults = Faults::new(seed);
        let kinds = scenario::tables(seed);
        let has_operator = has_operator(seed);
        let hold_log = if has_operator && !faults.one_in(4) { 5 * CHANGE_BYTES } else { 1_000_000 * CHANGE_BYTES };
        let source = source(kinds, hold_log, &faults);
        let limits =
            Limits { split_rows: 3 + faults.below(20), keyless_part_factor: 2, compared_rows: 20, ..Limits::default() };
        let server = Server::new(kinds, &faults);
        let stack = Stack::start(&faults, fencing, catalogs, &source, limits, Some(Arc::new(Driver::new(&server))));
        let operator = Operator::new(&stack, &server, kinds);
        let outcome = Story { kinds, stack: stack.clone(), server, operator, has_operator, hold_log }.tell().await;
        let Err(failure) = outcome else { return outcome };
        let keyed: Vec<bool> = kinds.iter().map(|kind| kind.keyed).collect();
        let mut report = format!("{failure}\n  {source}, keyed: {keyed:?}\n  {}", faults.journal());
        for table in &stack.tables {
            report += &stack.lake.describe_end(table).await;
        }
        Err(report)
    })
}

fn source(kinds: &[Kind], hold_log: u64, faults: &Faults) -> String {
    let entry = |(index, kind): (usize, &Kind)| {
        // A transaction is cut only where a batch fills up.
        let sizes = if kind.is_logged() { [4, 7, 1_000] } else { [5, 12, 1_000] };
        format!("{}: {{{}, batch_rows: {}}}", table::name(index), kind.entry, sizes[faults.below(3) as usize])
    };
    let tables = kinds.iter().enumerate().map(entry).collect::<Vec<_>>().join(", ");
    let limit = ["workers: 1", "workers: 3", "max_connections: 4"][faults.below(3) as usize];
    let hold_log = format!("hold_log: {} kB", hold_log / 1_000);
    format!("url: 'postgres://h/d', {limit}, {hold_log}, schedule: rate(1 minute), tables: {{{tables}}}")
}

impl Story {
    async fn tell(self) -> Verdict<Summary> {
        let mut weather = Weather::new(&self.stack, |table, view: &View| {
            audit::nothing_doubled(view, &self.server.database().tables[table].history, self.kinds[table].keyed)
        });
        weather.storm(self.start_actors().await).await?;
        self.check_log_retained(self.hold_log)?;
        self.operator.resume_what_waits().await;
        weather.calm().await?;
        let is_mending = self.operator.mend_what_recovery_left().await;
        if is_mending {
            weather.calm().await?;
        }
        let outcomes =
            weather.end(|table, view| replica::has_caught_up(&self.server.database().tables[table], view)).await?;
        let summary = self.judge(&outcomes)?;
        self.stack.check_alarms()?;
        self.check_runs().await?;
        self.check_log_retained(0)?;
        Ok(summary)
    }

    async fn start_actors(&self) -> Vec<JoinHandle<()>> {
        let application = Application::new(&self.server);
        application.fill().await;
        let mut actors: Vec<_> = (0..3).map(|_| tokio::spawn(application.clone().write())).collect();
        for (table, alteration) in application.plan_alterations() {
            actors.push(tokio::spawn(application.clone().alter(table, alteration)));
        }
        if self.has_operator {
            actors.extend((0..self.kinds.len()).map(|table| tokio::spawn(self.operator.clone().operate(table))));
        }
        actors
    }

    fn check_log_retained(&self, most_bytes: u64) -> Verdict {
        let bytes = self.server.database().wal.bytes_retained();
        // Each reading since has added a byte to the log, after the last one judged it.
        ensure(bytes < most_bytes + CHANGE_BYTES, || format!("the slot keeps {bytes} bytes of the log"))
    }

    /// A reading of the log reports its tables' errors only in their runs.
    async fn check_runs(&self) -> Verdict {
        for (index, table) in self.stack.tables.iter().enumerate() {
            let has_lost_log = self.stack.lake.has_a_run_that_says(table, LOG_GAP);
            let is_excused = self.operator.record(index).was_damaged;
            ensure(!has_lost_log || is_excused, || format!("{table}: the slot discarded what the table needed"))?;
            if let Some(error) = self.stack.lake.last_error(table).await {
                return Err(format!("{table}: the last run failed: {error}"));
            }
        }
        Ok(())
    }

    fn judge(&self, outcomes: &[Outcome]) -> Verdict<Summary> {
        let database = self.server.database();
        let mut coverage = database.coverage.clone();
        for (index, outcome) in outcomes.iter().enumerate() {
            let commands = self.has_operator.then(|| self.operator.record(index));
            let replica = Replica { source: &database.tables[index], outcome, commands };
            replica.check().map_err(|failure| format!("{}: {failure}", self.stack.tables[index]))?;
            coverage.extend(replica.coverage(self.stack.faults.now().timestamp()));
        }
        let polled = self.kinds.iter().zip(outcomes).filter(|(kind, it)| !kind.is_logged() && it.loads.len() > 1);
        coverage.extend((polled.count() > 1).then_some(Case::PolledPair));
        Ok(summary(&self.stack, outcomes, coverage))
    }
}
