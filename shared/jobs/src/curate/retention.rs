//! Removes raw batches, runs and the quarantine once they are older than the table's `retain`.

use std::time::Duration;

use serde::Serialize;
use tidemark_core::batch::Batch;
use tidemark_core::definition::Table;
use tidemark_core::ports::Expect;
use tidemark_core::state::Expiry;
use tidemark_core::{Error, Result, Timestamp, layout};
use tidemark_lake::curated::{MaintenanceCounts, Version};
use tidemark_lake::delete_all;
use tidemark_runtime::lease::Claim;
use tidemark_runtime::records::{BATCHES, EXPIRY, RECEIPTS, RUNS, numbered, record};
use tidemark_runtime::{Budget, Context};

/// `status` reads these, whatever their age.
const RUNS_ALWAYS_KEPT: u64 = 20;
const BATCHES_AT_A_TIME: u64 = 100;

#[derive(Debug, Default, Serialize)]
pub struct Maintained {
    #[serde(flatten)]
    pub curated: MaintenanceCounts,
    pub batches_expired: u64,
    pub runs_expired: u64,
}

pub struct Expirer<'a> {
    pub context: &'a Context,
    pub table: &'a Table,
    pub budget: &'a Budget,
    pub expiry: Expiry,
    /// As it was last read or written, with its version.
    stored: (Expiry, Option<String>),
}

impl<'a> Expirer<'a> {
    pub async fn open(context: &'a Context, table: &'a Table, budget: &'a Budget) -> Result<Self> {
        let found = context.state.get(&table.id, EXPIRY).await?;
        let expiry: Expiry =
            found.as_ref().map(|it| context.records(&table.id).decode(it)).transpose()?.unwrap_or_default();
        Ok(Self { context, table, budget, stored: (expiry.clone(), found.map(|it| it.version)), expiry })
    }

    /// Conditional, since a batch that has expired must never count as kept again.
    pub async fn save(&mut self) -> Result<()> {
        if self.expiry == self.stored.0 {
            return Ok(());
        }
        let record = record(EXPIRY, &self.expiry)?;
        let (_, seen) = std::mem::replace(&mut self.stored, (self.expiry.clone(), Some(record.version.clone())));
        match self.context.state.write(&self.table.id, &[(record, Expect::unchanged(seen))]).await? {
            true => Ok(()),
            false => Err(Error::busy("another job is expiring the table's batches")),
        }
    }

    fn is_past(&self, moment: Timestamp, life: Option<Duration>) -> bool {
        life.is_some_and(|life| (self.context.clock.now() - moment).to_std().is_ok_and(|age| age >= life))
    }

    pub async fn expire(&mut self, version: &Version, done: &mut Maintained) -> Result<()> {
        let context = self.context;
        let id = &self.table.id;
        let retain = self.table.curation.retain;
        let records = context.records(id);
        let state = Claim::read(context, id).await?.state;
        let applied = &version.checkpoint;
        // A rebuild, and the end of a replacement, read the batches that came before.
        let is_complete = !applied.staged && state.sync_state.overrides.rebuilt_by <= applied.rebuilt_by;
        let last = if is_complete && retain.raw.is_some() {
            applied.sequence.min(records.registered().await?.sequence)
        } else {
            0
        };
        loop {
            let before = self.expiry.batches;
            while self.expiry.batches < last.min(before + BATCHES_AT_A_TIME)
                && self.is_past(records.batch(self.expiry.batches + 1).await?.committed_at, retain.raw)
            {
                self.expiry.batches += 1;
            }
            self.save().await?;
            done.batches_expired += self.expiry.batches - before;
            self.remove_batches(applied.sequence).await?;
            if self.expiry.batches == before || self.budget.is_pressed() {
                break;
            }
        }

        while retain.runs.is_some() && self.expiry.runs + RUNS_ALWAYS_KEPT < state.epoch && !self.budget.is_pressed() {
            let run = records.run(self.expiry.runs + 1).await?;
            if run.as_ref().is_some_and(|run| !self.is_past(run.finished_at, retain.runs)) {
                break;
            }
            if let Some(batch) = run.as_ref().and_then(|run| run.batch) {
                context.state.delete(id, &numbered(RECEIPTS, batch)).await?;
            }
            context.state.delete(id, &numbered(RUNS, self.expiry.runs + 1)).await?;
            self.expiry.runs += 1;
            done.runs_expired += u64::from(run.is_some());
        }
        self.save().await?;

        if retain.quarantine.is_some() {
            let listed = context.objects.list_dated(&layout::quarantine(id)).await?.into_iter();
            let old: Vec<String> =
                listed.filter(|(_, at)| self.is_past(*at, retain.quarantine)).map(|it| it.0).collect();
            delete_all(&context.objects, &old).await?;
            done.curated.objects_deleted += old.len() as u64;
        }
        Ok(())
    }

    /// The record and the manifest of the last batch that was applied stay, since they vouch for the table.
    async fn remove_batches(&mut self, applied: u64) -> Result<()> {
        let context = self.context;
        let id = &self.table.id;
        for sequence in self.expiry.batch_records + 1..=self.expiry.batches {
            let key = numbered(BATCHES, sequence);
            if let Some(batch) = context.records(id).get::<Batch>(&key).await? {
                context.catalog.remove_partition(&id.catalog_name(), &sequence.to_string()).await?;
                delete_all(&context.objects, &batch.files.into_iter().map(|file| file.key).collect::<Vec<_>>()).await?;
            }
            if sequence >= applied || self.budget.is_pressed() {
                break;
            }
            context.objects.delete(&layout::manifest(id, sequence)).await?;
            context.state.delete(id, &key).await?;
            self.expiry.batch_records = sequence;
        }
        self.save().await
    }
}
