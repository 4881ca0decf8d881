//! `selftest`: drives a throw-away table through a deployed stack, and names each part that does not answer.

use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_schema::Schema;
use futures::{FutureExt, TryStreamExt};
use serde::Serialize;
use tidemark_core::definition::Definition;
use tidemark_core::names::quote;
use tidemark_core::ports::{Execution, FileSearch, Job, Task, TaskKind, Zone, unique_id};
use tidemark_core::{Error, ErrorKind, Result, TableId, layout, stored};
use tidemark_lake::delete_all;
use tidemark_runtime::Context;
use tidemark_runtime::lease::when_free;
use tidemark_runtime::selftest::{self, INBOX, NOTES, Note, TICK_REQUEST, TickRequest, Trigger};
use tokio::time::{Instant, sleep, timeout};

use super::drop::Dropper;
use super::remote::RemoteRequest;
use crate::run::curated::CuratedTables;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// For each answer. The schedule fires once a minute, and a login may take as long.
const PATIENCE: Duration = Duration::from_secs(75);
const FILES: [(&str, &str); 2] = [("1.csv", "id,word\n1,old\n2,kept\n"), ("2.csv", "id,word\n1,merged\n3,new\n")];
const MERGED: [&str; 3] = ["kept", "merged", "new"];

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Failed,
    Skipped,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub name: String,
    pub status: Verdict,
    /// Why it failed or was skipped. It is fit for a log, and so holds no secret and no value of a row.
    pub reason: Option<String>,
}

struct Selftest<'a> {
    context: &'a Context,
    definition: Definition,
    table: TableId,
    steps: Vec<Step>,
    show: &'a (dyn Fn(&Step) + Sync),
}

/// `show` is given each step as it ends.
pub async fn run(context: &Context, show: &(dyn Fn(&Step) + Sync)) -> Result<Vec<Step>> {
    let applied = context.applied_definition().await?;
    let mut test = Selftest {
        context,
        definition: selftest::definition(applied.as_ref())?,
        table: selftest::table(),
        steps: Vec::new(),
        show,
    };
    if applied.as_ref().is_some_and(|definition| definition.table(&test.table).is_some()) {
        return Err(Error::invalid(format!("the definition has {}, which the test would drop", test.table))
            .remedy("Give that table another name."));
    }
    if test.record("your own access", test.begin().await) {
        test.load().boxed().await;
        let is_extracting = test.record("the extract queue", test.ask(Job::Extract, Task::new(&test.table)).await);
        let connections = applied.iter().flat_map(|definition| &definition.connections);
        for connection in connections.filter(|connection| connection.engine.url().is_some()) {
            let name = format!("the source {}", connection.source);
            match is_extracting {
                true => _ = test.record(&name, test.reach(&connection.source).boxed().await),
                false => test.skip(&name, "the extractor does not work"),
            }
        }
        test.record("the schedule", test.await_note(Trigger::Tick).await);
        test.record("cleaning up", test.clean_up().await);
    }
    Ok(test.steps)
}

/// What a run needs of the stack, apart from its source. The extractor calls it.
pub async fn try_extractors_access(context: &Context) -> Result<()> {
    let table = selftest::table();
    let catalog = context.applied_definition().await?.and_then(|definition| definition.catalog);
    context.records(&table).runs(1).await?;
    context.records(&table).state().await?;
    context.records(&table).overwrite("extractor", &Note { error: None }).await?;
    context.curated_in(catalog.as_ref(), &table).metadata_location().await?;
    for folder in [layout::raw(&table), layout::hash_indexes(&table)] {
        let key = format!("{folder}/selftest");
        context.objects.put(&key, Default::default()).await?;
        context.objects.delete(&key).await?;
    }
    Ok(())
}

