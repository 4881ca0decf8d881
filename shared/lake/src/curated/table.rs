use std::sync::Arc;

use tidemark_core::{Error, ErrorKind, Result, TableId};

use super::attempt::Attempt;
use super::checkpoint::Checkpoint;
use super::version::Version;
use crate::Objects;
use crate::catalog::{IcebergCatalog, LoadedTable};
use crate::error::moved_on;

/// The place of one curated table, whether or not it exists yet.
#[derive(Clone)]
pub struct Curated {
    /// The lake's. The table's own files are reached through a [`Version`].
    pub objects: Objects,
    pub catalog: Arc<dyn IcebergCatalog>,
    pub table: TableId,
}

impl Curated {
    pub async fn metadata_location(&self) -> Result<Option<String>> {
        self.catalog.metadata_location(&self.table.catalog_name()).await
    }

    pub async fn update_references(&self) -> Result<()> {
        self.catalog.update_references(&self.table.catalog_name()).await
    }

    pub async fn load(&self) -> Result<Option<Version>> {
        self.version_of(self.catalog.load(&self.table.catalog_name()).await?)
    }

    /// Its rows go with it, unless they lie in the lake.
    pub async fn remove(&self) -> Result<()> {
        self.catalog.remove(&self.table.catalog_name()).await
    }

    pub(super) fn attempt(&self, current: Option<&Version>) -> Attempt {
        match current.filter(|_| !self.catalog.kind().keeps_files_in_lake()) {
            Some(current) => Attempt::outside_lake(&current.table.metadata),
            None => Attempt::new(&self.table),
        }
    }

    /// Whether it only waits for its first commit. In Iceberg's format 1, a table with rows has no sequence number either.
    pub(super) fn is_reserved(&self, table: &LoadedTable) -> bool {
        let is_empty = table.metadata.last_sequence_number() == 0 && table.metadata.snapshots().len() == 0;
        !self.catalog.kind().keeps_files_in_lake() && is_empty
    }

    pub(super) fn version_of(&self, table: Option<LoadedTable>) -> Result<Option<Version>> {
        let Some(table) = table.filter(|table| !self.is_reserved(table)) else { return Ok(None) };
        let checkpoint = Checkpoint::of(&table.metadata, &self.table)?.ok_or_else(|| {
            let name = self.table.catalog_name();
            Error::stopped(format!("the curated table {name} lacks Tidemark's record of what has been applied to it"))
                .remedy(format!("Rename it, then run `tidemark rebuild {}`.", self.table))
                .or_reload()
        })?;
        Ok(Some(Version { table, checkpoint }))
    }

    /// For a failure to read a version's files: after another commit, maintenance may rightly have removed them.
    pub async fn unless_moved_on(&self, version: &Version, error: Error) -> Error {
        match self.metadata_location().await {
            Ok(Some(location)) if location != version.table.location && error.kind() == ErrorKind::Stopped => {
                moved_on()
            }
            Ok(_) => error,
            Err(unsure) => unsure,
        }
    }
}
