//! Turns dropped files, and the records of streams, into batches.
//!
//! An event only names a file. What is loaded is decided by the file as it is now and by the table's *ledger*, which
//! changes in the same commit as the batch. So events can be doubled, reordered or lost.

mod checkup;
mod control;
mod delivery;
mod files;
mod gather;
mod ledger;
mod load;
mod partitions;
pub mod quarantine;
mod stream;

use std::time::Duration;

pub(crate) use checkup::check;
pub(crate) use control::{check_ledger, ledger_keys, obey};
pub use stream::deliver_records;
use tidemark_core::definition::{Definition, Engine, Feed, Table};
use tidemark_core::ports::{Job, Look, Task};
use tidemark_core::run::{Action, Run};
use tidemark_core::{Error, ErrorKind, Result};
use tidemark_formats::is_data_file;

use crate::lease::when_free;
use crate::running::Running;
use crate::{Budget, Context};

/// So that a task stays far below the size of an SQS message.
const NAMES_IN_A_TASK: usize = 200;

/// Most runs that events start are over by then.
const LEASE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Ingester<'a> {
    pub context: &'a Context,
    pub table: &'a Table,
}

impl<'a> Ingester<'a> {
    /// One run, which queues whatever it leaves undone. Returns none if the table was busy, and all was queued again.
    pub async fn handle(self, look: Look, hop: u32, budget: &Budget) -> Result<Option<Run>> {
        let (run, next, delay) = match when_free(LEASE_PATIENCE, || self.run(&look, budget)).await {
            Ok((run, next)) => (Some(run), next, Duration::ZERO),
            Err(error) if error.kind() == ErrorKind::Busy => {
                (None, Some(look), Duration::from_secs(5) * (hop + 1).min(60))
            }
            Err(error) => return Err(error),
        };
        let looks = match next {
            Some(Look::Files(names)) => {
                names.chunks(NAMES_IN_A_TASK).map(|names| Look::Files(names.to_vec())).collect()
            }
            other => Vec::from_iter(other),
        };
        for look in looks {
            let task = Task { hop, look: Some(look), ..Task::new(&self.table.id) };
            self.context.continue_after(Job::Process, &task, delay).await?;
        }
        Ok(run)
    }

    /// One run, and what the next should look for if this has left work.
    pub async fn run(self, look: &Look, budget: &Budget) -> Result<(Run, Option<Look>)> {
        let action = if matches!(look, Look::Files(_)) { Action::Arrival } else { Action::Sweep };
        let mut running = Running::start(self.context, &self.table.id, action, budget).await?;
        let Running { claim, run, draft, .. } = &mut running;
        let work = budget.job(files::work(self, look, &claim.state, budget, run, draft)).await;
        running.finish(work.and_then(|work| work.ok_or_else(too_slow))).await
    }

    fn feed(self) -> Result<&'a Feed> {
        self.table.feed.as_ref().ok_or_else(|| Error::stopped("the table is fed neither by files nor by a stream"))
    }
}

fn too_slow() -> Error {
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
            table.feed.as_ref().is_some_and(|feed| takes(feed, name)) || partitions::is_awaited_marker(table, name)
        })?;
        Some((table, name.to_owned()))
    };
    definition.tables.iter().filter_map(claim).collect()
}

fn takes(feed: &Feed, name: &str) -> bool {
    feed.pattern.matches(name) && is_data_file(name)
}
