//! What the jobs need from the world. `tidemark-aws` and `tidemark-local` each provide all but the sources.

mod account;
mod catalog;
mod connector;
mod engines;
mod expressions;
mod inbox;
mod log;
mod objects;
mod rest;
mod source;
mod state;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use account::*;
pub use catalog::*;
pub use connector::*;
pub use engines::*;
pub use expressions::*;
pub use inbox::*;
pub use log::*;
pub use objects::*;
pub use rest::*;
pub use source::*;
pub use state::*;

use crate::metric::Metric;
pub use crate::task::{FileSearch, Job, Task, TaskKind};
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
    pub bucket_uses_kms: bool,
    pub events: Option<Arc<dyn Events>>,
    pub metrics: Option<Arc<dyn Metrics>>,
    pub logins: Option<Arc<dyn Logins>>,
    pub glue_jobs: Option<Arc<dyn GlueJobs>>,
    pub athena: Option<Arc<dyn Athena>>,
    pub rest: Option<Arc<dyn RestClient>>,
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
    /// Takes at least one. After an error, any of them may have been sent.
    async fn emit(&self, events: &[Event]) -> Result<()>;
}

pub struct Event {
    pub kind: &'static str,
    pub detail: serde_json::Value,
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
