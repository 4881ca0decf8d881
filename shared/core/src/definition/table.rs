//! One table of the definition.

use std::time::Duration;

use chrono_tz::Tz;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Connection, Curation, IngestSpec, Mask, Scaling};
use crate::TableId;
use crate::mode::{KeyKind, SyncStrategy, WriteMode};
use crate::policy::SyncMode;
use crate::schedule::Schedule;
use crate::schema::ColumnType;
use crate::settings::{DeleteMarker, Direction};
use crate::state::{RowSelection, SyncIdentity};

#[derive(Debug, Clone)]
pub struct Table {
    pub id: TableId,
    /// `source.table`, as the definition spells them.
    pub name: String,
    pub connection: Connection,
    pub relation: Relation,
    pub columns: Option<Vec<String>>,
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
    pub curation: Curation,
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

    pub fn reload_remedy(&self) -> String {
        self.defined_mode().reload_advice(&self.id)
    }

    pub fn replaces_partitions(&self) -> bool {
        self.write.is_some_and(|write| write.traits().replaces_partitions)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Relation {
    Named(String),
    Query(String),
}

impl Relation {
    pub fn text(&self) -> &str {
        match self {
            Self::Named(text) | Self::Query(text) => text,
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
