//! One table of the definition.

use std::sync::Arc;
use std::time::Duration;

use chrono_tz::Tz;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Connection, Curation, ExternalCatalog, IngestSpec, Mask, NamePattern, Scaling};
use crate::TableId;
use crate::inventory::ListedTable;
use crate::mode::{KeyKind, SyncStrategy, WriteMode};
use crate::policy::SyncMode;
use crate::schedule::Schedule;
use crate::schema::{ColumnType, MEMBER, SourceColumn};
use crate::settings::{DeleteMarker, Direction};
use crate::state::{RowSelection, SyncIdentity};

#[derive(Debug, Clone)]
pub struct Table {
    pub id: TableId,
    /// `source.table`, as the definition spells them.
    pub name: String,
    pub connection: Connection,
    pub relation: Relation,
    pub presence: Presence,
    pub columns: Option<Vec<String>>,
    pub exclude_columns: Vec<NamePattern>,
    pub filter: Option<String>,
    pub key: Option<Vec<String>>,
    pub strategy: SyncStrategy,
    pub cursor: Vec<String>,
    pub direction: Direction,
    pub start: Option<String>,
    pub overlap: Overlap,
    pub lookback: Option<Duration>,
    pub timezone: Option<Tz>,
    /// With none, it follows from the strategy and the key.
    pub write: Option<WriteMode>,
    pub delete_marker: Option<DeleteMarker>,
    pub find_deletes: Option<Schedule>,
    pub verify: Option<Schedule>,
    pub repair: bool,
    pub on_doubt: OnDoubt,
    pub schedule: Option<Schedule>,
    pub types: IndexMap<String, ColumnType>,
    pub out_of_range: OutOfRange,
    pub batch_rows: u64,
    pub scaling: Scaling,
    /// The tables that it runs after, in place of a schedule.
    pub after: Vec<TableId>,
    pub ingest: Option<IngestSpec>,
    /// Old and new names of columns, for a source that does not show a rename.
    pub renamed: IndexMap<String, String>,
    pub masks: IndexMap<String, Mask>,
    /// The keys of `masks` that can be patterns.
    pub(super) mask_patterns: Vec<NamePattern>,
    /// Those that come from `defaults`, and so need match no column.
    pub inherited_masks: Vec<String>,
    pub curation: Curation,
    /// With none, the curated table is in the lake's own catalog.
    pub catalog: Option<Arc<ExternalCatalog>>,
}

impl Table {
    /// As far as the definition shows it. The source may turn out to have no key.
    pub fn defined_mode(&self) -> SyncMode {
        let key = match &self.key {
            Some(key) if key.is_empty() => KeyKind::None,
            None if self.ingest.is_some() => KeyKind::None,
            _ => KeyKind::Enforced,
        };
        SyncMode::assume(self.strategy, self.write, key)
    }

    /// The mode that the table's rows were loaded in, which the definition may since have left.
    pub fn stored_mode(&self, identity: Option<&SyncIdentity>) -> SyncMode {
        identity.map_or_else(|| self.defined_mode(), |identity| SyncMode::of_identity(identity, self.write))
    }

    pub fn selection(&self) -> RowSelection {
        let (relation, cursor) = match &self.ingest {
            Some(ingest) => (self.connection.public_url(), ingest.order_by.clone()),
            None => (self.relation.text().to_owned(), self.cursor.clone()),
        };
        RowSelection {
            relation,
            cursor,
            direction: self.direction,
            filter: self.filter.clone(),
            delete_marker: self.delete_marker.clone(),
        }
    }

    /// What [`crate::state::CuratedState::catalog`] says once the curated table is where it is defined to be.
    pub fn catalog_place(&self) -> Option<String> {
        self.catalog.as_ref().map(|catalog| catalog.place())
    }

    /// As a current table and its history may. Names that are spelt differently are taken for different tables.
    pub fn reads_the_rows_of(&self, other: &Self) -> bool {
        self.id.source() == other.id.source() && self.ingest.is_none() && self.relation == other.relation
    }

    pub fn is_gone(&self) -> bool {
        self.presence == Presence::Gone
    }

    pub fn keeps_every_change(&self) -> bool {
        self.curation.recipe.keeps.has_every_change()
    }

    /// What says which columns are loaded.
    pub fn column_choice(&self) -> Option<Vec<String>> {
        let excluded = self.exclude_columns.iter().map(|pattern| format!("not {}", pattern.text()));
        Some(self.columns.iter().flatten().cloned().chain(excluded).collect::<Vec<_>>()).filter(|all| !all.is_empty())
    }

    /// Whether a key of `masks` is of a database's column.
    pub fn is_masked_by(&self, key: &str, column: &str) -> bool {
        key == column || (column != MEMBER && self.is_mask_pattern_for(key, column))
    }

    pub fn is_mask_pattern_for(&self, key: &str, column: &str) -> bool {
        self.mask_patterns.iter().any(|it| it.text() == key && it.matches(column))
    }

    /// For a database's column. Its own name comes before the patterns, and those go in their order.
    pub fn mask_of(&self, column: &str) -> Option<Mask> {
        let by_pattern = || self.masks.iter().find(|(key, _)| self.is_masked_by(key, column)).map(|(_, mask)| mask);
        self.masks.get(column).or_else(by_pattern).copied()
    }

    /// The same with the masks that these columns have, in place of patterns and of those that only `defaults` names.
    pub fn with_masks_for<'a>(&self, columns: impl Iterator<Item = &'a str>) -> Self {
        let mut table = self.clone();
        if self.ingest.is_none() {
            table.masks.retain(|key, _| {
                !self.inherited_masks.contains(key) && self.mask_patterns.iter().all(|it| it.text() != key)
            });
            table.masks.extend(columns.filter_map(|column| Some((column.to_owned(), self.mask_of(column)?))));
        }
        table
    }

    pub fn replaces_partitions(&self) -> bool {
        self.write.is_some_and(|write| write.traits().replaces_partitions)
    }
}

/// What the last listing of its source has shown of a table.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Presence {
    /// No `include` matches it, so it is an error if it is missing.
    Unlisted,
    Listed,
    /// Listed, and its entry does not say which table it is.
    Matched,
    Gone,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Relation {
    Named(String),
    Query(String),
    Union(Union),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Union {
    pub pattern: NamePattern,
    pub exclude: Vec<NamePattern>,
    /// Empty until the source has looked its members up.
    pub branches: Vec<Branch>,
}

impl Union {
    pub fn has(&self, table: &ListedTable) -> bool {
        self.pattern.matches_table(table) && !self.exclude.iter().any(|pattern| pattern.matches_table(table))
    }
}

/// How one member of a union is read.
#[derive(Debug, Clone, PartialEq)]
pub struct Branch {
    pub member: String,
    /// A query that gives the union's columns.
    pub select: String,
    /// Those of them that the member has.
    pub columns: Vec<SourceColumn>,
}

impl Relation {
    pub fn text(&self) -> &str {
        match self {
            Self::Named(text) | Self::Query(text) => text,
            Self::Union(union) => union.pattern.text(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Settled,
    None,
}

/// What becomes of a value that the lake's type cannot hold, such as an infinite date.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutOfRange {
    #[default]
    Nullify,
    Fail,
}

/// What a run does when rows may have changed in a way that its strategy does not see.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnDoubt {
    #[default]
    Reconcile,
    Stop,
}
