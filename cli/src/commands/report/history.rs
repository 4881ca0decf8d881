//! What the report shows of a table's latest runs.

use tidemark_core::definition::Table;
use tidemark_core::receipt::Receipt;
use tidemark_core::run::Run;
use tidemark_core::schema::TableSchema;
use tidemark_core::{Result, Timestamp};
use tidemark_jobs::Context;
use tidemark_jobs::curate::lineage::{self, ColumnLineage};

pub const RUNS_SHOWN: usize = 40;

pub struct History<'a> {
    pub table: &'a Table,
    /// Each list has its oldest first.
    pub runs: Vec<Run>,
    pub receipts: Vec<Receipt>,
    pub schema_changes: Vec<(Timestamp, String)>,
    pub columns: Vec<ColumnLineage>,
}

impl<'a> History<'a> {
    /// What cannot be read is left out. The table's status says why.
    pub async fn read(context: &Context, table: &'a Table) -> Self {
        let mut history =
            Self { table, runs: Vec::new(), receipts: Vec::new(), schema_changes: Vec::new(), columns: Vec::new() };
        let _ = history.fill(context).await;
        history
    }

    async fn fill(&mut self, context: &Context) -> Result<()> {
        let records = context.records(&self.table.id);
        self.runs = records.runs(RUNS_SHOWN).await?.into_iter().rev().filter(|run| run.action.is_sync()).collect();
        let state = records.state().await?.unwrap_or_default();
        self.columns = lineage::columns(context.expressions.as_deref(), self.table, &state.sync_state.schema);
        let first = state.sequence.saturating_sub(RUNS_SHOWN as u64).max(records.expiry().await?.batch_records) + 1;
        let mut before = None;
        for sequence in first..=state.sequence {
            self.receipts.extend(records.receipt(sequence).await?);
            let batch = records.batch(sequence).await?;
            let found = before.iter().flat_map(|before| changes(before, batch.schema()));
            self.schema_changes.extend(found.map(|change| (batch.committed_at, change)));
            before = Some(batch.sync_state.schema);
        }
        Ok(())
    }
}

fn changes(before: &TableSchema, after: &TableSchema) -> Vec<String> {
    let mut changes = Vec::new();
    for column in &after.columns {
        let name = &column.source_name;
        let new_type = &column.column_type;
        let Some(old) = before.columns.iter().find(|old| old.name == column.name) else {
            changes.push(format!("{name} was added, as {new_type}"));
            continue;
        };
        changes.extend((old.source_name != *name).then(|| format!("{} was renamed to {name}", old.source_name)));
        changes.extend(
            (old.column_type != *new_type).then(|| format!("{name} went from {} to {new_type}", old.column_type)),
        );
    }
    let dropped = before.columns.iter().filter(|old| after.columns.iter().all(|column| column.name != old.name));
    changes.extend(dropped.map(|old| format!("{} was dropped", old.source_name)));
    changes
}
