//! Deletes what runs wrote and never committed, or no longer need.
//!
//! Objects are listed first, and the state is read after. If it shows no work under way, whichever run wrote one of them has
//! committed or been fenced.

use std::collections::{BTreeMap, HashSet};

use tidemark_core::state::{Expiry, Plan, Progress};
use tidemark_core::{Result, TableId, layout};
use tidemark_lake::delete_all;
use tidemark_lake::digest::Digest;

use super::retention::Keeper;
use crate::lease::Claim;
use crate::{Context, ingest};

/// The batch and the folder that a key in the raw zone is of.
pub fn batch_of(key: &str) -> Option<(u64, &str)> {
    let (folder, _) = key.rsplit_once('/')?;
    Some((folder.rsplit('/').next()?.split_once('-')?.0.parse().ok()?, folder))
}

/// Returns how many objects were deleted.
pub async fn sweep(keeper: &mut Keeper<'_>) -> Result<u64> {
    let context = keeper.context;
    let id = &keeper.table.id;
    let raw = context.objects.list(&layout::raw(id)).await?;
    let digests = context.objects.list(&layout::digests(id)).await?;
    let state = Claim::read(context, id).await?.state;
    if state.lease.is_some() || state.progress.plan.as_ref().is_some_and(Plan::has_work_abroad) {
        return Ok(0);
    }
    let mut unused = match unused_digests(context, id, &state.progress, digests).await {
        // A run has replaced the digest since.
        Err(_) if Claim::read(context, id).await?.state != state => return Ok(0),
        unused => unused?,
    };
    let mut attempts: BTreeMap<u64, BTreeMap<&str, Vec<String>>> = BTreeMap::new();
    for key in &raw {
        if let Some((sequence, folder)) = batch_of(key) {
            attempts.entry(sequence).or_default().entry(folder).or_default().push(key.clone());
        }
    }
    let Expiry { swept, batches: expired, .. } = keeper.expiry;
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
                _ => _ = folders.remove(context.records(id).batch(number).await?.folder.as_str()),
            }
        }
        unused.extend(folders.into_values().flatten());
    }
    delete_all(&context.objects, &unused).await?;
    keeper.expiry.swept = state.sequence;
    keeper.save().await.map(|()| unused.len() as u64)
}

/// Those of `listed` that neither the digest nor a ledger needs. Graves are the curated table's.
pub async fn unused_digests(
    context: &Context,
    table: &TableId,
    progress: &Progress,
    mut listed: Vec<String>,
) -> Result<Vec<String>> {
    let digest = Digest::load(&context.objects, progress.digest.as_ref()).await?.keys(progress.digest.as_ref());
    let needed: HashSet<String> = digest.into_iter().chain(ingest::ledger_keys(context, progress).await?).collect();
    listed.retain(|key| !needed.contains(key) && !key.starts_with(&format!("{}/", layout::graves(table))));
    Ok(listed)
}
