use serde::{Deserialize, Serialize};

use crate::TableId;
use crate::task::{self as model, FileSearch, TaskKind};

stored_as!(model::Task, Task);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Task {
    table: TableId,
    #[serde(default)]
    hop: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    look: Option<FileSearch>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    range: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    errand: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run_id: Option<String>,
}

impl From<model::Task> for Task {
    fn from(model::Task { table, kind, hop, run_id }: model::Task) -> Self {
        let plain = Self { table, hop, look: None, range: None, errand: None, run_id };
        match kind {
            TaskKind::Table => plain,
            TaskKind::Files(search) => Self { look: Some(search), ..plain },
            TaskKind::Range(number) => Self { range: Some(number), ..plain },
            TaskKind::RemoteRequest(id) => Self { errand: Some(id), ..plain },
        }
    }
}

impl From<Task> for model::Task {
    fn from(Task { table, hop, look, range, errand, run_id }: Task) -> Self {
        let kind = match (errand, range, look) {
            (Some(id), _, _) => TaskKind::RemoteRequest(id),
            (None, Some(number), _) => TaskKind::Range(number),
            (None, None, Some(search)) => TaskKind::Files(search),
            (None, None, None) => TaskKind::Table,
        };
        Self { table, kind, hop, run_id }
    }
}
