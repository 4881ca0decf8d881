//! What the jobs need from the world. `tidemark-aws` and `tidemark-local` each provide all but the sources.

mod account;
mod catalog;
mod engines;
mod expressions;
mod inbox;
mod log;
mod objects;
mod source;
mod state;

use std::sync::Arc;
use std::time::Duration;

pub use account::*;
use async_trait::async_trait;
pub use catalog::*;
pub use engines::*;
pub use expressions::*;
pub use inbox::*;
pub use log::*;
pub use objects::*;
use serde::{Deserialize, Serialize};
pub use source::*;
pub use state::*;

use crate::definition::{Strategy, Table};
use crate::metric::Metric;
use crate::{Result, TableId, Timestamp};

#[derive(Clone)]
pub struct Ports {
    pub objects: Arc<dyn ObjectStore>,
    pub state: Arc<dyn StateStore>,
    pub catalog: Arc<dyn Catalog>,
    pub queue: Arc<dyn Queue>,
    pub inboxes: Arc<dyn Inboxes>,
    pub clock: Arc<dyn Clock>,
    pub services: Services,
}

/// What a lake can do without.
#[derive(Clone, Default)]
pub struct Services {
    /// Whether something fires the scheduler, and works off the queues.
    pub is_deployed: bool,
    pub events: Option<Arc<dyn Events>>,
    pub metrics: Option<Arc<dyn Metrics>>,
    pub logins: Option<Arc<dyn Logins>>,
    pub glue_jobs: Option<Arc<dyn GlueJobs>>,
    pub athena: Option<Arc<dyn Athena>>,
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        chrono::Utc::now()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Job {
    Extract,
    Process,
    Register,
}

/// A hint that a table may have work. Tasks can be doubled, delayed or lost without harm.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub table: TableId,
    /// How many invocations in a row have queued their own successor.
    #[serde(default)]
    pub hop: u32,
    /// For a table of files: which to look for. With none, the task is about batches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub look: Option<Look>,
    /// One range of a load that is spread over several invocations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<u64>,
    /// The id of an operator's request, which lies in the lake.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errand: Option<String>,
    /// For the logs of all that follows from the task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Look {
    /// Those that events have named.
    Files(Vec<String>),
    /// The newest names, and the next stretch of the older ones. It also continues whatever is unfinished.
    Sweep,
    Everything,
}

impl Task {
    pub fn new(table: &TableId) -> Self {
        Self { table: table.clone(), hop: 0, look: None, range: None, errand: None, run_id: None }
    }

    /// What has a table's changes read. `look` is for a table of files; a stream cannot be asked.
    pub fn to_read(table: &Table, look: Look) -> Option<(Job, Self)> {
        match table.strategy {
            Strategy::Stream => None,
            Strategy::Files => Some((Job::Process, Self { look: Some(look), ..Self::new(&table.id) })),
            _ => Some((Job::Extract, Self::new(&table.id))),
        }
    }
}

#[async_trait]
pub trait Queue: Send + Sync {
    async fn send_after(&self, job: Job, task: &Task, delay: Duration) -> Result<()>;

    async fn send(&self, job: Job, task: &Task) -> Result<()> {
        self.send_after(job, task, Duration::ZERO).await
    }
}

/// Tells other systems what has happened.
#[async_trait]
pub trait Events: Send + Sync {
    async fn emit(&self, kind: &str, detail: &serde_json::Value) -> Result<()>;
}

pub trait Metrics: Send + Sync {
    /// With no table, the figures are of the whole lake.
    fn record(&self, table: Option<&TableId>, figures: &[(Metric, f64)]);
}

/// Whether [`unique_id`] could have made the text, which is then safe in a key and in a log.
pub fn is_id(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

pub fn unique_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
