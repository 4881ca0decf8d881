//! Tells other systems what became of each batch. An event comes at least once.

use serde_json::{Value, json};
use tidemark_core::batch::Batch;
use tidemark_core::definition::Table;
use tidemark_core::metric::Metric;
use tidemark_core::ports::Event;
use tidemark_core::receipt::{BatchOutcome, Receipt};
use tidemark_core::stored::FORMAT_VERSION;
use tidemark_core::{Result, TableId, layout};
use tidemark_lake::curated::Version;
use tidemark_runtime::Context;

use super::open_lineage::run_events;

pub async fn commit(
    context: &Context,
    defined: &Table,
    version: &Version,
    batch: &Batch,
    receipt: &Receipt,
) -> Result<()> {
    let table = &batch.table;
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
    let mut events = vec![event(context, "Table Commit", table, detail)];
    events.extend(receipt.warnings().iter().map(|warning| logged_alert(context, table, warning)));
    let is_news = receipt.outcome == BatchOutcome::Applied && batch.sequence > version.checkpoint.hidden_until;
    let run = context.records(table).run(batch.run).await?.filter(|_| is_news);
    let lineage = run.iter().flat_map(|run| run_events(context, defined, run, batch.schema()));
    events.extend(lineage.map(|detail| Event { kind: "OpenLineage Run Event", detail }));
    send(context, &events).await?;
    if let Some(run) = run {
        let figures = [
            (Metric::LagSeconds, (context.clock.now() - run.started_at).as_seconds_f64()),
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
    send(context, &[logged_alert(context, table, message)]).await
}

pub async fn emit(context: &Context, kind: &'static str, table: &TableId, detail: Value) -> Result<()> {
    send(context, &[event(context, kind, table, detail)]).await
}

fn logged_alert(context: &Context, table: &TableId, message: &str) -> Event {
    tracing::warn!(%table, alert = message, "alert");
    event(context, "Table Alert", table, json!({"message": message}))
}

fn event(context: &Context, kind: &'static str, table: &TableId, mut detail: Value) -> Event {
    detail["format_version"] = json!(FORMAT_VERSION);
    detail["table"] = json!(table);
    detail["lake"] = json!(context.objects.root_url());
    Event { kind, detail }
}

async fn send(context: &Context, events: &[Event]) -> Result<()> {
    let Some(bus) = &context.services.events else { return Ok(()) };
    bus.emit(events).await
}
