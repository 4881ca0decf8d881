//! Records in S3. Every change replaces the table's [`Head`] on condition of its ETag, which makes it all or nothing.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use tidemark_core::ports::{Expect, ObjectStore, Record, StateStore};
use tidemark_core::{Error, Result, TableId, stored};

use super::head::{Head, Page, PageRef, Records, Stored};
use super::presence::Presence;
use crate::errors::pause;
use crate::s3::{Condition, S3Objects};

const MOST_ATTEMPTS: u32 = 20;
/// How many times the pause between attempts doubles.
const MOST_DOUBLINGS: u32 = 5;
const READS_AT_ONCE: usize = 16;

pub struct S3State {
    pub objects: S3Objects,
    pub presence: Arc<Presence>,
}

/// A record's key, what replaces it, and what is expected of it. None deletes it.
type Change<'a> = (&'a str, Option<Stored>, &'a Expect);

/// None if another writer came in between, so that the work must start again from the head.
type Attempt<T> = Result<Option<T>>;

fn folder(table: &TableId) -> String {
    format!("state/{}/{}", table.source(), table.table())
}

fn head_key(table: &TableId) -> String {
    format!("{}/head.json", folder(table))
}

fn pages(table: &TableId) -> String {
    format!("{}/pages", folder(table))
}

fn record((key, Stored { version, body }): (String, Stored)) -> Record {
    Record { key, version, body }
}

impl S3State {
    async fn retry<T, Work: Future<Output = Attempt<T>>>(&self, table: &TableId, work: impl Fn() -> Work) -> Result<T> {
        for attempt in 0..MOST_ATTEMPTS {
            if let Some(outcome) = work().await? {
                return Ok(outcome);
            }
            pause(attempt.min(MOST_DOUBLINGS)).await;
        }
        Err(Error::transient(format!("others keep changing {}", self.objects.url(&head_key(table)))))
    }

    fn remedy(&self, table: &TableId) -> String {
        format!(
            "Restore it, or delete {} and run `tidemark bookmark rebuild {table}`.",
            self.objects.url(&folder(table))
        )
    }

    /// With what a write in its place must find.
    async fn head(&self, table: &TableId) -> Result<(Head, Condition)> {
        let key = head_key(table);
        Ok(match self.objects.fetch(&key, None).await? {
            Some((bytes, tag)) => {
                (stored::decode(&bytes, self.objects.url(&key), self.remedy(table))?, Condition::ETag(tag))
            }
            None => (Head::default(), Condition::Absent),
        })
    }

    async fn page(&self, table: &TableId, page: &PageRef) -> Attempt<Records> {
        let key = format!("{}/{}", pages(table), page.name);
        match self.objects.get(&key).await? {
            Some(bytes) => {
                Ok(Some(stored::decode::<Page>(&bytes, self.objects.url(&key), self.remedy(table))?.records))
            }
            None if self.head(table).await?.0.pages.contains(page) => {
                Err(Error::stopped(format!("{} is missing", self.objects.url(&key))).remedy(self.remedy(table)))
            }
            None => Ok(None),
        }
    }

    async fn try_get(&self, table: &TableId, keys: &[&str]) -> Attempt<Vec<Option<Record>>> {
        let (head, _) = self.head(table).await?;
        let mut found = Vec::new();
        for key in keys {
            let stored = match head.page_of(key) {
                Some(page) => match self.page(table, page).await? {
                    Some(mut records) => records.remove(*key),
                    None => return Ok(None),
                },
                None => head.records.get(*key).cloned(),
            };
            found.push(stored.map(|stored| record((key.to_string(), stored))));
        }
        Ok(Some(found))
    }

    async fn try_last(&self, table: &TableId, prefix: &str, limit: usize) -> Attempt<Vec<Record>> {
        let (Head { mut records, pages, .. }, _) = self.head(table).await?;
        records.retain(|key, _| key.starts_with(prefix));
        for page in pages.iter().rev().filter(|page| page.first.starts_with(prefix)) {
            if records.keys().rev().take_while(|key| **key > page.last).count() >= limit {
                break;
            }
            let Some(more) = self.page(table, page).await? else { return Ok(None) };
            records.extend(more);
        }
        Ok(Some(records.into_iter().rev().take(limit).map(record).collect()))
    }

