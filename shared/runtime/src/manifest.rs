//! A batch's manifest: its record, copied to the lake. Writing it fires the S3 event.

use tidemark_core::batch::Batch;
use tidemark_core::{Error, Result, TableId, layout, stored};

use crate::Context;

pub async fn read(context: &Context, table: &TableId, sequence: u64) -> Result<Option<Batch>> {
    let key = layout::manifest(table, sequence);
    let remedy = "Delete it: a manifest is written again from the state store.";
    context.objects.get(&key).await?.map(|bytes| stored::decode(&bytes, &key, remedy)).transpose()
}

/// Safe to repeat.
pub async fn publish(context: &Context, batch: &Batch) -> Result<()> {
    let key = layout::manifest(&batch.table, batch.sequence);
    let is_new = context.objects.put_new(&key, stored::encode(batch)?.into()).await?;
    if is_new {
        return Ok(());
    }
    match read(context, &batch.table, batch.sequence).await? {
        Some(found) if found.id == batch.id => Ok(()),
        Some(_) => Err(Error::stopped(format!("the lake holds another batch {} than the state does", batch.sequence))
            .remedy("Two state stores share this lake. Give each its own.")),
        None => Err(Error::transient(format!("{key} was being written by another run"))),
    }
}

pub async fn ensure_published(context: &Context, table: &TableId, sequence: u64) -> Result<()> {
    if sequence > 0 && context.objects.get(&layout::manifest(table, sequence)).await?.is_none() {
        publish(context, &context.records(table).batch(sequence).await?).await?;
    }
    Ok(())
}

/// Makes sure that the manifests end exactly at the state's last batch. Since every run does so before it
/// commits, they have no gaps, and one look past the end finds state that was restored from a backup.
/// Returns that last batch.
pub async fn reconcile(context: &Context, table: &TableId, sequence: u64) -> Result<Option<Batch>> {
    check_is_last(context, table, sequence).await?;
    if sequence == 0 {
        return Ok(None);
    }
    let manifest = context.objects.get(&layout::manifest(table, sequence)).await?;
    if let Some(Ok(batch)) = manifest.as_ref().map(|bytes| stored::decode(bytes, "the manifest", "")) {
        return Ok(Some(batch));
    }
    let batch = context.records(table).batch(sequence).await?;
    if manifest.is_none() {
        publish(context, &batch).await?;
    }
    Ok(Some(batch))
}

pub async fn check_is_last(context: &Context, table: &TableId, sequence: u64) -> Result<()> {
    if context.objects.get(&layout::manifest(table, sequence + 1)).await?.is_none() {
        return Ok(());
    }
    // A run that has stalled may have read the state long ago.
    match context.records(table).state().await? {
        Some(state) if state.sequence > sequence => Err(Error::busy("another run has committed meanwhile")),
        _ => Err(behind_the_lake(context, table)),
    }
}

pub fn behind_the_lake(context: &Context, table: &TableId) -> Error {
    Error::stopped("the state is behind the lake, as it is after a restore from a backup")
        .remedy(context.records(table).rebuild_remedy())
}
