//! Curated tables: Iceberg format v2, merged with position deletes.
//!
//! The `iceberg` crate models the metadata. It cannot commit deletes, so the commit itself is ours.

mod alerts;
mod apply;
mod changes;
mod checkpoint;
mod commit;
mod delegated;
mod evolve;
mod files;
mod graves;
mod layout;
mod locate;
mod partition;
mod past;
mod quality;
mod refinery;
mod scan;
mod schema;
mod snapshot;
mod undo;
mod upkeep;
mod writer;

use std::sync::Arc;

pub use apply::Order;
use arrow_array::BooleanArray;
use arrow_schema::SchemaRef;
use arrow_select::filter::filter_record_batch;
pub use checkpoint::Checkpoint;
pub use delegated::Delegation;
use futures::StreamExt;
use iceberg::io::FileIO;
use iceberg::spec::{FormatVersion, Schema, TableMetadata};
pub use refinery::Refinery;
use tidemark_core::ports::{Catalog, CatalogEntry, Zone};
use tidemark_core::{Error, ErrorKind, Result, TableId};
pub use upkeep::{Policy, Tended};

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
        let Some(bytes) = self.objects.get(self.objects.key_of(&location)?).await? else {
            return match self.metadata_location().await? {
                Some(newer) if newer != location => Err(moved_on()),
                _ => Ok(None),
            };
        };
        // Read through the crate, which knows the compressed form that other engines may write.
        let scratch = FileIO::new_with_memory();
        let path = "memory://metadata.json";
        scratch.new_output(path).map_err(explain)?.write(bytes).await.map_err(explain)?;
        let metadata = TableMetadata::read_from(&scratch, path).await.map_err(|error| explain(error).at(&location))?;
        let checkpoint = Checkpoint::of(&metadata, &self.table)?.ok_or_else(|| self.foreign())?;
        Ok(Some(Version { entry, location, metadata, checkpoint }))
    }

    /// For a failure to read a version's files: after another commit, upkeep may rightly have removed them.
    pub async fn unless_moved_on(&self, version: &Version, error: Error) -> Error {
        match self.metadata_location().await {
            Ok(Some(location)) if location != version.location && error.kind() == ErrorKind::Stopped => moved_on(),
            Ok(_) => error,
            Err(unsure) => unsure,
        }
    }

    /// The current rows, with the wanted columns by name. One that the table lacks reads as NULL.
    pub async fn read(&self, version: &Version, wanted: SchemaRef) -> Result<Rows> {
        let names: Vec<String> = wanted.fields().iter().map(|field| field.name().clone()).collect();
        let held = schema::arrow(version.metadata.current_schema(), Some(&names));
        let files = files::holdings(&self.objects, version.metadata.current_snapshot()).await?.data;
        Ok(scan::rows(&self.objects, files, held).map(move |rows| conform(&rows?, &wanted, Match::ByName)).boxed())
    }

    /// The same by the columns' raw names, and without the table's past.
    pub async fn read_as_source(&self, version: &Version, wanted: SchemaRef) -> Result<Rows> {
        let names: Vec<String> = wanted.fields().iter().map(|field| field.name().clone()).collect();
        let rows = self.read_open(version, &version.published_layout()?.inner, &names).await?;
        Ok(rows.map(move |rows| conform(&rows?, &wanted, Match::ByName)).boxed())
    }

    async fn read_open(&self, version: &Version, schema: &Schema, names: &[String]) -> Result<Rows> {
        let end = past::end_column(version.checkpoint.recipe.keeps);
        let held = schema::arrow(schema, Some(&names.iter().cloned().chain(end.clone()).collect::<Vec<_>>()));
        let files = files::holdings(&self.objects, version.metadata.current_snapshot()).await?.data;
        let open = move |rows: Result<arrow_array::RecordBatch>| {
            let rows = rows?;
            let Some(ends) = end.as_ref().and_then(|name| rows.column_by_name(name)?.nulls()) else {
                return Ok(if end.is_some() { rows.slice(0, 0) } else { rows });
            };
            Ok(filter_record_batch(&rows, &BooleanArray::new(!ends.inner(), None))?)
        };
        Ok(scan::rows(&self.objects, files, held).map(open).boxed())
    }

    fn foreign(&self) -> Error {
        let name = self.table.catalog_name();
        let table = &self.table;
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

    pub fn location(&self) -> &str {
        &self.location
    }

    /// Whether the table holds a column of the raw zone as it is there.
    pub fn holds(&self, name: &str) -> bool {
        self.published_layout().is_ok_and(|layout| layout.inner.field_by_name(name).is_some())
    }

    fn writable_metadata(&self) -> Result<TableMetadata> {
        if self.metadata.format_version() == FormatVersion::V2 {
            return Ok(self.metadata.clone());
        }
        Err(Error::stopped("another engine has changed the curated table's format version")
            .remedy("Drop it, then make it anew with `tidemark rebuild TABLE`."))
    }
}

fn moved_on() -> Error {
    Error::transient("the curated table moved on as it was being read")
}

fn explain(error: iceberg::Error) -> Error {
    Error::stopped(format!("the Iceberg metadata is not usable: {}", error.message())).private_detail(error)
}
