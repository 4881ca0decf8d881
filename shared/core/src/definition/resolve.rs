//! From the written definition to the checked one.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use super::document::{Document, Lined, SourceEntry, TableEntry};
use super::file::File;
use super::resolve_defaults::entries;
use super::resolve_scaling::in_waves;
use super::{Connection, EtlJob, ExternalCatalog, Included, Lake, Table, Variables};
use crate::inventory::Inventory;
use crate::stored::FORMAT_VERSION;
use crate::{Error, Result};

/// By the name of their source.
pub type Inventories = BTreeMap<String, Inventory>;

pub(super) struct Contents {
    pub lake: Lake,
    pub catalog: Option<Arc<ExternalCatalog>>,
    pub connections: Vec<Connection>,
    pub tables: Vec<Table>,
    pub included: Vec<Included>,
    pub jobs: Vec<EtlJob>,
}

/// Leaves the document with its variables resolved.
pub(super) fn contents(
    document: &mut Document,
    path: &Path,
    variables: Option<Variables>,
    inventories: &Inventories,
) -> Result<Contents> {
    let names = |(source, entry): (&String, &Lined<SourceEntry>)| {
        entry.value.entries().map(|(table, _)| format!("{source}.{table}")).collect::<Vec<_>>()
    };
    let open_sources =
        document.sources.iter().filter(|(_, source)| source.value.include.is_some()).map(|(name, _)| name.clone());
    let file = File {
        path,
        table_names: document.sources.iter().flat_map(names).collect(),
        open_sources: open_sources.collect(),
    };
    if let Some(variables) = variables {
        file.expand_variables(document, variables)?;
    }
    document.version = Some(Lined { value: FORMAT_VERSION, line: 1 });
    let catalog = file.external_catalog(document)?.map(Arc::new);

    let mut connections = Vec::new();
    let mut tables = Vec::new();
    let mut all_included = Vec::new();
    let mut catalog_names = HashMap::new();
    for (source_name, source) in &document.sources {
        if source_name.contains('.') {
            let error = Error::invalid(format!("the source name `{source_name}` holds a dot")).remedy("Rename it.");
            return Err(file.at(source.line, error));
        }
        let connection = file.connection(source_name, source)?;
        let included = file.included(&source.value, &connection)?;
        if included.is_some() {
            // The defaults are checked before any table is found.
            file.table("*", &Lined { value: TableEntry::default(), line: source.line }, &source.value, &connection)?;
        }
        for (name, (entry, presence)) in &entries(source, included.as_ref().zip(inventories.get(source_name))) {
            let table = file.table(name, entry, &source.value, &connection)?;
            let table = Table { presence: *presence, catalog: catalog.clone(), ..table };
            if let Some(other) = catalog_names.insert(table.id.catalog_name(), table.name.clone()) {
                let cause =
                    format!("{other} and {} would both be `{}` in the lake", table.name, table.id.catalog_name());
                let error = Error::invalid(cause).remedy("Rename one entry, and give its real name as `table`.");
                return Err(file.at(entry.line, error));
            }
            tables.push(table);
        }
        connections.push(connection);
        all_included.extend(included);
    }
    let lake = file.lake(document, &connections)?;
    in_waves(&tables.iter().collect::<Vec<_>>()).map_err(|error| error.at(path.display()))?;
    let jobs = document.jobs.iter().map(|(name, entry)| file.job(name, entry)).collect::<Result<_>>()?;
    Ok(Contents { lake, catalog, connections, tables, included: all_included, jobs })
}
