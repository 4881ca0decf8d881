//! Finds the files that a run has to read.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tidemark_core::Result;
use tidemark_core::bookmark::Watermark;
use tidemark_core::definition::{Changes, IngestSpec};
use tidemark_core::ingest::{Reread, Scan, Selection};
use tidemark_core::ports::{FileInfo, Inbox};
use tidemark_formats::is_data_file;
use tidemark_runtime::Budget;

use crate::run::ingest::delivery::Delivery;
use crate::run::ingest::ledger::{Entry, Loaded};

pub const REQUESTS_AT_ONCE: usize = 16;
const MOST_RECHECKED: usize = 1_000;

pub struct Wanted {
    pub file: FileInfo,
    pub is_reread: bool,
}

/// The files of one stretch of a listing.
#[derive(Default)]
pub struct Gathered {
    pub wanted: Vec<Wanted>,
    /// The last name that was looked at, unless the listing ended.
    pub stopped_at: Option<String>,
    /// In order, for a table of DMS's files.
    pub listed: Vec<String>,
}

pub struct Gatherer<'a, 'd> {
    pub delivery: &'a mut Delivery<'d>,
    pub inbox: &'a Arc<dyn Inbox>,
    pub budget: &'a Budget,
}

impl Gatherer<'_, '_> {
    /// `names` are sorted.
    pub async fn named(&mut self, names: &[String]) -> Result<Gathered> {
        let inbox = self.inbox.clone();
        let find = move |name: String| {
            let inbox = inbox.clone();
            async move { inbox.find(&name).await }
        };
        let names: Vec<String> = names.iter().filter(|name| takes(self.delivery.spec, name)).cloned().collect();
        let found = stream::iter(names).map(find).buffered(REQUESTS_AT_ONCE).try_filter_map(async |file| Ok(file));
        self.gather(found.boxed(), usize::MAX).await
    }

    pub async fn after(&mut self, name: Option<&str>, most_listed: usize) -> Result<Gathered> {
        let gathered = self.gather(self.inbox.list(self.delivery.spec.pattern.prefix(), name), most_listed).await?;
        if self.delivery.spec.parsing.changes == Some(Changes::Dms) {
            self.warn_of_truncation(name, &gathered).await?;
        }
        Ok(gathered)
    }

    /// DMS writes no record of a TRUNCATE to S3. It deletes the table's files.
    async fn warn_of_truncation(&mut self, after: Option<&str>, gathered: &Gathered) -> Result<()> {
        let mut gone = self.delivery.ledger.names_between(after, gathered.stopped_at.as_deref()).await?;
        gone.retain(|name| takes(self.delivery.spec, name) && gathered.listed.binary_search(name).is_err());
        if let Some(first) = gone.first() {
            self.delivery.warn(format!(
                "{} of the files that were loaded are gone, such as {first}. DMS deletes them when the source's table is \
                 truncated, and their rows are still here. If so, load the files that are left as a new table",
                gone.len()
            ));
        }
        Ok(())
    }

    /// The names past the last that is known, where new files usually are, and the next stretch of the others.
    /// If that finds more than a few, a scan is begun, and none is returned.
    pub async fn sweep(&mut self) -> Result<Option<Vec<Wanted>>> {
        let limits = self.delivery.context.limits;
        let from = self.delivery.ingest.swept_to.clone();
        let mut older = self.after(from.as_deref(), limits.swept_files).await?;
        let mut is_flood = older.wanted.len() * 2 >= limits.swept_files;
        if let Some(reached) = &older.stopped_at {
            let newest = self.delivery.ledger.last_name().max(Some(reached)).map(str::to_owned);
            let newer = self.after(newest.as_deref(), limits.swept_files).await?;
            is_flood |= newer.stopped_at.is_some() && !newer.wanted.is_empty();
            older.wanted.extend(newer.wanted);
        }
        if is_flood {
            self.delivery.ingest.scan = Some(Scan { begun_by: self.delivery.run.number, after: None });
            return Ok(None);
        }
        self.delivery.ingest.swept_to = older.stopped_at;
        Ok(Some(older.wanted))
    }

