//! Deletes what runs wrote and never committed, or no longer need.
//!
//! Objects are listed first, and the state is read after. If it shows no work under way, whichever run wrote one of them has
//! committed or been fenced.

use std::collections::{BTreeMap, HashSet};

use tidemark_core::state::{Expiry, Resume, SyncState};
use tidemark_core::{Result, TableId, layout};
use tidemark_lake::delete_all;
use tidemark_lake::hash_index::HashIndex;
use tidemark_runtime::Context;
use tidemark_runtime::lease::Claim;

use super::retention::Expirer;
use crate::run::ingest::ledger::ledger_keys;

/// The batch and the folder that a key in the raw zone is of.
pub fn batch_of(key: &str) -> Option<(u64, &str)> {
    let (folder, _) = key.rsplit_once('/')?;
    Some((folder.rsplit('/').next()?.split_once('-')?.0.parse().ok()?, folder))
}

/// Returns how many objects were deleted.
pub async fn sweep(expirer: &mut Expirer<'_>) -> Result<u64> {
    let context = expirer.context;
    let id = &expirer.table.id;
    let raw = context.objects.list(&layout::raw(id)).await?;
    let hash_indexes = context.objects.list(&layout::hash_indexes(id)).await?;
    let claim = Claim::read(context, id).await?;
    let state = &claim.state;
    if state.lease.is_some() || state.sync_state.resume().is_some_and(Resume::has_outside_writers) {
        return Ok(0);
    }
    let mut unused = match unused_hash_indexes(context, id, &state.sync_state, hash_indexes).await {
        // A run has replaced the row-hash index since.
        Err(_) if claim.is_outdated().await? => return Ok(0),
        unused => unused?,
    };
    let mut attempts: BTreeMap<u64, BTreeMap<&str, Vec<String>>> = BTreeMap::new();
    for key in &raw {
        if let Some((sequence, folder)) = batch_of(key) {
            attempts.entry(sequence).or_default().entry(folder).or_default().push(key.clone());
        }
    }
    let Expiry { swept, batches: expired, .. } = expirer.expiry;
    let mut recent = HashSet::new();
    for sequence in swept.max(expired) + 1..=state.sequence {
        recent.insert(context.records(id).batch(sequence).await?.folder);
    }
    for (number, mut folders) in attempts {
        if number > swept {
            folders.retain(|folder, _| !recent.contains(*folder));
        } else {
            // What is left of those that were written ahead is committed. Of the others, a stalled run may add one.
            folders.retain(|folder, _| !folder.ends_with(layout::AHEAD));
            match folders.len() {
                _ if number <= expired => {}
                0 | 1 => continue,
                _ => {
                    folders.remove(context.records(id).batch(number).await?.folder.as_str());
                }
            }
        }
        unused.extend(folders.into_values().flatten());
    }
    delete_all(&context.objects, &unused).await?;
    expirer.expiry.swept = state.sequence;
    expirer.save().await.map(|()| unused.len() as u64)
}

/// Those of `listed` that neither the row-hash index nor a ledger needs. The tombstone index is the curated table's.
pub async fn unused_hash_indexes(
    context: &Context,
    table: &TableId,
    sync_state: &SyncState,
    mut listed: Vec<String>,
) -> Result<Vec<String>> {
    let hash_index = HashIndex::load(&context.objects, sync_state.reader.hash_index.as_ref())
        .await?
        .keys(sync_state.reader.hash_index.as_ref());
    let needed: HashSet<String> =
        hash_index.into_iter().chain(ledger_keys(&context.objects, sync_state).await?).collect();
    listed.retain(|key| !needed.contains(key) && !key.starts_with(&format!("{}/", layout::tombstone_index(table))));
    Ok(listed)
}
