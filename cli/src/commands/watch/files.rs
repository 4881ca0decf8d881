//! Loads dropped files within seconds, by looking for a change in their listing.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use futures::TryStreamExt;
use tidemark_core::definition::{Engine, Table};
use tidemark_core::policy::Reader;
use tidemark_core::{Result, TableId};
use tidemark_jobs::Context;
use tokio::time::Instant;

use super::watcher::{Watcher, needs_retry, retry_pause};

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// Listing takes no more than one part in this many of the time, however large the inbox.
const REST_FOR_LISTING: u32 = 20;
/// A listing that changes may show a file that is being written. But files that never stop coming must be loaded too.
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// For what no listing shows, such as a command that was given meanwhile.
const LONGEST_IDLE: Duration = Duration::from_secs(300);

struct Inbox {
    /// The listing as it was last seen, and as it was last loaded.
    seen: Option<u64>,
    loaded: Option<u64>,
    due_at: Instant,
    failures: u32,
}

pub async fn follow(watcher: &Watcher) {
    let mut inboxes = HashMap::<TableId, Inbox>::new();
    loop {
        let session = &watcher.session();
        let began = Instant::now();
        let mut due = Vec::new();
        for table in watcher.tables(session, |table| table.strategy.reader() == Reader::Files) {
            let fresh = || Inbox { seen: None, loaded: None, due_at: began + LONGEST_WAIT, failures: 0 };
            // The run reports why a listing fails.
            let listing = hash_of_listing(&session.context, table).await.ok();
            due.extend(inboxes.entry(table.id.clone()).or_insert_with(fresh).is_due(listing).then_some(table));
        }
        let pause = BETWEEN_LOOKS.max(began.elapsed() * REST_FOR_LISTING);
        for report in watcher.run(session, &due).await {
            let table = due.iter().find(|table| table.name == report.name);
            if let Some(inbox) = table.and_then(|table| inboxes.get_mut(&table.id)) {
                inbox.note_run(needs_retry(&report));
            }
        }
        if !watcher.pause(pause).await {
            return;
        }
    }
}

impl Inbox {
    fn is_due(&mut self, listing: Option<u64>) -> bool {
        let is_steady = std::mem::replace(&mut self.seen, listing) == listing;
        let has_news = listing != self.loaded;
        if has_news {
            self.due_at = self.due_at.min(Instant::now() + LONGEST_WAIT);
        }
        (has_news && is_steady) || self.due_at <= Instant::now()
    }

    fn note_run(&mut self, has_failed: bool) {
        self.loaded = self.seen;
        self.failures = if has_failed { self.failures + 1 } else { 0 };
        self.due_at = Instant::now() + if has_failed { retry_pause(self.failures, LONGEST_IDLE) } else { LONGEST_IDLE };
    }
}

async fn hash_of_listing(context: &Context, table: &Table) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    if let (Engine::Files(location), Some(spec)) = (&table.connection.engine, &table.ingest) {
        let mut files = context.inboxes.open(location).await?.list(spec.pattern.prefix(), None);
        while let Some(file) = files.try_next().await? {
            (file.name, file.version).hash(&mut hasher);
        }
    }
    Ok(hasher.finish())
}
