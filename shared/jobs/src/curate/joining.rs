//! Joins batches that are waiting, so that the table is searched and committed once for all of them.

use tidemark_core::Result;
use tidemark_core::batch::{Batch, BatchOp};
use tidemark_core::definition::Table;
use tidemark_runtime::Context;

use super::position::ApplyPosition;

/// Their receipts go in a property of the table, and then in one transaction of DynamoDB.
const MOST_BATCHES: u64 = 50;

/// The batches from the next one on that can be applied as one, up to batch `last`. There is at least one.
pub async fn next_batches(context: &Context, table: &Table, position: &ApplyPosition, last: u64) -> Result<Vec<Batch>> {
    let records = context.records(&table.id);
    let mut batches = vec![records.batch(position.next).await?];
    let Some(version) = position.version.as_ref().filter(|_| !position.starts_rebuild) else { return Ok(batches) };
    if position.batches_waiting() < context.limits.joined_from || needs_each_batch(table) {
        return Ok(batches);
    }
    let is_joinable = |batch: &Batch| {
        let is_merged = batch.row_match.merges() && !batch.key.is_empty();
        batch.op == BatchOp::Increment
            && !batch.is_held_back
            && batch.retyped.is_empty()
            // Without a merge, a tombstone or a redelivered row is matched only with rows that the table has.
            && (is_merged || (batch.deletes() == 0 && !batch.is_redelivery))
            && !position.state.sync_state.overrides.is_undone(batch.sequence)
    };
    // The batch that ends a rebuild publishes it.
    let publishing = Some(version.checkpoint.hidden_until).filter(|batch| *batch >= position.next);
    let last =
        last.min(position.state.sequence).min(position.next + MOST_BATCHES - 1).min(publishing.unwrap_or(u64::MAX));
    if !is_joinable(&batches[0]) {
        return Ok(batches);
    }
    for sequence in position.next + 1..=last {
        let batch = records.batch(sequence).await?;
        let sum = |size: fn(&Batch) -> u64| batches.iter().chain([&batch]).map(size).sum::<u64>();
        let fits = sum(Batch::rows) <= table.batch_rows && sum(Batch::bytes) <= context.limits.batch_bytes;
        if !fits || !is_joinable(&batch) || !are_alike(&batches[0], &batch) {
            break;
        }
        batches.push(batch);
    }
    Ok(batches)
}

/// A history dates each batch, a check judges each, and Athena is handed one at a time. A rollback to a batch that has no
/// snapshot of its own needs the whole raw zone.
fn needs_each_batch(table: &Table) -> bool {
    table.curation.recipe.keeps.has_history()
        || !table.curation.checks.is_empty()
        || table.replaces_partitions()
        || table.scaling.athena_above.is_some()
        || table.curation.retain.raw.is_some()
}

fn are_alike(first: &Batch, other: &Batch) -> bool {
    first.schema() == other.schema()
        && (first.row_match, &first.key, &first.ordering) == (other.row_match, &other.key, &other.ordering)
}

/// One batch with the rows of all, in their order, under the number of the last.
pub fn join(others: &[Batch], last: &Batch) -> Batch {
    Batch {
        files: others.iter().chain([last]).flat_map(|batch| batch.files.clone()).collect(),
        unique_keys: last.unique_keys && others.is_empty(),
        ..last.clone()
    }
}
