//! Records what became of each batch, and tells other systems. An event comes at least once.

use serde_json::{Value, json};
use tidemark_core::batch::Batch;
use tidemark_core::definition::Table;
use tidemark_core::metric::Metric;
use tidemark_core::receipt::BatchOutcome;
use tidemark_core::stored::FORMAT_VERSION;
use tidemark_core::{Result, TableId, layout};
use tidemark_lake::curated::Version;
use tidemark_runtime::Context;
use tidemark_runtime::records::{RECEIPTS, numbered};

use super::open_lineage::run_events;

pub async fn commit(context: &Context, defined: &Table, version: &Version, batch: &Batch) -> Result<()> {
    let table = &batch.table;
    let receipt = &version.checkpoint.receipt;
    context.records(table).overwrite(&numbered(RECEIPTS, batch.sequence), receipt).await?;
    let url = |key: String| context.objects.url(&key);
    let detail = json!({
        "batch": batch.sequence,
        "run": batch.run,
        "run_id": batch.run_id,
        "commit_id": receipt.id,
        "outcome": receipt.outcome,
        "snapshot_id": receipt.snapshot_id,
        "metadata_location": version.location(),
        "is_visible": receipt.is_visible,
        "is_rebuild": batch.sequence <= version.checkpoint.hidden_until,
        "starts_replacement": receipt.outcome == BatchOutcome::Applied && batch.starts_replacement(),
        "replaces_partitions": batch.overwritten_partitions(),
        "key": batch.key,
        "manifest": url(layout::manifest(table, batch.sequence)),
        "quarantine": (receipt.rows.quarantined > 0).then(|| url(layout::rejected_rows(table, batch.sequence))),
        "rows": receipt.rows,
    });
    emit(context, "Table Commit", table, detail).await?;
    for warning in receipt.warnings() {
        alert(context, table, &warning).await?;
    }
    let run = context.records(table).run(batch.run).await?;
    let now = context.clock.now();
    let is_news = receipt.outcome == BatchOutcome::Applied && batch.sequence > version.checkpoint.hidden_until;
    if let Some(run) = run.filter(|_| is_news) {
        if let Some(events) = &context.services.events {
            for event in run_events(context, defined, &run, batch.schema()) {
                events.emit("OpenLineage Run Event", &event).await?;
            }
        }
        let figures = [
            (Metric::LagSeconds, (now - run.started_at).as_seconds_f64()),
            (Metric::RowsRejected, receipt.rows.quarantined as f64),
            (Metric::DuplicatesDropped, receipt.rows.passed_over as f64),
        ];
        context.measure(Some(table), &figures);
    }
    tracing::info!(%table, run_id = batch.run_id, batch = batch.sequence, rows = batch.rows(), "applied");
    Ok(())
}

/// `message` must be fit for a log.
pub async fn alert(context: &Context, table: &TableId, message: &str) -> Result<()> {
    tracing::warn!(%table, alert = message, "alert");
    emit(context, "Table Alert", table, json!({"message": message})).await
}

pub async fn emit(context: &Context, kind: &str, table: &TableId, mut detail: Value) -> Result<()> {
    let Some(events) = &context.services.events else { return Ok(()) };
    detail["format_version"] = json!(FORMAT_VERSION);
    detail["table"] = json!(table);
    detail["lake"] = json!(context.objects.root_url());
    events.emit(kind, &detail).await
}
