//! Accounts for every row of a commit, batch by batch.

use roaring::RoaringTreemap;
use tidemark_core::batch::Batch;
use tidemark_core::receipt::{Counts, Receipt};
use tidemark_core::{Error, Result};

use super::changes::Changes;
use super::checkpoint::Checkpoint;
use super::locate::Located;

/// `written` has been counted as the rows went by. Each of the `joined` batches gets a receipt for its own rows, and the
/// rows that the table lost count for the last.
pub async fn reconcile(
    changes: &Changes<'_>,
    located: &Located,
    joined: &[Batch],
    checkpoint: &mut Checkpoint,
) -> Result<()> {
    let batch = changes.batch;
    let mut passed_over = &located.skipped - &changes.filtered - &changes.rejected;
    if batch.deletes() > 0 && !passed_over.is_empty() {
        passed_over -= changes.tombstones().await?;
    }
    let counts_of = |first: u64, extracted: u64, tombstones: u64| {
        let among = |positions: &RoaringTreemap| positions.range_cardinality(first..first + extracted);
        let filtered = among(&changes.filtered);
        let quarantined = among(&changes.rejected);
        let passed_over = among(&passed_over);
        let written = extracted.saturating_sub(tombstones + filtered + quarantined + passed_over);
        Counts { extracted, written, tombstones, filtered, quarantined, passed_over, removed: 0 }
    };
    let all = counts_of(0, batch.rows(), batch.deletes());
    let accounted = checkpoint.receipt.rows.written + all.tombstones + all.filtered + all.quarantined + all.passed_over;
    if accounted != all.extracted {
        return Err(Error::stopped(format!(
            "batch {} has {accounted} rows, and not {}",
            batch.sequence, all.extracted
        ))
        .remedy("Its files were changed. Restore them.")
        .or_reload());
    }

    let mut first = 0;
    let mut tombstones = batch.deletes();
    for earlier in joined {
        let rows = counts_of(first, earlier.rows(), earlier.deletes());
        let id = format!("{}-{}", checkpoint.receipt.id, earlier.sequence);
        checkpoint.joined.push(Receipt { batch: earlier.sequence, id, rows, ..Receipt::default() });
        first += earlier.rows();
        tombstones -= earlier.deletes();
    }
    let removed = located.removed.values().map(RoaringTreemap::len).sum();
    checkpoint.receipt.rows = Counts { removed, ..counts_of(first, batch.rows() - first, tombstones) };
    Ok(())
}
