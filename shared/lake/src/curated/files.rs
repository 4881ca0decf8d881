//! The files of a snapshot: listing them, and writing new ones.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::metadata_columns::{RESERVED_FIELD_ID_DELETE_FILE_PATH, RESERVED_FIELD_ID_DELETE_FILE_POS};
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, FormatVersion, Manifest, ManifestEntry,
    ManifestFile, ManifestList, Schema, SnapshotRef, Struct,
};
use roaring::RoaringTreemap;
use tidemark_core::batch::RawFile;
use tidemark_core::schema::with_id;
use tidemark_core::{Error, Result};

use crate::Objects;
use crate::error::explain;
use crate::parquet_file::{Bounds, Match, ParquetReader, ParquetWriter, Written};

pub const READS_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct File {
    pub spec_id: i32,
    pub file: DataFile,
}

/// What a snapshot holds.
#[derive(Default)]
pub struct SnapshotFiles {
    pub data: Vec<LiveFile>,
    /// Each file of position deletes, with the data files that it names.
    pub deletes: Vec<(String, Vec<String>)>,
}

impl SnapshotFiles {
    /// These data files, with the files of deletes that name no others.
    pub fn with_their_deletes(&self, mut paths: HashSet<String>) -> HashSet<String> {
        let staying: HashSet<&str> = self.data.iter().map(LiveFile::path).filter(|it| !paths.contains(*it)).collect();
        let idle = self.deletes.iter().filter(|(_, targets)| targets.iter().all(|it| !staying.contains(it.as_str())));
        paths.extend(idle.map(|(path, _)| path.clone()));
        paths
    }
}

#[derive(Clone)]
pub struct LiveFile {
    pub spec_id: i32,
    pub file: DataFile,
    /// The positions of its rows that have been deleted.
    pub deleted: RoaringTreemap,
}

impl LiveFile {
    pub fn path(&self) -> &str {
        self.file.file_path()
    }

    pub fn rows(&self) -> u64 {
        self.file.record_count().saturating_sub(self.deleted.len())
    }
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

/// Those of its files that are in the table, with what they inherit from the manifest filled in.
pub async fn entries(objects: &Objects, manifest: &ManifestFile) -> Result<Vec<ManifestEntry>> {
    let bytes = objects.get_required(objects.key_of(&manifest.manifest_path)?).await?;
    let (entries, _) = Manifest::parse_avro(&bytes).map_err(explain)?.into_parts();
    let whole = |entry: ManifestEntry| ManifestEntry {
        snapshot_id: entry.snapshot_id.or(Some(manifest.added_snapshot_id)),
        sequence_number: entry.sequence_number.or(Some(manifest.sequence_number)),
        file_sequence_number: entry.file_sequence_number.or(Some(manifest.sequence_number)),
        ..entry
    };
    Ok(entries.into_iter().filter(|entry| entry.is_alive()).map(Arc::unwrap_or_clone).map(whole).collect())
}

pub async fn of_snapshot(objects: &Objects, snapshot: Option<&SnapshotRef>) -> Result<SnapshotFiles> {
    let listed = |manifest: ManifestFile| async move {
        let file = |entry: ManifestEntry| File { spec_id: manifest.partition_spec_id, file: entry.data_file };
        Ok::<_, Error>(entries(objects, &manifest).await?.into_iter().map(file).collect())
    };
    let manifests = stream::iter(manifests(objects, snapshot).await?);
    let files: Vec<File> = manifests.map(listed).buffered(READS_AT_ONCE).try_concat().await?;
    if files.iter().any(|it| it.file.content_type() == DataContentType::EqualityDeletes) {
        return Err(Error::stopped("another engine has written equality deletes to the curated table")
            .remedy("Compact the table with that engine, and turn them off there."));
    }
    let (data, deletes): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|it| it.file.content_type() == DataContentType::Data);

