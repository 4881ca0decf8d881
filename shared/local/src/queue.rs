use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use tidemark_core::Result;
use tidemark_core::ports::{Job, Queue, Task};

use crate::io::lock;

/// Holds tasks until they are taken. The command calls each job in turn, so it has no need to take any.
#[derive(Default)]
pub struct MemoryQueue(Mutex<Vec<(Job, Task)>>);

impl MemoryQueue {
    pub fn take(&self) -> Vec<(Job, Task)> {
        std::mem::take(&mut lock(&self.0))
    }
}

#[async_trait]
impl Queue for MemoryQueue {
    async fn send_after(&self, job: Job, task: &Task, _: Duration) -> Result<()> {
        lock(&self.0).push((job, task.clone()));
        Ok(())
    }
}
