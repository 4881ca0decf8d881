//! The bulk stage of `engine: glue`: a Spark job reads each batch's splits, and its files are adopted.
//!
//! One run writes the order and commits it with the state. Only a later one starts the job, having looked for a run with
//! that order, so a start whose reply was lost is not made again.

use serde_json::json;
use tidemark_core::ports::{Arguments, Execution, JobRun};
use tidemark_core::state::Unload;
use tidemark_core::{Error, Result, layout, stored};
use tidemark_lake::discard;

use super::reader::{QueryReader, source_too_slow};
use super::{bulk, unload};
use crate::run::draft::Draft;

pub const TABLE_ARGUMENT: &str = "--tidemark_table";
const ORDER_ARGUMENT: &str = "--tidemark_order";
const SCRIPT: &str = include_str!("../../../../../infra/spark_extract.py");
/// Each is one of Spark's tasks.
const MOST_SPLITS: u64 = 64;

/// Returns whether the stage is complete.
pub async fn read(reader: &mut QueryReader<'_>, draft: &mut Draft) -> Result<bool> {
    let context = reader.context;
    let table = &reader.table.id;
    let glue = context.services.glue_jobs.as_ref().and_then(|glue| Some((glue, glue.spark_job()?)));
    let (glue, job) = glue.ok_or_else(|| {
        Error::stopped("there is no Spark job for `engine: glue`").remedy("Run it on a stack with SparkJob=true.")
    })?;
    let Some(order) = reader.resume.unload.clone() else {
        reader.resume.unload =
            reader.budget.step(place_order(reader, draft.sequence)).await?.ok_or_else(source_too_slow)?;
        return Ok(reader.resume.unload.is_none());
    };
    let key = order_key(reader, &order.statement);
    let url = context.objects.url(&key);
    let mut runs = glue.runs(job, order.ordered_at.unwrap_or_default()).await?;
    runs.retain(|run| run.arguments.get(ORDER_ARGUMENT) == Some(&url));
    if runs.is_empty() {
        context.objects.put(layout::SPARK_SCRIPT, SCRIPT.into()).await?;
        let arguments = Arguments::from([(ORDER_ARGUMENT.into(), url), (TABLE_ARGUMENT.into(), table.to_string())]);
        return glue.start(job, &arguments).await.map(|_| false);
    }
    if runs.iter().any(|run| run.execution == Execution::Running) {
        return Ok(false);
    }
    discard(&context.objects, [format!("{key}.claim"), key]).await;
    if let Some(JobRun { id, execution: Execution::Failed(message), .. }) =
        runs.iter().find(|run| run.execution != Execution::Succeeded)
    {
        return Err(Error::stopped(format!("the run {id} of the Glue job {job} failed"))
            .private_detail(message)
            .remedy("The next run starts another. An infinite time or a decimal NaN needs `types` to make it text."));
    }
    reader.resume.unload = None;
    unload::adopt(reader, order, draft).await
}

fn order_key(reader: &QueryReader, id: &str) -> String {
    format!("{}/{id}.json", layout::scratch(&reader.table.id))
}

/// None if there are no rows.
async fn place_order(reader: &QueryReader<'_>, sequence: u64) -> Result<Option<Unload>> {
    let context = reader.context;
    let table = reader.table;
    let snapshot = &reader.snapshot;
    if snapshot.all_columns(bulk::rows(reader), None).order.is_some() {
        return Err(Error::stopped("Spark keeps no order, so it cannot merge by a key that may repeat")
            .remedy("Give the key a unique index, or remove `engine: glue`."));
    }
    if !bulk::has_rows(reader, None).await? {
        return Ok(None);
    }
    let size = context.limits.split_rows.min(table.batch_rows).max(table.batch_rows / MOST_SPLITS);
    let mut reads = Vec::new();
    let mut end = reader.resume.resume_at.clone();
    while reads.is_empty() || (end.is_some() && (reads.len() as u64) < table.batch_rows / size) {
        let start = end.take();
        end = bulk::cut(reader, start.as_ref(), size).await?;
        reads.push(snapshot.all_columns(bulk::rows_between(reader, start.as_ref(), end.as_ref()), None));
    }
    let Draft { id, folder, .. } = Draft::ahead(&context.objects, &table.id, sequence);
    let order = json!({
        "source": snapshot.source.for_jdbc(&reads)?,
        "secret": table.connection.secret,
        "connections": table.connection.connections,
        "columns": snapshot.schema.columns,
        "prefix": unload::prefix(reader, &folder),
    });
    context.objects.put(&order_key(reader, &id), stored::encode(&order)?.into()).await?;
    Ok(Some(Unload { statement: id, folder, end, ordered_at: Some(context.clock.now()) }))
}
