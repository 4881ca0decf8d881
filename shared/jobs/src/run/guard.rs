//! Counts what a run would delete, for the mass-delete guard.

use tidemark_core::batch::BatchOp;
use tidemark_core::policy::DeleteCount;
use tidemark_core::schema::Column;
use tidemark_core::state::SyncState;
use tidemark_core::{Error, Result};
use tidemark_lake::curated::NewRows;

use super::begin::OpenRun;
use super::curated::{CuratedTables, EarlierRows};
use super::outcome::RowsRead;

/// Returns how many rows a TRUNCATE takes out of the table.
pub async fn guard_deletes(open: &OpenRun<'_>, rows: &RowsRead, state: &mut SyncState) -> Result<u64> {
    let table = open.table;
    if !table.stored_mode(Some(&rows.identity)).capabilities().guards_deletes {
        return Ok(0);
    }
    let fewest = open.lease.context.limits.mass_delete_rows;
    let is_confirmed = state.requests.allow_deletes;
    let tombstones: u64 = open.draft.files.iter().map(|file| file.deletes).sum();
    let earlier = state.reader.log_rows_deleted;
    if table.strategy.reads_log() {
        // A queue's rows come and go, so only what inserts have not made up for carries over to the next batch.
        state.reader.log_rows_deleted = (earlier + 2 * tombstones).saturating_sub(open.draft.rows());
    }

    let mut counts = rows.deletes.clone();
    let mut rows_truncated = 0;
    match rows.op {
        BatchOp::Replace(part) if rows.truncates || (part.last && state.requests.guard_reload && !is_confirmed) => {
            let first = if part.first { open.draft.sequence } else { state.base_sequence };
            let count = count_in_lake(open, rows, Some(first), u64::MAX).await?;
            rows_truncated = if rows.truncates { count.deleted } else { 0 };
            counts.push(count);
        }
        BatchOp::Replace(_) => {}
        _ if is_confirmed || rows.key.is_empty() || tombstones == 0 || earlier + tombstones < fewest => {}
        _ => {
            let count = count_in_lake(open, rows, None, 2 * (earlier + tombstones)).await?;
            counts.push(DeleteCount { deleted: earlier + count.deleted, held: earlier + count.held });
        }
    }
    for count in counts.into_iter().filter(|count| count.deleted > 0) {
        tracing::debug!(table = %table.id, count.deleted, count.held, is_confirmed, "counted the deletes");
        if !is_confirmed {
            count.check(fewest, &table.id)?;
        }
    }
    Ok(rows_truncated)
}

/// `replaced_from` is the first batch of the replacement that the draft ends, if it ends one.
async fn count_in_lake(
    open: &OpenRun<'_>,
    rows: &RowsRead,
    replaced_from: Option<u64>,
    enough: u64,
) -> Result<DeleteCount> {
    let context = open.lease.context;
    let records = context.records(&open.table.id);
    let curated = context.curated(open.table);
    let stored = open.stored();
    let loaded = EarlierRows::of(context, open.table, &stored.sync_state).await?;
    // A reload is how such a table moves, and the old one keeps its rows.
    let is_reload = replaced_from.is_some() && !rows.truncates;
    if matches!(loaded, EarlierRows::OutOfReach) && !is_reload && !stored.sync_state.requests.allow_deletes {
        return Err(Error::stopped(
            "the run deletes many rows, which cannot be weighed against a table that has not moved",
        )
        .remedy(format!("Change `catalog` back, or run `tidemark run {} --allow-deletes`.", open.table.id)));
    }
    let version = loaded.into_version();
    let applied = match &version {
        Some(version) => version.checkpoint.sequence,
        None => records.expiry().await?.batches,
    };
    let first_new = replaced_from.unwrap_or(open.draft.sequence);
    let mut waiting = Vec::new();
    for sequence in (applied + 1..first_new).filter(|sequence| !stored.sync_state.overrides.is_undone(*sequence)) {
        waiting.push(records.batch(sequence).await?);
    }
    let mut files = Vec::new();
    for sequence in first_new..open.draft.sequence {
        files.extend(records.batch(sequence).await?.files);
    }
    files.extend(open.draft.files.iter().cloned());
    let key = rows.schema.columns.iter().filter(|column| rows.key.contains(&column.name)).map(Column::field).collect();
    let new = NewRows { files: &files, key, replaces: replaced_from.is_some() };
    match (curated.count_deletes(version.as_ref(), &waiting, &new, enough).await, &version) {
        (Err(error), Some(version)) => Err(curated.unless_moved_on(version, error).await),
        (count, _) => count,
    }
}
