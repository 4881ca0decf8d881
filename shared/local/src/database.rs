//! A local lake's own folder, `.tidemark`: its SQLite database, and a lock for each process that has it open.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::{Connection, TransactionBehavior};
use tidemark_core::ports::unique_id;
use tidemark_core::stored::{FORMAT_VERSION, check_version};
use tidemark_core::{Error, Result};

use crate::folder::Folder;
use crate::io::{blocking, io_failure, lock};
use crate::records::Write;

const SCHEMA: &str = "
    CREATE TABLE records (tbl TEXT, key TEXT, version TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (tbl, key));
    CREATE TABLE catalog (zone TEXT, name TEXT, version TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (zone, name));
    CREATE TABLE partitions (name TEXT, value TEXT, location TEXT NOT NULL, PRIMARY KEY (name, value));";

pub struct Database {
    root: PathBuf,
    path: PathBuf,
    connection: Arc<Mutex<Connection>>,
    pub writes: Arc<Mutex<Vec<Write>>>,
    pub holder: String,
    /// The system releases it when the process ends, however it ends. That is what ends the process's leases.
    _lock: File,
}

impl Database {
    /// Creates the lake if there is none.
    pub fn open(lake: &Path) -> Result<Self> {
        if std::path::absolute(lake).is_ok_and(|path| path.to_string_lossy().contains(['#', '?'])) {
            let cause = format!(
                "the path of {} holds # or ?, which Iceberg's readers take for a part of a URL",
                lake.display()
            );
            return Err(Error::invalid(cause).remedy("Choose another folder for `lake`."));
        }
        let root =
            fs::create_dir_all(processes(lake)).and_then(|()| lake.canonicalize()).map_err(|e| io_failure(lake, e))?;
        let path = root.join(".tidemark/state.db");
        let failure = |error| io_failure(&path, error);
        let mut connection = Connection::open(&path).map_err(failure)?;
        connection.busy_timeout(Duration::from_secs(60)).map_err(failure)?;
        // An erased key must not linger in a free page.
        connection.pragma_update(None, "secure_delete", true).map_err(failure)?;

        // Making and removing the journal for each commit costs more than the commit.
        connection.pragma_update(None, "journal_mode", "TRUNCATE").map_err(failure)?;

        // The transaction also keeps any other process from sweeping while our lock file is not yet locked.
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failure)?;
        let version: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failure)?;
        check_version(version, path.display())?;
        if version == 0 {
            transaction.execute_batch(&format!("{SCHEMA} PRAGMA user_version = {FORMAT_VERSION};")).map_err(failure)?;
        }
        let holder = unique_id();
        let lock = register_process(&processes(&root), &holder).map_err(|error| io_failure(&root, error))?;
        transaction.commit().map_err(failure)?;
        let connection = Arc::new(Mutex::new(connection));
        Ok(Self { root, path, connection, writes: Arc::default(), holder, _lock: lock })
    }

    /// The lake's objects. They can be written for as long as this database is open.
    pub fn folder(&self) -> Folder {
        Folder::new(self.root.clone(), processes(&self.root).join(&self.holder))
    }

    pub fn process_has_ended(&self, holder: &str) -> bool {
        has_ended(&processes(&self.root).join(holder))
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.connection.clone();
        let path = self.path.clone();
        blocking(move || work(&mut lock(&connection)).map_err(|error| io_failure(&path, error))).await
    }

    /// A short read takes less time than handing it to another thread, unless the connection is busy.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        if let Ok(mut connection) = self.connection.try_lock() {
            return work(&mut connection).map_err(|error| self.failure(error));
        }
        self.with(work).await
    }

    pub fn failure(&self, error: impl std::fmt::Display) -> Error {
        io_failure(&self.path, error)
    }
}

fn processes(root: &Path) -> PathBuf {
    root.join(".tidemark/processes")
}

/// Removes what ended processes left, and makes and locks a folder for this one.
fn register_process(processes: &Path, holder: &str) -> io::Result<File> {
    for folder in fs::read_dir(processes)?.flatten().map(|entry| entry.path()).filter(|folder| has_ended(folder)) {
        // Another user's folder may not be ours to remove, and does no harm.
        let _ = fs::remove_dir_all(folder);
    }
    fs::create_dir(processes.join(holder))?;
    let lock = File::create(processes.join(holder).join("lock"))?;
    lock.lock()?;
    Ok(lock)
}

fn has_ended(folder: &Path) -> bool {
    match File::open(folder.join("lock")) {
        Ok(lock) => !matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}
