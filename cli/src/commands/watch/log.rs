//! Commits a source's changes every few seconds, for as long as it has any.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tidemark_core::definition::{Connection, Table};
use tidemark_core::{Result, TableId};
use tidemark_jobs::commands::drive::{Request, Start};
use tidemark_jobs::commands::follow::LogFollower;

use super::watcher::{Watcher, needs_retry, retry_pause};
use crate::commands::run::{drive_wave, starts};
use crate::progress::Progress;

const BETWEEN_LOOKS: Duration = Duration::from_millis(500);
/// Changes gather meanwhile, which bounds the number of commits.
const BETWEEN_READINGS: Duration = Duration::from_secs(2);
const BETWEEN_RETRIES_OF_A_TABLE: Duration = Duration::from_secs(20);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(10);

pub async fn follow(watcher: &Watcher, connection: Connection) {
    let mut reader = Reader { watcher, connection, follower: LogFollower::default(), failed_at: HashMap::new() };
    let subject = format!("the log of {}", reader.connection.source);
    let mut failures = 0;
    loop {
        let outcome = reader.read_if_due().await;
        watcher.journal.note_outcome(&subject, outcome.as_ref().err().map(|error| error.for_operator()));
        failures = if outcome.is_ok() { 0 } else { failures + 1 };
        let pause = match outcome {
            Ok(true) => BETWEEN_READINGS,
            Ok(false) => BETWEEN_LOOKS,
            Err(_) => retry_pause(failures, LONGEST_RETRY_PAUSE),
        };
        if !watcher.pause(pause).await {
            return;
        }
    }
}

struct Reader<'a> {
    watcher: &'a Watcher,
    connection: Connection,
    follower: LogFollower,
    /// The tables whose last run failed.
    failed_at: HashMap<TableId, Instant>,
}

impl Reader<'_> {
    /// Returns whether it read.
    async fn read_if_due(&mut self) -> Result<bool> {
        let Self { watcher, connection, follower, failed_at } = self;
        let session = &watcher.session();
        let context = &session.context;
        let connector = session.databases.as_ref();
        let is_followed = |table: &Table| table.strategy.reads_log() && table.connection.source == connection.source;
        let tables = watcher.tables(session, is_followed);
        if tables.is_empty() || !follower.is_due(context, connector, connection).await? {
            return Ok(false);
        }
        let starts = starts(session, &tables, watcher.jobs).await;
        let news = follower.read(context, connector, &session.definition, &connection.source).await?;
        // Batches wait where another process has committed them, or where they could not be applied.
        let is_due = |table: &Table, start: &Result<Start>| match failed_at.get(&table.id) {
            _ if news.contains(&table.id) => true,
            Some(at) => at.elapsed() >= BETWEEN_RETRIES_OF_A_TABLE,
            None => start.as_ref().is_ok_and(|start| start.has_batches_waiting),
        };
        let (due, starts): (Vec<&Table>, Vec<_>) =
            tables.into_iter().zip(starts).filter(|(table, start)| is_due(table, start)).unzip();
        let reports =
            drive_wave(session, &due, &starts, Request::SYNC, watcher.jobs, &mut Progress::hidden(&context.meter));
        for (table, report) in due.iter().zip(&reports) {
            if needs_retry(report) {
                failed_at.insert(table.id.clone(), Instant::now());
            } else {
                failed_at.remove(&table.id);
            }
        }
        watcher.journal.note_reports(&reports);
        Ok(true)
    }
}
