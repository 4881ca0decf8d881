//! The definition file, `tidemark.yaml`, once it has been checked.

mod catalog;
mod connection;
mod curation;
mod document;
mod file;
mod files;
mod lake;
mod parsing;
mod patterns;
mod preset;
mod resolve;
mod resolve_catalog;
mod resolve_checks;
mod resolve_curation;
mod resolve_defaults;
mod resolve_ingest;
mod resolve_scaling;
mod resolve_source;
mod resolve_table;
mod scaling;
mod table;
#[cfg(test)]
mod tests;
mod values;
mod variables;
mod yaml;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use catalog::{CatalogService, ExternalCatalog, RestLogin, RestServer, TableBucket};
pub use connection::{Auth, Bastion, Connection, Engine};
pub use curation::{Check, Curation, Mask, Recipe, Retention, Rule, Transform};
pub use files::{IngestSpec, Location, OnChange, Pattern, Routing};
pub use lake::{BucketLake, Lake};
pub use parsing::{Changes, DateOrder, DecimalMark, Format, Parsing, Preset, Quoting};
pub use patterns::{Included, NamePattern};
pub use resolve::Inventories;
pub use resolve_scaling::in_waves;
pub use scaling::{Arguments, BulkEngine, EtlJob, Scaling};
pub use table::{Branch, OnDoubt, OutOfRange, Overlap, Presence, Relation, Table, Union};
pub use variables::Variables;

use crate::error::suggest;
use crate::inventory::{Inventory, ListedTable};
pub use crate::mode::{Keeps, SyncStrategy};
pub use crate::settings::{DeleteMarker, Direction, Grain, OnFailure, PartitionTerm};
use crate::{Error, Result, TableId};

#[derive(Debug, Clone)]
pub struct Definition {
    pub lake: Lake,
    /// With none, the curated tables are in the lake's own catalog.
    pub catalog: Option<Arc<ExternalCatalog>>,
    pub connections: Vec<Connection>,
    /// Those that have entries, and those of `inventories` that `include` matches.
    pub tables: Vec<Table>,
    pub included: Vec<Included>,
    pub inventories: Inventories,
    pub jobs: Vec<EtlJob>,
    resolved: document::Document,
    path: PathBuf,
}

impl Definition {
    /// `path` names the file in errors, and relative paths start at its folder.
    /// With no `variables`, the text has been resolved before and is taken as it stands.
    pub fn parse(text: &str, path: &Path, variables: Option<Variables>) -> Result<Self> {
        Self::resolve(yaml::parse(text, path)?, path, variables, Inventories::new())
    }

    fn resolve(
        mut resolved: document::Document,
        path: &Path,
        variables: Option<Variables>,
        inventories: Inventories,
    ) -> Result<Self> {
        let resolve::Contents { lake, catalog, connections, tables, included, jobs } =
            resolve::contents(&mut resolved, path, variables, &inventories)?;
        Ok(Self { lake, catalog, connections, tables, included, inventories, jobs, resolved, path: path.to_owned() })
    }

    /// The same with the tables that these inventories have.
    pub fn with_inventories(&self, inventories: Inventories) -> Result<Self> {
        if inventories == self.inventories {
            return Ok(self.clone());
        }
        Self::resolve(self.resolved.clone(), &self.path, None, inventories)
    }

    /// The same with its curated tables where another definition has them.
    pub fn with_catalog_of(mut self, other: Option<&Self>) -> Self {
        self.catalog = other.and_then(|other| other.catalog.clone());
        self.tables.iter_mut().for_each(|table| table.catalog = self.catalog.clone());
        self
    }

    /// What becomes of a source's inventory, once its database is found to have these tables.
    pub fn next_inventory(&self, included: &Included, known: &Inventory, listed: &[ListedTable]) -> Inventory {
        let others = self.tables.iter().filter(|table| table.connection.source != included.connection.source);
        included.update(known, listed, &others.map(|table| (table.id.catalog_name(), table.name.clone())).collect())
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
        self.tables.iter().filter(|table| table.strategy.reads_log() && table.id.source() == source).collect()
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
            (_, _, own) if own.is_empty() && self.included.iter().any(|it| it.connection.source == name) => Ok(own),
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
