//! A comparison of the source with the curated table: how far it has got, and what it has found.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::bookmark::Position;

const MOST_NAMED: usize = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Report,
    /// Of a table that is in doubt, this is a reconcile.
    Repair,
    /// Compares keys alone, and writes a tombstone for each that the source no longer has.
    FindDeletes,
}

/// A comparison goes by ranges of the key, and each run takes as many as it has time for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ComparisonPlan {
    pub purpose: Purpose,
    /// The members of a union that it is confined to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<BTreeSet<String>>,
    pub begun_by: u64,
    pub begun_at: Timestamp,
    /// Lake names of the columns that the ranges are of.
    pub ranged_by: Vec<String>,
    /// Whether the source has turned out to order them in another way than the lake, so that there is one range.
    pub is_one_range: bool,
    /// Where the next range starts, inclusive.
    pub resume_at: Option<Position>,
    pub range_rows: u64,
    /// It names no key.
    pub found: Comparison,
}

/// What a finished reconcile has mended, and why it ran.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reconciled {
    pub causes: Vec<String>,
    pub run: u64,
    pub finished_at: Timestamp,
    pub missing: u64,
    pub altered: u64,
    pub extra: u64,
}

impl std::fmt::Display for Reconciled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { causes, missing, altered, extra, .. } = self;
        let causes = causes.join("; ");
        write!(
            f,
            "a reconcile fixed {missing} missing, {altered} altered and {extra} extra rows. It ran because {causes}"
        )
    }
}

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

    /// Takes in what was found in a later range.
    pub fn add(&mut self, later: Self) {
        let Self { source_rows, curated_rows, pending, missing, altered, extra, kept, shared_keys, differences } =
            later;
        self.source_rows += source_rows;
        self.curated_rows += curated_rows;
        self.pending += pending;
        self.missing += missing;
        self.altered += altered;
        self.extra += extra;
        self.kept += kept;
        self.shared_keys += shared_keys;
        self.name(differences);
    }

    pub fn name(&mut self, differences: Vec<Difference>) {
        self.differences.extend(differences);
        self.differences.truncate(MOST_NAMED);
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
