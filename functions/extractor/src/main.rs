//! Fired by the extract queue. Reads one table's changes and commits them as a batch.

use std::process::ExitCode;

use serde_json::{Value, json};
use tidemark_aws::events::Hint;
use tidemark_aws::lambda::{Invocation, for_each_hint, serve};
use tidemark_core::{Error, Result};
use tidemark_jobs::extract::Extractor;
use tidemark_jobs::{Budget, Context};
use tidemark_sources::Databases;

#[tokio::main]
async fn main() -> ExitCode {
    serve(handle).await
}

async fn handle(invocation: Invocation) -> Result<Value> {
    let (context, connector) = (Context::new(invocation.ports), Databases::new(invocation.secrets));
    for_each_hint(invocation.event, async |hint| {
        let Hint::Task(task) = hint else { return Err(Error::invalid("the extractor takes no S3 events")) };
        let definition = context.required_definition().await?;
        let table = definition.table(&task.table).ok_or_else(|| Error::stopped("it is not in the definition").at(&task.table))?;
        let extractor = Extractor { context: &context, connector: &connector, table };
        let run = extractor.handle(&task, &Budget::new(&context, invocation.deadline)).await.map_err(|e| e.at(&task.table))?;
        Ok(json!({"name": table.name, "status": run.outcome, "run": run.number, "rows_extracted": run.rows_extracted()}))
    })
    .await
}
