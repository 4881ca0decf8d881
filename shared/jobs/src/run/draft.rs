use std::sync::Arc;

use tidemark_core::batch::{Batch, BatchOp, RawFile};
use tidemark_core::definition::Table;
use tidemark_core::ports::unique_id;
use tidemark_core::schema::TableSchema;
use tidemark_core::state::SyncState;
use tidemark_core::{Result, TableId, Timestamp, layout};
use tidemark_lake::raw::RawWriter;
use tidemark_lake::{Objects, delete_all, discard};
use tidemark_runtime::Context;
use tidemark_runtime::pending_lease::PendingLease;

/// What a run has written and not yet committed.
pub struct Draft {
    objects: Objects,
    pub id: String,
    pub sequence: u64,
    pub folder: String,
    pub files: Vec<RawFile>,
    /// For a table that keeps every change: when the TRUNCATE was committed that its rows follow.
    pub truncated_at: Option<Timestamp>,
    pub(super) pending_lease: Option<Arc<PendingLease>>,
    writers_made: usize,
    keys: Vec<String>,
}

impl Draft {
    pub fn new(objects: &Objects, table: &TableId, sequence: u64) -> Self {
        let id = unique_id();
        let folder = layout::raw_batch(table, sequence, &id);
        Self {
            objects: objects.clone(),
            id,
            sequence,
            folder,
            files: Vec::new(),
            truncated_at: None,
            pending_lease: None,
            writers_made: 0,
            keys: Vec::new(),
        }
    }

    /// For a batch that others may be committed before.
    pub fn ahead(objects: &Objects, table: &TableId, earliest: u64) -> Self {
        let draft = Self::new(objects, table, earliest);
        Self { folder: layout::raw_batch_ahead(table, earliest, &draft.id), ..draft }
    }

    /// Where a run writes what is not a raw file. The lease is taken first.
    pub async fn leased_objects(&self) -> Result<&Objects> {
        if let Some(lease) = &self.pending_lease {
            lease.take().await?;
        }
        Ok(&self.objects)
    }

    /// Deletes what it has written, and starts again in a folder of its own.
    pub async fn restart(&mut self, table: &TableId) {
        let fresh =
            Self { pending_lease: self.pending_lease.clone(), ..Self::new(&self.objects, table, self.sequence) };
        std::mem::replace(self, fresh).discard().await;
    }

    pub fn writer(&mut self, schema: &TableSchema) -> RawWriter {
        self.writers_made += 1;
        RawWriter::new(&self.objects, format!("{}/part-{:05}.parquet", self.folder, self.writers_made), schema)
    }

    /// Only this and [`Draft::finish_without_adding`] make a file appear, and they are never raced against the clock.
    /// So a split that is given up leaves nothing in the folder of a batch that is committed.
    pub async fn add(&mut self, writer: RawWriter) -> Result<()> {
        let file = self.finish_without_adding(writer).await?;
        self.files.extend(file);
        Ok(())
    }

    /// The caller must add the file to `files`, or delete it, before the batch is committed.
    pub async fn finish_without_adding(&mut self, writer: RawWriter) -> Result<Option<RawFile>> {
        if !writer.is_empty() {
            self.leased_objects().await?;
        }
        let file = writer.finish().await?;
        self.keys.extend(file.iter().map(|file| file.key.clone()));
        Ok(file)
    }

    /// Notes an object that is of no use unless the run commits.
    pub fn note(&mut self, key: &str) {
        self.keys.push(key.to_owned());
    }

    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    /// The batch of these files, with nothing said of how its rows meet the table's. Only a seal commits one with rows.
    pub fn batch(&self, context: &Context, table: &Table, run: u64, sync_state: &SyncState) -> Batch {
        let identity = sync_state.identity();
        // A comparison's place is a key, which a batch would keep for good. Recovered state starts the comparison again.
        let mut copy = sync_state.clone();
        copy.verify.plan = None;
        Batch {
            table: table.id.clone(),
            sequence: self.sequence,
            id: self.id.clone(),
            run,
            run_id: context.run_id.clone(),
            committed_at: context.clock.now(),
            folder: self.folder.clone(),
            files: self.files.clone(),
            op: BatchOp::Increment,
            row_match: identity.map_or_else(|| table.defined_mode().capabilities().row_match, |it| it.row_match),
            key: Vec::new(),
            unique_keys: false,
            is_redelivery: false,
            ordering: Vec::new(),
            retyped: Vec::new(),
            is_held_back: false,
            read_at: None,
            truncated_at: self.truncated_at,
            sync_state: copy,
        }
    }

    /// Deletes files that it has added, and goes on without them.
    pub async fn withdraw(&mut self, files: &[RawFile]) -> Result<()> {
        self.files.retain(|file| !files.contains(file));
        delete_all(&self.objects, &files.iter().map(|file| file.key.clone()).collect::<Vec<_>>()).await
    }

    pub async fn discard(self) {
        discard(&self.objects, self.keys).await;
    }
}
