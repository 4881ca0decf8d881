//! A state store that has read some records together, for work that would ask for them one by one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use tidemark_core::ports::{Expect, Record, StateStore};
use tidemark_core::{Result, TableId};

type Key = (TableId, String);

/// What to make of a record that was not there.
#[derive(Clone, Copy, PartialEq)]
pub enum Absent {
    Trust,
    /// For one that another of the records may refer to, since they are not read at one moment.
    ReadAgain,
}

/// Each record is given out once, as it was when it was read. So this is only for work that a stale record cannot harm.
pub(crate) struct ReadAhead {
    store: Arc<dyn StateStore>,
    records: Mutex<HashMap<Key, Option<Record>>>,
}

impl ReadAhead {
    /// If they cannot be read together, each is left to be read, and to fail, by itself.
    pub async fn new(store: Arc<dyn StateStore>, keys: Vec<Key>, absent: Absent) -> Self {
        let found = store.get_many(&keys).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "the records are read one by one");
            Vec::new()
        });
        let records = keys.into_iter().zip(found).filter(|(_, found)| found.is_some() || absent == Absent::Trust);
        Self { store, records: Mutex::new(records.collect()) }
    }

    fn take(&self, table: &TableId, key: &str) -> Option<Option<Record>> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner).remove(&(table.clone(), key.to_owned()))
    }
}

#[async_trait]
impl StateStore for ReadAhead {
    async fn get(&self, table: &TableId, key: &str) -> Result<Option<Record>> {
        match self.take(table, key) {
            Some(found) => Ok(found),
            None => self.store.get(table, key).await,
        }
    }

    async fn get_many(&self, keys: &[Key]) -> Result<Vec<Option<Record>>> {
        self.store.get_many(keys).await
    }

    async fn last(&self, table: &TableId, prefix: &str, limit: usize) -> Result<Vec<Record>> {
        self.store.last(table, prefix, limit).await
    }

    async fn write(&self, table: &TableId, records: &[(Record, Expect)]) -> Result<bool> {
        for (record, _) in records {
            self.take(table, &record.key);
        }
        self.store.write(table, records).await
    }

    async fn delete(&self, table: &TableId, key: &str) -> Result<()> {
        self.take(table, key);
        self.store.delete(table, key).await
    }

    fn holder(&self) -> String {
        self.store.holder()
    }

    async fn has_ended(&self, holder: &str) -> Result<bool> {
        self.store.has_ended(holder).await
    }
}
