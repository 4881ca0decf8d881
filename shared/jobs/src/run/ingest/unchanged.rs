//! Rows whose change records leave values out. They take them from the table before their batch is committed.

use tidemark_core::Result;
use tidemark_core::definition::OnFailure;
use tidemark_formats::Reject;
use tidemark_lake::curated::Version;
use tidemark_lake::unchanged::GapFiller;

use super::delivery::Delivery;
use super::gaps::Gaps;
use crate::run::curated::{CuratedTables, EarlierRows};

impl Delivery<'_> {
    /// Returns the rows that are left out because the table lacks their values, each with its file if it had one.
    pub async fn fill_unchanged_values(&mut self) -> Result<Vec<(Option<String>, Reject)>> {
        let Gaps { gaps, mut reports, .. } = std::mem::take(&mut self.gaps);
        if gaps.is_empty() {
            return Ok(Vec::new());
        }
        self.end_raw_file().await?;
        let context = self.context;
        let key = self.key();
        let ordering = self.ordering();
        let mut filler = GapFiller::new(&context.objects, &gaps, &self.schema, &key, &ordering);
        if !self.is_afresh() {
            self.add_stored_rows(&mut filler).await?;
        }
        let files = self.draft.files.clone();
        let mut writer = self.draft.writer(&self.schema);
        let unfilled = filler.fill(&files, &self.schema, &mut writer).await?;
        self.draft.add(writer).await?;
        self.draft.withdraw(&files).await?;
        Ok(unfilled.into_iter().filter_map(|number| reports.remove(&number)).collect())
    }

    /// The curated table and the batches that it waits for, or else all of the raw zone.
    async fn add_stored_rows(&mut self, filler: &mut GapFiller<'_>) -> Result<()> {
        let records = self.context.records(&self.table.id);
        let curated = self.context.curated(self.table);
        let version = EarlierRows::of(self.context, self.table, &self.sync_state).await?.into_version();
        let first = match version.filter(|it| self.has_every_row(it) && filler.is_served_by(it)) {
            Some(version) => {
                filler.add_curated(&curated, &version).await?;
                version.checkpoint.sequence + 1
            }
            None => self.sync_state.base_sequence.max(records.expiry().await?.batches + 1),
        };
        for sequence in (first..self.draft.sequence).filter(|it| !self.sync_state.overrides.is_undone(*it)) {
            filler.add_batch(&records.batch(sequence).await?).await?;
        }
        Ok(())
    }

    /// Whether the curated table has the latest version of each row that its batches had, and no other.
    fn has_every_row(&self, version: &Version) -> bool {
        let checkpoint = &version.checkpoint;
        let overrides = &self.sync_state.overrides;
        let leaves_rows_out = checkpoint.recipe.transform.r#where.is_some()
            || self.table.curation.checks.iter().any(|check| check.action == OnFailure::Quarantine);
        let is_current = !checkpoint.staged
            && checkpoint.sequence >= self.sync_state.base_sequence
            && checkpoint.rebuilt_by >= overrides.rebuilt_by
            && overrides.undone.iter().all(|(_, last)| *last < checkpoint.sequence);
        is_current && !leaves_rows_out && !version.is_rolled_back()
    }
}
