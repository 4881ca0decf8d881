//! One run's share of a pass, and what it leaves behind.

use std::sync::Arc;
use std::time::Duration;

use tidemark_core::batch::{Batch, Replacement};
use tidemark_core::bookmark::Position;
use tidemark_core::definition::{BulkEngine, Overlap, Strategy, Table};
use tidemark_core::ports::Connector;
use tidemark_core::run::{Outcome, Run};
use tidemark_core::state::{Plan, Progress, Stage};
use tidemark_core::{Error, Result};
use tidemark_lake::digest::Digest;

use super::reading::Reading;
use super::spread::Parcel;
use super::{capture, closing, evolution, open, spark, spread, too_slow, unload};
use crate::draft::Draft;
use crate::running::Work;
use crate::{Budget, Context};

const LARGE_WINDOW_ROWS: u64 = 1_000_000;

pub struct Pass<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    pub table: &'a Table,
    pub budget: &'a Budget,
    pub run: &'a mut Run,
    pub reading: Arc<Reading>,
    /// Its `plan` is held apart, in `plan`, until the run concludes.
    pub progress: Progress,
    pub plan: Plan,
    pub digest: Digest,
    /// The digest as the run found it.
    pub found: Digest,
    /// Whether this run has finished a piece.
    pub has_advanced: bool,
    /// A comparison needs the whole pass under its own snapshot, however many unchanged rows that reads.
    pub precedes_comparison: bool,
    /// For the reading of one range of the closing stage: where it ends.
    pub range_end: Option<Position>,
    /// A range that has been read, for this run to commit.
    pub parcel: Option<Parcel>,
}

