//! The end of a delivery: its batch, its ledger, and what a person should be told of its columns.

use super::super::ledger::Ledger;
use super::Delivery;
use crate::running::Work;
use std::collections::HashSet;
use tidemark_core::Result;
use tidemark_core::batch::{Batch, Replacement};
use tidemark_core::definition::{Mask, Strategy, WriteMode};
use tidemark_core::intake::{FILE, FILE_NUMBER, FILE_TIME};
use tidemark_core::schema::ColumnType;
use tidemark_core::state::Progress;

impl Delivery<'_> {
    pub async fn conclude(mut self) -> Result<Work> {
        self.end_raw_file().await?;
        self.quarantine.finish(self.draft).await?;
        let is_complete = self.intake.scan.is_none() && !self.ledger.has_in_hand();
        let first = self.is_afresh();
        let is_staged = self.intake.is_staged;
        let is_held_back = self.table.curation.replaces_partitions && (!is_complete || self.has_refused_file().await?);
        let has_batch =
            !self.draft.files.is_empty() || (is_staged && is_complete) || (self.intake.is_held_back && !is_held_back);
        let superseded = self.save_ledger(has_batch).await?;
        if has_batch {
            self.warn_of_columns();
            self.intake.rows += self.draft.rows();
            self.intake.is_held_back = is_held_back;
            self.intake.is_staged = (first || is_staged) && !is_complete;
            self.progress.schema = self.schema.clone();
            self.progress.shape = Some(self.shape.clone());
            if first {
                self.progress.base_sequence = self.draft.sequence;
                self.progress.shaped_by = self.run.number;
            }
        } else if first && is_complete && self.draft.sequence > 1 {
            self.warn("the reload has found no rows yet, so the curated table is left as it was".to_owned());
        }
        if self.warnings_left_out > 0 {
            self.run.warnings.push(format!("and {} more warnings", self.warnings_left_out));
        }
        let lake_names =
            |names: &[String]| names.iter().filter_map(|name| Some(self.column(name)?.name.clone())).collect();
        let key: Vec<String> = lake_names(&self.shape.key);
        let mut rank: Vec<String> = lake_names(&self.feed.order_by);
        if self.table.strategy == Strategy::Files && self.shape.write == WriteMode::Merge {
            rank.extend([FILE_TIME, FILE_NUMBER].map(str::to_owned));
        }
        let progress = Progress { intake: Some(self.intake), ..self.progress };
        let batch = has_batch.then(|| Batch {
            write: self.shape.write,
            key,
            rank,
            retyped: self.retyped,
            is_held_back,
            replacement: (first || is_staged).then_some(Replacement { first, last: is_complete }),
            ..self.draft.batch(self.context, &self.table.id, self.run.number, &progress)
        });
        Ok(Work { progress, batch, superseded })
    }

    /// Its partition would be published without its rows.
    async fn has_refused_file(&mut self) -> Result<bool> {
        let Some(name) = self.ledger.first_refused().await? else { return Ok(false) };
        self.warn(format!("no partition is replaced until {name} has been mended or deleted"));
        Ok(true)
    }

    /// Returns the objects of earlier ledgers that are no longer needed.
    async fn save_ledger(&mut self, has_batch: bool) -> Result<Vec<String>> {
        let intake = &mut self.intake;
        let mut found = self.ledger.keys();
        let was = intake.ledger.clone();
        intake.ledger = self.ledger.save(&self.table.id, self.context.limits.ledger_entries, self.draft).await?;
        (intake.files, intake.quarantined) = self.ledger.counts();
        intake.has_file_in_hand = self.ledger.has_in_hand();
        if intake.ledger == was && !has_batch {
            return Ok(Vec::new());
        }
        let of_last_batch = match &intake.ledger_of_last_batch {
            same if *same == was => found.clone(),
            other => Ledger::load(&self.context.objects, other.as_ref()).await?.keys(),
        };
        let mut kept: HashSet<String> = self.ledger.keys().into_iter().collect();
        if has_batch {
            intake.ledger_of_last_batch = intake.ledger.clone();
            found.extend(of_last_batch);
        } else {
            kept.extend(of_last_batch);
        }
        found.retain(|key| kept.insert(key.clone()));
        Ok(found)
    }

    fn warn_of_columns(&mut self) {
        let table = self.table;
        let marker = table.delete_marker.iter().map(|marker| marker.column());
        let is_kept = |name: &&String| table.masks.get(*name) != Some(&Mask::Drop);
        for name in
            table.types.keys().chain(table.columns.iter().flatten()).filter(is_kept).map(String::as_str).chain(marker)
        {
            if self.column(name).is_none() {
                self.warn(format!("the definition names `{name}`, and no row has had such a column"));
            }
        }
        for name in self.feed.order_by.iter().filter(|name| *name != FILE && !table.types.contains_key(*name)) {
            if self.column(name).is_some_and(|column| column.column_type == ColumnType::String) {
                self.warn(format!(
                    "`{name}` is text, so `order_by` compares it letter by letter. Give it a type in `types`"
                ));
            }
        }
        for name in self.retyped.clone() {
            let now = self
                .schema
                .columns
                .iter()
                .find(|column| column.name == name)
                .map(|column| column.column_type.to_string());
            self.warn(format!("column `{name}` is now {}", now.unwrap_or_default()));
        }
    }
}
