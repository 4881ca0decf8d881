//! The end of a delivery: its batch, its ledger, and what a person should be told of its columns.

use std::collections::HashSet;

use tidemark_core::Result;
use tidemark_core::batch::{BatchOp, Replacement};
use tidemark_core::definition::Mask;
use tidemark_core::ingest::FILE;
use tidemark_core::schema::ColumnType;

use super::delivery::Delivery;
use super::ledger::Ledger;
use crate::run::outcome::{ReadOutcome, RowsRead};

impl Delivery<'_> {
    pub async fn conclude(mut self) -> Result<ReadOutcome> {
        self.end_raw_file().await?;
        self.quarantine.finish(self.draft).await?;
        let is_complete = self.ingest.scan.is_none() && !self.ledger.has_partial_file();
        let first = self.is_afresh();
        let is_staged = self.ingest.is_staged;
        let mut is_held_back = self.table.replaces_partitions() && !is_complete;
        if self.table.replaces_partitions() && is_complete {
            is_held_back = self.has_refused_file().await?;
        }
        let has_batch =
            !self.draft.files.is_empty() || (is_staged && is_complete) || (self.ingest.is_held_back && !is_held_back);
        let superseded = self.save_ledger(has_batch).await?;
        if has_batch {
            self.warn_of_columns();
            self.ingest.rows += self.draft.rows();
            self.ingest.is_held_back = is_held_back;
            self.ingest.is_staged = (first || is_staged) && !is_complete;
        } else if first && is_complete && self.has_earlier_batches() {
            self.warn("the reload has found no rows yet, so the curated table is left as it was".to_owned());
        }
        if self.warnings_left_out > 0 {
            self.run.warnings.push(format!("and {} more warnings", self.warnings_left_out));
        }
        let key = self.key();
        let ordering = self.ordering();
        let replacement = (first || is_staged).then_some(Replacement { first, last: is_complete });
        let rows = has_batch.then(|| RowsRead {
            op: replacement.map_or(BatchOp::Increment, BatchOp::Replace),
            key,
            ordering,
            retyped: self.retyped,
            is_held_back,
            publishes: true,
            ..RowsRead::new(self.identity, self.schema)
        });
        self.sync_state.reader.ingest = Some(self.ingest);
        Ok(ReadOutcome { state: self.sync_state, rows, superseded })
    }

    /// Its partition would be published without its rows.
    async fn has_refused_file(&mut self) -> Result<bool> {
        let Some(name) = self.ledger.first_refused().await? else { return Ok(false) };
        self.warn(format!("no partition is replaced until {name} has been fixed or deleted"));
        Ok(true)
    }

    /// Returns the objects of earlier ledgers that are no longer needed.
    async fn save_ledger(&mut self, has_batch: bool) -> Result<Vec<String>> {
        let ingest = &mut self.ingest;
        let mut found = self.ledger.keys();
        let was = ingest.ledger.clone();
        ingest.ledger = self.ledger.save(&self.table.id, self.context.limits.ledger_entries, self.draft).await?;
        (ingest.files, ingest.quarantined) = self.ledger.counts();
        ingest.has_partial_file = self.ledger.has_partial_file();
        if ingest.ledger == was && !has_batch {
            return Ok(Vec::new());
        }
        let of_last_batch = match &ingest.ledger_of_last_batch {
            same if *same == was => found.clone(),
            other => Ledger::load(&self.context.objects, other.as_ref()).await?.keys(),
        };
        let mut kept: HashSet<String> = self.ledger.keys().into_iter().collect();
        if has_batch {
            ingest.ledger_of_last_batch = ingest.ledger.clone();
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
        // A preset declares the types of columns that files need not have.
        let declared =
            table.types.keys().filter(|name| self.spec.parsing.preset.is_none() || table.masks.contains_key(*name));
        for name in declared.chain(table.columns.iter().flatten()).filter(is_kept).map(String::as_str).chain(marker) {
            if self.column(name).is_none() {
                self.warn(format!("the definition names `{name}`, and no row has had such a column"));
            }
        }
        for name in self.spec.order_by.iter().filter(|name| *name != FILE && !table.types.contains_key(*name)) {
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
