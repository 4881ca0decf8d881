//! The files of a snapshot: listing them, and writing new ones.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::metadata_columns::{RESERVED_FIELD_ID_DELETE_FILE_PATH, RESERVED_FIELD_ID_DELETE_FILE_POS};
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, FormatVersion, Manifest, ManifestFile,
    ManifestList, Schema, SnapshotRef,
};
use roaring::RoaringTreemap;
use tidemark_core::schema::with_id;
use tidemark_core::{Error, Result};

use super::explain;
use crate::Objects;
use crate::parquet_file::{Bounds, Match, ParquetReader, ParquetWriter, Written};

const READS_AT_ONCE: usize = 8;

pub struct LiveFile {
    pub file: DataFile,
    /// The positions of its rows that have been deleted.
    pub deleted: RoaringTreemap,
}

pub async fn open(objects: &Objects, file: &DataFile) -> Result<ParquetReader> {
    let reader = ParquetReader::open(objects, objects.key_of(file.file_path())?, file.file_size_in_bytes()).await?;
    reader.require_field_ids()?;
    Ok(reader)
}

pub async fn manifests(objects: &Objects, snapshot: Option<&SnapshotRef>) -> Result<Vec<ManifestFile>> {
    let Some(snapshot) = snapshot else { return Ok(Vec::new()) };
    let bytes = objects.get_required(objects.key_of(snapshot.manifest_list())?).await?;
    Ok(ManifestList::parse_with_version(&bytes, FormatVersion::V2)
        .map_err(explain)?
        .consume_entries()
        .into_iter()
        .collect())
}

/// The snapshot's data files, oldest first.
pub async fn live(objects: &Objects, snapshot: Option<&SnapshotRef>) -> Result<Vec<LiveFile>> {
    let entries = |manifest: ManifestFile| async move {
        let bytes = objects.get_required(objects.key_of(&manifest.manifest_path)?).await?;
        let (entries, _) = Manifest::parse_avro(&bytes).map_err(explain)?.into_parts();
        Ok::<_, Error>(entries.iter().filter(|entry| entry.is_alive()).map(|entry| entry.data_file.clone()).collect())
    };
    let manifests = stream::iter(manifests(objects, snapshot).await?);
    let files: Vec<DataFile> = manifests.map(entries).buffered(READS_AT_ONCE).try_concat().await?;
    if files.iter().any(|file| file.content_type() == DataContentType::EqualityDeletes) {
        return Err(Error::stopped("another engine has written equality deletes to the curated table")
            .remedy("Compact the table with that engine, and turn them off there."));
    }
    let (data, deletes): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|file| file.content_type() == DataContentType::Data);

    // A path is never used twice, so a delete applies to the file that it names whatever their sequence numbers.
    let mut deleted: HashMap<String, RoaringTreemap> = HashMap::new();
    let mut lists = stream::iter(deletes).map(|file| read_deletes(objects, file)).buffered(READS_AT_ONCE);
    while let Some(list) = lists.try_next().await? {
        list.into_iter().for_each(|(path, positions)| *deleted.entry(path).or_default() |= positions);
    }
    let with_deletes =
        |file: DataFile| LiveFile { deleted: deleted.remove(file.file_path()).unwrap_or_default(), file };
    Ok(data.into_iter().map(with_deletes).collect())
}

fn delete_schema() -> SchemaRef {
    Arc::new(arrow_schema::Schema::new(vec![
        with_id(Field::new("file_path", DataType::Utf8, false), RESERVED_FIELD_ID_DELETE_FILE_PATH),
        with_id(Field::new("pos", DataType::Int64, false), RESERVED_FIELD_ID_DELETE_FILE_POS),
    ]))
}

async fn read_deletes(objects: &Objects, file: DataFile) -> Result<Vec<(String, RoaringTreemap)>> {
    let mut list: Vec<(String, RoaringTreemap)> = Vec::new();
    let mut batches = open(objects, &file).await?.read(delete_schema(), Match::ById);
    while let Some(rows) = batches.try_next().await? {
        let (paths, positions) = (rows.column(0).as_string::<i32>(), rows.column(1).as_primitive::<Int64Type>());
        for (path, position) in paths.iter().flatten().zip(positions.values()) {
            match list.last_mut() {
                Some((last, positions)) if last == path => _ = positions.insert(*position as u64),
                _ => list.push((path.to_owned(), RoaringTreemap::from_iter([*position as u64]))),
            }
        }
    }
    Ok(list)
}

/// Writes the position deletes for one data file. Its path as their bounds tells readers where they apply.
pub async fn write_deletes(objects: &Objects, key: String, path: &str, positions: &RoaringTreemap) -> Result<DataFile> {
    const ROWS_AT_ONCE: usize = 8_192;
    let mut writer = ParquetWriter::create(objects, key, delete_schema()).await?;
    let mut positions = positions.iter().map(|position| position as i64).peekable();
    while positions.peek().is_some() {
        let positions = Int64Array::from_iter_values(positions.by_ref().take(ROWS_AT_ONCE).collect::<Vec<_>>());
        let paths = StringArray::from_iter_values(std::iter::repeat_n(path, positions.len()));
        writer.write(&RecordBatch::try_new(delete_schema(), vec![Arc::new(paths), Arc::new(positions)])?).await?;
    }
    let bounds = HashMap::from([(RESERVED_FIELD_ID_DELETE_FILE_PATH, Datum::string(path))]);
    let mut file = entry(objects, &writer.finish().await?, DataContentType::PositionDeletes);
    file.lower_bounds(bounds.clone()).upper_bounds(bounds).build().map_err(Error::stopped)
}

pub fn describe_data(objects: &Objects, written: &Written, schema: &Schema) -> Result<DataFile> {
    let groups = written.metadata.row_groups();
    let (mut sizes, mut values, mut nulls) = (HashMap::new(), HashMap::new(), HashMap::new());
    let (mut lower, mut upper) = (HashMap::new(), HashMap::new());
    for field in schema.as_struct().fields() {
        let Some(field_type) = field.field_type.as_primitive_type() else { continue };
        let Some(chunks) = groups.iter().map(|group| Bounds::chunk(group, field.id)).collect::<Option<Vec<_>>>() else {
            continue;
        };
        sizes.insert(field.id, chunks.iter().map(|chunk| chunk.compressed_size() as u64).sum());
        values.insert(field.id, written.rows());
        let null_count: Option<u64> = chunks.iter().map(|chunk| chunk.statistics()?.null_count_opt()).sum();
        nulls.extend(null_count.map(|count| (field.id, count)));
        if let Some(bounds) = Bounds::of(groups, field.id, field_type) {
            lower.insert(field.id, bounds.lower);
            upper.insert(field.id, bounds.upper);
        }
    }
    entry(objects, written, DataContentType::Data)
        .column_sizes(sizes)
        .value_counts(values)
        .null_value_counts(nulls)
        .lower_bounds(lower)
        .upper_bounds(upper)
        .split_offsets(groups.iter().map(|group| group.file_offset()).collect())
        .build()
        .map_err(Error::stopped)
}

fn entry(objects: &Objects, written: &Written, content: DataContentType) -> DataFileBuilder {
    let mut file = DataFileBuilder::default();
    file.content(content)
        .file_path(objects.url(&written.key))
        .file_format(DataFileFormat::Parquet)
        .record_count(written.rows())
        .file_size_in_bytes(written.bytes);
    file
}
