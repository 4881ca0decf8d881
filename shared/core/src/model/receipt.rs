//! What became of a batch in the curated table. It holds no value from any row.

use serde::{Deserialize, Serialize};

use crate::settings::OnFailure;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub batch: u64,
    /// Unique to the commit.
    pub id: String,
    pub outcome: BatchOutcome,
    /// As text, which no reader of JSON can round.
    pub snapshot_id: String,
    /// False while the batch is staged, until a later one publishes it.
    pub is_visible: bool,
    pub rows: Counts,
    /// The checks that failed.
    pub findings: Vec<Finding>,
    pub alerts: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BatchOutcome {
    #[default]
    Applied,
    Skipped,
    RolledBack,
}

/// `extracted` is the sum of the five that follow it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub extracted: u64,
    pub written: u64,
    pub tombstones: u64,
    pub filtered: u64,
    pub quarantined: u64,
    /// Rows that the table had already, or has a later version of.
    pub passed_over: u64,
    /// Rows of the table that were replaced, deleted or closed.
    pub removed: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub check: String,
    pub action: OnFailure,
    /// Those that failed; for a check of the count, all.
    pub rows: u64,
}

impl Receipt {
    pub fn warnings(&self) -> Vec<String> {
        let warning = |Finding { check, action, rows }: &Finding| {
            let fate = if *action == OnFailure::Quarantine { "are in quarantine" } else { "were published" };
            format!("batch {}: the check `{check}` failed for {rows} rows, which {fate}", self.batch)
        };
        self.findings.iter().map(warning).chain(self.alerts.iter().cloned()).collect()
    }
}