impl Pass<'_> {
    /// Reads as much as the run has time and room for, and returns whether that completes the pass.
    pub async fn read(&mut self, draft: &mut Draft) -> Result<bool> {
        let is_complete = self.read_stages(draft).await?;
        if is_complete && self.plan.replaces {
            let rows = self.plan.tally.rows + self.digest.parts.iter().map(|part| part.rows).sum::<u64>();
            self.guard_deletes(self.plan.rows_known.saturating_sub(rows), self.plan.rows_known)?;
        }
        Ok(is_complete)
    }

    async fn read_stages(&mut self, draft: &mut Draft) -> Result<bool> {
        if self.follows_log() {
            return capture::read_beside_snapshot(self, draft).await;
        }
        if self.table.strategy == Strategy::Unload {
            return unload::read(self, draft).await;
        }
        if self.plan.stage == Stage::Closing {
            let is_ours = self.table.scaling.engine == BulkEngine::Lambda && !self.plan.has_work_abroad();
            let is_read = match () {
                () if self.plan.spread.is_some() => spread::collect(self, draft).await?,
                () if !is_ours => spark::read(self, draft).await?,
                () => closing::read(self, draft).await? || spread::begin(self).await.map(|()| false)?,
            };
            if !is_read {
                return Ok(false);
            }
            if self.plan.backfill.is_some() || matches!(self.table.strategy, Strategy::Full | Strategy::Cdc) {
                return Ok(true);
            }
            self.plan.stage = Stage::Open { past_candidate: true, parts_done: 0 };
            self.plan.resume_at = None;
            // Rows of another snapshot must not share a batch with their own later versions.
            if !is_ours {
                return Ok(false);
            }
        }
        open::read(self, draft).await
    }

    pub fn follows_log(&self) -> bool {
        self.table.strategy == Strategy::Cdc && self.plan.stage != Stage::Closing
    }

    /// How many rows the run may read.
    pub fn row_allowance(&self) -> u64 {
        if self.precedes_comparison { u64::MAX } else { self.table.batch_rows }
    }

    pub fn is_batch_full(&self, draft: &Draft) -> bool {
        let is_large = self.run.rows_read >= self.row_allowance()
            || draft.bytes() >= self.context.limits.batch_bytes
            || (self.precedes_comparison && draft.rows() > self.context.limits.compared_rows);
        let is_late = if self.precedes_comparison { self.budget.is_pressed() } else { self.budget.is_half_spent() };
        self.has_advanced && (is_large || is_late)
    }

    /// After a piece was read. Larger pieces mean fewer scans of a table that has no index.
    pub fn advance(&mut self, resume_at: Option<Position>, piece_rows: u64, took: Duration) {
        self.plan.resume_at = resume_at;
        self.has_advanced = true;
        if (self.budget.slice() / 16).to_std().is_ok_and(|quick| took < quick) {
            // With an index, even pieces keep every connection busy to the end.
            let most = if self.plan.by_key { self.context.limits.piece_rows } else { u64::MAX };
            self.plan.piece_rows = self.plan.piece_rows.max(piece_rows * 2).min(most);
        }
    }

    /// After a piece ran out of time. If it had the whole run to itself, the next run must try a smaller one.
    pub fn shrink_pieces(&mut self, tried_rows: u64) -> Result<()> {
        if !self.has_advanced && tried_rows <= 1 {
            return Err(too_slow());
        }
        if !self.has_advanced {
            self.plan.piece_rows = (tried_rows / 8).max(1);
        }
        Ok(())
    }

    pub fn guard_deletes(&self, deleted: u64, held: u64) -> Result<()> {
        if deleted < self.context.limits.mass_delete_rows || deleted <= held / 2 || self.progress.orders.allow_deletes {
            return Ok(());
        }
        Err(Error::stopped(format!("the run would delete {deleted} of the table's {held} rows"))
            .remedy(format!("If the source is right, confirm with `tidemark run {} --allow-deletes`.", self.table.id)))
    }

    pub async fn conclude(self, is_complete: bool, draft: &mut Draft) -> Result<Work> {
        let Self { context, table, run, reading, mut progress, mut plan, digest, found, .. } = self;
        let found_keys = found.keys(progress.digest.as_ref());
        if digest != found || digest.parts.is_empty() {
            progress.digest = digest.save(&context.objects, &table.id).await?;
            progress.digest.iter().for_each(|reference| draft.note(&reference.index));
        }
        let kept = digest.keys(progress.digest.as_ref());
        let superseded = found_keys.into_iter().filter(|key| !kept.contains(key)).collect();

        // A replacement's first and last batches are committed even if empty: they are what replaces the table.
        let replacement = plan.replaces.then_some(Replacement { first: !plan.has_batch, last: is_complete });
        let has_batch = !draft.files.is_empty() || replacement.is_some_and(|part| part.first || part.last);
        if replacement.is_some_and(|part| part.first) {
            progress.base_sequence = draft.sequence;
        }
        progress.schema = reading.schema.clone();
        plan.has_batch |= has_batch;
        let replay = plan.replay;
        // A log has each change of a key, and a row can move between pieces that are read under two snapshots.
        let may_repeat = match table.strategy {
            Strategy::Cdc => plan.stage != Stage::Closing,
            Strategy::Full => false,
            _ => reading.source.description().has_several_snapshots,
        };
        if is_complete {
            complete(&mut progress, plan, table, run);
        } else {
            run.outcome = Outcome::Partial;
            progress.plan = Some(plan);
        }
        let batch = has_batch.then(|| Batch {
            write: reading.shape.write,
            key: reading.key.clone(),
            unique_keys: reading.unique_keys && !may_repeat,
            replay,
            replacement,
            ..draft.batch(context, &table.id, run.number, &progress)
        });
        if is_complete && progress.orders.backfill.is_none() {
            evolution::begin_refill(table, &mut progress, run);
        }
        Ok(Work { progress, batch, superseded })
    }
}

fn complete(progress: &mut Progress, plan: Plan, table: &Table, run: &mut Run) {
    if plan.backfill.is_some() {
        progress.orders.backfill = None;
        return;
    }
    progress.bookmark = plan.candidate;
    progress.tally = (table.strategy == Strategy::Full).then_some(plan.tally);
    progress.orders.allow_deletes = false;
    progress.orders.replay = false;
    let open_rows = progress.digest.as_ref().map_or(0, |digest| digest.rows);
    if table.strategy == Strategy::Cursor && table.overlap == Overlap::Settled && open_rows > LARGE_WINDOW_ROWS {
        run.warnings.push(format!(
            "{open_rows} rows are in the open window, and each run reads them again. \
             If the cursor only ever rises, in the order of commits, set `overlap: none`"
        ));
    }
}
