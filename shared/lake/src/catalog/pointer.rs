//! A catalog that holds only a pointer to each table's metadata file, as Glue and the local one do.

use std::sync::Arc;

use async_trait::async_trait;
use iceberg::io::FileIO;
use iceberg::spec::TableMetadata;
use tidemark_core::ports::{Catalog, CatalogEntry, CatalogTable, Zone};
use tidemark_core::{Error, Result};

use super::{CatalogKind, Commit, CommitOutcome, IcebergCatalog, LoadedTable};
use crate::error::{explain, moved_on};
use crate::{Objects, discard, schema};

pub const VERSION_HINT: &str = "version-hint.text";
const METADATA_LOCATION: &str = "metadata_location";

pub struct PointerCatalog {
    pub objects: Objects,
    pub entries: Arc<dyn Catalog>,
    /// Whether readers find a table by its folder, as DuckDB does.
    pub writes_version_hint: bool,
}

#[async_trait]
impl IcebergCatalog for PointerCatalog {
    fn kind(&self) -> CatalogKind {
        CatalogKind::Pointer
    }

    async fn metadata_location(&self, name: &str) -> Result<Option<String>> {
        let entry = self.entries.get(Zone::Curated, name).await?;
        Ok(entry.and_then(|mut entry| entry.table.parameters.remove(METADATA_LOCATION)))
    }

    async fn load(&self, name: &str) -> Result<Option<LoadedTable>> {
        let Some(entry) = self.entries.get(Zone::Curated, name).await? else { return Ok(None) };
        let location = entry.table.parameters.get(METADATA_LOCATION).cloned().ok_or_else(|| {
            Error::stopped(format!("the curated table {name} lacks Tidemark's record of what has been applied to it"))
                .remedy("It is not an Iceberg table. Rename it, or give the definition's table another name.")
        })?;
        let Some(bytes) = self.objects.get(self.objects.key_of(&location)?).await? else {
            return match self.metadata_location(name).await? {
                Some(newer) if newer != location => Err(moved_on()),
                _ => Ok(None),
            };
        };
        // Read through the crate, which knows the compressed form that other engines may write.
        let scratch = FileIO::new_with_memory();
        let path = "memory://metadata.json";
        scratch.new_output(path).map_err(explain)?.write(bytes).await.map_err(explain)?;
        let metadata = TableMetadata::read_from(&scratch, path).await.map_err(|error| explain(error).at(&location))?;
        Ok(Some(LoadedTable { location, metadata, objects: self.objects.clone(), entry: Some(entry) }))
    }

    async fn reserve(&self, _: &str, _: &TableMetadata) -> Result<Option<LoadedTable>> {
        Ok(None)
    }

    /// Neither an error nor a conflict shows that the swap failed: the reply may have been lost, and a retry then
    /// conflicts with its own first try. Only the table itself can tell.
    async fn commit(&self, name: &str, base: Option<&LoadedTable>, metadata: &TableMetadata) -> Result<Commit> {
        let existing = match base {
            Some(base) => match self.entry_of(name, base).await? {
                None => return Ok(Commit { outcome: CommitOutcome::Conflict, table: self.load(name).await? }),
                existing => existing,
            },
            None => None,
        };
        let key = self.write_metadata(base, metadata).await?;
        let ours = self.objects.url(&key);
        let replaces = existing.as_ref().map(|existing| existing.version.as_str());
        let dangling = if base.is_none() { self.dangling_version(name).await? } else { None };
        let entry = entry(base.zip(existing.as_ref()), metadata, &ours);
        let reply = self.entries.put(Zone::Curated, name, &entry, replaces.or(dangling.as_deref())).await;
        if matches!(reply, Ok(true)) {
            let table =
                LoadedTable { location: ours, metadata: metadata.clone(), objects: self.objects.clone(), entry: None };
            return Ok(Commit { outcome: CommitOutcome::Committed, table: Some(table) });
        }
        let table = self.load(name).await?;
        let history: Vec<&String> = table.iter().flat_map(metadata_files).collect();
        if history.contains(&&ours) {
            return Ok(Commit { outcome: CommitOutcome::Committed, table });
        }
        if table.as_ref().and_then(|table| table.entry.as_ref()).map(|entry| entry.version.as_str()) == replaces {
            // The request may yet arrive.
            return Err(reply
                .err()
                .unwrap_or_else(|| Error::transient("the catalog refused the commit as a conflict")));
        }
        let is_base =
            |location: &&String| base.map_or(location.contains("/00000-"), |base| base.location == **location);
        if !history.iter().any(is_base) {
            return Ok(Commit { outcome: CommitOutcome::Unknown, table });
        }
        discard(&self.objects, [key]).await;
        Ok(Commit { outcome: CommitOutcome::Conflict, table })
    }

