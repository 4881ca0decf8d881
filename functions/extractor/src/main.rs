//! Fired by the extract queue. Reads the changes of one table, or of a source's log, and commits them as batches.

use std::process::ExitCode;
use std::sync::Arc;

use serde_json::{Value, json};
use tidemark_aws::events::Hint;
use tidemark_aws::lambda::{Invocation, for_each_hint, serve};
use tidemark_core::ports::{Job, Task, TaskKind};
use tidemark_core::{Error, Result};
use tidemark_expressions::DataFusion;
use tidemark_jobs::commands::selftest::try_extractors_access;
use tidemark_jobs::commands::{discover, remote};
use tidemark_jobs::sync::dispatch::Dispatcher;
use tidemark_jobs::{Budget, Context, TABLE_ARGUMENT};
use tidemark_runtime::selftest::Trigger;
use tidemark_sources::Databases;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    serve(handle).await
}

async fn handle(invocation: Invocation) -> Result<Value> {
    // A comparison must know which rows `transform.where` leaves out.
    let context = Context { expressions: Some(Arc::new(DataFusion)), ..Context::new(invocation.ports) };
    let connector = Databases::patient(invocation.account);
    for_each_hint(invocation.event, async |hint| {
        let task = match hint {
            Hint::Task(task) => task,
            Hint::JobRun { job, id } => task_of_run(&context, &job, &id).await?,
            Hint::Object { .. } => return Err(Error::invalid("the extractor takes no S3 events")),
        };
        let context = &context.following(task.run_id.as_deref());
        let budget = Budget::new(context, invocation.deadline);
        if let TaskKind::RemoteRequest(id) = &task.kind {
            return remote::handle(context, &connector, id, &budget).await.map(|()| json!({"status": "ok"}));
        }
        if let Some(trigger) = Trigger::of_task(Job::Extract, &task) {
            let outcome = try_extractors_access(context).await;
            trigger.leave_note(context, &outcome).await;
            return outcome.map(|()| json!({"name": task.table, "status": "ok"}));
        }
        let definition = context.required_definition().await?;
        if let Some(included) = discover::source_of_task(&definition, &task.table) {
            let found = discover::handle(context, &connector, &definition, included)
                .await
                .map_err(|error| error.at(&included.connection.source))?;
            return Ok(json!({"name": included.connection.source, "status": "ok", "tables_found": found}));
        }
        let dispatcher = Dispatcher { context, connector: &connector, definition: &definition };
        let run = dispatcher.handle(&task, &budget).await.map_err(|error| error.at(&task.table))?;
        let name = definition.table(&task.table).map_or_else(|| task.table.to_string(), |table| table.name.clone());
        Ok(json!({"name": name, "status": run.outcome, "run": run.number, "rows_extracted": run.rows_extracted()}))
    })
    .await
}

/// Glue's event does not say which table a run was for.
async fn task_of_run(context: &Context, job: &str, id: &str) -> Result<Task> {
    let foreign = || Error::stopped("the event is not of a run that this stack started");
    let glue = context.services.glue_jobs.as_ref().filter(|glue| glue.spark_job() == Some(job)).ok_or_else(foreign)?;
    Ok(Task::new(&glue.run(job, id).await?.arguments.get(TABLE_ARGUMENT).ok_or_else(foreign)?.parse()?))
}
