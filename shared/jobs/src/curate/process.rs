//! The zone processor: applies committed batches, in order, to the curated table.
//!
//! An event only says that there may be work. What is applied is decided by the state store and by the table's own
//! checkpoint, so events can be doubled, reordered or lost, and two processors can run at once.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use arrow_schema::SchemaRef;
use futures::FutureExt;
use futures::future::BoxFuture;
use tidemark_core::batch::{Batch, RawFile};
use tidemark_core::definition::Table;
use tidemark_core::health::Failures;
use tidemark_core::ports::{Expect, Expression, Expressions, Job, Task};
use tidemark_core::schema::ColumnType;
use tidemark_core::state::CuratedState;
use tidemark_core::{Error, ErrorKind, Result};
use tidemark_lake::curated::{ApplyRequest, Curated, Delegation, Version};
use tidemark_runtime::lease::when_free;
use tidemark_runtime::read_ahead::Absent;
use tidemark_runtime::records::{BATCHES, CURATED, RECEIPTS, RUNS, STATE, numbered, record};
use tidemark_runtime::{Budget, Context, manifest};

use super::merge::{Attempt, Merge, too_slow};
use super::migration::{self, Migration};
use super::position::ApplyPosition;
use super::rebuild::rebuild_in_place_of_restore;
use super::{announce, athena, joining, maintain};
use crate::run::adoption::check_not_adopted;
use crate::run::curated::CuratedTables;
use crate::run::leased::report_failure;
use crate::run::transition::advised;

/// Conflicts in a row, without anyone applying the batch, before the job gives way.
const MOST_CONFLICTS: u32 = 8;
/// A reading of the log for another table takes this one's lease too, for a moment.
const LEASE_PATIENCE: Duration = Duration::from_secs(3);

/// Applies what there is time for, and queues what follows from that.
/// `published` is the batch whose manifest fired the event, if one did.
pub async fn handle(
    context: &Context,
    table: &Table,
    task: &Task,
    published: Option<u64>,
    budget: &Budget,
) -> Result<u64> {
    let Remaining { batches: waiting, has_files_to_compact } = process(context, table, published, budget).await?;
    if waiting > 0 || has_files_to_compact {
        let pause = table.scaling.athena_above.map_or(Duration::ZERO, |_| athena::PATIENCE);
        context.continue_after(Job::Process, task, pause).await?;
    }
    context.queue.send(Job::Register, &Task::new(&task.table)).await?;
    Ok(waiting)
}

/// Returns how many batches are still waiting.
pub async fn apply_batches(context: &Context, table: &Table, budget: &Budget) -> Result<u64> {
    process(context, table, None, budget).await.map(|remaining| remaining.batches)
}

/// What is left for a later invocation.
#[derive(Default)]
struct Remaining {
    batches: u64,
    has_files_to_compact: bool,
}

impl Remaining {
    fn batches(batches: u64) -> Self {
        Self { batches, ..Self::default() }
    }
}

/// Applies batches, and stores how that went.
fn process<'f>(
    context: &'f Context,
    table: &'f Table,
    published: Option<u64>,
    budget: &'f Budget,
) -> BoxFuture<'f, Result<Remaining>> {
    Box::pin(async move {
        let records = context.records(&table.id);
        let ahead = context
            .reading_ahead([CURATED, STATE].map(|key| (table.id.clone(), key.to_owned())).into(), Absent::Trust)
            .await;
        let mut recorded = ahead.records(&table.id).curated().await?;
        // Only a guess at the run of the batch that is due.
        let last_run = ahead.records(&table.id).state().await.ok().flatten().map_or(0, |state| state.epoch);
        let mut seen = recorded.clone();
        let known_error = recorded.error.clone();
        let outcome = budget
            .job(apply(context, table, published, budget, last_run, &mut seen, &mut recorded).boxed())
            .await
            .and_then(|remaining| remaining.ok_or_else(too_slow));
        let outcome = advised(context, table, outcome).await;
        let failure = outcome.as_ref().err().filter(|error| error.kind() != ErrorKind::Transient);
        seen.error = failure.map(Error::for_operator);
        seen.failures =
            outcome.as_ref().map_or_else(|_| seen.failures.and_one_at(context.clock.now()), |_| Failures::default());
        if let Err(error) = &outcome {
            report_failure(context, &table.id, &context.run_id, error, seen.failures.count);
        }
        if let Some(error) = failure.filter(|_| seen.error != known_error) {
            // The state must show the cause even if this cannot be sent.
            let _ = announce::alert(context, &table.id, &error.to_string()).await;
        }
        if seen != recorded {
            records.overwrite(CURATED, &seen).await?;
        }
        outcome
    })
}

