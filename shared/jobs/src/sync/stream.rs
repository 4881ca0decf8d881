//! Turns the records that an event source mapping brings into batches.

use tidemark_core::definition::{Definition, Engine, Table};
use tidemark_core::ingest::StreamRecord;
use tidemark_core::run::{Action, Run};
use tidemark_core::{Error, Result};
use tidemark_runtime::lease::when_free;
use tidemark_runtime::{Budget, Context};

use super::files::nothing_fits;
use crate::read::stream::read_records;
use crate::run::begin::OpenRun;
use crate::run::ingest::delivery::{Delivery, ingest_spec};

/// Gives each table its share of the records. An error means that all must come again, and those that are loaded
/// by then are skipped. `names` are what the event calls its stream.
pub async fn deliver_records(
    context: &Context,
    definition: &Definition,
    names: &[String],
    records: &[StreamRecord],
    budget: &Budget,
) -> Result<Vec<(String, Run)>> {
    let is_ingested =
        |table: &&Table| matches!(&table.connection.engine, Engine::Stream(stream) if names.contains(stream));
    let tables: Vec<&Table> = definition.tables.iter().filter(is_ingested).collect();
    if tables.is_empty() {
        let name = names.first().map_or("", String::as_str);
        return Err(Error::stopped(format!("no source in the definition has `stream: {name}`"))
            .remedy("Add one, and apply it."));
    }
    let mut runs = Vec::new();
    let mut failure = None;
    for table in tables {
        let spec = ingest_spec(table)?;
        let own: Vec<&StreamRecord> = records.iter().filter(|record| spec.pattern.matches(&record.subject)).collect();
        if !own.is_empty() {
            // Each shard has an invocation of its own, and they take turns at the table.
            match when_free(budget.slice().to_std().unwrap_or_default() / 4, || run(context, table, &own, budget)).await
            {
                Ok(run) => runs.push((table.name.clone(), run)),
                Err(error) => failure = Some(error.at(&table.id)),
            }
        }
    }
    failure.map_or(Ok(runs), Err)
}

async fn run(context: &Context, table: &Table, records: &[&StreamRecord], budget: &Budget) -> Result<Run> {
    let mut open = OpenRun::begin(context, table, Action::Arrival, budget).await?;
    let reading = async { read_records(Delivery::begin(context, table, open.parts()).await?, records).await };
    let outcome = budget.job(reading).await.and_then(|outcome| outcome.ok_or_else(nothing_fits));
    open.seal(outcome).await
}
