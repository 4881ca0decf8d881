//! The commit point: swapping the catalog's pointer, on condition that no one else has.

use std::collections::HashMap;

use iceberg::spec::{TableMetadata, TableMetadataBuilder};
use tidemark_core::ports::{CatalogTable, Zone, is_id, unique_id};
use tidemark_core::{Error, Result, TableId, layout, stored};

use super::checkpoint::{Checkpoint, PROPERTY};
use super::layout::built;
use super::{Curated, METADATA_LOCATION, Version, schema};
use crate::discard;

/// One try at a commit, and the objects that it has written.
pub(super) struct Attempt {
    pub id: String,
    folder: String,
    keys: Vec<String>,
}

impl Attempt {
    pub fn new(table: &TableId) -> Self {
        Self::in_folder(layout::curated(table))
    }

    pub fn in_folder(folder: String) -> Self {
        Self { id: unique_id(), folder, keys: Vec::new() }
    }

    pub fn new_key(&mut self, subfolder: &str, extension: &str) -> String {
        self.new_key_in(&format!("{}/{subfolder}", self.folder), extension)
    }

    pub fn new_key_in(&mut self, folder: &str, extension: &str) -> String {
        self.record(format!("{folder}/{}-{}.{extension}", self.id, self.keys.len()))
    }

    /// Whether [`Attempt::new_key`] made the key. Other engines put dashes in their ids.
    pub fn has_named(key: &str) -> bool {
        let parts = key.rsplit('/').next().and_then(|name| name.split('.').next()?.split_once('-'));
        parts.is_some_and(|(id, number)| is_id(id) && number.parse::<u32>().is_ok())
    }

    fn record(&mut self, key: String) -> String {
        self.keys.push(key.clone());
        key
    }
}

/// The table as it is after a try, and whether that try committed. If not, another writer came first.
pub type Committed = (Option<Version>, bool);

/// What a commit changes.
pub(super) type Prepared = (TableMetadataBuilder, Checkpoint);

impl Curated {
    pub(super) async fn commit(
        &self,
        current: Option<&Version>,
        prepared: Result<Prepared>,
        mut attempt: Attempt,
    ) -> Result<Committed> {
        let written = async {
            let (builder, checkpoint) = prepared?;
            let properties = HashMap::from([(PROPERTY.to_owned(), stored::encode(&checkpoint)?)]);
            self.write_metadata(current, &built(builder.set_properties(properties))?, &mut attempt).await
        };
        let error = match written.await {
            Ok(entry) => return self.swap(current, &entry, attempt).await,
            Err(error) => error,
        };
        discard(&self.objects, attempt.keys).await;
        // After another commit, upkeep may have removed what this one was reading.
        let version = self.load().await?;
        let location = |version: Option<&Version>| version.map(|version| version.location.clone());
        if location(version.as_ref()) == location(current) { Err(error) } else { Ok((version, false)) }
    }

    /// Returns the catalog entry that points to the new file.
    pub(super) async fn write_metadata(
        &self,
        current: Option<&Version>,
        metadata: &TableMetadata,
        attempt: &mut Attempt,
    ) -> Result<CatalogTable> {
        let number_of = |location: &str| location.rsplit('/').next()?.split('-').next()?.parse::<u32>().ok();
        let number = current.and_then(|current| number_of(&current.location)?.checked_add(1)).unwrap_or(0);
        let key =
            attempt.record(format!("{}/metadata/{number:05}-{}.metadata.json", attempt.folder, uuid::Uuid::new_v4()));
        self.objects.put(&key, serde_json::to_vec(metadata).map_err(Error::stopped)?.into()).await?;

        let mut entry = CatalogTable {
            location: Some(metadata.location().to_owned()),
            columns: schema::catalog_columns(metadata.current_schema()),
            partition_keys: Vec::new(),
            parameters: [("table_type".into(), "ICEBERG".into()), (METADATA_LOCATION.into(), self.objects.url(&key))]
                .into(),
        };
        if let Some(current) = current {
            entry.parameters.insert("previous_metadata_location".into(), current.location.clone());
            entry = entry.keeping_additions(&current.entry.table);
        }
        Ok(entry)
    }

    /// The version of a catalog entry whose metadata has been deleted, which a new table takes the place of.
    async fn remains(&self) -> Result<Option<String>> {
        let Some(entry) = self.catalog.get(Zone::Curated, &self.table.catalog_name()).await? else { return Ok(None) };
        let Some(location) = entry.table.parameters.get(METADATA_LOCATION) else { return Ok(None) };
        Ok(self.objects.get(self.objects.key_of(location)?).await?.is_none().then_some(entry.version))
    }

    /// Neither an error nor a conflict shows that the swap failed: the reply may have been lost, and a retry then
    /// conflicts with its own first try. Only the table itself can tell.
    async fn swap(&self, current: Option<&Version>, entry: &CatalogTable, attempt: Attempt) -> Result<Committed> {
        let replaces = current.map(|current| current.entry.version.as_str());
        let remains = if current.is_none() { self.remains().await? } else { None };
        let reply =
            self.catalog.put(Zone::Curated, &self.table.catalog_name(), entry, replaces.or(remains.as_deref())).await;
        let version = self.load().await?;
        let line: Vec<&String> = version
            .iter()
            .flat_map(|it| {
                it.metadata.metadata_log().iter().map(|earlier| &earlier.metadata_file).chain([&it.location])
            })
            .collect();
        if matches!(reply, Ok(true)) || entry.parameters.get(METADATA_LOCATION).is_some_and(|ours| line.contains(&ours))
        {
            return Ok((version, true));
        }
        if version.as_ref().map(|version| version.entry.version.as_str()) == replaces {
            // The request may yet arrive.
            return Err(reply
                .err()
                .unwrap_or_else(|| Error::transient("the catalog refused the commit as a conflict")));
        }
        // Unless the line reaches back to where we began, ours may have dropped out of it. Upkeep will know.
        let began = |location: &&String| current.map_or(location.contains("/00000-"), |it| it.location == **location);
        if line.iter().any(began) {
            discard(&self.objects, attempt.keys).await;
        }
        Ok((version, false))
    }
}