    async fn gather(
        &mut self,
        mut files: BoxStream<'static, Result<FileInfo>>,
        most_listed: usize,
    ) -> Result<Gathered> {
        let mut gathered = Gathered::default();
        let mut listed = 0;
        while let Some(file) = files.try_next().await? {
            listed += 1;
            let name = file.name.clone();
            if takes(self.delivery.spec, &name) {
                let entry = self.delivery.ledger.get(&name).await?;
                gathered.wanted.extend(self.want(file, entry.as_ref()));
            }
            gathered.listed.extend((self.delivery.spec.parsing.changes == Some(Changes::Dms)).then(|| name.clone()));
            let is_full = gathered.wanted.len() >= self.delivery.context.limits.batch_files;
            if is_full || listed >= most_listed || self.budget.has_spent_percent(15) {
                gathered.stopped_at = Some(name);
                break;
            }
        }
        Ok(gathered)
    }

    pub fn want(&self, file: FileInfo, entry: Option<&Entry>) -> Option<Wanted> {
        let Delivery { ingest, sync_state, settings, .. } = &*self.delivery;
        let is_ordered = |order: &Reread| {
            entry.is_none_or(|entry| entry.run < order.ordered_by) && selects(&order.files, &file.name, entry)
        };
        let is_reread = ingest.rereads.iter().any(is_ordered);
        let is_due = match entry {
            Some(entry) => {
                let may_pass_now = entry.refusal.as_ref().is_some_and(|it| it.settings.as_ref() != Some(settings));
                entry.version != file.version || may_pass_now
            }
            None => sync_state
                .bookmark
                .low_watermark
                .as_ref()
                .and_then(Watermark::leading_value)
                .and_then(|name| name.text())
                .is_none_or(|last| *file.name > *last),
        };
        (is_reread || is_due).then_some(Wanted { file, is_reread })
    }

    /// A file that has been deleted, or that no longer belongs to the table, leaves the quarantine.
    pub async fn release_those_gone(&mut self) -> Result<()> {
        let inbox = self.inbox;
        let spec = self.delivery.spec;
        let mut quarantined = self.delivery.ledger.quarantined(MOST_RECHECKED).await?;
        // One that was cut off half loaded stays, since its rows do.
        quarantined.retain(|(_, entry)| entry.loaded.as_ref().is_none_or(|loaded| loaded.fingerprint.is_some()));
        let look = |(name, _): (String, Entry)| async move {
            Ok((!takes(spec, &name) || inbox.find(&name).await?.is_none()).then_some(name))
        };
        let gone: Result<Vec<_>> = stream::iter(quarantined).map(look).buffered(REQUESTS_AT_ONCE).try_collect().await;
        for name in gone?.into_iter().flatten() {
            let entry = self.delivery.ledger.get(&name).await?.and_then(|entry| {
                let loaded = Loaded { bad_rows: None, ..entry.loaded? };
                Some(Entry { version: String::new(), refusal: None, loaded: Some(loaded), ..entry })
            });
            self.delivery.ledger.set(&name, entry);
        }
        Ok(())
    }
}

fn selects(selection: &Selection, name: &str, entry: Option<&Entry>) -> bool {
    match selection {
        Selection::Range { from, to } => {
            from.as_deref().is_none_or(|from| from <= name)
                && to.as_deref().is_none_or(|to| name <= to || name.starts_with(to))
        }
        Selection::After(last) => name > last.as_str(),
        Selection::Since(run) => entry.is_some_and(|entry| entry.run > *run),
        Selection::Quarantined(names) => {
            entry.is_some_and(Entry::is_quarantined) && (names.is_empty() || names.iter().any(|named| named == name))
        }
    }
}

pub fn takes(spec: &IngestSpec, name: &str) -> bool {
    spec.pattern.matches(name) && is_data_file(name, spec.parsing.preset)
}
