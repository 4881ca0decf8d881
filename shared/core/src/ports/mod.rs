//! What the jobs need from the world. `tidemark-aws` and `tidemark-local` each provide all but the sources.

mod catalog;
mod objects;
mod source;
mod state;

use std::sync::Arc;

use async_trait::async_trait;
pub use catalog::*;
pub use objects::*;
use serde::{Deserialize, Serialize};
pub use source::*;
pub use state::*;

use crate::{Result, TableId, Timestamp};

#[derive(Clone)]
pub struct Ports {
    pub objects: Arc<dyn ObjectStore>,
    pub state: Arc<dyn StateStore>,
    pub catalog: Arc<dyn Catalog>,
    pub queue: Arc<dyn Queue>,
    pub clock: Arc<dyn Clock>,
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
}

impl Task {
    pub fn new(table: &TableId) -> Self {
        Self { table: table.clone(), hop: 0 }
    }
}

#[async_trait]
pub trait Queue: Send + Sync {
    async fn send(&self, job: Job, task: &Task) -> Result<()>;
}

#[async_trait]
pub trait Secrets: Send + Sync {
    /// The secret's current value, never a cached one, so that a rotation is picked up.
    async fn get(&self, name: &str) -> Result<String>;
}

pub fn unique_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
