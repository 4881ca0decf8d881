//! What happens to a table's rows between the raw zone and the curated one, and how long things are kept.

use std::fmt;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::mode::Keeps;
use crate::schema::{Column, ColumnType};
use crate::settings::{OnFailure, PartitionTerm};
use crate::{Error, Result, TableId};

#[derive(Debug, Clone, Default)]
pub struct Curation {
    pub recipe: Recipe,
    /// Whether a change of columns stops the curated table.
    pub is_frozen: bool,
    pub waits_for_success: bool,
    pub checks: Vec<Check>,
    pub retain: Retention,
}

/// All that decides what the curated table holds. The table stores it, and must be rebuilt for another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipe {
    pub keeps: Keeps,
    pub transform: Transform,
    pub partition_by: Vec<PartitionTerm>,
    pub ignores_new_columns: bool,
}

/// The steps, in their order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transform {
    pub rename: IndexMap<String, String>,
    pub r#where: Option<String>,
    pub cast: IndexMap<String, ColumnType>,
    pub derive: Vec<(String, String)>,
    pub drop: Vec<String>,
}

impl Transform {
    pub fn name_of<'a>(&'a self, column: &'a Column) -> &'a str {
        self.rename.get(column.label()).map_or(column.label(), String::as_str)
    }

    /// Whether the curated table has the column's own values.
    pub fn passes(&self, column: &Column) -> bool {
        let name = self.name_of(column);
        let mut altered = self.cast.keys().chain(self.derive.iter().map(|(name, _)| name)).chain(&self.drop);
        altered.all(|altered| altered != name)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Check {
    /// As the definition has it, without its values.
    pub name: String,
    pub rule: Rule,
    pub action: OnFailure,
}

/// Only `NotNull` fails for NULL.
#[derive(Debug, Clone, PartialEq)]
pub enum Rule {
    NotNull(Vec<String>),
    Unique(Vec<String>),
    Values {
        column: String,
        values: Vec<String>,
    },
    Range {
        column: String,
        min: Option<String>,
        max: Option<String>,
    },
    Pattern {
        column: String,
        pattern: String,
    },
    Condition(String),
    References {
        column: String,
        table: TableId,
        theirs: String,
    },
    Rows {
        min: u64,
        max: u64,
    },
    /// Within this factor of the median of recent batches.
    UsualRows(u64),
}

/// None is for ever.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    pub raw: Option<Duration>,
    pub quarantine: Option<Duration>,
    pub runs: Option<Duration>,
    pub snapshots: Option<Duration>,
}

impl Default for Retention {
    fn default() -> Self {
        let days = |days: u64| Some(Duration::from_secs(days * 86_400));
        Self { raw: None, quarantine: None, runs: days(90), snapshots: days(5) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mask {
    Drop,
    Null,
    Hash,
    KeepFirst(u8),
    KeepLast(u8),
}

impl Mask {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let count = |function: &str| text.strip_prefix(function)?.strip_suffix(')')?.trim().parse().ok();
        let plain = [Self::Drop, Self::Null, Self::Hash].into_iter().find(|mask| mask.to_string() == text);
        let partial = count("keep_first(").map(Self::KeepFirst).or(count("keep_last(").map(Self::KeepLast));
        let remedy = "Write drop, nullify, hash, keep_first(2) or keep_last(4).";
        plain.or(partial).ok_or_else(|| Error::invalid(format!("`{text}` is not a mask")).remedy(remedy))
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drop => f.write_str("drop"),
            Self::Null => f.write_str("nullify"),
            Self::Hash => f.write_str("hash"),
            Self::KeepFirst(letters) => write!(f, "keep_first({letters})"),
            Self::KeepLast(letters) => write!(f, "keep_last({letters})"),
        }
    }
}
