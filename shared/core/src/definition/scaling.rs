//! How a table's work is spread, what else may do it, and the user's own Glue jobs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Location, Pattern};
use crate::TableId;
use crate::schedule::Schedule;

#[derive(Debug, Clone)]
pub struct Scaling {
    /// How many invocations may read one large load at once.
    pub workers: usize,
    pub engine: BulkEngine,
    /// The size of a batch, in bytes, from which Athena merges it.
    pub athena_above: Option<u64>,
}

/// What reads the bulk of a first load, a redelivery or a backfill.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BulkEngine {
    #[default]
    Lambda,
    Glue,
}

pub type Arguments = BTreeMap<String, String>;

#[derive(Debug, Clone)]
pub struct EtlJob {
    pub id: TableId,
    /// Its name in Glue.
    pub name: String,
    pub schedule: Option<Schedule>,
    pub after: Vec<TableId>,
    pub files: Option<(Location, Pattern)>,
    pub arguments: Arguments,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobBookmark {
    Enable,
    Disable,
    Pause,
}

impl JobBookmark {
    pub(super) fn option(self) -> &'static str {
        match self {
            Self::Enable => "job-bookmark-enable",
            Self::Disable => "job-bookmark-disable",
            Self::Pause => "job-bookmark-pause",
        }
    }
}