fn no_answer(trigger: Trigger) -> Error {
    let (cause, remedy) = match trigger {
        Trigger::FileEvent => (
            "no S3 notification came for a file in inbox/",
            "See that the bucket notifies FilesQueue, and that the zone processor's mapping of that is enabled.",
        ),
        Trigger::ManifestEvent => {
            ("no S3 notification came for a manifest", "See that the bucket notifies the zone processor of manifests/.")
        }
        Trigger::Queue(_) => (
            "the queue's function did not answer",
            "See its log, and that its mapping is enabled, that Lambda's quota leaves room for it, that its role may \
             write to scratch/, and in a VPC that S3 has an endpoint.",
        ),
        Trigger::Tick => (
            "the schedule did not fire",
            "See that it exists and is enabled in EventBridge Scheduler, and see the log.",
        ),
    };
    Error::stopped(cause).remedy(remedy)
}

impl Selftest<'_> {
    /// Returns whether it passed.
    fn record(&mut self, name: &str, outcome: Result<()>) -> bool {
        let status = if outcome.is_ok() { Verdict::Ok } else { Verdict::Failed };
        self.add(Step { name: name.to_owned(), status, reason: outcome.err().map(|error| error.to_string()) });
        status == Verdict::Ok
    }

    fn skip(&mut self, name: &str, reason: &str) {
        self.add(Step { name: name.to_owned(), status: Verdict::Skipped, reason: Some(reason.to_owned()) });
    }

    fn add(&mut self, step: Step) {
        (self.show)(&step);
        self.steps.push(step);
    }

    async fn begin(&self) -> Result<()> {
        self.clean_up().await?;
        let request = TickRequest { until: self.context.clock.now() + 10 * PATIENCE };
        self.context.records(&self.table).overwrite(TICK_REQUEST, &request).await
    }

    async fn load(&mut self) {
        let is_notified = self.record("the S3 event of a file", self.put(0, true).await);
        if !self.record("the process queue", self.ask(Job::Process, self.search()).await) {
            return self.skip("the curated table", "the zone processor does not work");
        }
        let is_announced = self.record("the S3 event of a manifest", self.await_note(Trigger::ManifestEvent).await);
        let is_merged = self.record("a merge", self.merge(is_notified, is_announced).boxed().await);
        if self.record("the register queue", self.ask(Job::Register, Task::new(&self.table)).await) && is_merged {
            self.record("the Glue tables", self.check_catalog().await);
        }
        match self.query(is_merged).await {
            Ok(Some(reason)) => self.skip("a query in Athena", &reason),
            outcome => _ = self.record("a query in Athena", outcome.map(drop)),
        }
    }

    fn search(&self) -> Task {
        Task::of_kind(&self.table, TaskKind::Files(FileSearch::Everything))
    }

    async fn put(&self, file: usize, awaits_event: bool) -> Result<()> {
        let (name, rows) = FILES[file];
        self.context.objects.put(&format!("{INBOX}{name}"), rows.into()).await?;
        if awaits_event { self.await_note(Trigger::FileEvent).await } else { Ok(()) }
    }

    async fn ask(&self, job: Job, task: Task) -> Result<()> {
        self.context.objects.delete(&Trigger::Queue(job).note_key()).await?;
        self.context.queue.send(job, &task).await?;
        self.await_note(Trigger::Queue(job)).await
    }

    /// Takes the note away, so that the trigger can be awaited again.
    async fn await_note(&self, trigger: Trigger) -> Result<()> {
        let key = trigger.note_key();
        let give_up_at = Instant::now() + PATIENCE;
        while Instant::now() < give_up_at {
            if let Some(bytes) = self.context.objects.get(&key).await? {
                self.context.objects.delete(&key).await?;
                let Note { error } = stored::decode(&bytes, &key, "Use the release that was deployed.")?;
                return error.map_or(Ok(()), |error| Err(Error::stopped(error)));
            }
            sleep(POLL_INTERVAL).await;
        }
        Err(no_answer(trigger))
    }

    /// A queue stands in for each notification that has failed.
    async fn merge(&self, is_notified: bool, is_announced: bool) -> Result<()> {
        self.put(1, is_notified).await?;
        if !is_notified {
            self.ask(Job::Process, self.search()).await?;
        }
        match is_announced {
            true => self.await_note(Trigger::ManifestEvent).await?,
            false => self.ask(Job::Process, Task::new(&self.table)).await?,
        }
        let curated = self.context.curated_in(self.definition.catalog.as_ref(), &self.table);
        let version = curated.load().await?.ok_or_else(|| Error::stopped("there is no curated table"))?;
        let schema = Schema::new(vec![version.schema().field_with_name("word")?.clone()]);
        let batches: Vec<_> = curated.read(&version, schema.into()).await?.try_collect().await?;
        let mut words: Vec<&str> = batches.iter().flat_map(|it| it.column(0).as_string::<i32>()).flatten().collect();
        words.sort_unstable();
        match words == MERGED {
            true => Ok(()),
            false => Err(Error::stopped(format!("the curated table has {words:?}, and should have {MERGED:?}"))),
        }
    }

    async fn check_catalog(&self) -> Result<()> {
        let curated = self.definition.catalog.is_none().then_some(Zone::Curated);
        for zone in [Zone::Source, Zone::Raw].into_iter().chain(curated) {
            let found = self.context.catalog.get(zone, &self.table.catalog_name()).await?;
            found.ok_or_else(|| Error::stopped(format!("the {} database lacks the table", zone.name())))?;
        }
        Ok(())
    }

    /// Returns why no query was made, if none was.
    async fn query(&self, is_merged: bool) -> Result<Option<String>> {
        let Some(athena) = self.context.services.athena.as_ref().filter(|_| is_merged) else {
            return Ok(Some(
                if is_merged { "it needs a stack with Athena=true" } else { "it needs the merge to pass" }.to_owned(),
            ));
        };
        let mut name = self.table.catalog_name();
        if let Some(catalog) = &self.definition.catalog {
            let Some(bucket) = catalog.table_bucket() else {
                return Ok(Some("Athena does not know the REST catalog".to_owned()));
            };
            name =
                format!("{}.{}.{name}", quote(&format!("s3tablescatalog/{}", bucket.name)), quote(&catalog.namespace));
        }
        // The statement's state is all that is read, so a wrong count must fail it.
        let sql = format!("SELECT IF(count(*) = {}, 1, fail('miscounted')) FROM {name}", MERGED.len());
        let id = match athena.start(&sql, &unique_id()).await {
            Err(error) if error.kind() == ErrorKind::Stopped && error.to_string().contains("AccessDenied") => {
                return Ok(Some(error.to_string()));
            }
            started => started?,
        };
        let give_up_at = Instant::now() + PATIENCE;
        while Instant::now() < give_up_at {
            match athena.execution(&id).await? {
                Execution::Running => sleep(POLL_INTERVAL).await,
                Execution::Succeeded => return Ok(None),
                Execution::Failed(cause) => return Err(Error::stopped(format!("Athena says: {cause}"))),
            }
        }
        Err(Error::transient(format!("Athena's query {id} has not ended")))
    }

    async fn reach(&self, source: &str) -> Result<()> {
        let request = RemoteRequest::CountTables { source: source.to_owned() };
        let counting = timeout(2 * PATIENCE, request.carry_out::<usize>(self.context, None)).await;
        let silence = |_| {
            Error::stopped("the extractor did not answer").remedy(
                "In a VPC, see that Secrets Manager has an endpoint, and that the source lets the functions in.",
            )
        };
        counting.map_err(silence)?.map(drop)
    }

    async fn clean_up(&self) -> Result<()> {
        let Self { context, table, definition, .. } = self;
        let dropper = Dropper { context, definition, connector: None, id: table.clone() };
        when_free(PATIENCE, || async { dropper.drop(&dropper.remains().await?).await }.boxed()).await?;
        for folder in [INBOX.trim_end_matches('/'), NOTES] {
            delete_all(&context.objects, &context.objects.list(folder).await?).await?;
        }
        Ok(())
    }
}
