//! The scheduler: queues the tables that are due, and whatever a lost event or a crash has left undone.

use chrono::TimeDelta;
use futures::{FutureExt, StreamExt, stream};
use serde::Serialize;
use tidemark_core::definition::{Definition, Included, Table};
use tidemark_core::health::Failures;
use tidemark_core::metric::Metric;
use tidemark_core::policy::Reader;
use tidemark_core::ports::{FileSearch, Job, Task, TaskKind, unique_id};
use tidemark_core::run::Outcome;
use tidemark_core::schedule::Schedule;
use tidemark_core::state::{ScheduleState, TableState};
use tidemark_core::{Result, TableId, Timestamp};

use crate::lease::is_held;
use crate::read_ahead::Absent;
use crate::records::{CURATED, REGISTERED, SCHEDULE, STATE};
use crate::{Context, launch, selftest};

const TABLES_AT_ONCE: usize = 16;
/// Work that is younger than this is probably on its way by its own event.
const GRACE: TimeDelta = TimeDelta::seconds(45);
/// A table is stale once a batch has waited this long.
const LONGEST_WAIT: TimeDelta = TimeDelta::hours(1);

#[derive(Debug, Default, Serialize)]
pub struct Tick {
    pub queued: Vec<TableId>,
    pub swept: Vec<TableId>,
    pub stale: Vec<TableId>,
    pub failed: Vec<TableId>,
    /// The user's own Glue jobs.
    pub started: Vec<String>,
}

#[derive(Default)]
struct Visit {
    is_queued: bool,
    is_swept: bool,
    is_stale: bool,
}

pub async fn tick(context: &Context, definition: Option<&Definition>) -> Tick {
    let tables = definition.map_or(&[][..], |it| &it.tables);
    let jobs = definition.map_or(&[][..], |it| &it.jobs);
    let keys = tables
        .iter()
        .flat_map(|table| [STATE, SCHEDULE, CURATED, REGISTERED].map(|key| (table.id.clone(), key.to_owned())));
    let keys = keys.chain([(selftest::table(), selftest::TICK_REQUEST.to_owned())]);
    let context = &context.reading_ahead(keys.collect(), Absent::Trust).await;
    selftest::answer_tick(context).await;
    let visits = tables.iter().map(|table| {
        async move {
            let mut found = Visit::default();
            (&table.id, visit(context, tables, table, &mut found).await, found)
        }
        .boxed()
    });
    let mut tick = Tick::default();
    let mut failures = Vec::new();
    for (table, outcome, found) in
        stream::iter(Vec::from_iter(visits)).buffered(TABLES_AT_ONCE).collect::<Vec<_>>().await
    {
        tick.queued.extend(found.is_queued.then(|| table.clone()));
        tick.swept.extend(found.is_swept.then(|| table.clone()));
        tick.stale.extend(found.is_stale.then(|| table.clone()));
        failures.extend(outcome.err().map(|error| (table, error)));
    }
    let listings: Vec<(TableId, &Included)> = definition
        .iter()
        .flat_map(|it| &it.included)
        .map(|it| (TableId::of_inventory(&it.connection.source), it))
        .collect();
    for (id, included) in &listings {
        let work = Some((Job::Extract, Task::new(id)));
        failures.extend(
            queue_if_due(context, id, included.schedule.as_ref(), &[], work).await.err().map(|error| (id, error)),
        );
    }
    for job in jobs {
        match launch::start_if_due(context, job).await {
            Ok(has_started) => tick.started.extend(has_started.then(|| job.name.clone())),
            Err(error) => failures.push((&job.id, error)),
        }
    }
    for (table, error) in failures {
        tracing::error!(%table, %error, "it could not be scheduled");
        tick.failed.push(table.clone());
    }
    let stale = tick.stale.len() as f64;
    let failed = tick.failed.len() as f64;
    context.measure(None, &[(Metric::SchedulerTicks, 1.0), (Metric::StaleTables, stale), (Metric::Failures, failed)]);
    tick
}

/// A source that is named, or any if none is, has its new tables looked for too.
pub async fn queue_now(context: &Context, definition: &Definition, names: &[String]) -> Result<Tick> {
    let tables = definition.select(names)?;
    for source in
        definition.included.iter().map(|it| &it.connection.source).filter(|it| names.is_empty() || names.contains(it))
    {
        queue(context, Job::Extract, Task::new(&TableId::of_inventory(source))).await?;
    }
    for (job, task) in tables.iter().filter_map(|table| task_to_read(table, FileSearch::Everything)) {
        queue(context, job, task).await?;
    }
    Ok(Tick { queued: tables.iter().map(|table| table.id.clone()).collect(), ..Tick::default() })
}

/// What has a table's changes read. `search` is for a table of files; a stream cannot be asked.
pub fn task_to_read(table: &Table, search: FileSearch) -> Option<(Job, Task)> {
    match table.strategy.reader() {
        Reader::Query | Reader::Log => Some((Job::Extract, Task::new(&table.id))),
        Reader::Files => Some((Job::Process, Task::of_kind(&table.id, TaskKind::Files(search)))),
        Reader::Stream => None,
    }
}

async fn queue(context: &Context, job: Job, task: Task) -> Result<()> {
    let run_id = unique_id();
    tracing::info!(table = %task.table, run_id, ?job, "queued");
    context.queue.send(job, &Task { run_id: Some(run_id), ..task }).await
}

fn is_backing_off(context: &Context, failures: Failures) -> bool {
    failures.pause_end(context.limits.longest_pause).is_some_and(|end| context.clock.now() < end)
}

