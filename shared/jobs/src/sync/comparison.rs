//! What a comparison of the source with the curated table has found.

use serde::{Deserialize, Serialize};

const MOST_NAMED: usize = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drift {
    /// In the source alone.
    Missing,
    Altered,
    /// In the curated table alone, or there more often than in the source.
    Extra,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub kind: Drift,
    /// For a table without a key, the row's hash.
    pub key: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Comparison {
    pub source_rows: u64,
    pub curated_rows: u64,
    /// Changes that the next run will load.
    pub pending: u64,
    pub missing: u64,
    pub altered: u64,
    pub extra: u64,
    /// Rows that an `append` table rightly keeps though the source has changed or deleted them.
    pub kept: u64,
    /// Keys that several rows of the source share. They are not compared.
    pub shared_keys: u64,
    /// The first thousand.
    pub differences: Vec<Difference>,
}

impl Comparison {
    pub fn drift(&self) -> u64 {
        self.missing + self.altered + self.extra
    }

    pub fn note(&mut self, kind: Drift, key: impl FnOnce() -> String) {
        *match kind {
            Drift::Missing => &mut self.missing,
            Drift::Altered => &mut self.altered,
            Drift::Extra => &mut self.extra,
        } += 1;
        if self.differences.len() < MOST_NAMED {
            self.differences.push(Difference { kind, key: key() });
        }
    }
}
