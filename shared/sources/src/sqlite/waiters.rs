//! Writers that wait for our snapshot, as they must unless the database is in WAL mode.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use rusqlite::{Connection, InterruptHandle};
use rustix::process::{Flock, FlockOffsetType, FlockType, fcntl_getlk};
use tidemark_core::{Error, Result};

use super::errors::explain;
use crate::lock_watch::Watcher;
use crate::pool::lock;

/// A writer locks this byte while it waits for readers to leave.
const PENDING_BYTE: u64 = 1 << 30;

/// None is ever closed, since that would drop every lock that the process has on the file.
static FILES: Mutex<BTreeMap<PathBuf, Arc<File>>> = Mutex::new(BTreeMap::new());

pub struct Waiters {
    file: Arc<File>,
    connection: Arc<Mutex<Connection>>,
    interrupt: InterruptHandle,
}

fn unwatchable(error: impl std::fmt::Display) -> Error {
    Error::transient(format!("the database's locks cannot be read: {error}"))
}

impl Waiters {
    pub fn new(path: &Path, connection: Arc<Mutex<Connection>>, interrupt: InterruptHandle) -> Result<Self> {
        let mut files = lock(&FILES);
        let file = match files.get(path) {
            Some(file) => file.clone(),
            None => Arc::new(File::open(path).map_err(unwatchable)?),
        };
        files.insert(path.to_owned(), file.clone());
        Ok(Self { file, connection, interrupt })
    }
}

#[async_trait]
impl Watcher for Waiters {
    async fn is_anyone_waiting(&mut self, _: &[u64]) -> Result<bool> {
        let pending = Flock {
            start: PENDING_BYTE,
            length: 1,
            pid: None,
            typ: FlockType::ReadLock,
            offset_type: FlockOffsetType::Set,
        };
        Ok(fcntl_getlk(&*self.file, &pending).map_err(unwatchable)?.is_some())
    }

    async fn end_sessions(&mut self, _: &[u64]) -> Result<()> {
        self.interrupt.interrupt();
        let connection = self.connection.clone();
        let ending = tokio::task::spawn_blocking(move || lock(&connection).execute_batch("ROLLBACK").map_err(explain));
        ending.await.map_err(unwatchable)?
    }
}
