use tidemark_core::batch::{Batch, RawFile};
use tidemark_core::definition::{Curation, Recipe};
use tidemark_core::ports::Expressions;
use tidemark_core::receipt::{Counts, Receipt};
use tidemark_core::schema::TableSchema;
use tidemark_core::state::BatchOverrides;

use super::attempt::Attempt;
use super::checkpoint::Checkpoint;
use super::excerpts::Excerpts;
use super::version::Version;

/// A batch, and all else that decides how it is applied.
#[derive(Clone, Copy)]
pub struct ApplyRequest<'a> {
    pub batch: &'a Batch,
    pub curation: &'a Curation,
    pub replaces_partitions: bool,
    pub engine: &'a dyn Expressions,
    /// These three are of the table's state, which may be ahead of the batch.
    pub overrides: &'a BatchOverrides,
    pub latest: &'a TableSchema,
    pub last_batch: u64,
    /// For the last batch of a replacement of a table that keeps its past: the files of the batches before it.
    pub earlier: &'a [RawFile],
    /// If `batch` has the rows of several: those that are joined to the last, whose number it has.
    pub joined: &'a [Batch],
    /// For a merge in steps: what they have found in the version that it is applied to.
    pub excerpts: Option<&'a Excerpts>,
}

impl ApplyRequest<'_> {
    /// Whether the batch is the first of a rebuild.
    pub(super) fn rebuilds(&self, current: Option<&Version>) -> bool {
        self.overrides.rebuilt_by > current.map_or(0, |current| current.checkpoint.rebuilt_by)
    }

    /// False for a batch that is skipped, or that only takes the table back to an earlier snapshot.
    pub fn has_effect(&self, current: Option<&Version>) -> bool {
        let brings_no_rows = self.overrides.is_undone(self.batch.sequence) || self.batch.restores().is_some();
        !brings_no_rows || self.rebuilds(current)
    }

    /// Whether the table would take the batch's row groups as they are, and those are not needlessly small.
    pub(super) fn can_be_copied(&self) -> bool {
        const LARGE_FILE_BYTES: u64 = 1 << 20;
        let files = &self.batch.files;
        self.curation.recipe == Recipe::default()
            && files.iter().all(|file| file.deletes == 0 && !file.checksum.is_empty())
            && files.iter().filter(|file| file.bytes < LARGE_FILE_BYTES).count() <= 1 + files.len() / 2
    }

    /// The checkpoint once the batch has had no effect.
    pub(super) fn checkpoint(&self, current: Option<&Version>, attempt: &Attempt) -> Checkpoint {
        let mut checkpoint = current.map(|current| current.checkpoint.clone()).unwrap_or_default();
        let Batch { sequence, id, .. } = self.batch;
        if self.rebuilds(current) {
            checkpoint.rebuilt_by = self.overrides.rebuilt_by;
            checkpoint.hidden_until = self.last_batch;
            checkpoint.recent_rows.clear();
        }
        let rows = Counts { extracted: self.batch.rows(), ..Counts::default() };
        let receipt = Receipt { batch: *sequence, id: attempt.id.clone(), rows, ..Receipt::default() };
        Checkpoint { sequence: *sequence, batch_id: id.clone(), receipt, joined: Vec::new(), ..checkpoint }
    }
}