    async fn update_references(&self, name: &str) -> Result<()> {
        if self.writes_version_hint
            && let Some(location) = self.metadata_location(name).await?
            && let Some((folder, file)) = self.objects.key_of(&location)?.rsplit_once('/')
        {
            let key = format!("{folder}/{VERSION_HINT}");
            let hint = file.trim_end_matches(".metadata.json").to_owned();
            if self.objects.get(&key).await?.is_none_or(|found| found != hint) {
                self.objects.put(&key, hint.into()).await?;
            }
        }
        self.entries.update_copy(name).await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.entries.remove(Zone::Curated, name).await
    }
}

impl PointerCatalog {
    /// None if it is known to point elsewhere by now.
    async fn entry_of(&self, name: &str, table: &LoadedTable) -> Result<Option<CatalogEntry>> {
        if table.entry.is_some() {
            return Ok(table.entry.clone());
        }
        let entry = self.entries.get(Zone::Curated, name).await?;
        Ok(entry.filter(|entry| entry.table.parameters.get(METADATA_LOCATION) == Some(&table.location)))
    }

    /// Returns its key.
    async fn write_metadata(&self, base: Option<&LoadedTable>, metadata: &TableMetadata) -> Result<String> {
        let number_of = |location: &str| location.rsplit('/').next()?.split('-').next()?.parse::<u32>().ok();
        let number = base.and_then(|base| number_of(&base.location)?.checked_add(1)).unwrap_or(0);
        let folder = self.objects.key_of(metadata.location())?.trim_end_matches('/');
        let key = format!("{folder}/metadata/{number:05}-{}.metadata.json", uuid::Uuid::new_v4());
        self.objects.put(&key, serde_json::to_vec(metadata).map_err(Error::stopped)?.into()).await?;
        Ok(key)
    }

    /// The version of an entry whose metadata has been deleted, which a new table takes the place of.
    async fn dangling_version(&self, name: &str) -> Result<Option<String>> {
        let Some(entry) = self.entries.get(Zone::Curated, name).await? else { return Ok(None) };
        let Some(location) = entry.table.parameters.get(METADATA_LOCATION) else { return Ok(None) };
        Ok(self.objects.get(self.objects.key_of(location)?).await?.is_none().then_some(entry.version))
    }
}

fn entry(base: Option<(&LoadedTable, &CatalogEntry)>, metadata: &TableMetadata, location: &str) -> CatalogTable {
    let mut entry = CatalogTable {
        location: Some(metadata.location().to_owned()),
        columns: schema::catalog_columns(metadata.current_schema()),
        partition_keys: Vec::new(),
        parameters: [("table_type".into(), "ICEBERG".into()), (METADATA_LOCATION.into(), location.into())].into(),
    };
    if let Some((base, existing)) = base {
        entry.parameters.insert("previous_metadata_location".into(), base.location.clone());
        entry = entry.keeping_additions(&existing.table);
    }
    entry
}

/// Oldest first.
fn metadata_files(table: &LoadedTable) -> impl Iterator<Item = &String> {
    table.metadata.metadata_log().iter().map(|earlier| &earlier.metadata_file).chain([&table.location])
}
