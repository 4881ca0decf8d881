//! Recovers a table's state from the lake's manifests, after it was lost, damaged or restored from a backup.

use serde::de::DeserializeOwned;
use tidemark_core::batch::Batch;
use tidemark_core::definition::Table;
use tidemark_core::policy::Cause;
use tidemark_core::ports::Record;
use tidemark_core::run::{Action, Run};
use tidemark_core::state::{CuratedState, Expiry, RegisteredState, ScheduleState, SyncState, TableState};
use tidemark_core::{ErrorKind, Result, TableId, layout, stored};
use tidemark_lake::hash_index::HashIndex;
use tidemark_runtime::lease::Claim;
use tidemark_runtime::records::{BATCHES, CURATED, EXPIRY, REGISTERED, RUNS, Records, SCHEDULE, STATE, numbered};
use tidemark_runtime::{Context, manifest};

use super::recover_ledger::recover_ledger_if_lost;
use crate::run::draft::Draft;
use crate::run::transition::transition;

pub async fn recover_state(context: &Context, defined: &Table) -> Result<Run> {
    let table = &defined.id;
    let records = context.records(table);
    let record = context.state.get(table, STATE).await?;
    let state: Option<TableState> = decode_if_intact(&records, record.as_ref())?;

    let manifests = context.objects.list(&layout::manifests(table)).await?;
    for (_, sequence) in manifests.iter().filter_map(|key| layout::parse_manifest(key)) {
        let key = numbered(BATCHES, sequence);
        if decode_if_intact::<Batch>(&records, context.state.get(table, &key).await?.as_ref())?.is_none()
            && let Some(batch) = manifest::read(context, table, sequence).await?
        {
            records.overwrite(&key, &batch).await?;
        }
    }
    // This may be one that was committed and has no manifest yet.
    let last: Option<Batch> =
        context.state.last(table, BATCHES, 1).await?.first().map(|last| records.decode(last)).transpose()?;
    let last_run = context.state.last(table, RUNS, 1).await?.pop();
    let epochs = [
        state.as_ref().map(|state| state.epoch),
        last.as_ref().map(|batch| batch.run),
        last_run.and_then(|run| run.key.strip_prefix(RUNS)?.parse().ok()),
    ];
    let (sequence, mut sync_state) = match (state, last) {
        (Some(state), last) if last.as_ref().is_none_or(|last| last.sequence <= state.sequence) => {
            (state.sequence, state.sync_state)
        }
        (_, Some(last)) => (last.sequence, last.sync_state),
        (_, None) => (0, SyncState::default()),
    };
    let epoch = epochs.into_iter().flatten().max().unwrap_or(0) + 1;
    if !is_hash_index_whole(context, table, &sync_state).await? {
        sync_state = transition(defined, sync_state, Cause::HashIndexLost, epoch)?;
    }
    let first_kept = manifests.first().and_then(|key| layout::parse_manifest(key)).map_or(1, |(_, sequence)| sequence);
    let known: Expiry =
        decode_if_intact(&records, context.state.get(table, EXPIRY).await?.as_ref())?.unwrap_or_default();
    if known.batch_records + 1 < first_kept {
        let gone = first_kept - 1;
        records.overwrite(EXPIRY, &Expiry { batches: known.batches.max(gone), batch_records: gone, ..known }).await?;
    }
    reset_if_damaged(&records, EXPIRY, Expiry::default()).await?;

    reset_if_damaged(&records, CURATED, CuratedState::default()).await?;
    reset_if_damaged(&records, REGISTERED, RegisteredState::default()).await?;
    reset_if_damaged(&records, SCHEDULE, ScheduleState { handled_until: context.clock.now() }).await?;

    let mut draft = Draft::new(&context.objects, table, sequence + 1);
    recover_ledger_if_lost(context, defined, &mut sync_state, sequence, &mut draft).await?;

    let run = Run::begin(epoch, Action::RecoverState, context.clock.now(), &sync_state.bookmark);
    let mut recovered = TableState { sequence, ..TableState::default() };
    recovered.health.has_unfinished_arrival = !context.objects.list(&layout::backlog(table)).await?.is_empty();
    let claim = Claim::over(records, recovered, record.map(|record| record.version));
    claim.commit(sync_state, None, &run).await?;
    Ok(run)
}

/// None if the record is absent or damaged. One from a later release is not damaged, and must not be replaced.
fn decode_if_intact<T: DeserializeOwned>(records: &Records, record: Option<&Record>) -> Result<Option<T>> {
    let Some(record) = record else { return Ok(None) };
    stored::refuse_newer(record.body.as_bytes(), format!("the table's `{}` record", record.key))?;
    Ok(records.decode(record).ok())
}

async fn reset_if_damaged<T: DeserializeOwned + serde::Serialize + Sync>(
    records: &Records<'_>,
    key: &str,
    blank: T,
) -> Result<()> {
    let record = records.store.get(records.table, key).await?;
    if record.is_some() && decode_if_intact::<T>(records, record.as_ref())?.is_none() {
        records.overwrite(key, &blank).await?;
    }
    Ok(())
}

/// A later run that delivered nothing may have replaced the row-hash index that the last manifest names.
async fn is_hash_index_whole(context: &Context, table: &TableId, sync_state: &SyncState) -> Result<bool> {
    let present = context.objects.list(&layout::hash_indexes(table)).await?;
    match HashIndex::load(&context.objects, sync_state.reader.hash_index.as_ref()).await {
        Ok(hash_index) => Ok(hash_index.keys(None).iter().all(|key| present.binary_search(key).is_ok())),
        Err(error) if error.kind() == ErrorKind::Transient => Err(error),
        Err(_) => Ok(false),
    }
}
