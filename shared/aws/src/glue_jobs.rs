use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_sdk_glue::Client;
use aws_sdk_glue::error::ProvideErrorMetadata;
use aws_sdk_glue::types::JobRunState;
use tidemark_core::ports::{Arguments, Execution, GlueJobs, JobRun};
use tidemark_core::{Error, Result, Timestamp};

use crate::errors::explain;

const RUNS_IN_A_PAGE: i32 = 200;
/// Our clock and Glue's may differ.
const SLACK_SECONDS: i64 = 300;

pub struct Jobs {
    client: Client,
    spark_job: Option<String>,
}

impl Jobs {
    pub fn new(config: &SdkConfig, spark_job: Option<String>) -> Self {
        Self { client: Client::new(config), spark_job }
    }
}

fn job_run(run: aws_sdk_glue::types::JobRun) -> JobRun {
    use JobRunState::*;
    let execution = match run.job_run_state {
        Some(Succeeded) => Execution::Succeeded,
        Some(state @ (Failed | Error | Timeout | Stopped | Expired)) => {
            Execution::Failed(run.error_message.unwrap_or_else(|| state.to_string()))
        }
        _ => Execution::Running,
    };
    JobRun { id: run.id.unwrap_or_default(), execution, arguments: run.arguments.into_iter().flatten().collect() }
}

#[async_trait]
impl GlueJobs for Jobs {
    fn spark_job(&self) -> Option<&str> {
        self.spark_job.as_deref()
    }

    async fn run(&self, job: &str, id: &str) -> Result<JobRun> {
        let reply = self.client.get_job_run().job_name(job).run_id(id).send().await;
        let run = reply.map_err(|error| explain(format!("read a run of the Glue job {job}"), error))?.job_run;
        run.map(job_run).ok_or_else(|| Error::transient("Glue gave no run"))
    }

    async fn runs(&self, job: &str, since: Timestamp) -> Result<Vec<JobRun>> {
        let mut pages = self.client.get_job_runs().job_name(job).max_results(RUNS_IN_A_PAGE).into_paginator().send();
        let mut runs = Vec::new();
        while let Some(page) = pages.next().await {
            let page = page.map_err(|error| explain(format!("list the runs of the Glue job {job}"), error))?;
            let mut starts = page.job_runs().iter().filter_map(|run| run.started_on);
            let reaches_back = starts.any(|start| start.secs() < since.timestamp() - SLACK_SECONDS);
            runs.extend(page.job_runs.into_iter().flatten().map(job_run));
            if reaches_back {
                break;
            }
        }
        Ok(runs)
    }

    async fn most_runs_at_once(&self, job: &str) -> Result<usize> {
        let reply = self.client.get_job().job_name(job).send().await;
        let reply = reply.map_err(|error| explain(format!("read the Glue job {job}"), error))?;
        Ok(reply.job.and_then(|job| job.execution_property).map_or(1, |it| it.max_concurrent_runs.max(1) as usize))
    }

    async fn start(&self, job: &str, arguments: &Arguments) -> Result<bool> {
        let request =
            self.client.start_job_run().job_name(job).set_arguments(Some(arguments.clone().into_iter().collect()));
        let once = aws_sdk_glue::config::Builder::default().retry_config(RetryConfig::disabled());
        match request.customize().config_override(once).send().await {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some("ConcurrentRunsExceededException") => Ok(false),
            Err(error) => Err(explain(format!("start the Glue job {job}"), error)),
        }
    }
}
