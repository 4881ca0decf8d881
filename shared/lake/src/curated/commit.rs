//! The commit point: swapping the catalog's pointer, on condition that no one else has.

use iceberg::spec::TableMetadata;
use tidemark_core::batch::Batch;
use tidemark_core::ports::{CatalogTable, Zone};
use tidemark_core::{Error, Result};

use super::apply::Attempt;
use super::{Curated, METADATA_LOCATION, Version, schema};

pub(super) struct Swap {
    pub version: Option<Version>,
    pub won: bool,
    /// The attempt has not landed and never can, so its files may go.
    pub certainly_lost: bool,
}

impl Curated {
    /// Returns the catalog entry that points to the new file.
    pub(super) async fn write_metadata(
        &self,
        current: Option<&Version>,
        metadata: &TableMetadata,
        attempt: &mut Attempt,
    ) -> Result<CatalogTable> {
        let number_of = |location: &str| location.rsplit('/').next()?.split('-').next()?.parse::<u32>().ok();
        let number = current.and_then(|current| number_of(&current.location)?.checked_add(1)).unwrap_or(0);
        let key = attempt.record(format!("metadata/{number:05}-{}.metadata.json", uuid::Uuid::new_v4()));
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
    pub(super) async fn swap(
        &self,
        current: Option<&Version>,
        entry: &CatalogTable,
        batch: &Batch,
        attempt: &Attempt,
    ) -> Result<Swap> {
        let replaces = current.map(|current| current.entry.version.as_str());
        let remains = if current.is_none() { self.remains().await? } else { None };
        let reply =
            self.catalog.put(Zone::Curated, &self.table.catalog_name(), entry, replaces.or(remains.as_deref())).await;
        let version = self.load().await?;
        let checkpoint = version.as_ref().map(|version| &version.checkpoint);
        let won = matches!(reply, Ok(true)) || checkpoint.is_some_and(|found| found.commit_id == attempt.id);
        let has_moved = version.as_ref().map(|version| version.entry.version.as_str()) != replaces;
        if !won && !has_moved {
            // The request may yet arrive.
            return Err(reply
                .err()
                .unwrap_or_else(|| Error::transient("the catalog refused the commit as a conflict")));
        }
        // If a later batch has been applied, it may be on top of ours.
        let certainly_lost = !won && checkpoint.is_some_and(|found| found.sequence <= batch.sequence);
        Ok(Swap { version, won, certainly_lost })
    }
}