async fn apply(
    context: &Context,
    table: &Table,
    published: Option<u64>,
    budget: &Budget,
    last_run: u64,
    seen: &mut CuratedState,
    recorded: &mut CuratedState,
) -> Result<Remaining> {
    check_not_adopted(context, table).await?;
    let curated = &context.curated(table);
    let mut version = curated.load().await?;
    let applied = version.as_ref().map_or(0, |version| version.checkpoint.sequence);
    let keys = [STATE.to_owned(), numbered(BATCHES, applied), numbered(BATCHES, applied + 1), numbered(RUNS, last_run)];
    let context = &context.reading_ahead(keys.map(|key| (table.id.clone(), key)).into(), Absent::ReadAgain).await;
    let progress = Progress { may_maintain: true, may_join: true, ..Progress::default() };
    let mut processor = Processor { context, table, published, budget, curated, seen, recorded, progress };
    loop {
        let position = ApplyPosition::of(context, table, processor.seen, version).await?;
        match processor.step(&position).boxed().await? {
            Continue(next) => version = next,
            Break(remaining) => return Ok(remaining),
        }
    }
}

/// The table as a step has left it, or the end of this invocation's work.
type Next = ControlFlow<Remaining, Option<Version>>;

struct Processor<'a> {
    context: &'a Context,
    table: &'a Table,
    published: Option<u64>,
    budget: &'a Budget,
    curated: &'a Curated,
    seen: &'a mut CuratedState,
    /// The last of `seen` that has been stored.
    recorded: &'a mut CuratedState,
    progress: Progress,
}

/// What one step passes on to the next.
#[derive(Default)]
struct Progress {
    conflicts: u32,
    last_tried: Option<u64>,
    may_maintain: bool,
    may_join: bool,
    has_delegated: bool,
    has_worked: bool,
}

