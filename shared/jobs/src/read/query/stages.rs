//! Takes a sync through its stages, and says what a run of it leaves behind.

use tidemark_core::Result;
use tidemark_core::batch::{BatchOp, Replacement};
use tidemark_core::definition::{BulkEngine, Overlap};
use tidemark_core::policy::DeleteCount;
use tidemark_core::run::Outcome;
use tidemark_core::state::Stage;

use super::fan_out::{self, SplitResult};
use super::reader::QueryReader;
use super::{bulk, overlap, partitions, spark, unload};
use crate::run::draft::Draft;
use crate::run::outcome::{ReadOutcome, RowsRead};

const LARGE_WINDOW_ROWS: u64 = 1_000_000;

impl QueryReader<'_> {
    /// Reads as much as the run has time and room for, and returns whether that completes the sync.
    /// `split_result` is a range that has been read, for this run to commit.
    pub async fn read(&mut self, draft: &mut Draft, split_result: Option<SplitResult>) -> Result<bool> {
        tracing::debug!(table = %self.table.id, stage = ?self.resume.stage, replaces = self.resume.replaces(), "reading");
        if self.table.strategy.traits().is_written_by_source {
            return unload::read(self, draft).await;
        }
        if self.resume.stage == Stage::Bulk {
            let is_read_here = self.table.scaling.engine == BulkEngine::Lambda && !self.resume.has_outside_writers();
            let is_read = self.read_bulk(draft, split_result, is_read_here).await?;
            if !is_read || self.resume.backfill().is_some() || self.table.strategy.bulk_reads_all() {
                return Ok(is_read);
            }
            self.resume.stage = Stage::Overlap { past_candidate: true, parts_done: 0 };
            self.resume.resume_at = None;
            // Rows of another snapshot must not share a batch with their own later versions.
            if !is_read_here {
                return Ok(false);
            }
        }
        overlap::read(self, draft).await
    }

    async fn read_bulk(
        &mut self,
        draft: &mut Draft,
        split_result: Option<SplitResult>,
        is_read_here: bool,
    ) -> Result<bool> {
        if self.resume.fan_out.is_some() {
            return fan_out::collect(self, draft, split_result).await;
        }
        if !is_read_here {
            return spark::read(self, draft).await;
        }
        let is_read = bulk::read(self, draft).await?;
        if !is_read {
            fan_out::begin(self).await?;
        }
        Ok(is_read)
    }

    pub async fn conclude(mut self, is_complete: bool, draft: &mut Draft) -> Result<ReadOutcome> {
        if self.snapshot.source.has_given_way() {
            self.run
                .warnings
                .push("the run gave way to a statement that waited for the table, and goes on after it".to_owned());
        }
        let overwritten = partitions::read_whole(&mut self, draft).await?;
        let superseded = self.save_hash_index(draft).await?;
        let mut rows = RowsRead::new(self.snapshot.identity.clone(), self.snapshot.schema.clone());
        if overwritten.is_empty() {
            rows.unique_keys = self.snapshot.unique_keys && !self.may_repeat_keys();
            rows.is_redelivery = self.resume.is_redelivery;
        } else {
            rows.op = BatchOp::OverwritePartitions(overwritten);
        }
        if self.resume.replaces() {
            rows.op = BatchOp::Replace(Replacement { first: !self.resume.has_batch, last: is_complete });
            rows.truncates = self.follows_log();
        }
        rows.deletes = self.delete_counts(is_complete);
        if is_complete {
            self.complete();
        } else {
            self.run.outcome = Outcome::Partial;
            rows.resume = Some(self.resume);
        }
        Ok(ReadOutcome { state: self.state, rows: Some(rows), superseded })
    }

    /// Returns the objects of the earlier index that are no longer needed.
    async fn save_hash_index(&mut self, draft: &mut Draft) -> Result<Vec<String>> {
        let reference = &mut self.state.reader.hash_index;
        let found_keys = self.found.keys(reference.as_ref());
        if self.hash_index.parts.is_empty() {
            *reference = None;
        } else if self.hash_index != self.found {
            *reference = self.hash_index.save(draft.leased_objects().await?, &self.table.id).await?;
            if let Some(stored) = reference.as_ref().filter(|it| it.inline.is_none()) {
                draft.note(&stored.index);
            }
        }
        let kept = self.hash_index.keys(reference.as_ref());
        Ok(found_keys.into_iter().filter(|key| !kept.contains(key)).collect())
    }

    /// A log has each change of a key, and a row can move between splits that are read under two snapshots.
    fn may_repeat_keys(&self) -> bool {
        let has_several_snapshots = self.snapshot.source.description().has_several_snapshots;
        self.follows_log() || (has_several_snapshots && !self.table.strategy.bulk_reads_all())
    }

    fn delete_counts(&self, is_complete: bool) -> Vec<DeleteCount> {
        let held = self.resume.rows_known;
        let mut counts = self.deletes.clone();
        counts.push(DeleteCount { deleted: self.resume.rows_deleted, held });
        if is_complete && self.resume.replaces() {
            let left = self.resume.checksum.rows + self.hash_index.parts.iter().map(|part| part.rows).sum::<u64>();
            counts.push(DeleteCount { deleted: held.saturating_sub(left), held });
        }
        counts
    }

    fn complete(&mut self) {
        let Self { state, resume, table, run, .. } = self;
        if resume.backfill().is_some() {
            state.requests.backfill = None;
            return;
        }
        state.bookmark = resume.candidate.clone();
        state.reader.checksum = table.strategy.traits().replaces_on_change.then_some(resume.checksum);
        state.requests.redelivery = false;
        let open_rows = state.reader.hash_index.as_ref().map_or(0, |index| index.rows);
        if table.strategy.has_cursor() && table.overlap == Overlap::Settled && open_rows > LARGE_WINDOW_ROWS {
            run.warnings.push(format!(
                "{open_rows} rows are in the overlap window, and each run reads them again. \
                 If the cursor only ever rises, in the order of commits, set `overlap: none`"
            ));
        }
    }
}
