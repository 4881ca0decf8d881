//! The definition file, `tidemark.yaml`, once it has been checked.

mod connection;
mod curation;
mod document;
mod files;
mod resolve;
mod resolve_checks;
mod resolve_curation;
mod resolve_feed;
mod resolve_scaling;
mod resolve_source;
mod scaling;
#[cfg(test)]
mod tests;
mod values;
mod yaml;

use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono_tz::Tz;
pub use connection::{Auth, Connection, Engine};
pub use curation::{Check, Curation, Grain, Keeps, Mask, OnFailure, PartitionTerm, Recipe, Retention, Rule, Transform};
pub use files::{Changes, DateOrder, DecimalMark, Feed, Format, Location, OnChange, Parsing, Pattern, Quoting};
use indexmap::IndexMap;
pub use resolve_scaling::in_waves;
pub use scaling::{BulkEngine, EtlJob, JobBookmark, Scaling};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::suggest;
use crate::schedule::Schedule;
use crate::schema::ColumnType;
use crate::{Error, Result, TableId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    Cursor,
    Xmin,
    Hash,
    Full,
    Cdc,
    Unload,
    /// These two follow from the source, and are not written.
    #[schemars(skip)]
    Files,
    #[schemars(skip)]
    Stream,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cursor => "cursor",
            Self::Xmin => "xmin",
            Self::Hash => "hash",
            Self::Full => "full",
            Self::Cdc => "cdc",
            Self::Unload => "unload",
            Self::Files => "files",
            Self::Stream => "stream",
        }
    }

    pub fn has_cursor(self) -> bool {
        matches!(self, Self::Cursor | Self::Unload)
    }

    /// Whether rows are brought to the table, and not read from a database.
    pub fn is_fed(self) -> bool {
        matches!(self, Self::Files | Self::Stream)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    #[default]
    Asc,
    Desc,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteMode {
    Append,
    /// By key; for a table with none, by the whole row.
    Merge,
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

#[derive(Debug, Clone)]
pub struct Definition {
    pub lake: PathBuf,
    pub connections: Vec<Connection>,
    pub tables: Vec<Table>,
    pub jobs: Vec<EtlJob>,
    resolved: document::Document,
}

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
    pub strategy: Strategy,
    pub cursor: Vec<String>,
    pub direction: Direction,
    pub start: Option<String>,
    pub overlap: Overlap,
    pub lookback: Option<Duration>,
    pub timezone: Option<Tz>,
    pub write: Option<WriteMode>,
    pub delete_marker: Option<DeleteMarker>,
    pub find_deletes: Option<Schedule>,
    pub verify: Option<Schedule>,
    pub repair: bool,
    pub schedule: Option<Schedule>,
    pub types: IndexMap<String, ColumnType>,
    pub out_of_range: OutOfRange,
    pub batch_rows: u64,
    pub scaling: Scaling,
    /// The tables that it runs after, in place of a schedule.
    pub after: Vec<TableId>,
    pub feed: Option<Feed>,
    /// Old and new names of columns, for a source that does not show a rename.
    pub renamed: IndexMap<String, String>,
    pub masks: IndexMap<String, Mask>,
    pub curation: Curation,
}

impl Table {
    pub fn reload_remedy(&self) -> String {
        format!("Run `tidemark bookmark reset {} --reload` to load the table again.", self.id)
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

/// A column that marks a row as a delete.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeleteMarker {
    /// Deleted when the column is set.
    SoftDelete(String),
    /// Deleted when the column says `D` or `DELETE`.
    Operation(String),
}

impl DeleteMarker {
    pub fn column(&self) -> &str {
        match self {
            Self::SoftDelete(column) | Self::Operation(column) => column,
        }
    }
}

/// Gives the value of `${NAME}`.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Definition {
    /// `path` names the file in errors, and relative paths start at its folder.
    /// With no `variables`, the text has been resolved before and is taken as it stands.
    pub fn parse(text: &str, path: &Path, variables: Option<Variables>) -> Result<Self> {
        resolve::definition(yaml::parse(text, path)?, path, variables)
    }

    /// A JSON Schema of the file, for editors. It knows the keys, and not the rules between them.
    pub fn json_schema() -> serde_json::Value {
        document::json_schema()
    }

    /// The definition with its variables resolved, as a stack stores it.
    pub fn resolved_text(&self) -> Result<String> {
        serde_saphyr::to_string(&self.resolved).map_err(|error| Error::invalid(format!("the definition: {error}")))
    }

    pub fn table(&self, id: &TableId) -> Option<&Table> {
        self.tables.iter().find(|table| table.id == *id)
    }

    pub fn connection(&self, source: &str) -> Result<&Connection> {
        self.connections.iter().find(|connection| connection.source == source).ok_or_else(|| {
            Error::invalid(format!("the definition has no source `{source}`"))
                .remedy(suggest(source, self.connections.iter().map(|connection| connection.source.as_str())))
        })
    }

    /// The tables that are read from the log of a source, which is given by its name in the lake.
    pub fn captured(&self, source: &str) -> Vec<&Table> {
        self.tables.iter().filter(|table| table.strategy == Strategy::Cdc && table.id.source() == source).collect()
    }

    /// The tables meant by `names`, each a table's full name, a source, or a table's own name. None means all.
    pub fn select(&self, names: &[String]) -> Result<Vec<&Table>> {
        let mut selected: Vec<&Table> = if names.is_empty() { self.tables.iter().collect() } else { Vec::new() };
        for name in names {
            for table in self.matching(name)? {
                if selected.iter().all(|known| known.id != table.id) {
                    selected.push(table);
                }
            }
        }
        Ok(selected)
    }

    pub fn select_one(&self, name: &str) -> Result<&Table> {
        match self.matching(name)?[..] {
            [table] => Ok(table),
            ref several => Err(ambiguous(name, several)),
        }
    }

    fn matching(&self, name: &str) -> Result<Vec<&Table>> {
        let having = |test: &dyn Fn(&Table) -> bool| self.tables.iter().filter(|table| test(table)).collect::<Vec<_>>();
        let whole = having(&|table| table.name == name || table.id.to_string() == name);
        let of_source = having(&|table| table.connection.source == name);
        let own = having(&|table| table.name.split_once('.').is_some_and(|(_, own)| own == name));
        match (whole, of_source, own) {
            (found, _, _) | (_, found, _) if !found.is_empty() => Ok(found),
            (_, _, own) if own.len() == 1 => Ok(own),
            (_, _, own) if own.len() > 1 => Err(ambiguous(name, &own)),
            _ => Err(Error::invalid(format!("the definition has no table `{name}`"))
                .remedy(suggest(name, self.tables.iter().map(|table| table.name.as_str())))),
        }
    }
}

fn ambiguous(name: &str, tables: &[&Table]) -> Error {
    let names: Vec<&str> = tables.iter().map(|table| table.name.as_str()).collect();
    Error::invalid(format!("`{name}` names several tables")).remedy(format!("Choose from: {}.", names.join(", ")))
}