impl Processor<'_> {
    /// Does the first thing that is due: a move, the end of Athena's merge, maintenance, or the next batches.
    async fn step(&mut self, position: &ApplyPosition) -> Result<Next> {
        let Self { context, table, budget, curated, .. } = *self;
        if position.must_move {
            return Ok(match when_free(LEASE_PATIENCE, || migration::begin(context, table)).await? {
                // The scheduler's sweep starts a reload that is due.
                Migration::FromSource => Break(Remaining::default()),
                Migration::FromRawZone => Continue(curated.load().await?),
            });
        }
        if let Some(version) = position.version.as_ref().filter(|_| !position.starts_rebuild) {
            // Before anything is built on a commit, so that a crash cannot lose its event.
            let unannounced = match self.seen.announced == version.checkpoint.receipt.id {
                true => None,
                false => Some(context.records(&table.id).batch(version.checkpoint.sequence).await?),
            };
            self.record_commit(version, unannounced.as_ref()).await?;
        }
        if let Some(current) = &position.version
            && let Some(delegation) = &current.checkpoint.delegation
        {
            return self.await_athena(position, current, delegation).await;
        }
        // A compaction would give an unfinished merge new files to search, and take its time.
        let unfinished =
            self.seen.long_merges.unfinished.filter(|last| (position.next..=position.state.sequence).contains(last));
        let has_time = self.progress.may_maintain
            && unfinished.is_none()
            && !position.awaits_restore()
            && !position.starts_rebuild
            && !budget.is_half_spent();
        if let Some(current) = position.version.as_ref().filter(|_| has_time) {
            let was_due = maintain::if_due(context, table, current, budget, self.seen).await;
            if was_due {
                self.progress.may_maintain = false;
                self.progress.has_worked = true;
                return curated.load().await.map(Continue);
            }
        }
        if position.batches_waiting() == 0 {
            position.check_recipe(table)?;
        }
        if position.batches_waiting() == 0 || (self.progress.last_tried.is_some() && budget.is_half_spent()) {
            // A compaction that fails is left to the sweep, like other maintenance.
            let is_cut_short = position.version.as_ref().is_some_and(|it| it.checkpoint.has_files_to_compact);
            let has_files_to_compact = is_cut_short && self.progress.has_worked && self.seen.upkeep_error.is_none();
            return Ok(Break(Remaining { batches: position.batches_waiting(), has_files_to_compact }));
        }
        self.apply_next(position, unfinished).await
    }

    async fn await_athena(
        &mut self,
        position: &ApplyPosition,
        current: &Version,
        delegation: &Delegation,
    ) -> Result<Next> {
        let Self { context, table, budget, curated, .. } = *self;
        let is_ours = std::mem::take(&mut self.progress.has_delegated);
        let Some(has_succeeded) = athena::outcome(context, table, current, delegation, is_ours, budget).await? else {
            return Ok(Break(Remaining::batches(position.batches_waiting().max(1))));
        };
        let batch = context.records(&table.id).batch(delegation.batch).await?;
        let (version, has_committed) = curated.end_delegation(current, &batch, has_succeeded).await?;
        self.progress.may_maintain = has_committed;
        Ok(Continue(version))
    }

    /// `unfinished` is the last batch of a merge that is under way in steps.
    async fn apply_next(&mut self, position: &ApplyPosition, unfinished: Option<u64>) -> Result<Next> {
        let Self { context, table, published, curated, .. } = *self;
        let progress = &mut self.progress;
        progress.conflicts = if progress.last_tried == Some(position.next) { progress.conflicts + 1 } else { 0 };
        progress.last_tried = Some(position.next);
        if progress.conflicts == MOST_CONFLICTS {
            return Err(Error::transient("another engine keeps committing to the curated table first"));
        }
        let most_joined = if progress.may_join { self.seen.long_merges.most_joined.unwrap_or(u64::MAX) } else { 1 };
        // The steps of a merge must all be for the same batches, though more arrive.
        let last = unfinished.unwrap_or(u64::MAX).min(position.next.saturating_add(most_joined - 1));
        let mut joined = joining::next_batches(context, table, position, last).await?;
        let last_batch = joined.remove(joined.len() - 1);
        let batch = joining::join(&joined, &last_batch);
        tracing::debug!(table = %table.id, batch = batch.sequence, op = ?batch.op, is_rebuild = position.starts_rebuild, "applying");
        for sequence in (position.next..=batch.sequence).filter(|sequence| published != Some(*sequence)) {
            manifest::ensure_published(context, &table.id, sequence).await?;
        }
        let request = ApplyRequest {
            batch: &batch,
            curation: &table.curation,
            replaces_partitions: table.replaces_partitions(),
            engine: context.expressions.as_deref().unwrap_or(&NoEngine),
            overrides: &position.state.sync_state.overrides,
            latest: &position.state.sync_state.schema,
            last_batch: position.state.sequence,
            earlier: &earlier_files(context, table, &batch).await?,
            joined: &joined,
            excerpts: None,
        };
        if position.version.as_ref().is_some_and(|current| current.lacks_snapshot_for(&request)) {
            rebuild_in_place_of_restore(context, table).await?;
            return curated.load().await.map(Continue);
        }
        if let Some(current) = &position.version
            && athena::should_merge(context, table, current, &request)?
        {
            let (version, has_delegated) = curated.delegate(current, &batch).await?;
            progress.has_delegated = has_delegated;
            return Ok(Continue(version));
        }
        self.merge(position, request, &last_batch).await
    }

    /// `last_batch` is the last of those that `request` joins.
    async fn merge(&mut self, position: &ApplyPosition, request: ApplyRequest<'_>, last_batch: &Batch) -> Result<Next> {
        let Self { context, budget, curated, .. } = *self;
        let is_joined = !request.joined.is_empty();
        let merge = Merge { curated, request, budget, follows_other_work: self.progress.has_worked };
        self.progress.has_worked = true;
        let (version, has_committed) = match merge.attempt(position.version.as_ref(), &mut self.seen.long_merges).await
        {
            Ok(Attempt::Ended { version, has_committed }) => (*version, has_committed),
            Ok(Attempt::OutOfTime) => return Ok(Break(Remaining::batches(position.batches_waiting()))),
            // One at a time, the batches before the one at fault get through, and the error names that one.
            Err(error) if is_joined && error.kind() == ErrorKind::Stopped => {
                self.progress.may_join = false;
                (curated.load().await?, false)
            }
            Err(error) => return Err(error),
        };
        self.progress.may_maintain = has_committed;
        if let Some(ours) = version.as_ref().filter(|_| has_committed) {
            self.seen.error = None;
            // A batch that has been committed meanwhile has an event of its own.
            let is_last =
                ours.checkpoint.sequence == position.state.sequence && last_batch.sequence == position.state.sequence;
            if is_last && self.seen.maintained_at.is_some() && !maintain::is_due(context, ours, self.seen) {
                self.record_commit(ours, Some(last_batch)).await?;
                return Ok(Break(Remaining::default()));
            }
        }
        Ok(Continue(version))
    }

    /// Has `seen` follow the table. If its last batch is `unannounced`, that is announced, and then its receipt is stored.
    async fn record_commit(&mut self, version: &Version, unannounced: Option<&Batch>) -> Result<()> {
        let Self { context, table, .. } = *self;
        let checkpoint = &version.checkpoint;
        let mut next = CuratedState {
            sequence: checkpoint.sequence,
            rebuilt_by: checkpoint.rebuilt_by,
            announced: checkpoint.receipt.id.clone(),
            visible: if checkpoint.staged { self.seen.visible } else { checkpoint.sequence },
            ..self.seen.clone()
        };
        next.set_table(table.catalog_place(), version.uuid());
        if let Some(batch) = unannounced {
            let mut records = Vec::new();
            for receipt in &checkpoint.joined {
                // It has expired if another processor has announced it long ago.
                let Some(earlier) = context.records(&table.id).get(&numbered(BATCHES, receipt.batch)).await? else {
                    continue;
                };
                announce::commit(context, table, version, &earlier, receipt).await?;
                records.push((record(numbered(RECEIPTS, receipt.batch), receipt)?, Expect::Anything));
            }
            announce::commit(context, table, version, batch, &checkpoint.receipt).await?;
            records.push((record(numbered(RECEIPTS, batch.sequence), &checkpoint.receipt)?, Expect::Anything));
            records.push((record(CURATED, &next)?, Expect::Anything));
            context.state.write(&table.id, &records).await?;
            *self.recorded = next.clone();
        }
        *self.seen = next;
        Ok(())
    }
}

async fn earlier_files(context: &Context, table: &Table, batch: &Batch) -> Result<Vec<RawFile>> {
    let mut files = Vec::new();
    if table.curation.recipe.keeps.has_history() && batch.ends_replacement() {
        for sequence in batch.sync_state.base_sequence..batch.sequence {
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
