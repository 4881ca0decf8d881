//! The ports on one machine: a folder for objects, and SQLite for state and the catalog.

mod catalog;
mod database;
mod folder;
mod inbox;
mod queue;
mod state;

use std::path::Path;
use std::sync::Arc;

pub use database::Database;
pub use folder::Folder;
pub use inbox::Folders;
pub use queue::MemoryQueue;
use tidemark_core::ports::{Ports, Services, SystemClock};
use tidemark_core::{Error, Result};

/// Opens the lake in a folder, creating it if need be.
pub fn ports(lake: &Path) -> Result<Ports> {
    let database = Arc::new(Database::open(lake)?);
    let (objects, queue) = (Arc::new(database.folder()), Arc::new(MemoryQueue::default()));
    Ok(Ports {
        objects,
        state: database.clone(),
        catalog: database,
        queue,
        inboxes: Arc::new(Folders::default()),
        clock: Arc::new(SystemClock),
        services: Services::default(),
    })
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error::transient(format!("a task was cut short: {error}")))?
}

fn io_failure(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::stopped(format!("{}: {error}", path.display())).remedy("Check the lake's permissions and the free space.")
}
