//! The ports on one machine: a folder for objects, and SQLite for state and the catalog.

mod catalog;
mod database;
mod folder;
mod inbox;
mod io;
mod queue;
mod records;
mod state;

use std::path::Path;
use std::sync::Arc;

use database::Database;
pub use inbox::Folders;
pub use queue::MemoryQueue;
use tidemark_core::Result;
use tidemark_core::ports::{Ports, Services, SystemClock};

/// Opens the lake in a folder, creating it if need be.
pub fn ports(lake: &Path) -> Result<Ports> {
    let database = Arc::new(Database::open(lake)?);
    let objects = Arc::new(database.folder());
    let queue = Arc::new(MemoryQueue::default());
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
