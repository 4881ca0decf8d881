use serde_json::json;
use tidemark_core::definition::Table;
use tidemark_core::run::Outcome;
use tidemark_core::schema::TableSchema;
use tidemark_core::{Error, Result};
use tidemark_jobs::curate::lineage::{self, RowVersion};
use tidemark_jobs::curate::open_lineage;

use crate::output::{Output, moment, printable};
use crate::session::Session;

async fn schema(session: &Session, table: &Table) -> Result<TableSchema> {
    Ok(session.context.records(&table.id).state().await?.unwrap_or_default().sync_state.schema)
}

pub async fn columns(session: &Session, table: &Table, output: Output) -> Result<bool> {
    let schema = schema(session, table).await?;
    if schema.columns.is_empty() {
        return Err(Error::stopped("it has not been loaded yet").remedy(format!("Run `tidemark run {}`.", table.id)));
    }
    let origin = lineage::origin(table);
    let columns = lineage::columns(session.context.expressions.as_deref(), table, &schema);
    output.line(printable(&format!("{} is read from {origin}", table.name)));
    let rows = columns.iter().map(|it| vec![it.name.clone(), it.sources.join(", "), it.steps.join("; ")]);
    output.grid(&["COLUMN", "FROM", "THROUGH"], rows);
    output.tables(&[json!({"name": table.name, "source": origin, "columns": columns})]);
    Ok(true)
}

pub async fn row(session: &Session, table: &Table, key: &[String], limit: usize, output: Output) -> Result<bool> {
    let versions = lineage::versions(&session.context, table, key, limit).await?;
    let cells = |version: &RowVersion| {
        let change = if version.is_delete { "delete" } else { "write" };
        let origin = version.dropped_file.as_ref().map(|name| format!(", from {name}")).unwrap_or_default();
        vec![
            version.run.to_string(),
            version.batch.to_string(),
            moment(Some(version.committed_at)),
            format!("{change}{}", if version.is_undone { " (undone)" } else { "" }),
            format!("{}, row {}{origin}", version.file, version.row),
        ]
    };
    if versions.is_empty() {
        output.line("No batch that is kept has that key.");
    } else {
        output.grid(&["RUN", "BATCH", "COMMITTED", "CHANGE", "FILE"], versions.iter().map(cells));
    }
    output.tables(&[json!({"name": table.name, "versions": versions})]);
    Ok(true)
}

pub async fn events(session: &Session, table: &Table, limit: usize, output: Output) -> Result<bool> {
    let schema = schema(session, table).await?;
    let runs = session.context.records(&table.id).runs(limit).await?;
    for run in
        runs.iter().rev().filter(|run| run.action.is_sync() && (run.batch.is_some() || run.outcome == Outcome::Failed))
    {
        open_lineage::run_events(&session.context, table, run, &schema).iter().for_each(|event| output.line(event));
    }
    Ok(true)
}
