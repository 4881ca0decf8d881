//! What the threads of a watch share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use tidemark_core::definition::Table;
use tidemark_jobs::commands::drive::Request;
use tidemark_jobs::commands::report::{Report, Status};
use tokio::time::{sleep, timeout};

use super::journal::Journal;
use crate::commands::run::drive_all;
use crate::output::Output;
use crate::progress::Progress;
use crate::session::Session;

pub struct Watcher {
    /// Replaced when `include` finds other tables.
    session: RwLock<Arc<Session>>,
    names: Vec<String>,
    pub jobs: usize,
    pub journal: Journal,
    has_crashed: AtomicBool,
}

impl Watcher {
    pub fn new(session: Session, names: Vec<String>, jobs: usize, output: Output) -> Self {
        let session = RwLock::new(Arc::new(session));
        Self { session, names, jobs, journal: Journal::new(output), has_crashed: AtomicBool::new(false) }
    }

    pub fn session(&self) -> Arc<Session> {
        self.session.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Of the tables that were named.
    pub fn tables<'a>(&self, session: &'a Session, is_wanted: impl Fn(&Table) -> bool) -> Vec<&'a Table> {
        let named = session.definition.select(&self.names).unwrap_or_default();
        named.into_iter().filter(|table| is_wanted(table)).collect()
    }

    pub async fn look_for_new_tables(&self) {
        let mut session = Session::clone(&self.session());
        let found = session.discover(&self.names, true).await;
        self.journal.note_outcome("the listing of tables", found.as_ref().err().map(|error| error.for_operator()));
        let Ok(mut found) = found else { return };
        for source in session.definition.included.iter().map(|included| &included.connection.source) {
            self.journal.note_outcome(&format!("the tables of {source}"), found.errors.remove(source));
        }
        *self.session.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(session);
    }

    pub async fn run(&self, session: &Session, tables: &[&Table]) -> Vec<Report> {
        let reports =
            drive_all(session, tables, Request::SYNC, self.jobs, Progress::hidden(&session.context.meter)).await;
        self.journal.note_reports(&reports);
        reports
    }

    /// Returns whether to go on.
    pub async fn pause(&self, span: Duration) -> bool {
        timeout(span, self.stopped()).await.is_err() && !self.session().context.is_stopping()
    }

    pub async fn stopped(&self) {
        let stop = self.session().context.stop.clone();
        while !stop.load(Ordering::Relaxed) {
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// With one thread gone, the process must end, and not seem to be well.
    pub fn crash(&self) {
        self.has_crashed.store(true, Ordering::Relaxed);
        self.session().context.stop.store(true, Ordering::Relaxed);
    }

    pub fn has_crashed(&self) -> bool {
        self.has_crashed.load(Ordering::Relaxed)
    }
}

pub fn needs_retry(report: &Report) -> bool {
    matches!(report.status, Status::Failed | Status::Busy)
}

/// After this many failures in a row.
pub fn retry_pause(failures: u32, longest: Duration) -> Duration {
    Duration::from_secs(1 << failures.min(16)).min(longest)
}
