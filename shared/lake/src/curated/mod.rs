//! Curated tables: Iceberg format v2, merged with position deletes.
//!
//! The `iceberg` crate models the metadata. It cannot commit deletes, so the commit itself is ours.

mod apply;
mod checkpoint;
mod commit;
mod files;
mod graves;
mod locate;
mod scan;
mod schema;
mod snapshot;

use std::sync::Arc;

use arrow_schema::SchemaRef;
pub use checkpoint::Checkpoint;
use futures::StreamExt;
use iceberg::io::FileIO;
use iceberg::spec::{FormatVersion, TableMetadata};
use tidemark_core::ports::{Catalog, CatalogEntry, Zone};
use tidemark_core::{Error, Result, TableId};

use crate::parquet_file::{Match, conform};
use crate::{Objects, Rows};

const METADATA_LOCATION: &str = "metadata_location";
/// Holds a replacement until its last batch, when `main` moves to it.
const STAGING_BRANCH: &str = "tidemark_reload";

/// The place of one curated table, whether or not it exists yet.
#[derive(Clone)]
pub struct Curated {
    pub objects: Objects,
    pub catalog: Arc<dyn Catalog>,
    pub table: TableId,
}

/// A curated table as one read of the catalog found it.
pub struct Version {
    entry: CatalogEntry,
    location: String,
    metadata: TableMetadata,
    pub checkpoint: Checkpoint,
}

impl Curated {
    pub async fn metadata_location(&self) -> Result<Option<String>> {
        let entry = self.catalog.get(Zone::Curated, &self.table.catalog_name()).await?;
        Ok(entry.and_then(|mut entry| entry.table.parameters.remove(METADATA_LOCATION)))
    }

    /// A table whose metadata has been deleted is as good as dropped.
    pub async fn load(&self) -> Result<Option<Version>> {
        let Some(entry) = self.catalog.get(Zone::Curated, &self.table.catalog_name()).await? else { return Ok(None) };
        let location = entry.table.parameters.get(METADATA_LOCATION).cloned().ok_or_else(|| self.foreign())?;
        let Some(bytes) = self.objects.get(self.objects.key_of(&location)?).await? else { return Ok(None) };
        // Read through the crate, which knows the compressed form that other engines may write.
        let (scratch, path) = (FileIO::new_with_memory(), "memory://metadata.json");
        scratch.new_output(path).map_err(explain)?.write(bytes).await.map_err(explain)?;
        let metadata = TableMetadata::read_from(&scratch, path).await.map_err(|error| explain(error).at(&location))?;
        let checkpoint = Checkpoint::of(&metadata, &self.table)?.ok_or_else(|| self.foreign())?;
        Ok(Some(Version { entry, location, metadata, checkpoint }))
    }

    /// The current rows, with the wanted columns by name. One that the table lacks reads as NULL.
    pub async fn read(&self, version: &Version, wanted: SchemaRef) -> Result<Rows> {
        let names: Vec<String> = wanted.fields().iter().map(|field| field.name().clone()).collect();
        let held = schema::arrow(version.metadata.current_schema(), Some(&names));
        let files = files::live(&self.objects, version.metadata.current_snapshot()).await?;
        Ok(scan::rows(&self.objects, files, held).map(move |rows| conform(&rows?, &wanted, Match::ByName)).boxed())
    }

    fn foreign(&self) -> Error {
        let (name, table) = (self.table.catalog_name(), &self.table);
        Error::stopped(format!("the curated table {name} lacks Tidemark's record of what has been applied to it"))
            .remedy(format!("Drop or rename it, then run `tidemark bookmark reset {table} --reload`."))
    }
}

impl Version {
    pub fn uuid(&self) -> String {
        self.metadata.uuid().to_string()
    }

    pub fn schema(&self) -> SchemaRef {
        schema::arrow(self.metadata.current_schema(), None)
    }

    fn check_writable(&self) -> Result<()> {
        let metadata = &self.metadata;
        if metadata.format_version() == FormatVersion::V2
            && metadata.partition_specs_iter().all(|s| s.is_unpartitioned())
        {
            return Ok(());
        }
        Err(Error::stopped("another engine has partitioned the curated table or changed its format version")
            .remedy("Drop it, then load it again with `tidemark bookmark reset TABLE --reload`."))
    }
}

fn explain(error: iceberg::Error) -> Error {
    Error::stopped(format!("the Iceberg metadata is not usable: {}", error.message())).private_detail(error)
}
