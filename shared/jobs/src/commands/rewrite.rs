//! Rewrites batches that are committed, for an erasure or a new mask. The table's lease is held throughout.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::BoxFuture;
use tidemark_core::batch::Batch;
use tidemark_core::definition::{CatalogService, Table};
use tidemark_core::ports::Expect;
use tidemark_core::run::{Action, Run};
use tidemark_core::state::{FormerTable, RegisteredState, SyncState};
use tidemark_core::{Error, Result, TableId, Timestamp, layout, stored};
use tidemark_lake::delete_all;
use tidemark_lake::erased::Erased;
use tidemark_runtime::lease::{Claim, when_free};
use tidemark_runtime::records::{BATCHES, CURATED, REGISTERED, RUNS, numbered, record};
use tidemark_runtime::{Budget, Context};

use crate::curate::orphans::{batch_of, unused_hash_indexes};
use crate::curate::position::ApplyPosition;
use crate::run::adoption::check_not_adopted;
use crate::run::begin::OpenRun;
use crate::run::curated::CuratedTables;

const LEASE_PATIENCE: Duration = Duration::from_secs(60);
const MOST_CONFLICTS: u32 = 5;

/// Waits for a run that is under way.
pub async fn begin_rewrite<'a>(context: &'a Context, table: &'a Table, action: Action) -> Result<OpenRun<'a>> {
    let budget = Budget::new(context, None).with_lease_until(lease_end(context));
    when_free(LEASE_PATIENCE, || OpenRun::begin(context, table, action, &budget)).await
}

fn lease_end(context: &Context) -> Option<Timestamp> {
    context.command_lease().map(|lease| context.clock.now() + lease)
}

/// Puts `batch` in the place of `found`. Files that change go in a new folder, so that no reader sees a batch in part.
pub async fn replace_batch(context: &Context, claim: &mut Claim<'_>, found: &Batch, batch: &Batch) -> Result<()> {
    let Batch { table, sequence, .. } = batch;
    let records = context.records(table);
    let mut writes = Vec::new();
    if batch.folder != found.folder {
        let registered = RegisteredState { sequence: records.registered().await?.sequence.min(sequence - 1) };
        records.overwrite(REGISTERED, &registered).await?;
        context.catalog.remove_partition(&table.catalog_name(), &sequence.to_string()).await?;
        writes.push((record(REGISTERED, &registered)?, Expect::Anything));
    }
    if !stored::are_alike(batch, found)? {
        writes.push((record(numbered(BATCHES, *sequence), batch)?, Expect::Anything));
        claim.amend(writes, lease_end(context)).await?;
    }
    let key = layout::manifest(table, *sequence);
    let manifest = stored::encode(batch)?;
    if context.objects.get(&key).await?.is_none_or(|published| published != manifest) {
        context.objects.put(&key, manifest.into()).await?;
    }
    Ok(())
}

/// Deletes the raw files outside `folders`, and returns the hash indexes and ledgers that `state` does not need.
pub async fn delete_unused(
    context: &Context,
    table: &TableId,
    claim: &mut Claim<'_>,
    folders: &HashSet<String>,
    state: &SyncState,
) -> Result<Vec<String>> {
    let mut unused = context.objects.list(&layout::raw(table)).await?;
    unused.retain(|key| batch_of(key).is_some_and(|(_, folder)| !folders.contains(folder)));
    let listed = context.objects.list(&layout::hash_indexes(table)).await?;
    let superseded = unused_hash_indexes(context, table, state, listed).await?;
    // Only while the lease is ours can no run be writing what was listed.
    claim.amend(Vec::new(), lease_end(context)).await?;
    delete_all(&context.objects, &unused).await?;
    Ok(superseded)
}

/// Takes the keys out of the curated table, and all of its earlier snapshots. Returns how many live rows went.
pub fn erase_curated<'f>(context: &'f Context, table: &'f Table, erased: &'f Erased) -> BoxFuture<'f, Result<u64>> {
    Box::pin(async move {
        check_not_adopted(context, table).await?;
        for _ in 0..MOST_CONFLICTS {
            let position = ApplyPosition::read(context, table).await?;
            if position.must_move {
                return Err(Error::stopped("the curated table has not moved to its new `catalog` yet")
                    .remedy("Run `tidemark run`, and give the command again."));
            }
            let rows = match &position.version {
                Some(version) => context.curated(table).erase(version, erased, context.clock.now()).await?,
                None => Some(0),
            };
            if let Some(rows) = rows {
                return context.curated(table).delete_excerpts().await.map(|()| rows);
            }
        }
        Err(Error::busy("others keep committing to the curated table first").remedy("Give the command again."))
    })
}

/// Says where the values may still be after [`erase_curated`].
pub async fn erasure_warnings(context: &Context, table: &Table) -> Result<Vec<String>> {
    let of_catalog = table.catalog.as_ref().map(|catalog| match catalog.service {
        CatalogService::S3Tables(_) => {
            "the values are not gone yet: S3 Tables keeps the earlier snapshots until it expires them, and their files \
             for some days more. By default that takes up to 18 days"
        }
        CatalogService::Rest(_) => {
            "the files that no snapshot names were not looked for, and a commit or an erasure that was cut short leaves \
             some. Remove the table's orphan files with your engine"
        }
    });
    let of_former = |former: FormerTable| {
        let place = former.catalog.unwrap_or_else(|| "the lake's own catalog".to_owned());
        format!("the table that was left in {place} is unchanged, and keeps the values unless it has been dropped")
    };
    let former = context.records(&table.id).curated().await?.former_tables;
    Ok(of_catalog.map(str::to_owned).into_iter().chain(former.into_iter().map(of_former)).collect())
}

/// Rewrites the records of runs, and the last failure of the curated table.
pub async fn scrub_history(
    context: &Context,
    table: &TableId,
    scrub: impl Fn(&mut Run),
    is_tainted: impl Fn(&str) -> bool,
) -> Result<()> {
    let records = context.records(table);
    for found in records.runs(usize::MAX).await? {
        let mut run = found.clone();
        scrub(&mut run);
        if run != found {
            records.overwrite(&numbered(RUNS, run.number), &run).await?;
        }
    }
    let mut curated = records.curated().await?;
    if curated.error.as_deref().is_some_and(is_tainted) {
        curated.error = None;
        records.overwrite(CURATED, &curated).await?;
    }
    Ok(())
}
