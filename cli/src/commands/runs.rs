use serde_json::{Value, json};
use tidemark_core::Result;
use tidemark_core::receipt::Receipt;
use tidemark_core::run::Run;
use tidemark_jobs::commands::status::BookmarkView;

use super::status::{low_watermark, position};
use crate::arguments::Tables;
use crate::output::{Output, moment, word};
use crate::session::Session;

pub async fn runs(session: &Session, tables: &Tables, limit: usize, output: Output) -> Result<bool> {
    let mut rows = Vec::new();
    let mut objects = Vec::new();
    for table in session.definition.select(&tables.names)? {
        let runs = session.context.records(&table.id).runs(limit).await.map_err(|error| error.at(&table.name))?;
        rows.extend(runs.iter().map(|run| cells(&table.name, run)));
        let mut described = Vec::new();
        for run in runs.iter().filter(|_| output.json) {
            let receipt = match run.batch {
                Some(batch) => session.context.records(&table.id).receipt(batch).await?,
                None => None,
            };
            described.push(describe(run, receipt));
        }
        objects.push(json!({"name": table.name, "runs": described}));
    }
    output.grid(
        &["TABLE", "RUN", "ACTION", "OUTCOME", "STARTED", "SECONDS", "READ", "EXTRACTED", "FILES", "WINDOW"],
        rows,
    );
    output.tables(&objects);
    Ok(true)
}

pub fn seconds(run: &Run) -> f64 {
    (run.finished_at - run.started_at).num_milliseconds() as f64 / 1e3
}

fn cells(table: &str, run: &Run) -> Vec<String> {
    let before = BookmarkView::of(&run.bookmark_before);
    let after = BookmarkView::of(&run.bookmark_after);
    vec![
        table.to_owned(),
        run.number.to_string(),
        word(run.action),
        word(run.outcome),
        moment(Some(run.started_at)),
        format!("{:.1}", seconds(run)),
        run.rows_read.to_string(),
        run.rows_extracted().to_string(),
        run.files.len().to_string(),
        run.error
            .clone()
            .unwrap_or_else(|| format!("{} .. {}", low_watermark(before.as_ref()), position(after.as_ref()))),
    ]
}

fn describe(run: &Run, receipt: Option<Receipt>) -> Value {
    json!({
        "run": run.number,
        "run_id": run.run_id,
        "action": run.action,
        "outcome": run.outcome,
        "started_at": run.started_at,
        "seconds": seconds(run),
        "window": {"from": BookmarkView::of(&run.bookmark_before), "to": BookmarkView::of(&run.bookmark_after)},
        "rows_read": run.rows_read,
        "rows_extracted": run.rows_extracted(),
        "rows_deleted": run.rows_deleted(),
        "values_nulled": run.values_nulled,
        "files_loaded": run.inflow.files_loaded,
        "files_quarantined": run.inflow.files_quarantined,
        "rows_quarantined": run.inflow.rows_quarantined,
        "batch": run.batch,
        "files": run.files,
        "applied": receipt,
        "warnings": run.warnings,
        "error": run.error,
    })
}
