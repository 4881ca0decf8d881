//! The closing stage of `engine: glue`: a Spark job reads each batch's pieces, and its files are adopted.
//!
//! One run writes the order and commits it with the plan. Only a later one starts the job, having looked for a run with
//! that order, so a start whose reply was lost is not made again.

use serde_json::json;
use tidemark_core::ports::{Arguments, Execution, JobRun};
use tidemark_core::state::Unload;
use tidemark_core::{Error, Result, layout, stored};
use tidemark_lake::discard;

use super::pass::Pass;
use super::{closing, too_slow, unload};
use crate::draft::Draft;

pub const TABLE_ARGUMENT: &str = "--tidemark_table";
const ORDER_ARGUMENT: &str = "--tidemark_order";
const SCRIPT: &str = include_str!("../../../../infra/spark_extract.py");
/// Each is one of Spark's tasks.
const MOST_PIECES: u64 = 64;

/// Returns whether the stage is complete.
pub async fn read(pass: &mut Pass<'_>, draft: &mut Draft) -> Result<bool> {
    let context = pass.context;
    let table = &pass.table.id;
    let glue = context.services.glue_jobs.as_ref().and_then(|glue| Some((glue, glue.spark_job()?)));
    let (glue, job) = glue.ok_or_else(|| {
        Error::stopped("there is no Spark job for `engine: glue`").remedy("Run it on a stack with SparkJob=true.")
    })?;
    let Some(order) = pass.plan.unload.clone() else {
        pass.plan.unload = pass.budget.step(place_order(pass, draft.sequence)).await?.ok_or_else(too_slow)?;
        return Ok(pass.plan.unload.is_none());
    };
    let key = order_key(pass, &order.statement);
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
    pass.plan.unload = None;
    unload::adopt(pass, order, draft).await
}

fn order_key(pass: &Pass, id: &str) -> String {
    format!("{}/{id}.json", layout::scratch(&pass.table.id))
}

/// None if there are no rows.
async fn place_order(pass: &Pass<'_>, sequence: u64) -> Result<Option<Unload>> {
    let context = pass.context;
    let table = pass.table;
    let reading = &pass.reading;
    if reading.all_columns(closing::rows(pass), None).order.is_some() {
        return Err(Error::stopped("Spark keeps no order, so it cannot merge by a key that may repeat")
            .remedy("Give the key a unique index, or remove `engine: glue`."));
    }
    if !closing::has_rows(pass, None).await? {
        return Ok(None);
    }
    let size = context.limits.piece_rows.min(table.batch_rows).max(table.batch_rows / MOST_PIECES);
    let mut reads = Vec::new();
    let mut end = pass.plan.resume_at.clone();
    while reads.is_empty() || (end.is_some() && (reads.len() as u64) < table.batch_rows / size) {
        let start = end.take();
        end = closing::cut(pass, start.as_ref(), size).await?;
        reads.push(reading.all_columns(closing::piece(pass, start.as_ref(), end.as_ref()), None));
    }
    let Draft { id, folder, .. } = Draft::ahead(&context.objects, &table.id, sequence);
    let order = json!({
        "source": reading.source.for_jdbc(&reads)?,
        "secret": table.connection.secret,
        "connections": table.connection.connections,
        "columns": reading.schema.columns,
        "prefix": unload::prefix(pass, &folder),
    });
    context.objects.put(&order_key(pass, &id), stored::encode(&order)?.into()).await?;
    Ok(Some(Unload { statement: id, folder, end, ordered_at: Some(context.clock.now()) }))
}
