//! The zone processor: applies committed batches, in order, to the curated table.
//!
//! An event only says that there may be work. What is applied is decided by the state store and by the table's own
//! checkpoint, so events can be doubled, reordered or lost, and two processors can run at once.

use std::time::Duration;

use arrow_schema::SchemaRef;
use futures::FutureExt;
use tidemark_core::batch::{Batch, RawFile};
use tidemark_core::definition::{Keeps, Table};
use tidemark_core::ports::{Expression, Expressions, Job, Task};
use tidemark_core::pulse::Failures;
use tidemark_core::schema::ColumnType;
use tidemark_core::state::{CuratedState, TableState};
use tidemark_core::{Error, ErrorKind, Result, TableId};
use tidemark_lake::curated::{Order, Version};

use crate::lease::Claim;
use crate::records::CURATED;
use crate::running::report_failure;
use crate::{Budget, Context, announce, athena, maintain, manifest};

/// Conflicts in a row, without anyone applying the batch, before the job gives way.
const MOST_CONFLICTS: u32 = 8;

/// How far a curated table has got, once it is known to be the one that the state describes.
pub struct Standing {
    pub version: Option<Version>,
    pub state: TableState,
    /// The batch to apply next. It may not exist yet.
    pub next: u64,
    /// Whether that is the first of a rebuild.
    pub starts_rebuild: bool,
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
        let verdicts = &state.progress.verdicts;
        let rebuilt_by = version.as_ref().map_or(0, |version| version.checkpoint.rebuilt_by);
        if verdicts.rebuilt_by > rebuilt_by.max(seen.rebuilt_by) {
            return Ok(Self { next: verdicts.rebuilt_from, starts_rebuild: true, version, state });
        }
        // A rebuild starts the count again.
        let had_base = seen.sequence >= base && seen.rebuilt_by >= rebuilt_by;
        // A table that keeps its past takes every batch, unless one is in its way.
        let goes_on = |version: &Version| {
            let is_stuck = seen.error.is_some() && base > version.checkpoint.hidden_until;
            version.checkpoint.recipe.keeps != Keeps::Current && !is_stuck && !version.is_rolled_back()
        };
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
            Some((version, applied)) if applied.sequence < base && !goes_on(version) => base,
            Some((version, _)) if version.is_rolled_back() => return stop("has been rolled back"),
            Some((_, applied)) if applied.batch_id != context.records(table).batch(applied.sequence).await?.id => {
                return stop("holds batches that the state does not know");
            }
            Some((_, applied)) => applied.sequence + 1,
        };
        Ok(Self { version, state, next, starts_rebuild: false })
    }
}

/// Applies what there is time for, and queues what follows from that.
pub async fn handle(context: &Context, table: &Table, task: &Task, budget: &Budget) -> Result<u64> {
    let waiting = apply_batches(context, table, budget).await?;
    if waiting > 0 {
        let pause = table.scaling.athena_above.map_or(Duration::ZERO, |_| athena::PATIENCE);
        context.continue_after(Job::Process, task, pause).await?;
    }
    context.queue.send(Job::Register, &Task::new(&task.table)).await?;
    Ok(waiting)
}

/// Returns how many batches are still waiting.
pub async fn apply_batches(context: &Context, table: &Table, budget: &Budget) -> Result<u64> {
    let records = context.records(&table.id);
    let recorded = records.curated().await?;
    let mut seen = recorded.clone();
    let outcome = budget.job(apply(context, table, budget, &mut seen).boxed()).await.and_then(|waiting| {
        waiting.ok_or_else(|| {
            Error::stopped("applying a batch takes longer than one invocation")
                .remedy("Raise the stack's TimeoutSeconds or MemoryMb.")
        })
    });
    let failure = outcome.as_ref().err().filter(|error| error.kind() != ErrorKind::Transient);
    seen.error = failure.map(Error::for_operator);
    seen.failures =
        outcome.as_ref().map_or_else(|_| seen.failures.and_one_at(context.clock.now()), |_| Failures::default());
    if let Err(error) = &outcome {
        report_failure(context, &table.id, &context.run_id, error, seen.failures.count);
    }
    if let Some(error) = failure.filter(|_| seen.error != recorded.error) {
        // The state must show the cause even if this cannot be sent.
        let _ = announce::alert(context, &table.id, &error.to_string()).await;
    }
    if seen != recorded {
        records.overwrite(CURATED, &seen).await?;
    }
    outcome
}

