//! The survey of a file: what its columns hold, how they are spelt, and which rows are bad.

mod conclusion;
mod profile;
mod row_problems;

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tidemark_core::error::suggest;
use tidemark_core::ingest::Problem;
use tidemark_core::schema::ColumnType;

use self::profile::ColumnProfile;
pub(crate) use self::row_problems::RowProblems;
use crate::cells::{Cells, Column};
use crate::contract::Contract;
use crate::expected::Expected;
use crate::shape::Shape;
use crate::source_table::SourceTable;
use crate::{MOST_COLUMNS, too_many_columns};

const MOST_NOTES: usize = 10;

/// It is built block by block, and can be stored between them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Survey {
    columns: IndexMap<String, ColumnProfile>,
    good_rows: u64,
    bad_rows: u64,
    first_problem: Option<Problem>,
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    upserts: u64,
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    source_tables: BTreeSet<SourceTable>,
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    notes: BTreeSet<String>,
}

/// What a file that has passed its survey holds.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    pub(crate) columns: IndexMap<String, Found>,
    /// The columns that come from its path.
    pub(crate) folders: Vec<String>,
    /// Only an earlier release wrote it, and nothing reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    has_header: Option<bool>,
    /// What it would settle, if it were its table's first file.
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    pub(crate) contract: Contract,
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    pub(crate) is_manifest: bool,
    /// The rows that are not deletes.
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    pub(crate) upserts: u64,
    pub rows: u64,
    pub bad_rows: u64,
    /// Guesses that a person should know of.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Found {
    pub name: String,
    pub hint: Option<ColumnType>,
    pub shape: Shape,
    pub spelling: usize,
    /// Whether some rows do not name it.
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    pub is_sparse: bool,
}

impl Survey {
    pub fn of(cells: &Cells, expected: &Expected) -> Self {
        let mut problems = cells.unfit_rows(expected);
        let observe =
            |column: &Column| (column.identity.clone(), ColumnProfile::of(cells, column, expected, &mut problems));
        let columns = cells.columns.iter().map(observe).collect();
        let rejected = cells.rejects.iter().map(|reject| &reject.problem);
        let first_problem = rejected.chain(problems.0.values().next()).min_by_key(|problem| problem.line).cloned();
        Self {
            upserts: cells.count_upserts(expected),
            source_tables: cells.source_tables.clone(),
            notes: crate::changes::routing_notes(cells, expected)
                .take(MOST_NOTES)
                .chain(cells.notes.iter().cloned())
                .collect(),
            columns,
            good_rows: (cells.rows.len() - problems.0.len()) as u64,
            bad_rows: problems.0.len() as u64 + cells.rejects.iter().map(|reject| reject.rows).sum::<u64>(),
            first_problem,
        }
    }

    /// Fails as soon as the file is known to be refused.
    pub fn add(&mut self, later: Self, expected: &Expected) -> Result<(), Problem> {
        for (identity, profile) in later.columns {
            match self.columns.get_mut(&identity) {
                Some(known) => known.add(profile),
                None => {
                    self.columns.insert(identity, profile);
                }
            }
        }
        self.upserts += later.upserts;
        self.source_tables.extend(later.source_tables);
        self.notes.extend(later.notes.into_iter().take(MOST_NOTES.saturating_sub(self.notes.len())));
        self.good_rows += later.good_rows;
        self.bad_rows += later.bad_rows;
        self.first_problem = self.first_problem.take().or(later.first_problem);
        if self.columns.len() > MOST_COLUMNS {
            return Err(too_many_columns());
        }
        if expected.parsing.bad_rows == 0.0 { self.check_rows(expected) } else { Ok(()) }
    }

    fn check_rows(&self, expected: &Expected) -> Result<(), Problem> {
        let rows = self.good_rows + self.bad_rows;
        let is_tolerable = self.bad_rows as f64 <= expected.parsing.bad_rows * rows as f64 + 1e-9;
        let Some(problem) = self.first_problem.clone().filter(|_| !is_tolerable) else { return Ok(()) };
        if let Some((_, name)) = expected.required.iter().find(|(identity, _)| !self.columns.contains_key(identity))
            && !self.columns.is_empty()
        {
            let remedy = suggest(name, self.columns.values().map(|column| column.name.as_str()));
            return Err(Problem::new(format!(
                "there is no column `{name}`, which `key` or `order_by` names. {remedy}"
            )));
        }
        let share = match expected.parsing.bad_rows {
            0.0 => "To load the other rows, allow a share of bad ones, such as `bad_rows: 1%`".to_owned(),
            _ => format!("{} of {rows} rows are bad, which is more than `bad_rows` allows", self.bad_rows),
        };
        Err(Problem { reason: format!("{}. {share}", problem.reason), ..problem })
    }
}
