//! Decides what a task for the extractor means: a run of one table, one of its ranges, or a reading of its source's log.

use std::time::Duration;

use futures::future::BoxFuture;
use tidemark_core::definition::Definition;
use tidemark_core::ports::{Connector, Job, Task, TaskKind};
use tidemark_core::run::{Outcome, Run};
use tidemark_core::{Error, Result, TableId};
use tidemark_runtime::lease::Claim;
use tidemark_runtime::lock::AdvisoryLock;
use tidemark_runtime::read_ahead::Absent;
use tidemark_runtime::records::{CURATED, STATE};
use tidemark_runtime::{Budget, Context};

use super::log::{Capture, needs_own_run};
use super::query::{Extracted, Extractor};

#[derive(Clone, Copy)]
pub struct Dispatcher<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    pub definition: &'a Definition,
}

pub struct Handled {
    /// That of the task's own table. It can fail though others that share the log have gone on.
    pub run: Result<Run>,
    successors: Vec<(Task, Duration)>,
}

impl<'a> Dispatcher<'a> {
    /// One run, which queues its own successors.
    pub async fn handle(self, task: &Task, budget: &Budget) -> Result<Run> {
        let permit = self.take_permit(task, budget).await?;
        let handled = self.run(task, budget).await;
        if let Some(permit) = permit {
            permit.release().await;
        }
        let Handled { run, successors } = handled?;
        for (successor, delay) in successors {
            self.context.continue_after(Job::Extract, &Task { hop: task.hop, ..successor }, delay).await?;
        }
        run
    }

    /// For a source that limits how many runs read it at once. With none free, the task is queued again.
    async fn take_permit(self, task: &Task, budget: &Budget) -> Result<Option<AdvisoryLock<'a>>> {
        let source = task.table.source();
        let tables = &self.definition.tables;
        let permits =
            tables.iter().find(|table| table.id.source() == source).and_then(|table| table.connection.permits);
        let Some(permits) = permits else { return Ok(None) };
        for permit in 0..permits {
            let lock = AdvisoryLock::new(
                self.context,
                &TableId::own("seats", source),
                format!("seat#{permit:03}"),
                String::new(),
            );
            if let Some(lock) = lock.take(budget.latest_end()).await? {
                return Ok(Some(lock));
            }
        }
        self.context.continue_after(Job::Extract, task, Duration::from_secs(3) * (task.hop + 1).min(40)).await?;
        Err(Error::busy("the source has all the connections that it allows, so the run waits its turn"))
    }

    pub fn run<'f>(self, task: &'f Task, budget: &'f Budget) -> BoxFuture<'f, Result<Handled>>
    where
        Self: 'f,
    {
        Box::pin(async move {
            let Self { context, connector, definition } = self;
            let id = &task.table;
            let log = TableId::of_log(id.source());
            let captured = definition.captured(id.source());
            let capture = Capture { context, connector, tables: &captured, budget, is_frequent: false };
            if *id != log || captured.is_empty() {
                let table = definition.table(id).ok_or_else(|| Error::stopped("it is not in the definition"))?;
                let extractor = Extractor { context, connector, definition, table };
                let handled = |Extracted { run, successors, .. }| Handled { run: Ok(run), successors };
                if let TaskKind::Range(number) = task.kind {
                    return extractor.run_range(number, budget).await.map(handled);
                }
                if !table.strategy.reads_log() {
                    // The log's state shows whether a slot is left over.
                    let keys =
                        [(id, STATE), (id, CURATED), (&log, STATE)].map(|(table, key)| (table.clone(), key.to_owned()));
                    let context = &context.reading_ahead(keys.into(), Absent::Trust).await;
                    return Extractor { context, ..extractor }.run(budget).await.map(handled);
                }
                if needs_own_run(context, table, &Claim::read(context, id).await?.state) {
                    let outcome = extractor.run(budget).await;
                    if table.connection.has_slot() {
                        // Its failure is in the log's own history.
                        let _ = capture.confirm(&log).await;
                    }
                    return outcome.map(handled);
                }
            }
            let mut outcome = capture.run(&log).await?;
            // Only the schedule starts the other tables' loads and comparisons.
            let mut successors = if *id == log { outcome.left_out } else { Vec::new() };
            // Those that are in doubt.
            let is_partial = |run: &Result<Run>| run.as_ref().is_ok_and(|run| run.outcome == Outcome::Partial);
            successors.extend(
                outcome.runs.iter().filter(|(_, run)| !outcome.has_more && is_partial(run)).map(|it| it.0.clone()),
            );
            successors.extend(outcome.has_more.then_some(log));
            let run = outcome.runs.remove(id);
            let run = run.unwrap_or_else(|| Err(Error::transient("its state changed as the run began")));
            Ok(Handled { run, successors: successors.iter().map(|table| (Task::new(table), Duration::ZERO)).collect() })
        })
    }
}