async fn visit(context: &Context, tables: &[Table], table: &Table, found: &mut Visit) -> Result<()> {
    let state = context.records(&table.id).state().await;
    let health = state.as_ref().ok().and_then(Option::as_ref).map(|state| state.health.clone()).unwrap_or_default();
    found.is_stale = table.schedule.as_ref().is_some_and(|schedule| health.is_stale(schedule, context.clock.now()));
    let may_queue = if table.strategy.reads_log() {
        // One task reads the log for all of a source's tables, so the first of them stands for the rest.
        let shares_its_log = |it: &&Table| it.strategy.reads_log() && it.id.source() == table.id.source();
        tables.iter().find(shares_its_log).is_some_and(|first| first.id == table.id)
    } else {
        !is_backing_off(context, health.failures)
    };
    if may_queue {
        let mut work = task_to_read(table, FileSearch::Sweep);
        if let Some((_, task)) = work.as_mut().filter(|_| table.strategy.reads_log()) {
            task.table = TableId::of_log(table.id.source());
        }
        found.is_queued = queue_if_due(context, &table.id, table.schedule.as_ref(), &table.after, work).await?;
    }
    match state? {
        Some(state) => sweep(context, table, &state, found).await,
        None => Ok(()),
    }
}

/// However many occurrences were missed, the table is queued once.
async fn queue_if_due(
    context: &Context,
    id: &TableId,
    schedule: Option<&Schedule>,
    after: &[TableId],
    work: Option<(Job, Task)>,
) -> Result<bool> {
    if schedule.is_none() && after.is_empty() {
        return Ok(false);
    }
    let records = context.records(id);
    let now = context.clock.now();
    let handled = records.schedule().await?.map(|handled| handled.handled_until);
    let (is_due, until) = match schedule {
        Some(schedule) => {
            (handled.map_or(schedule.starts_at_once(), |handled| schedule.is_due(handled, now)), Some(now))
        }
        None => {
            let loaded = last_load_of_all(context, after).await?.filter(|(earliest, _)| Some(*earliest) > handled);
            (loaded.is_some(), loaded.map(|(_, latest)| latest))
        }
    };
    // Queued before it is recorded: a crash between the two then costs an idle run, and not a missed one.
    if let Some((job, task)) = work.filter(|_| is_due) {
        queue(context, job, task).await?;
    }
    if let Some(handled_until) = until.filter(|_| is_due || handled.is_none()) {
        records.overwrite(SCHEDULE, &ScheduleState { handled_until }).await?;
    }
    Ok(is_due)
}

/// The earliest and the latest of the tables' last complete syncs, once all of those are curated.
pub async fn last_load_of_all(context: &Context, tables: &[TableId]) -> Result<Option<(Timestamp, Timestamp)>> {
    let mut times = Vec::new();
    for table in tables {
        let records = context.records(table);
        let state = records.state().await?.unwrap_or_default();
        match state.health.completed_at {
            Some(time) if records.curated().await?.sequence >= state.sequence => times.push(time),
            _ => return Ok(None),
        }
    }
    Ok(times.iter().min().copied().zip(times.iter().max().copied()))
}

async fn sweep(context: &Context, table: &Table, state: &TableState, found: &mut Visit) -> Result<()> {
    let records = context.records(&table.id);
    let age = |moment| context.clock.now() - moment;
    let mut jobs = Vec::new();

    let curated = records.curated().await?;
    let must_move = curated.is_in_another_catalog(table.catalog_place().as_deref());
    let has_more_to_read = state.sync_state.is_unfinished() || (must_move && state.sync_state.is_loading());
    let is_unfinished = (has_more_to_read && !table.is_gone()) || state.lease.is_some();
    if !found.is_queued && !is_held(context, state.lease.as_ref()).await? && is_unfinished {
        // A run that failed waits for its schedule; one that crashed has left its lease behind.
        let last = records.runs(1).await?.pop();
        if state.lease.is_some()
            || last.is_none_or(|run| run.outcome != Outcome::Failed && age(run.finished_at) > GRACE)
        {
            jobs.extend(task_to_read(table, FileSearch::Sweep));
        }
    }
    let has_backlog = table.strategy.reader() == Reader::Stream && state.health.has_unfinished_arrival;
    if has_backlog && !is_held(context, state.lease.as_ref()).await? && !is_backing_off(context, state.health.failures)
    {
        jobs.push((Job::Process, Task::of_kind(&table.id, TaskKind::Files(FileSearch::Sweep))));
    }
    let is_rebuilding = state.sync_state.overrides.rebuilt_by > curated.rebuilt_by || must_move;
    for (job, done) in [(Job::Process, curated.sequence), (Job::Register, records.registered().await?.sequence)] {
        let mut is_due = job == Job::Process
            && state.sequence > 0
            && (is_rebuilding || curated.is_due_for_maintenance(context.clock.now()));
        if done < state.sequence {
            // The record of an older batch may have expired.
            let waited =
                age(records.batch((done + 1).max(records.expiry().await?.batch_records + 1)).await?.committed_at);
            is_due |= waited > GRACE;
            found.is_stale |= job == Job::Process && waited > LONGEST_WAIT && !is_rebuilding;
        }
        if is_due && !(job == Job::Process && is_backing_off(context, curated.failures)) {
            jobs.push((job, Task::new(&table.id)));
        }
    }
    found.is_swept = !jobs.is_empty();
    for (job, task) in jobs {
        queue(context, job, task).await?;
    }
    Ok(())
}
