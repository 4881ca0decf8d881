//! Turns dropped files into batches.
//!
//! An event only names a file. What is loaded is decided by the file as it is now and by the table's *ledger*, which
//! changes in the same commit as the batch. So events can be doubled, reordered or lost.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::BoxFuture;
use tidemark_core::definition::{Definition, Engine, Table};
use tidemark_core::policy::Reader;
use tidemark_core::ports::{FileSearch, Job, Task, TaskKind};
use tidemark_core::run::{Action, Outcome, Run};
use tidemark_core::{Error, ErrorKind, Result};
use tidemark_runtime::lease::when_free;
use tidemark_runtime::{Budget, Context};

use crate::read::files::gather::takes;
use crate::read::files::partitions::is_awaited_marker;
use crate::read::files::scan::read_files;
use crate::read::stream::read_records;
use crate::run::begin::OpenRun;
use crate::run::ingest::delivery::Delivery;

/// So that a task stays far below the size of an SQS message.
const NAMES_IN_A_TASK: usize = 200;

/// Most runs that events start are over by then.
const LEASE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Ingester<'a> {
    pub context: &'a Context,
    pub table: &'a Table,
}

impl Ingester<'_> {
    /// One run, which queues whatever it leaves undone. Returns none if the table was busy, and all was queued again.
    pub async fn handle(self, search: FileSearch, hop: u32, budget: &Budget) -> Result<Option<Run>> {
        let (run, next, delay) = match when_free(LEASE_PATIENCE, || self.run(&search, budget)).await {
            Ok((run, next)) => (Some(run), next, Duration::ZERO),
            Err(error) if error.kind() == ErrorKind::Busy => {
                (None, Some(search), Duration::from_secs(5) * (hop + 1).min(60))
            }
            Err(error) => return Err(error),
        };
        let searches = match next {
            Some(FileSearch::Files(names)) => {
                names.chunks(NAMES_IN_A_TASK).map(|names| FileSearch::Files(names.to_vec())).collect()
            }
            other => Vec::from_iter(other),
        };
        for search in searches {
            let task = Task { hop, ..Task::of_kind(&self.table.id, TaskKind::Files(search)) };
            self.context.continue_after(Job::Process, &task, delay).await?;
        }
        Ok(run)
    }

    /// One run, and what the next should look for if this has left work. For a stream, it loads the table's backlog.
    pub fn run<'f>(self, search: &'f FileSearch, budget: &'f Budget) -> BoxFuture<'f, Result<(Run, Option<FileSearch>)>>
    where
        Self: 'f,
    {
        Box::pin(async move {
            let action = if matches!(search, FileSearch::Files(_)) { Action::Arrival } else { Action::Sweep };
            let mut open = OpenRun::begin(self.context, self.table, action, budget).await?;
            let mut next = None;
            let reading = async {
                let mut delivery = Delivery::begin(self.context, self.table, open.parts()).await?;
                if self.table.strategy.reader() == Reader::Stream {
                    return read_records(delivery, &[], &mut BTreeSet::new()).await;
                }
                next = read_files(&mut delivery, search, budget).await?;
                delivery.conclude().await
            };
            let outcome = budget.job(reading).await.and_then(|outcome| outcome.ok_or_else(nothing_fits));
            let run = Box::pin(open.seal(outcome)).await?;
            let next = next.or((run.outcome == Outcome::Partial).then_some(FileSearch::Sweep));
            Ok((run, next))
        })
    }
}

pub fn nothing_fits() -> Error {
    Error::stopped("no part of the work fits in one invocation")
        .remedy("Raise the stack's TimeoutSeconds, or upload large files uncompressed.")
}

/// The tables that an object in S3 belongs to, each with its name for the object.
pub fn tables_of_object<'a>(
    definition: &'a Definition,
    own_bucket: &str,
    bucket: &str,
    key: &str,
) -> Vec<(&'a Table, String)> {
    let claim = |table: &'a Table| {
        let Engine::Files(location) = &table.connection.engine else { return None };
        let (_, prefix) = location.on_stack(own_bucket).ok().filter(|(theirs, _)| *theirs == bucket)?;
        let name = key.strip_prefix(&prefix).filter(|name| {
            table.ingest.as_ref().is_some_and(|spec| takes(spec, name)) || is_awaited_marker(table, name)
        })?;
        Some((table, name.to_owned()))
    };
    definition.tables.iter().filter_map(claim).collect()
}
