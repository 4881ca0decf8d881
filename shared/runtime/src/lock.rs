//! A turn at something that only one should do at a time. It saves repeated work, and fences nothing.

use serde::{Deserialize, Serialize};
use tidemark_core::ports::{Expect, Record};
use tidemark_core::{Result, TableId, Timestamp};

use crate::Context;
use crate::records::record;

#[derive(Serialize, Deserialize)]
pub struct LockRecord {
    purpose: String,
    expires_at: Timestamp,
}

pub struct AdvisoryLock<'a> {
    context: &'a Context,
    owner: TableId,
    key: String,
    /// A lock that is out for another purpose counts as free.
    purpose: String,
    version: Option<String>,
}

impl<'a> AdvisoryLock<'a> {
    pub fn new(context: &'a Context, owner: &TableId, key: String, purpose: String) -> Self {
        Self { context, owner: owner.clone(), key, purpose, version: None }
    }

    pub async fn is_held(&self) -> Result<bool> {
        Ok(self.is_held_in(self.context.state.get(&self.owner, &self.key).await?.as_ref()))
    }

    fn is_held_in(&self, found: Option<&Record>) -> bool {
        let entry = found.and_then(|found| self.context.records(&self.owner).decode::<LockRecord>(found).ok());
        entry.is_some_and(|entry| entry.purpose == self.purpose && self.context.clock.now() < entry.expires_at)
    }

    /// None if another has it.
    pub async fn take(mut self, until: Timestamp) -> Result<Option<Self>> {
        let found = self.context.state.get(&self.owner, &self.key).await?;
        if self.is_held_in(found.as_ref()) {
            return Ok(None);
        }
        self.version = found.map(|found| found.version);
        Ok(self.write(until).await?.then_some(self))
    }

    /// If this fails, the lock runs out by itself.
    pub async fn release(mut self) {
        let _ = self.write(Timestamp::UNIX_EPOCH).await;
    }

    async fn write(&mut self, expires_at: Timestamp) -> Result<bool> {
        let store = &self.context.state;
        let entry = record(&self.key, &LockRecord { purpose: self.purpose.clone(), expires_at })?;
        let seen = self.version.replace(entry.version.clone());
        let is_written = store.write(&self.owner, &[(entry, Expect::unchanged(seen))]).await?;
        Ok(is_written || store.get(&self.owner, &self.key).await?.map(|found| found.version) == self.version)
    }
}
