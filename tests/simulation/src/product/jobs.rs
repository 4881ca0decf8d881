//! Calls the product's jobs and commands.

use std::path::Path;
use std::sync::Arc;

use tidemark_core::definition::Definition;
use tidemark_core::intake::StreamRecord;
use tidemark_core::ports::{Connector, Job, Look, Ports, Task};
pub use tidemark_core::state::Backfill;
use tidemark_core::{Error, ErrorKind, Result, TableId};
pub use tidemark_jobs::control::Command;
use tidemark_jobs::extract::{Comparison, Dispatcher, Extractor, Goal};
use tidemark_jobs::ingest::{Ingester, deliver_records};
pub use tidemark_jobs::{Budget, Limits};
use tidemark_jobs::{Context, control, maintain, process, rebuild, register, schedule};

use crate::database::LOG_GAP;
use crate::faults::LEASE;

/// A table is named by its place in the definition.
pub struct Jobs {
    context: Context,
    definition: Definition,
    connector: Option<Arc<dyn Connector>>,
}

/// Whether no fault should be able to cause the error.
pub fn is_alarming(error: &Error) -> bool {
    let expected = [
        "one invocation",
        "cannot be verified",
        "`state` record is unreadable",
        // A rollback is refused if retention has removed what it needs.
        "the table needs batches from",
        // The audit judges this by the table's runs.
        LOG_GAP,
    ];
    error.kind() == ErrorKind::Stopped && !expected.iter().any(|cause| error.to_string().contains(cause))
}

impl Jobs {
    /// `source` is the definition's only source.
    pub fn new(ports: Ports, limits: Limits, source: &str, connector: Option<Arc<dyn Connector>>) -> Self {
        Self {
            context: Context { limits, ..Context::new(ports) },
            definition: Definition::parse(&format!("sources: {{s: {{{source}}}}}"), Path::new(""), None).unwrap(),
            connector,
        }
    }

    pub fn tables(&self) -> Vec<TableId> {
        self.definition.tables.iter().map(|table| table.id.clone()).collect()
    }

    /// For an invocation that begins now.
    pub fn budget(&self, watches_the_clock: bool) -> Budget {
        let end = Some(self.context.clock.now() + LEASE);
        Budget::new(&self.context, end.filter(|_| watches_the_clock)).with_lease_until(end)
    }

    pub async fn tick(&self) {
        schedule::tick(&self.context, Some(&self.definition)).await;
    }

    pub async fn handle(&self, job: Job, task: &Task, budget: Budget) -> Result<()> {
        let Self { context, definition, .. } = self;
        let table = || definition.table(&task.table).unwrap();
        match (job, task.look.clone()) {
            (Job::Extract, _) => {
                Dispatcher { context, connector: self.connector(), definition }.handle(task, &budget).await.map(drop)
            }
            (Job::Process, Some(look)) => {
                Ingester { context, table: table() }.handle(look, task.hop, &budget).await.map(drop)
            }
            (Job::Process, None) => process::handle(context, table(), task, &budget).await.map(drop),
            (Job::Register, _) => register::register_batches(context, &task.table).await,
        }
    }

    /// The event that a dropped file causes.
    pub fn arrival(&self, table: usize, file: &str) -> (Job, Task) {
        let look = Some(Look::Files(vec![file.to_owned()]));
        (Job::Process, Task { look, ..Task::new(&self.definition.tables[table].id) })
    }

    pub async fn deliver(&self, stream: &str, records: &[StreamRecord], budget: Budget) -> Result<()> {
        deliver_records(&self.context, &self.definition, &[stream.to_owned()], records, &budget).await.map(drop)
    }

    pub async fn maintain(&self, table: usize) -> Result<()> {
        maintain::maintain(&self.context, &self.definition.tables[table]).await.map(drop)
    }

    /// The operator agrees to whatever the command would ask first. Returns the number of its run.
    pub async fn execute(&self, table: usize, command: &Command) -> Result<u64> {
        Ok(control::execute(&self.context, &self.definition.tables[table], command).await?.number)
    }

    pub async fn verify(&self, table: usize, repairs: bool) -> Result<Comparison> {
        let table = &self.definition.tables[table];
        let extractor = Extractor { context: &self.context, connector: self.connector(), table };
        let goal = if repairs { Goal::Repair } else { Goal::Verify };
        Ok(extractor.run(goal, &self.budget(false)).await?.comparison.unwrap())
    }

    pub async fn recover_state(&self, table: usize) -> Result<()> {
        rebuild::rebuild(&self.context, &self.definition.tables[table].id).await.map(drop)
    }

    fn connector(&self) -> &dyn Connector {
        self.connector.as_deref().unwrap()
    }
}
