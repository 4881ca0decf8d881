//! The scheduler: queues the tables that are due, and whatever a lost event or a crash has left undone.

use chrono::TimeDelta;
use futures::{StreamExt, stream};
use serde::Serialize;
use tidemark_core::definition::{Strategy, Table};
use tidemark_core::ports::{Job, Look, Task};
use tidemark_core::run::Outcome;
use tidemark_core::state::ScheduleState;
use tidemark_core::{Result, TableId};

use crate::Context;
use crate::lease::is_held;
use crate::records::SCHEDULE;

const TABLES_AT_ONCE: usize = 16;
/// Work that is younger than this is probably on its way by its own event.
const GRACE: TimeDelta = TimeDelta::seconds(45);

#[derive(Debug, Default, Serialize)]
pub struct Tick {
    pub queued: Vec<TableId>,
    pub swept: Vec<TableId>,
    pub failed: Vec<TableId>,
}

pub async fn tick(context: &Context, tables: &[Table]) -> Tick {
    let visits: Vec<_> = tables
        .iter()
        .map(|table| async move {
            // One task reads the log for all of a source's tables, so the first of them stands for the rest.
            let shares_its_log =
                |other: &&Table| other.strategy == Strategy::Cdc && other.id.source() == table.id.source();
            let is_spoken_for = table.strategy == Strategy::Cdc
                && tables.iter().find(shares_its_log).is_some_and(|first| first.id != table.id);
            let queued = if is_spoken_for { Ok(false) } else { queue_if_due(context, table).await };
            (&table.id, sweep(context, table, matches!(queued, Ok(true))).await, queued)
        })
        .collect();
    let mut tick = Tick::default();
    for (table, swept, queued) in stream::iter(visits).buffered(TABLES_AT_ONCE).collect::<Vec<_>>().await {
        tick.queued.extend(matches!(queued, Ok(true)).then(|| table.clone()));
        tick.swept.extend(matches!(swept, Ok(true)).then(|| table.clone()));
        if let Err(error) = queued.and(swept) {
            tracing::error!(%table, %error, "the table could not be scheduled");
            tick.failed.push(table.clone());
        }
    }
    tick
}

pub async fn queue_now(context: &Context, tables: &[&Table]) -> Result<Tick> {
    for (job, task) in tables.iter().filter_map(|table| Task::to_read(table, Look::Everything)) {
        context.queue.send(job, &task).await?;
    }
    Ok(Tick { queued: tables.iter().map(|table| table.id.clone()).collect(), ..Tick::default() })
}

/// However many occurrences were missed, the table is queued once.
async fn queue_if_due(context: &Context, table: &Table) -> Result<bool> {
    let Some(schedule) = &table.schedule else { return Ok(false) };
    let (records, now) = (context.records(&table.id), context.clock.now());
    let handled = records.schedule().await?;
    let is_due =
        handled.as_ref().map_or(schedule.starts_at_once(), |handled| schedule.is_due(handled.handled_until, now));
    // Queued before it is recorded: a crash between the two then costs an idle run, and not a missed one.
    if let Some((job, mut task)) = Task::to_read(table, Look::Sweep).filter(|_| is_due) {
        if table.strategy == Strategy::Cdc {
            task.table = TableId::of_log(table.id.source());
        }
        context.queue.send(job, &task).await?;
    }
    if is_due || handled.is_none() {
        records.overwrite(SCHEDULE, &ScheduleState { handled_until: now }).await?;
    }
    Ok(is_due)
}

async fn sweep(context: &Context, table: &Table, is_queued: bool) -> Result<bool> {
    let records = context.records(&table.id);
    let Some(state) = records.state().await? else { return Ok(false) };
    let is_old = |moment| context.clock.now() - moment > GRACE;
    let mut jobs = Vec::new();

    let is_unfinished = state.progress.is_unfinished();
    if !is_queued && !is_held(context, state.lease.as_ref()) && (is_unfinished || state.lease.is_some()) {
        // A run that failed waits for its schedule; one that crashed has left its lease behind.
        let last = records.runs(1).await?.pop();
        if state.lease.is_some() || last.is_none_or(|run| run.outcome != Outcome::Failed && is_old(run.finished_at)) {
            jobs.extend(Task::to_read(table, Look::Sweep));
        }
    }
    let curated = records.curated().await?;
    let is_rebuilding = state.progress.verdicts.rebuilt_by > curated.rebuilt_by;
    for (job, done) in [(Job::Process, curated.sequence), (Job::Register, records.registered().await?.sequence)] {
        let is_due = job == Job::Process
            && state.sequence > 0
            && (is_rebuilding || curated.is_due_for_tending(context.clock.now()));
        // The record of an older batch may have expired.
        let oldest = || async { records.batch((done + 1).max(records.expiry().await?.batch_records + 1)).await };
        if is_due || (done < state.sequence && is_old(oldest().await?.committed_at)) {
            jobs.push((job, Task::new(&table.id)));
        }
    }
    for (job, task) in &jobs {
        context.queue.send(*job, task).await?;
    }
    Ok(!jobs.is_empty())
}
