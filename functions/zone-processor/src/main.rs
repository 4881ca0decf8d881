//! Fired when a file or a manifest lands in S3, by streams, and by the process queue. Turns files and records into
//! batches, and applies batches to the curated tables.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;

use serde_json::{Value, json};
use tidemark_aws::events::{self, Hint};
use tidemark_aws::lambda::{Invocation, Reply, own_bucket, own_key, serve};
use tidemark_aws::streams::{self, StreamEvent};
use tidemark_core::definition::{Connection, Definition, Engine, Location};
use tidemark_core::ports::{FileSearch, Job, Task, TaskKind};
use tidemark_core::run::Run;
use tidemark_core::{Error, Result, TableId, layout};
use tidemark_expressions::DataFusion;
use tidemark_jobs::curate::process;
use tidemark_jobs::sync::files::{Ingester, tables_of_object};
use tidemark_jobs::sync::stream::{Delivered, deliver_records};
use tidemark_jobs::{Budget, Context};
use tidemark_runtime::launch;
use tidemark_runtime::selftest::{self, Trigger};
use tokio::sync::OnceCell;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    serve(handle).await
}

struct Processor {
    context: Context,
    invocation: Invocation,
    definition: OnceCell<Definition>,
}

/// The files that one event names for one table, and the messages that named them.
#[derive(Default)]
struct Arrivals {
    names: Vec<String>,
    messages: Vec<Option<String>>,
}

async fn handle(mut invocation: Invocation) -> Result<Value> {
    let context = Context { expressions: Some(Arc::new(DataFusion)), ..Context::new(invocation.ports.clone()) };
    let event = invocation.event.take();
    let processor = Processor { context, invocation, definition: OnceCell::new() };
    if let Some(event) = streams::parse(&event) {
        return processor.stream(event?).await;
    }
    let mut reply = Reply::default();
    let mut arrivals = BTreeMap::<TableId, Arrivals>::new();
    for item in events::parse(event)? {
        let outcome = async { processor.hint(item.hint?, &item.message_id, &mut arrivals).await };
        if let Some(outcome) = outcome.await.transpose() {
            reply.add(outcome, &[item.message_id]);
        }
    }
    for (table, Arrivals { names, messages }) in arrivals {
        reply.add(processor.task(Task::of_kind(&table, TaskKind::Files(FileSearch::Files(names)))).await, &messages);
    }
    reply.finish()
}

fn selftest_task(hint: &Hint, own_bucket: &str) -> Option<(Trigger, Task)> {
    let table = selftest::table();
    match hint {
        Hint::Task(task) => Some((Trigger::of_task(Job::Process, task)?, task.clone())),
        Hint::Object { bucket, key } if bucket == own_bucket => match key.strip_prefix(selftest::INBOX) {
            Some(name) => {
                let search = FileSearch::Files(vec![name.to_owned()]);
                Some((Trigger::FileEvent, Task::of_kind(&table, TaskKind::Files(search))))
            }
            None => (layout::parse_manifest(key)?.0 == table).then(|| (Trigger::ManifestEvent, Task::new(&table))),
        },
        Hint::Object { .. } | Hint::JobRun { .. } => None,
    }
}

impl Processor {
    async fn definition(&self) -> Result<&Definition> {
        self.definition.get_or_try_init(|| self.context.required_definition()).await
    }

    fn budget(&self) -> Budget {
        Budget::new(&self.context, self.invocation.deadline)
    }

    /// None if it names a table's file, which is added to `arrivals` and answered with the others.
    async fn hint(
        &self,
        hint: Hint,
        message_id: &Option<String>,
        arrivals: &mut BTreeMap<TableId, Arrivals>,
    ) -> Result<Option<Value>> {
        let ports = &self.invocation.ports;
        let own_bucket = own_bucket(ports);
        if let Some((trigger, task)) = selftest_task(&hint, &own_bucket) {
            let outcome = self.task(task).await;
            trigger.leave_note(&self.context, &outcome).await;
            return outcome.map(Some);
        }
        let (bucket, key) = match hint {
            Hint::Task(task) => return self.task(task).await.map(Some),
            Hint::Object { bucket, key } => (bucket, key),
            Hint::JobRun { .. } => return Err(Error::invalid("the zone processor takes no events of Glue")),
        };
        if let Some((table, batch)) = own_key(ports, &bucket, &key).ok().and_then(layout::parse_manifest) {
            return self.task_after(Task::new(&table), Some(batch)).await.map(Some);
        }
        let definition = self.definition().await?;
        let tables = tables_of_object(definition, &own_bucket, &bucket, &key);
        for (table, name) in &tables {
            let arrivals = arrivals.entry(table.id.clone()).or_default();
            arrivals.names.push(name.clone());
            arrivals.messages.push(message_id.clone());
        }
        if launch::note_file(&self.context, definition, &own_bucket, &bucket, &key).await? {
            return Ok(tables.is_empty().then(|| json!({"status": "noted", "key": key})));
        }
        let is_known = |source: &Connection| match &source.engine {
            Engine::Files(Location::Bucket { bucket: ours, .. }) => *ours == bucket,
            _ => false,
        };
        if !definition.connections.iter().any(is_known) {
            own_key(ports, &bucket, &key)?;
        }
        Ok(tables.is_empty().then(|| json!({"status": "ignored", "key": key})))
    }

    async fn task(&self, task: Task) -> Result<Value> {
        self.task_after(task, None).await
    }

    /// `published` is the batch whose manifest fired the event.
    async fn task_after(&self, task: Task, published: Option<u64>) -> Result<Value> {
        let context = &self.context.following(task.run_id.as_deref());
        let work = async {
            let definition = match task.table == selftest::table() {
                true => &selftest::definition(context.applied_definition().await?.as_ref())?,
                false => self.definition().await?,
            };
            let table = definition.table(&task.table).ok_or_else(|| Error::stopped("it is not in the definition"))?;
            let TaskKind::Files(search) = task.kind.clone() else {
                let waiting = process::handle(context, table, &task, published, &self.budget()).await?;
                return Ok(json!({"name": task.table, "status": "ok", "batches_waiting": waiting}));
            };

            let run = Ingester { context, table }.handle(search, task.hop, &self.budget()).await?;
            Ok(run.map_or_else(|| json!({"name": table.name, "status": "queued"}), |run| summary(&table.name, &run)))
        };
        work.await.map_err(|error: Error| error.at(&task.table))
    }

    /// Records that are neither loaded nor kept fail the invocation, since a mapping moves past the records of one that succeeds.
    async fn stream(&self, StreamEvent { names, records }: StreamEvent) -> Result<Value> {
        let Delivered { runs, unmatched } =
            deliver_records(&self.context, self.definition().await?, &names, &records, &self.budget()).await?;
        let result = |(name, run): &(String, Result<Run>)| match run {
            Ok(run) => summary(name, run),
            Err(error) => json!({"name": name, "status": "failed", "error": error.to_string()}),
        };
        let results: Vec<Value> = runs.iter().map(result).collect();
        Ok(json!({"batchItemFailures": [], "results": results, "records_unmatched": unmatched}))
    }
}

fn summary(name: &str, run: &Run) -> Value {
    json!({
        "name": name,
        "status": run.outcome,
        "run": run.number,
        "rows_extracted": run.rows_extracted(),
        "files_loaded": run.inflow.files_loaded,
        "files_quarantined": run.inflow.files_quarantined,
        "rows_quarantined": run.inflow.rows_quarantined,
    })
}
