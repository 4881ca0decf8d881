//! Reads a curated table's rows.

use arrow_array::BooleanArray;
use arrow_schema::SchemaRef;
use arrow_select::filter::filter_record_batch;
use futures::StreamExt;
use iceberg::spec::Schema;
use tidemark_core::Result;

use super::{Curated, Version, files, history, scan};
use crate::parquet_file::{Match, conform};
use crate::{Rows, schema};

impl Curated {
    /// The current rows, with the wanted columns by name. One that the table lacks reads as NULL.
    pub async fn read(&self, version: &Version, wanted: SchemaRef) -> Result<Rows> {
        self.read_as_of(version, u64::MAX, wanted).await
    }

    /// The same as a batch left the table or, if that snapshot is gone, as the table is now.
    pub async fn read_as_of(&self, version: &Version, batch: u64, wanted: SchemaRef) -> Result<Rows> {
        let names: Vec<String> = wanted.fields().iter().map(|field| field.name().clone()).collect();
        let held = schema::arrow(version.table.metadata.current_schema(), Some(&names));
        let earlier = version.snapshot_after(batch).filter(|_| batch < version.checkpoint.sequence);
        let snapshot = earlier.map(|(snapshot, _)| snapshot).or(version.table.metadata.current_snapshot());
        let files = files::of_snapshot(&self.objects, snapshot).await?.data;
        Ok(scan::rows(&self.objects, files, held).map(move |rows| conform(&rows?, &wanted, Match::ByName)).boxed())
    }

    /// The same by the columns' raw names, and without the table's past.
    pub async fn read_as_source(&self, version: &Version, wanted: SchemaRef) -> Result<Rows> {
        let names: Vec<String> = wanted.fields().iter().map(|field| field.name().clone()).collect();
        let rows = self.read_open(version, &version.published_schema()?.inner, &names).await?;
        Ok(rows.map(move |rows| conform(&rows?, &wanted, Match::ByName)).boxed())
    }

    pub(super) async fn read_open(&self, version: &Version, schema: &Schema, names: &[String]) -> Result<Rows> {
        let end = history::end_column(version.checkpoint.recipe.keeps);
        let held = schema::arrow(schema, Some(&names.iter().cloned().chain(end.clone()).collect::<Vec<_>>()));
        let files = files::of_snapshot(&self.objects, version.table.metadata.current_snapshot()).await?.data;
        let open = move |rows: Result<arrow_array::RecordBatch>| {
            let rows = rows?;
            let Some(ends) = end.as_ref().and_then(|name| rows.column_by_name(name)?.nulls()) else {
                return Ok(if end.is_some() { rows.slice(0, 0) } else { rows });
            };
            Ok(filter_record_batch(&rows, &BooleanArray::new(!ends.inner(), None))?)
        };
        Ok(scan::rows(&self.objects, files, held).map(open).boxed())
    }
}
