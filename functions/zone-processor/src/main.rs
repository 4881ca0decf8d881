//! Fired when a manifest lands in S3, and by the process queue. Applies batches to the curated table.

use std::process::ExitCode;

use serde_json::{Value, json};
use tidemark_aws::events::Hint;
use tidemark_aws::lambda::{Invocation, for_each_hint, own_key, serve};
use tidemark_core::ports::Task;
use tidemark_core::{Result, layout};
use tidemark_jobs::{Budget, Context, process};

#[tokio::main]
async fn main() -> ExitCode {
    serve(handle).await
}

async fn handle(invocation: Invocation) -> Result<Value> {
    let context = Context::new(invocation.ports.clone());
    for_each_hint(invocation.event, async |hint| {
        let task = match hint {
            Hint::Task(task) => task,
            Hint::Object { bucket, key } => match layout::parse_manifest(own_key(&invocation.ports, &bucket, &key)?) {
                Some((table, _)) => Task::new(&table),
                None => return Ok(json!({"status": "ignored", "key": key})),
            },
        };
        let budget = Budget::new(&context, invocation.deadline);
        let waiting = process::handle(&context, &task, &budget).await.map_err(|error| error.at(&task.table))?;
        Ok(json!({"name": task.table, "status": "ok", "batches_waiting": waiting}))
    })
    .await
}