async fn apply(context: &Context, table: &Table, budget: &Budget, seen: &mut CuratedState) -> Result<u64> {
    let curated = context.curated(&table.id);
    let records = context.records(&table.id);
    let mut version = curated.load().await?;
    let mut conflicts = 0;
    let mut last_tried = None;
    let mut may_tend = true;
    loop {
        let standing = Standing::of(context, &table.id, seen, version).await?;
        if let Some(version) = standing.version.as_ref().filter(|_| !standing.starts_rebuild) {
            // Before anything is built on a commit, so that a crash cannot lose its event.
            if seen.announced != version.checkpoint.receipt.id {
                announce::commit(context, table, version, &records.batch(version.checkpoint.sequence).await?).await?;
            }
            let checkpoint = &version.checkpoint;
            seen.table_uuid = Some(version.uuid());
            seen.sequence = checkpoint.sequence;
            seen.rebuilt_by = checkpoint.rebuilt_by;
            seen.announced = checkpoint.receipt.id.clone();
            seen.visible = if checkpoint.staged { seen.visible } else { checkpoint.sequence };
        }
        if let Some(current) = &standing.version
            && let Some(delegation) = &current.checkpoint.delegation
        {
            let Some(has_succeeded) = athena::outcome(context, table, delegation, budget).await? else {
                return Ok(standing.batches_waiting().max(1));
            };
            (version, may_tend) =
                curated.end_delegation(current, &records.batch(delegation.batch).await?, has_succeeded).await?;
            continue;
        }
        if let Some(current) = standing.version.as_ref().filter(|_| may_tend && !standing.starts_rebuild)
            && !budget.is_half_spent()
            && maintain::if_due(context, table, current, budget, seen).await
        {
            version = curated.load().await?;
            may_tend = false;
            continue;
        }
        if let Some(version) = standing.version.as_ref().filter(|_| standing.batches_waiting() == 0)
            && !standing.state.progress.is_loading()
        {
            version.check_recipe(&table.curation.recipe, &table.id)?;
        }
        if standing.batches_waiting() == 0 || (last_tried.is_some() && budget.is_half_spent()) {
            return Ok(standing.batches_waiting());
        }
        conflicts = if last_tried.replace(standing.next) == Some(standing.next) { conflicts + 1 } else { 0 };
        if conflicts == MOST_CONFLICTS {
            return Err(Error::transient("another engine keeps committing to the curated table first"));
        }
        let batch = records.batch(standing.next).await?;
        manifest::ensure_published(context, &table.id, batch.sequence).await?;
        let order = Order {
            batch: &batch,
            curation: &table.curation,
            engine: context.expressions.as_deref().unwrap_or(&NoEngine),
            verdicts: &standing.state.progress.verdicts,
            latest: &standing.state.progress.schema,
            last_batch: standing.state.sequence,
            earlier: &earlier_files(context, table, &batch).await?,
        };
        if let Some(current) = &standing.version
            && athena::is_to_merge(context, table, current, &order)?
        {
            (version, _) = curated.delegate(current, &batch).await?;
            continue;
        }
        (version, may_tend) = curated.apply(standing.version.as_ref(), &order).await?;
        if may_tend {
            seen.error = None;
        }
    }
}

async fn earlier_files(context: &Context, table: &Table, batch: &Batch) -> Result<Vec<RawFile>> {
    let mut files = Vec::new();
    if table.curation.recipe.keeps != Keeps::Current && batch.replacement.is_some_and(|replacement| replacement.last) {
        for sequence in batch.progress.base_sequence..batch.sequence {
            files.extend(context.records(&table.id).batch(sequence).await?.files);
        }
    }
    Ok(files)
}

struct NoEngine;

impl Expressions for NoEngine {
    fn compile(&self, _: &str, _: &SchemaRef, _: Option<&ColumnType>) -> Result<Box<dyn Expression>> {
        Err(Error::stopped("this program has no engine for expressions"))
    }

    fn names_in(&self, _: &str) -> Vec<String> {
        Vec::new()
    }
}
