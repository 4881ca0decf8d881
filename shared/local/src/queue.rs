use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use tidemark_core::Result;
use tidemark_core::ports::{Job, Queue, Task};

/// Holds tasks until they are taken. The command calls each job in turn, so it has no need to take any.
#[derive(Default)]
pub struct MemoryQueue(Mutex<Vec<(Job, Task)>>);

impl MemoryQueue {
    pub fn take(&self) -> Vec<(Job, Task)> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[async_trait]
impl Queue for MemoryQueue {
    async fn send_after(&self, job: Job, task: &Task, _: Duration) -> Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push((job, task.clone()));
        Ok(())
    }
}
