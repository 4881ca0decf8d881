//! Decides what a task for the extractor means: a run of one table, or a reading of its source's log.

use std::time::Duration;

use tidemark_core::definition::{Definition, Strategy};
use tidemark_core::ports::{Connector, Job, Task};
use tidemark_core::run::{Outcome, Run};
use tidemark_core::{Error, Result, TableId};

use super::capture::{Capture, needs_own_run};
use super::{Extractor, Goal};
use crate::lease::Claim;
use crate::{Budget, Context};

/// An invocation that only waits for Redshift is not worth paying for.
const UNLOAD_PAUSE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct Dispatcher<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    pub definition: &'a Definition,
}

pub struct Handled {
    /// That of the task's own table. It can fail though others that share the log have gone on.
    pub run: Result<Run>,
    pub log_bytes_retained: Option<u64>,
    /// The tables, or the log, that have more to do, each with how long to wait first.
    successors: Vec<(TableId, Duration)>,
}

impl Dispatcher<'_> {
    /// One run, which queues its own successors.
    pub async fn handle(self, task: &Task, budget: &Budget) -> Result<Handled> {
        let handled = self.run(&task.table, budget).await?;
        for (table, delay) in &handled.successors {
            self.context.continue_after(Job::Extract, &Task { hop: task.hop, ..Task::new(table) }, *delay).await?;
        }
        Ok(handled)
    }

    pub async fn run(self, id: &TableId, budget: &Budget) -> Result<Handled> {
        let Self { context, connector, definition } = self;
        let (log, captured) = (TableId::of_log(id.source()), definition.captured(id.source()));
        if *id != log || captured.is_empty() {
            let table = definition.table(id).ok_or_else(|| Error::stopped("it is not in the definition"))?;
            if table.strategy != Strategy::Cdc || needs_own_run(context, table, &Claim::read(context, id).await?.state)
            {
                let extracted = Extractor { context, connector, table }.run(Goal::Extract, budget).await?;
                let delay = if extracted.is_waiting { UNLOAD_PAUSE } else { Duration::ZERO };
                let successors = extracted.has_more.then(|| (id.clone(), delay)).into_iter().collect();
                return Ok(Handled { run: Ok(extracted.run), log_bytes_retained: None, successors });
            }
        }
        let mut reading = Capture { context, connector, tables: &captured, budget }.run(&log).await?;
        // Only the schedule starts the other tables' loads and comparisons.
        let mut successors = if *id == log { reading.left_out } else { Vec::new() };
        // One that a new column has sent back to a load.
        let is_partial = |run: &Result<Run>| run.as_ref().is_ok_and(|run| run.outcome == Outcome::Partial);
        successors
            .extend(reading.runs.iter().filter(|(_, run)| !reading.has_more && is_partial(run)).map(|it| it.0.clone()));
        successors.extend(reading.has_more.then_some(log));
        Ok(Handled {
            run: reading.runs.remove(id).unwrap_or_else(|| Err(Error::transient("its state changed as the run began"))),
            log_bytes_retained: reading.bytes_retained,
            successors: successors.into_iter().map(|table| (table, Duration::ZERO)).collect(),
        })
    }
}
