//! Fired by the extract queue. Reads the changes of one table, or of a source's log, and commits them as batches.

use std::process::ExitCode;

use serde_json::{Value, json};
use tidemark_aws::events::Hint;
use tidemark_aws::lambda::{Invocation, for_each_hint, own_bucket, serve};
use tidemark_aws::metrics::report_retained_log;
use tidemark_core::{Error, Result};
use tidemark_jobs::extract::Dispatcher;
use tidemark_jobs::{Budget, Context};
use tidemark_sources::Databases;

#[tokio::main]
async fn main() -> ExitCode {
    serve(handle).await
}

async fn handle(invocation: Invocation) -> Result<Value> {
    let lake = own_bucket(&invocation.ports);
    let (context, connector) = (Context::new(invocation.ports), Databases::new(invocation.account));
    for_each_hint(invocation.event, async |hint| {
        let Hint::Task(task) = hint else { return Err(Error::invalid("the extractor takes no S3 events")) };
        let definition = context.required_definition().await?;
        let dispatcher = Dispatcher { context: &context, connector: &connector, definition: &definition };
        let budget = Budget::new(&context, invocation.deadline);
        let handled = dispatcher.handle(&task, &budget).await.map_err(|error| error.at(&task.table))?;
        if let Some(bytes) = handled.log_bytes_retained {
            report_retained_log(&lake, task.table.source(), bytes, context.clock.now());
        }
        let run = handled.run.map_err(|error| error.at(&task.table))?;
        let name = definition.table(&task.table).map_or_else(|| task.table.to_string(), |table| table.name.clone());
        Ok(json!({"name": name, "status": run.outcome, "run": run.number, "rows_extracted": run.rows_extracted()}))
    })
    .await
}
