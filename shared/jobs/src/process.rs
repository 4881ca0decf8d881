//! The zone processor: applies committed batches, in order, to the curated table.
//!
//! An event only says that there may be work. What is applied is decided by the state store and by the table's own
//! checkpoint, so events can be doubled, reordered or lost, and two processors can run at once.

use tidemark_core::ports::{Job, Task};
use tidemark_core::state::{CuratedState, TableState};
use tidemark_core::{Error, ErrorKind, Result, TableId};
use tidemark_lake::curated::Version;

use crate::lease::Claim;
use crate::records::CURATED;
use crate::{Budget, Context, manifest};

/// Conflicts in a row, without anyone applying the batch, before the job gives way.
const MOST_CONFLICTS: u32 = 8;

/// How far a curated table has got, once it is known to be the one that the state describes.
pub struct Standing {
    pub version: Option<Version>,
    pub state: TableState,
    /// The batch to apply next. It may not exist yet.
    pub next: u64,
}

impl Standing {
    pub fn batches_waiting(&self) -> u64 {
        (self.state.sequence + 1).saturating_sub(self.next)
    }

    /// Each thing is read before the one that can be ahead of it, so that a job at work meanwhile raises no alarm.
    pub async fn read(context: &Context, table: &TableId) -> Result<Self> {
        let seen = context.records(table).curated().await?;
        let version = context.curated(table).load().await?;
        Self::of(context, table, &seen, version).await
    }

    async fn of(context: &Context, table: &TableId, seen: &CuratedState, version: Option<Version>) -> Result<Self> {
        let state = Claim::read(context, table).await?.state;
        let stop = |cause: &str| {
            let remedy = format!("Undo that, or run `tidemark bookmark reset {table} --reload` to load it again.");
            Err(Error::stopped(format!("the curated table {cause}")).remedy(remedy))
        };
        // A reload that has not reached the table yet starts it anew, whatever has become of it.
        let base = state.progress.base_sequence.max(1);
        let had_base = seen.sequence >= base;
        let next = match version.as_ref().map(|version| (version, &version.checkpoint)) {
            None if had_base => return stop("has been dropped"),
            None => base,
            Some((version, _)) if had_base && seen.table_uuid != Some(version.uuid()) => {
                return stop("has been replaced by another");
            }
            Some((_, applied)) if had_base && applied.sequence < seen.sequence => {
                return stop("has been set back to older metadata");
            }
            Some((_, applied)) if applied.sequence > state.sequence => {
                return Err(manifest::behind_the_lake(context, table));
            }
            Some((_, applied)) if applied.sequence < base => base,
            Some((version, _)) if version.is_rolled_back() => return stop("has been rolled back"),
            Some((_, applied)) if applied.batch_id != context.records(table).batch(applied.sequence).await?.id => {
                return stop("holds batches that the state does not know");
            }
            Some((_, applied)) => applied.sequence + 1,
        };
        Ok(Self { version, state, next })
    }
}

/// Applies what there is time for, and queues what follows from that.
pub async fn handle(context: &Context, task: &Task, budget: &Budget) -> Result<u64> {
    let waiting = apply_batches(context, &task.table, budget).await?;
    if waiting > 0 {
        context.continue_later(Job::Process, task).await?;
    }
    context.queue.send(Job::Register, &Task::new(&task.table)).await?;
    Ok(waiting)
}

/// Returns how many batches are still waiting.
pub async fn apply_batches(context: &Context, table: &TableId, budget: &Budget) -> Result<u64> {
    let records = context.records(table);
    let recorded = records.curated().await?;
    let mut seen = CuratedState { error: None, ..recorded.clone() };
    let outcome = budget.job(apply(context, table, budget, &mut seen)).await.and_then(|waiting| {
        waiting.ok_or_else(|| {
            Error::stopped("applying a batch takes longer than one invocation")
                .remedy("Raise the stack's TimeoutSeconds or MemoryMb.")
        })
    });
    seen.error = outcome.as_ref().err().filter(|error| error.kind() != ErrorKind::Transient).map(Error::for_operator);
    if seen != recorded {
        records.overwrite(CURATED, &seen).await?;
    }
    outcome
}

async fn apply(context: &Context, table: &TableId, budget: &Budget, seen: &mut CuratedState) -> Result<u64> {
    let curated = context.curated(table);
    let mut version = curated.load().await?;
    let (mut conflicts, mut last_tried) = (0, None);
    loop {
        let standing = Standing::of(context, table, seen, version).await?;
        if let Some(version) = &standing.version {
            (seen.table_uuid, seen.sequence) = (Some(version.uuid()), version.checkpoint.sequence);
        }
        if standing.batches_waiting() == 0 || (last_tried.is_some() && budget.is_half_spent()) {
            return Ok(standing.batches_waiting());
        }
        conflicts = if last_tried.replace(standing.next) == Some(standing.next) { conflicts + 1 } else { 0 };
        if conflicts == MOST_CONFLICTS {
            return Err(Error::transient("another engine keeps committing to the curated table first"));
        }
        let batch = context.records(table).batch(standing.next).await?;
        manifest::ensure_published(context, table, batch.sequence).await?;
        let won;
        (version, won) = curated.apply(standing.version.as_ref(), &batch).await?;
        if won {
            tracing::info!(%table, batch = batch.sequence, rows = batch.rows(), "applied");
        }
    }
}
