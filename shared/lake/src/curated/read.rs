//! Reads a curated table's rows.

use std::collections::HashSet;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;
use arrow_select::filter::filter_record_batch;
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::Schema;
use roaring::RoaringTreemap;
use tidemark_core::Result;
use tidemark_core::batch::Batch;
use tidemark_core::schema::ColumnType;

use super::{Curated, Version, change_log, files, history, scan};
use crate::convert::{convert_rows, is_reversible};
use crate::hash::{Hash, hash_columns};
use crate::parquet_file::{Match, conform};
use crate::row_range::RowRange;
use crate::{Rows, raw, schema};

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
        let files = files::of_snapshot(version.objects(), snapshot).await?.data;
        Ok(scan::rows(version.objects(), files, held).map(move |rows| conform(&rows?, &wanted, Match::ByName)).boxed())
    }

    /// The same by the columns' raw names, and without the table's past. A value that a wanted type cannot hold is NULL.
    pub async fn read_as_source(&self, version: &Version, wanted: SchemaRef, range: Option<&RowRange>) -> Result<Rows> {
        let names: Vec<String> = wanted.fields().iter().map(|field| field.name().clone()).collect();
        let rows = self.read_open(version, &version.published_schema()?.inner, &names, range).await?;
        let range = range.cloned();
        let within = move |rows: Result<RecordBatch>| {
            let rows = convert_rows(&rows?, &wanted)?;
            match &range {
                Some(range) => Ok(filter_record_batch(&rows, &range.holds(&rows)?)?),
                None => Ok(rows),
            }
        };
        Ok(rows.map(within).boxed())
    }

    /// The same for the rows of some keys. Other columns are read only in the row groups that have one.
    pub(crate) async fn read_keys(
        &self,
        version: &Version,
        wanted: SchemaRef,
        key: &[String],
        keys: &HashSet<Hash>,
    ) -> Result<Rows> {
        let inner = version.published_schema()?.inner;
        let keeps = version.checkpoint.recipe.keeps;
        let deciding =
            schema::arrow(&inner, Some(&key.iter().cloned().chain(history::end_column(keeps)).collect::<Vec<_>>()));
        let held =
            schema::arrow(&inner, Some(&wanted.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>()));
        let mut found = Vec::new();
        for live in files::of_snapshot(version.objects(), version.table.metadata.current_snapshot()).await?.data {
            let mut positions = RoaringTreemap::new();
            scan::visit_file(version.objects(), &live, &deciding, None, |rows, first| {
                let hashes = hash_columns(&convert_rows(rows, &wanted)?, key)?;
                let is_wanted = |row: &usize| keys.contains(&hashes[*row]) && history::is_open(rows, keeps, *row);
                positions.extend((0..hashes.len()).filter(is_wanted).map(|row| first + row as u64));
                Ok(())
            })
            .await?;
            positions -= &live.deleted;
            if !positions.is_empty() {
                found.push(scan::rows_at(version.objects(), &live, &held, &positions).await?);
            }
        }
        Ok(futures::stream::iter(found).flatten().map_ok(|(rows, _)| rows).boxed())
    }

    /// Whether a column could take another type without the loss of any value, in any version of any row.
    /// `waiting` are the batches that the table does not have yet.
    pub async fn can_convert(
        &self,
        version: Option<&Version>,
        waiting: &[Batch],
        name: &str,
        to: &ColumnType,
    ) -> Result<bool> {
        let mut sources = Vec::new();
        if let Some(version) = version {
            let held = schema::arrow(&version.head_schema()?.inner, Some(&[name.to_owned()]));
            let files = files::of_snapshot(version.objects(), version.head()).await?.data;
            sources.push(scan::rows(version.objects(), files, held));
        }
        for batch in waiting {
            let fields =
                batch.schema().columns.iter().filter(|column| column.name == name).map(|column| column.field());
            sources.push(raw::read(&self.objects, &batch.files, fields));
        }
        let to = to.arrow(None);
        let keeps_values = |rows: RecordBatch| {
            std::future::ready(rows.column_by_name(name).is_none_or(|values| is_reversible(values, &to)))
        };
        futures::stream::iter(sources).flatten().try_all(keeps_values).await
    }

    /// Row groups that have no row of `range` may be left out.
    pub(super) async fn read_open(
        &self,
        version: &Version,
        schema: &Schema,
        names: &[String],
        range: Option<&RowRange>,
    ) -> Result<Rows> {
        let bounded = range.and_then(|range| Some((range.clone(), schema.field_by_name(range.leading_name()?)?.id)));
        let end = history::end_column(version.checkpoint.recipe.keeps);
        let held = schema::arrow(schema, Some(&names.iter().cloned().chain(end.clone()).collect::<Vec<_>>()));
        let mut files = files::of_snapshot(version.objects(), version.table.metadata.current_snapshot()).await?.data;
        if version.checkpoint.recipe.keeps.is_change_log() && version.holds(change_log::POSITION) {
            let inner = version.published_schema()?.inner;
            files = change_log::current(version.objects(), files, &inner, &version.checkpoint.key).await?;
        }
        let open = move |rows: Result<RecordBatch>| {
            let rows = rows?;
            let Some(ends) = end.as_ref().and_then(|name| rows.column_by_name(name)?.nulls()) else {
                return Ok(if end.is_some() { rows.slice(0, 0) } else { rows });
            };
            Ok(filter_record_batch(&rows, &BooleanArray::new(!ends.inner(), None))?)
        };
        let is_wanted =
            move |group: &_| bounded.as_ref().is_none_or(|(range, field_id)| range.may_be_in(group, *field_id));
        Ok(scan::rows_of_groups(version.objects(), files, held, is_wanted).map(open).boxed())
    }
}
