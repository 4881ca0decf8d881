//! Reads a snapshot's rows.

use std::ops::Range;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;
use arrow_select::filter::filter_record_batch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::file::metadata::RowGroupMetaData;
use roaring::RoaringTreemap;
use tidemark_core::{Error, Result};
use tokio::sync::mpsc;

use super::changes::Placed;
use super::files::{LiveFile, open};
use super::interest::Interest;
use crate::parquet_file::{Match, ParquetReader};
use crate::{Objects, Rows};

pub struct RowGroup {
    index: usize,
    /// Those of its rows in the file.
    pub positions: Range<u64>,
}

pub fn row_groups(reader: &ParquetReader, is_wanted: impl Fn(&RowGroupMetaData, Range<u64>) -> bool) -> Vec<RowGroup> {
    let mut groups = Vec::new();
    let mut first = 0;
    for (index, group) in reader.row_groups().iter().enumerate() {
        let end = first + group.num_rows() as u64;
        if is_wanted(group, first..end) {
            groups.push(RowGroup { index, positions: first..end });
        }
        first = end;
    }
    groups
}

/// Each item is some rows, and the position of the first.
pub fn read_groups(
    reader: ParquetReader,
    groups: Vec<RowGroup>,
    schema: SchemaRef,
    matching: Match,
) -> BoxStream<'static, Result<(RecordBatch, u64)>> {
    let read = move |group: RowGroup| {
        let mut next = group.positions.start;
        Ok::<_, Error>(reader.read_group(group.index, schema.clone(), matching)?.map_ok(move |rows| {
            let first = next;
            next += rows.num_rows() as u64;
            (rows, first)
        }))
    };
    stream::iter(groups).map(read).try_flatten().boxed()
}

pub fn rows(objects: &Objects, files: Vec<LiveFile>, schema: SchemaRef) -> Rows {
    rows_of_groups(objects, files, schema, |_| true)
}

/// Only those of the row groups that are wanted.
pub fn rows_of_groups(
    objects: &Objects,
    files: Vec<LiveFile>,
    schema: SchemaRef,
    is_wanted: impl Fn(&RowGroupMetaData) -> bool + Clone + Send + 'static,
) -> Rows {
    let objects = objects.clone();
    let read = move |live: LiveFile| {
        let objects = objects.clone();
        let schema = schema.clone();
        let is_wanted = is_wanted.clone();
        async move {
            let reader = open(&objects, &live.file).await?;
            let groups = row_groups(&reader, |group, _| is_wanted(group));
            let all = read_groups(reader, groups, schema, Match::ById);
            Ok::<_, Error>(all.map(move |read| read.and_then(|(rows, first)| without(&rows, first, &live.deleted))))
        }
    };
    stream::iter(files).then(read).try_flatten().boxed()
}

/// Leaves out the rows at some positions. `first` is the position of the first row.
fn without(rows: &RecordBatch, first: u64, positions: &RoaringTreemap) -> Result<RecordBatch> {
    if positions.is_empty() {
        return Ok(rows.clone());
    }
    let kept: Vec<bool> =
        (first..first + rows.num_rows() as u64).map(|position| !positions.contains(position)).collect();
    Ok(filter_record_batch(rows, &BooleanArray::from(kept))?)
}

/// The rows of a file at some positions. Row groups that have none of them are not read.
pub async fn rows_at(
    objects: &Objects,
    live: &LiveFile,
    schema: &SchemaRef,
    positions: &RoaringTreemap,
) -> Result<Placed<'static>> {
    let reader = open(objects, &live.file).await?;
    let groups = row_groups(&reader, |_, range| positions.range_cardinality(range) > 0);
    let positions = positions.clone();
    let pick = move |read: Result<(RecordBatch, u64)>| {
        let (rows, first) = read?;
        let range = first..first + rows.num_rows() as u64;
        let taken: Vec<bool> = range.clone().map(|position| positions.contains(position)).collect();
        let places = range.filter(|position| positions.contains(*position)).collect();
        Ok((filter_record_batch(&rows, &BooleanArray::from(taken))?, places))
    };
    Ok(read_groups(reader, groups, schema.clone(), Match::ById).map(pick).boxed())
}

/// Calls `visit` with some rows of a file and the position of the first. Deleted rows are among them.
pub async fn visit_file(
    objects: &Objects,
    live: &LiveFile,
    schema: &SchemaRef,
    interest: Option<&Interest>,
    visit: impl FnMut(&RecordBatch, u64) -> Result<()>,
) -> Result<()> {
    if live.deleted.len() == live.file.record_count() || interest.is_some_and(|it| it.rules_out_file(&live.file)) {
        return Ok(());
    }
    visit_groups(&open(objects, &live.file).await?, schema, Match::ById, interest, visit).await
}

pub async fn visit_groups(
    reader: &ParquetReader,
    schema: &SchemaRef,
    matching: Match,
    interest: Option<&Interest>,
    mut visit: impl FnMut(&RecordBatch, u64) -> Result<()>,
) -> Result<()> {
    let groups = row_groups(reader, |group, _| interest.is_none_or(|it| !it.rules_out_group(group)));
    let has_several = groups.len() > 1;
    let all = read_groups(reader.clone(), groups, schema.clone(), matching);
    let mut all = if has_several { read_ahead(all) } else { all };
    while let Some((rows, first)) = all.try_next().await? {
        visit(&rows, first)?;
    }
    Ok(())
}

/// Fetches and decodes on a task of its own, which ends when the stream is dropped.
fn read_ahead<T: Send + 'static>(mut items: BoxStream<'static, Result<T>>) -> BoxStream<'static, Result<T>> {
    const ITEMS_AHEAD: usize = 4;
    let (sender, mut receiver) = mpsc::channel(ITEMS_AHEAD);
    let task = tokio::spawn(async move {
        while let Some(item) = items.next().await
            && sender.send(item).await.is_ok()
        {}
    });
    // Without this, a task that has panicked would pass for the end of the rows.
    let failure = stream::once(task)
        .filter_map(|end| async { end.err().map(|_| Err(Error::transient("a reader was cut short"))) });
    stream::poll_fn(move |context| receiver.poll_recv(context)).chain(failure).boxed()
}