    // A path is never used twice, so a delete applies to the file that it names whatever their sequence numbers.
    let mut deleted = HashMap::<String, RoaringTreemap>::new();
    let mut held_files = SnapshotFiles::default();
    let read = |File { file, .. }| async move { read_deletes(objects, &file).await.map(|list| (file, list)) };
    let mut lists = stream::iter(deletes).map(read).buffered(READS_AT_ONCE);
    while let Some((file, list)) = lists.try_next().await? {
        held_files.deletes.push((file.file_path().to_owned(), list.iter().map(|(path, _)| path.clone()).collect()));
        list.into_iter().for_each(|(path, positions)| *deleted.entry(path).or_default() |= positions);
    }
    let live = |File { spec_id, file }| LiveFile {
        deleted: deleted.remove(file.file_path()).unwrap_or_default(),
        spec_id,
        file,
    };
    Ok(SnapshotFiles { data: data.into_iter().map(live).collect(), ..held_files })
}

fn delete_schema() -> SchemaRef {
    Arc::new(arrow_schema::Schema::new(vec![
        with_id(Field::new("file_path", DataType::Utf8, false), RESERVED_FIELD_ID_DELETE_FILE_PATH),
        with_id(Field::new("pos", DataType::Int64, false), RESERVED_FIELD_ID_DELETE_FILE_POS),
    ]))
}

async fn read_deletes(objects: &Objects, file: &DataFile) -> Result<Vec<(String, RoaringTreemap)>> {
    let mut list: Vec<(String, RoaringTreemap)> = Vec::new();
    let mut batches = open(objects, file).await?.read(delete_schema(), Match::ById);
    while let Some(rows) = batches.try_next().await? {
        let paths = rows.column(0).as_string::<i32>();
        let positions = rows.column(1).as_primitive::<Int64Type>();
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
pub async fn write_deletes(
    objects: &Objects,
    key: String,
    live: &LiveFile,
    positions: &RoaringTreemap,
) -> Result<File> {
    const ROWS_AT_ONCE: usize = 8_192;
    let path = live.path();
    let mut writer = ParquetWriter::create(objects, key, delete_schema()).await?;
    let mut positions = positions.iter().map(|position| position as i64).peekable();
    while positions.peek().is_some() {
        let positions = Int64Array::from_iter_values(positions.by_ref().take(ROWS_AT_ONCE).collect::<Vec<_>>());
        let paths = StringArray::from_iter_values(std::iter::repeat_n(path, positions.len()));
        writer.write(&RecordBatch::try_new(delete_schema(), vec![Arc::new(paths), Arc::new(positions)])?).await?;
    }
    let bounds = HashMap::from([(RESERVED_FIELD_ID_DELETE_FILE_PATH, Datum::string(path))]);
    let written = writer.finish().await?;
    let mut file = entry(objects, &written.key, written.rows(), written.bytes, DataContentType::PositionDeletes);
    file.partition(live.file.partition().clone()).lower_bounds(bounds.clone()).upper_bounds(bounds);
    Ok(File { spec_id: live.spec_id, file: file.build().map_err(Error::stopped)? })
}

pub fn describe_data(objects: &Objects, written: &Written, schema: &Schema, partition: Struct) -> Result<DataFile> {
    let groups = written.metadata.row_groups();
    let mut sizes = HashMap::new();
    let mut values = HashMap::new();
    let mut nulls = HashMap::new();
    let mut lower = HashMap::new();
    let mut upper = HashMap::new();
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
    entry(objects, &written.key, written.rows(), written.bytes, DataContentType::Data)
        .partition(partition)
        .column_sizes(sizes)
        .value_counts(values)
        .null_value_counts(nulls)
        .lower_bounds(lower)
        .upper_bounds(upper)
        .split_offsets(groups.iter().map(|group| group.file_offset()).collect())
        .build()
        .map_err(Error::stopped)
}

/// Without bounds, which would quote its values.
pub fn describe_raw(objects: &Objects, file: &RawFile) -> Result<DataFile> {
    let mut entry = entry(objects, &file.key, file.rows, file.bytes, DataContentType::Data);
    entry.partition(Struct::empty()).build().map_err(Error::stopped)
}

fn entry(objects: &Objects, key: &str, rows: u64, bytes: u64, content: DataContentType) -> DataFileBuilder {
    let mut file = DataFileBuilder::default();
    file.content(content)
        .file_path(objects.url(key))
        .file_format(DataFileFormat::Parquet)
        .record_count(rows)
        .file_size_in_bytes(bytes);
    file
}
