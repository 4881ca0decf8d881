//! Gives way to a statement that waits for a lock which a snapshot holds, since the application's queries queue behind it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tidemark_core::{Error, Result};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::pool::lock;

/// A snapshot that ends sooner than this is never watched, and so needs no other connection.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// `sessions` are the server's ids for the connections that hold the snapshot.
#[async_trait]
pub trait Watcher: Send + 'static {
    async fn is_anyone_waiting(&mut self, sessions: &[u64]) -> Result<bool>;
    async fn end_sessions(&mut self, sessions: &[u64]) -> Result<()>;
}

#[derive(Default)]
pub struct LockWatch {
    sessions: Arc<Mutex<Vec<u64>>>,
    has_given_way: watch::Sender<bool>,
    task: Mutex<Option<AbortHandle>>,
}

impl LockWatch {
    pub fn start(&self, connect: impl Future<Output = Result<impl Watcher>> + Send + 'static) {
        let sessions = self.sessions.clone();
        let has_given_way = self.has_given_way.clone();
        let watching = async move {
            tokio::time::sleep(POLL_INTERVAL).await;
            let mut watcher = connect.await?;
            let current = || lock(&sessions).clone();
            while !watcher.is_anyone_waiting(&current()).await? {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            has_given_way.send_replace(true);
            watcher.end_sessions(&current()).await
        };
        let task = tokio::spawn(async {
            if let Err(error) = watching.await {
                tracing::warn!(%error, "the run cannot give way to a statement that waits for its table");
            }
        });
        lock(&self.task).replace(task.abort_handle()).iter().for_each(AbortHandle::abort);
    }

    /// Fails if it is too late for the session to be ended with the others.
    pub fn add_session(&self, id: u64) -> Result<()> {
        lock(&self.sessions).push(id);
        self.check()
    }

    pub fn has_given_way(&self) -> bool {
        *self.has_given_way.borrow()
    }

    /// No read may follow, since it would see another snapshot.
    pub fn check(&self) -> Result<()> {
        if self.has_given_way() { Err(gave_way()) } else { Ok(()) }
    }

    /// Ends only if it gives way.
    pub async fn giving_way(&self) {
        let _ = self.has_given_way.subscribe().wait_for(|has_given_way| *has_given_way).await;
    }
}

fn gave_way() -> Error {
    Error::transient("the run gave way to a statement that waited for the table").remedy("The next run goes on.")
}

impl Drop for LockWatch {
    fn drop(&mut self) {
        lock(&self.task).iter().for_each(AbortHandle::abort);
    }
}
