//! The functions' part in `tidemark selftest`: its table, which no applied definition has, and the notes that they leave.

use std::path::Path;

use serde::{Deserialize, Serialize};
use tidemark_core::definition::Definition;
use tidemark_core::ports::{Job, Task};
use tidemark_core::{Result, TableId, Timestamp, layout, stored};

use crate::Context;

/// No other table takes files from a folder `_temporary`.
pub const INBOX: &str = "inbox/_temporary/selftest/";
pub const NOTES: &str = "scratch/selftest";
/// The key of a [`TickRequest`].
pub const TICK_REQUEST: &str = "tick_request";
const DEFINITION: &str =
    "sources: {tidemark_selftest: {files: ./inbox/_temporary/selftest, tables: {probe: {key: id}}}}";

pub fn table() -> TableId {
    TableId::new("tidemark_selftest", "probe")
}

/// Its curated table goes where the applied definition's do.
pub fn definition(applied: Option<&Definition>) -> Result<Definition> {
    Ok(Definition::parse(DEFINITION, Path::new(layout::DEFINITION), None)?.with_catalog_of(applied))
}

/// What has invoked a function.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trigger {
    FileEvent,
    ManifestEvent,
    Queue(Job),
    Tick,
}

impl Trigger {
    /// None for a task that is not the selftest's, or that only continues another.
    pub fn of_task(job: Job, task: &Task) -> Option<Self> {
        (task.table == table() && task.hop == 0).then_some(Self::Queue(job))
    }

    pub fn note_key(self) -> String {
        let name = match self {
            Self::FileEvent => "file_event",
            Self::ManifestEvent => "manifest_event",
            Self::Queue(Job::Extract) => "extract_queue",
            Self::Queue(Job::Process) => "process_queue",
            Self::Queue(Job::Register) => "register_queue",
            Self::Tick => "tick",
        };
        format!("{NOTES}/{name}.json")
    }

    /// In S3, since the state store may be what the function cannot use.
    pub async fn leave_note<T>(self, context: &Context, outcome: &Result<T>) {
        let note = Note { error: outcome.as_ref().err().map(ToString::to_string) };
        let writing = async { context.objects.put(&self.note_key(), stored::encode(&note)?.into()).await };
        if let Err(error) = writing.await {
            tracing::warn!(%error, "the selftest cannot be answered");
        }
    }
}

/// That a function was invoked, and how that ended.
#[derive(Serialize, Deserialize)]
pub struct Note {
    pub error: Option<String>,
}

/// Asks the scheduler for a note. It ends by itself, in case the command is killed.
#[derive(Serialize, Deserialize)]
pub struct TickRequest {
    pub until: Timestamp,
}

pub(crate) async fn answer_tick(context: &Context) {
    let id = table();
    let records = context.records(&id);
    let outcome = match records.get::<TickRequest>(TICK_REQUEST).await {
        Ok(Some(request)) if context.clock.now() < request.until => {
            // What a tick does for a table that is due. The task finds nothing to do.
            let scheduling = async {
                records.overwrite(TICK_REQUEST, &TickRequest { until: context.clock.now() }).await?;
                context.continue_after(Job::Register, &Task::new(&id), Default::default()).await
            };
            scheduling.await
        }
        Ok(_) => return,
        Err(error) => Err(error),
    };
    Trigger::Tick.leave_note(context, &outcome).await;
}