    async fn try_change(&self, table: &TableId, changes: &[Change<'_>]) -> Attempt<bool> {
        let (mut head, condition) = self.head(table).await?;
        let old_pages = head.pages.clone();
        let mut rewritten = HashMap::<String, Records>::new();
        let mut has_changed = false;
        for (key, stored, expect) in changes {
            let records = match head.page_of(key).cloned() {
                None => &mut head.records,
                Some(page) => {
                    if !rewritten.contains_key(&page.name) {
                        let Some(records) = self.page(table, &page).await? else { return Ok(None) };
                        rewritten.insert(page.name.clone(), records);
                    }
                    rewritten.entry(page.name).or_default()
                }
            };
            if !expect.is_met_by(records.get(*key).map(|found| found.version.as_str())) {
                return Ok(Some(false));
            }
            has_changed |= records.remove(*key).is_some() || stored.is_some();
            records.extend(stored.clone().map(|stored| (key.to_string(), stored)));
        }
        if !has_changed {
            return Ok(Some(true));
        }
        head.generation += 1;
        head.pages.retain(|page| !rewritten.contains_key(&page.name));
        for records in rewritten.into_values() {
            self.add_page(table, &mut head, records).await?;
        }
        for (key, ..) in changes {
            let overflow = head.take_overflow(key);
            self.add_page(table, &mut head, overflow).await?;
        }
        if !self.objects.store(&head_key(table), stored::encode(&head)?.into(), condition).await? {
            return Ok(None);
        }
        if head.pages != old_pages
            && let Err(error) = self.delete_old_pages(table, &head).await
        {
            tracing::warn!(%table, %error, "an unused page of records was left for the next change of pages");
        }
        Ok(Some(true))
    }

    async fn add_page(&self, table: &TableId, head: &mut Head, records: Records) -> Result<()> {
        let Some(name) = head.add_page(&records) else { return Ok(()) };
        self.objects.put(&format!("{}/{name}", pages(table)), stored::encode(&Page { records })?.into()).await
    }

    /// Those that were replaced, and those of writers that lost.
    async fn delete_old_pages(&self, table: &TableId, head: &Head) -> Result<()> {
        for key in self.objects.list(&pages(table)).await? {
            if key.rsplit('/').next().is_some_and(|name| head.has_outlived(name)) {
                self.objects.delete(&key).await?;
            }
        }
        Ok(())
    }

    async fn change(&self, table: &TableId, changes: &[Change<'_>]) -> Result<bool> {
        self.presence.announce().await?;
        self.retry(table, || self.try_change(table, changes)).await
    }

    async fn get_of_table(&self, keys: &[(TableId, String)]) -> Result<Vec<Option<Record>>> {
        let Some((table, _)) = keys.first() else { return Ok(Vec::new()) };
        let keys: Vec<&str> = keys.iter().map(|(_, key)| key.as_str()).collect();
        self.retry(table, || self.try_get(table, &keys)).await
    }
}

#[async_trait]
impl StateStore for S3State {
    async fn get(&self, table: &TableId, key: &str) -> Result<Option<Record>> {
        Ok(self.get_of_table(&[(table.clone(), key.to_owned())]).await?.pop().flatten())
    }

    async fn get_many(&self, keys: &[(TableId, String)]) -> Result<Vec<Option<Record>>> {
        let reads: Vec<_> = keys.chunk_by(|one, next| one.0 == next.0).map(|some| self.get_of_table(some)).collect();
        stream::iter(reads).buffered(READS_AT_ONCE).try_concat().await
    }

    async fn last(&self, table: &TableId, prefix: &str, limit: usize) -> Result<Vec<Record>> {
        self.retry(table, || self.try_last(table, prefix, limit)).await
    }

    async fn write(&self, table: &TableId, records: &[(Record, Expect)]) -> Result<bool> {
        let stored = |record: &Record| Some(Stored { version: record.version.clone(), body: record.body.clone() });
        let changes: Vec<Change> = records.iter().map(|(it, expect)| (it.key.as_str(), stored(it), expect)).collect();
        self.change(table, &changes).await
    }

    async fn delete(&self, table: &TableId, key: &str) -> Result<()> {
        self.change(table, &[(key, None, &Expect::Anything)]).await.map(drop)
    }

    fn holder(&self) -> String {
        self.presence.holder.clone()
    }

    async fn has_ended(&self, holder: &str) -> Result<bool> {
        self.presence.has_ended(holder).await
    }
}
