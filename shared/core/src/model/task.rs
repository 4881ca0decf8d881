//! What the functions queue for each other.

use serde::{Deserialize, Serialize};

use crate::TableId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Job {
    Extract,
    Process,
    Register,
}

/// A hint that a table may have work. Tasks can be doubled, delayed or lost without harm.
#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    pub table: TableId,
    pub kind: TaskKind,
    /// How many invocations in a row have queued their own successor.
    pub hop: u32,
    /// For the logs of all that follows from the task.
    pub run_id: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TaskKind {
    /// Whatever the job has to do for the table.
    Table,
    Files(FileSearch),
    /// One range of a load that several invocations read at once.
    Range(u64),
    /// The id of an operator's request, which lies in the lake.
    RemoteRequest(String),
}

/// Which files to look for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileSearch {
    /// Those that events have named.
    Files(Vec<String>),
    /// The newest names, and the next stretch of the older ones. It also continues whatever is unfinished.
    Sweep,
    Everything,
}

impl Task {
    pub fn new(table: &TableId) -> Self {
        Self::of_kind(table, TaskKind::Table)
    }

    pub fn of_kind(table: &TableId, kind: TaskKind) -> Self {
        Self { table: table.clone(), kind, hop: 0, run_id: None }
    }
}
