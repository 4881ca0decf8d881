//! One table's records in the state store, by type.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemark_core::batch::Batch;
use tidemark_core::ports::{Expect, Record, StateStore, unique_id};
use tidemark_core::receipt::Receipt;
use tidemark_core::run::Run;
use tidemark_core::state::{CuratedState, Expiry, RegisteredState, ScheduleState, TableState};
use tidemark_core::{Error, Result, TableId, stored};

pub const STATE: &str = "state";
pub const CURATED: &str = "curated";
pub const REGISTERED: &str = "registered";
pub const SCHEDULE: &str = "schedule";
pub const BATCHES: &str = "batch#";
pub const RUNS: &str = "run#";
pub const RECEIPTS: &str = "receipt#";
pub const EXPIRY: &str = "expiry";

/// Padded, because keys sort as text.
pub fn numbered(prefix: &str, number: u64) -> String {
    format!("{prefix}{number:012}")
}

pub fn record(key: impl Into<String>, body: &impl Serialize) -> Result<Record> {
    Ok(Record { key: key.into(), version: unique_id(), body: stored::encode(body)? })
}

pub struct Records<'a> {
    pub store: &'a dyn StateStore,
    pub table: &'a TableId,
}

impl Records<'_> {
    pub async fn state(&self) -> Result<Option<TableState>> {
        self.get(STATE).await
    }

    pub async fn batch(&self, sequence: u64) -> Result<Batch> {
        if let Some(batch) = self.get(&numbered(BATCHES, sequence)).await? {
            return Ok(batch);
        }
        Err(match sequence <= self.expiry().await?.batches {
            true => Error::transient(format!("batch {sequence} has expired")),
            false => Error::stopped(format!("the record of batch {sequence} is missing")).remedy(self.rebuild_remedy()),
        })
    }

    /// None until the batch has been applied.
    pub async fn receipt(&self, batch: u64) -> Result<Option<Receipt>> {
        self.get(&numbered(RECEIPTS, batch)).await
    }

    pub async fn expiry(&self) -> Result<Expiry> {
        Ok(self.get(EXPIRY).await?.unwrap_or_default())
    }

    pub async fn run(&self, number: u64) -> Result<Option<Run>> {
        self.get(&numbered(RUNS, number)).await
    }

    /// Newest first.
    pub async fn runs(&self, limit: usize) -> Result<Vec<Run>> {
        self.store.last(self.table, RUNS, limit).await?.iter().map(|record| self.decode(record)).collect()
    }

    pub async fn curated(&self) -> Result<CuratedState> {
        Ok(self.get(CURATED).await?.unwrap_or_default())
    }

    pub async fn registered(&self) -> Result<RegisteredState> {
        Ok(self.get(REGISTERED).await?.unwrap_or_default())
    }

    pub async fn schedule(&self) -> Result<Option<ScheduleState>> {
        self.get(SCHEDULE).await
    }

    /// For records where a stale write costs only some repeated work.
    pub async fn overwrite(&self, key: &str, body: &(impl Serialize + Sync)) -> Result<()> {
        self.store.write(self.table, &[(record(key, body)?, Expect::Anything)]).await.map(|_| ())
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.store.get(self.table, key).await?.map(|record| self.decode(&record)).transpose()
    }

    pub fn decode<T: DeserializeOwned>(&self, record: &Record) -> Result<T> {
        stored::decode(record.body.as_bytes(), format!("the table's `{}` record", record.key), self.rebuild_remedy())
    }

    pub(crate) fn rebuild_remedy(&self) -> String {
        format!("Run `tidemark bookmark rebuild {}` to recover it from the lake's manifests.", self.table)
    }
}
