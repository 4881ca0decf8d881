//! Runs the tables that are read by queries: each once at the start, and then by its `schedule` or its `after`.

use std::collections::HashMap;
use std::time::Duration;

use tidemark_core::definition::Table;
use tidemark_core::policy::Reader;
use tidemark_core::{TableId, Timestamp};
use tidemark_jobs::Context;
use tidemark_runtime::schedule::last_load_of_all;
use tokio::time::Instant;

use super::watcher::{Watcher, needs_retry, retry_pause};
use crate::output::some_of;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const BETWEEN_LISTINGS: Duration = Duration::from_secs(60);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(120);

struct LastRun {
    began_at: Timestamp,
    failures: u32,
    retry_at: Option<Instant>,
}

pub async fn follow(watcher: &Watcher) {
    let mut last_runs = HashMap::<TableId, LastRun>::new();
    let mut listed_at = None::<Instant>;
    loop {
        if listed_at.is_none_or(|at| at.elapsed() >= BETWEEN_LISTINGS) {
            watcher.look_for_new_tables().await;
            listed_at = Some(Instant::now());
        }
        let session = &watcher.session();
        let began_at = session.context.clock.now();
        let mut due = Vec::new();
        for table in watcher.tables(session, |table| table.strategy.reader() == Reader::Query) {
            due.extend(is_due(&session.context, table, last_runs.get(&table.id)).await.then_some(table));
        }
        let is_loaded_once =
            |table: &&&Table| !last_runs.contains_key(&table.id) && table.schedule.is_none() && table.after.is_empty();
        let loaded_once: Vec<&str> = due.iter().filter(is_loaded_once).map(|table| table.name.as_str()).collect();
        if !loaded_once.is_empty() {
            watcher
                .journal
                .note(&format!("warning: with no `schedule`, these are loaded only now: {}", some_of(&loaded_once)));
        }
        for report in watcher.run(session, &due).await {
            let Some(table) = due.iter().find(|table| table.name == report.name) else { continue };
            let has_failed = needs_retry(&report);
            let failures = if has_failed { last_runs.get(&table.id).map_or(0, |last| last.failures) + 1 } else { 0 };
            let retry_at = has_failed.then(|| Instant::now() + retry_pause(failures, LONGEST_RETRY_PAUSE));
            // One that comes `after` others of this round began later than they ended.
            let began_at = if table.after.is_empty() { began_at } else { session.context.clock.now() };
            last_runs.insert(table.id.clone(), LastRun { began_at, failures, retry_at });
        }
        if !watcher.pause(BETWEEN_LOOKS).await {
            return;
        }
    }
}

async fn is_due(context: &Context, table: &Table, last: Option<&LastRun>) -> bool {
    let Some(last) = last else { return true };
    if let Some(retry_at) = last.retry_at {
        return retry_at <= Instant::now();
    }
    if let Some(schedule) = &table.schedule {
        return schedule.is_due(last.began_at, context.clock.now());
    }
    // A state that cannot be read is reported by its own table's run.
    let loaded = last_load_of_all(context, &table.after).await.ok().flatten();
    loaded.is_some_and(|(earliest, _)| earliest > last.began_at)
}
