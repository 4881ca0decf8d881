//! The application, which writes to the model database and alters its tables for as long as the storm lasts.

use std::time::Duration;

use tidemark_core::ports::Clock;

use super::server::Server;
use super::table::Alteration;
use crate::faults::{LEASE, STORM, TICK};
use crate::row::{ID, VALUE};

#[derive(Clone)]
pub struct Application {
    server: Server,
    tables: u64,
    has_log: bool,
    /// A truncate would hide a lost row, so only half of the logged tables have any.
    truncated: Vec<usize>,
}

impl Application {
    pub fn new(server: &Server) -> Self {
        let database = server.database();
        let logged: Vec<usize> =
            (0..database.tables.len()).filter(|it| database.tables[*it].kind.is_logged()).collect();
        Self {
            server: server.clone(),
            tables: database.tables.len() as u64,
            has_log: !logged.is_empty(),
            truncated: logged.into_iter().filter(|_| server.faults.one_in(2)).collect(),
        }
    }

    pub async fn fill(&self) {
        self.transact(self.server.faults.below(20 * self.tables), Duration::from_millis(1)).await;
    }

    pub async fn write(self) {
        let faults = &self.server.faults;
        while faults.is_active() {
            faults.pause(TICK * 2).await;
            let short = Duration::from_secs(2);
            match faults.below(8) {
                0 | 1 => self.transact(1 + faults.below(2 * self.tables), LEASE * 2 / self.tables as u32).await,
                2 if self.has_log => self.transact(4 + faults.below(6), short).await,
                _ => self.transact(1 + faults.below(2 * self.tables), short).await,
            }
        }
    }

    async fn transact(&self, writes: u64, longest_pause: Duration) {
        let faults = &self.server.faults;
        let transaction = self.server.database().begin(faults.now().timestamp());
        for _ in 0..writes {
            self.server.database().write(transaction, faults.below(self.tables) as usize, faults);
            faults.pause(longest_pause).await;
        }
        let mut database = self.server.database();
        let aborts = faults.one_in(8);
        if aborts {
            return database.abort(transaction);
        }
        for table in self.truncated.iter().filter(|_| faults.one_in(12)) {
            database.truncate(transaction, *table);
        }
        database.commit(transaction);
    }

    /// Each with its table. A refill would hide a lost row, so half of the seeds have none.
    pub fn plan_alterations(&self) -> Vec<(usize, Alteration)> {
        let faults = &self.server.faults;
        let is_altered = faults.one_in(2);
        let widened = [ID, VALUE][faults.below(2) as usize];
        let alterations = [Alteration::AddColumn, Alteration::Rename, Alteration::Widen(widened)];
        let chosen = alterations.into_iter().filter(|_| is_altered && !faults.one_in(4));
        chosen.map(|alteration| (faults.below(self.tables) as usize, alteration)).collect()
    }

    pub async fn alter(self, table: usize, alteration: Alteration) {
        let faults = &self.server.faults;
        faults.pause(STORM).await;
        faults.note(format!("{alteration:?} on t{table}"));
        self.server.database().tables[table].alter(alteration);
    }
}
