//! Starts the user's own Glue jobs. What has happened since a job's last start is gathered into one.
//!
//! A start is recorded before it is made, with a token among its arguments by which its run is found again.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidemark_core::definition::{Definition, EtlJob};
use tidemark_core::ports::{Arguments, Execution, Expect, unique_id};
use tidemark_core::{Error, ErrorKind, Result, TableId, Timestamp, layout};

use crate::Context;
use crate::lock::AdvisoryLock;
use crate::records::record;

const LAUNCH: &str = "launch";
const TOKEN_ARGUMENT: &str = "--tidemark_token";
const MOST_FILES: usize = 100;
const MOST_CONFLICTS: u32 = 8;
/// After a start that may or may not have happened, Glue gets this long to list it.
const TURN: TimeDelta = TimeDelta::minutes(2);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    scheduled_until: Option<Timestamp>,
    /// The last batch of each table that a start was told of.
    batches: BTreeMap<TableId, u64>,
    files: Vec<String>,
    has_more_files: bool,
    pending: Option<(Timestamp, Arguments)>,
    error: Option<String>,
}

async fn update(context: &Context, job: &EtlJob, change: impl Fn(&mut Launch)) -> Result<Launch> {
    for _ in 0..MOST_CONFLICTS {
        let found = context.state.get(&job.id, LAUNCH).await?;
        let before: Launch =
            found.as_ref().map(|it| context.records(&job.id).decode(it)).transpose()?.unwrap_or_default();
        let mut launch = before.clone();
        change(&mut launch);
        if launch == before {
            return Ok(launch);
        }
        let write = [(record(LAUNCH, &launch)?, Expect::unchanged(found.map(|found| found.version)))];
        let is_written = context.state.write(&job.id, &write).await?;
        if is_written {
            return Ok(launch);
        }
    }
    Err(Error::transient("the job's record keeps being changed"))
}

/// Why the job could not be started when that was last tried.
pub async fn last_error(context: &Context, job: &EtlJob) -> Result<Option<String>> {
    Ok(context.records(&job.id).get::<Launch>(LAUNCH).await?.and_then(|launch| launch.error))
}

/// Returns whether any job waits for the object.
pub async fn note_file(
    context: &Context,
    definition: &Definition,
    own_bucket: &str,
    bucket: &str,
    key: &str,
) -> Result<bool> {
    let awaits = |job: &&EtlJob| {
        let Some((location, pattern)) = &job.files else { return false };
        let place = location.on_stack(own_bucket).ok().filter(|(theirs, _)| *theirs == bucket);
        place.and_then(|(_, prefix)| key.strip_prefix(&prefix)).is_some_and(|name| pattern.matches(name))
    };
    let url = format!("s3://{bucket}/{key}");
    let jobs = definition.jobs.iter().filter(awaits).collect::<Vec<_>>();
    for job in &jobs {
        update(context, job, |launch| match launch.files.len() {
            _ if launch.files.contains(&url) => {}
            ..MOST_FILES => launch.files.push(url.clone()),
            _ => launch.has_more_files = true,
        })
        .await?;
    }
    Ok(!jobs.is_empty())
}

/// Returns whether it started a run.
pub(crate) async fn start_if_due(context: &Context, job: &EtlJob) -> Result<bool> {
    let mut visible = BTreeMap::new();
    for table in &job.after {
        visible.insert(table.clone(), context.records(table).curated().await?.visible);
    }
    let launch = update(context, job, |launch| gather(context, job, &visible, launch)).await?;
    let Some(pending) = &launch.pending else { return Ok(false) };
    let turn = AdvisoryLock::new(context, &job.id, "turn".to_owned(), String::new());
    let Some(turn) = turn.take(context.clock.now() + TURN).await? else { return Ok(false) };
    let outcome = start(context, job, pending).await;
    update(context, job, |launch| {
        launch.pending.take_if(|it| it == pending && matches!(outcome, Ok(true)));
        launch.error = outcome.as_ref().err().map(Error::to_string);
    })
    .await?;
    if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Transient) {
        turn.release().await;
    }
    outcome
}

fn gather(context: &Context, job: &EtlJob, visible: &BTreeMap<TableId, u64>, launch: &mut Launch) {
    if launch.pending.is_some() {
        return;
    }
    let now = context.clock.now();
    let is_due = job.schedule.as_ref().is_some_and(|schedule| {
        launch.scheduled_until.map_or(schedule.starts_at_once(), |since| schedule.is_due(since, now))
    });
    if is_due || launch.scheduled_until.is_none() {
        launch.scheduled_until = Some(now);
    }
    let news = |(table, last): (&TableId, &u64)| {
        let first = launch.batches.get(table).unwrap_or(&0) + 1;
        let manifest = context.objects.url(&layout::manifest(table, *last));
        (first <= *last).then(|| json!({"table": table, "first": first, "last": last, "manifest": manifest}))
    };
    let batches: Vec<_> = visible.iter().filter_map(news).collect();
    if is_due || !batches.is_empty() || !launch.files.is_empty() {
        let files =
            json!({"urls": std::mem::take(&mut launch.files), "has_more": std::mem::take(&mut launch.has_more_files)});
        let own = [
            ("--tidemark_batches", json!(batches).to_string()),
            ("--tidemark_files", files.to_string()),
            (TOKEN_ARGUMENT, unique_id()),
        ];
        let mut arguments = job.arguments.clone();
        arguments.extend(own.map(|(name, value)| (name.to_owned(), value)));
        launch.batches = visible.clone();
        launch.pending = Some((now, arguments));
    }
}

/// False while the job has all the runs that it allows.
async fn start(context: &Context, job: &EtlJob, (since, arguments): &(Timestamp, Arguments)) -> Result<bool> {
    let glue = context.services.glue_jobs.as_ref().ok_or_else(|| Error::stopped("only a stack starts Glue jobs"))?;
    let runs = glue.runs(&job.name, *since).await?;
    if runs.iter().any(|run| run.arguments.get(TOKEN_ARGUMENT) == arguments.get(TOKEN_ARGUMENT)) {
        return Ok(true);
    }
    let running = runs.iter().filter(|run| run.execution == Execution::Running).count();
    if running >= glue.most_runs_at_once(&job.name).await? {
        return Ok(false);
    }
    glue.start(&job.name, arguments).await
}
