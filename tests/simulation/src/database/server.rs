//! The way to the model database: every call passes through the faults.

use std::sync::{Arc, Mutex, MutexGuard};

use tidemark_core::Result;

use super::engine::Database;
use crate::faults::Faults;
use crate::scenario::Kind;

#[derive(Clone)]
pub struct Server {
    database: Arc<Mutex<Database>>,
    pub faults: Arc<Faults>,
}

impl Server {
    pub fn new(kinds: &[Kind], faults: &Arc<Faults>) -> Self {
        Self { database: Arc::new(Mutex::new(Database::new(kinds))), faults: faults.clone() }
    }

    /// For the application and the audit, which meet no faults.
    pub fn database(&self) -> MutexGuard<'_, Database> {
        self.database.lock().unwrap()
    }

    pub async fn call<T: Send + 'static>(
        &self,
        effect: impl Fn(&mut Database) -> T + Send + Sync + 'static,
    ) -> Result<T> {
        let database = self.database.clone();
        self.faults.call(move || effect(&mut database.lock().unwrap())).await
    }
}
