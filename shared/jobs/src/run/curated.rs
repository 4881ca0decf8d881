use std::sync::Arc;

use tidemark_core::definition::{ExternalCatalog, Table};
use tidemark_core::state::{CuratedState, SyncState};
use tidemark_core::{Result, TableId};
use tidemark_lake::catalog::{IcebergCatalog, PointerCatalog, RestCatalog};
use tidemark_lake::curated::{Curated, Version};
use tidemark_runtime::Context;

/// The runtime knows nothing of Iceberg, so the curated tables are reached through this.
pub trait CuratedTables {
    /// With no catalog, it is the one in the lake's own.
    fn curated_in(&self, catalog: Option<&Arc<ExternalCatalog>>, table: &TableId) -> Curated;

    fn curated(&self, table: &Table) -> Curated {
        self.curated_in(table.catalog.as_ref(), &table.id)
    }
}

impl CuratedTables for Context {
    fn curated_in(&self, catalog: Option<&Arc<ExternalCatalog>>, table: &TableId) -> Curated {
        let catalog: Arc<dyn IcebergCatalog> = match catalog {
            Some(catalog) => Arc::new(RestCatalog {
                client: self.services.rest.clone(),
                catalog: catalog.clone(),
                lake: self.objects.clone(),
            }),
            None => Arc::new(PointerCatalog {
                objects: self.objects.clone(),
                entries: self.catalog.clone(),
                writes_version_hint: !self.services.is_deployed,
            }),
        };
        Curated { objects: self.objects.clone(), catalog, table: table.clone() }
    }
}

/// Whether the curated table is still in a catalog that the definition has left. `found` is what the defined one has.
/// A catalog that has only changed its address still has the same table.
pub fn is_elsewhere(table: &Table, seen: &CuratedState, found: Option<&Version>) -> bool {
    seen.is_in_another_catalog(table.catalog_place().as_deref()) && found.map(Version::uuid) != seen.table_uuid
}

/// Where a run can find the rows that were loaded before it.
pub enum EarlierRows {
    Table(Box<Version>),
    /// There is no table, or the raw zone has all that it holds.
    RawZoneOnly,
    /// Some of its rows are only in a catalog that the definition has left.
    OutOfReach,
}

impl EarlierRows {
    pub async fn of(context: &Context, table: &Table, state: &SyncState) -> Result<Self> {
        let records = context.records(&table.id);
        let seen = records.curated().await?;
        let found = context.curated(table).load().await?;
        if !is_elsewhere(table, &seen, found.as_ref()) {
            return Ok(found.map(Box::new).map_or(Self::RawZoneOnly, Self::Table));
        }
        let first_needed = if table.curation.recipe.keeps.has_history() { 1 } else { state.base_sequence };
        Ok(if first_needed <= records.expiry().await?.batches { Self::OutOfReach } else { Self::RawZoneOnly })
    }

    pub fn into_version(self) -> Option<Version> {
        match self {
            Self::Table(version) => Some(*version),
            Self::RawZoneOnly | Self::OutOfReach => None,
        }
    }
}
