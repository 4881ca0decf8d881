//! The raw zone's files: the source's columns, and two that mark a row as a tombstone.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use tidemark_core::batch::RawFile;
use tidemark_core::ingest::FILE;
use tidemark_core::ports::Commit;
use tidemark_core::schema::{ColumnType, TableSchema, with_id};
use tidemark_core::{Error, Result};
use xxhash_rust::xxh3::Xxh3;

use crate::hash::hash_columns;
use crate::parquet_file::{Match, ParquetReader, ParquetWriter, conform};
use crate::{Objects, Rows};

/// True in a tombstone.
pub const DELETED: &str = "_tm_deleted";
/// In a tombstone, the hash of the row that is gone. It is how a row without a key is named.
pub const ROW_HASH: &str = "_tm_row_hash";
/// For a change from a log, if its table keeps every change: its commit time, and a number that tells its transaction from
/// the batch's others.
pub const CHANGED_AT: &str = "_tm_changed_at";
pub const TRANSACTION: &str = "_tm_transaction";

/// Far above the id of any source's column.
pub(crate) const OWN_FIELD_IDS: i32 = 1_000_000_000;

fn deleted_field() -> Field {
    with_id(Field::new(DELETED, DataType::Boolean, true), OWN_FIELD_IDS)
}

pub fn row_hash_field() -> Field {
    with_id(Field::new(ROW_HASH, DataType::Binary, true), OWN_FIELD_IDS + 1)
}

pub fn commit_fields() -> [Field; 2] {
    [
        with_id(Field::new(CHANGED_AT, ColumnType::Timestamptz.arrow(None), true), OWN_FIELD_IDS + 2),
        with_id(Field::new(TRANSACTION, DataType::Int64, true), OWN_FIELD_IDS + 3),
    ]
}

/// The rows with those two columns. `commits` has one for each row.
pub fn with_commits(rows: &RecordBatch, commits: &[Commit]) -> Result<RecordBatch> {
    let [changed_at, transaction] = commit_fields();
    let times =
        TimestampMicrosecondArray::from_iter_values(commits.iter().map(|commit| commit.time.timestamp_micros()));
    let serials = Int64Array::from_iter_values(commits.iter().map(|commit| commit.serial as i64));
    let columns =
        [rows.columns(), &[Arc::new(times.with_data_type(changed_at.data_type().clone())), Arc::new(serials)]].concat();
    let fields = rows.schema_ref().fields().iter().cloned().chain([changed_at.into(), transaction.into()]);
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns)?)
}

/// Writes one file, which is created by the first row.
pub struct RawWriter {
    objects: Objects,
    key: String,
    schema: SchemaRef,
    file: Option<ParquetWriter>,
    deletes: u64,
}

impl RawWriter {
    pub fn new(objects: &Objects, key: String, schema: &TableSchema) -> Self {
        let fields = schema.columns.iter().map(|column| column.field()).chain([deleted_field(), row_hash_field()]);
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self { objects: objects.clone(), key, schema, file: None, deletes: 0 }
    }

    /// `deleted` says which rows are tombstones. Columns that `rows` lacks are written as NULL. The file has
    /// commit times if its first rows do.
    pub async fn write(&mut self, rows: &RecordBatch, deleted: BooleanBuffer) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        if self.file.is_none() && rows.column_by_name(TRANSACTION).is_some() {
            let fields = self.schema.fields().iter().cloned().chain(commit_fields().map(Arc::new));
            self.schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        }
        self.deletes += deleted.count_set_bits() as u64;
        let mut columns = conform(rows, &self.schema, Match::ByName)?.columns().to_vec();
        columns[self.schema.index_of(DELETED)?] = Arc::new(BooleanArray::new(deleted, None)) as ArrayRef;
        let file = match &mut self.file {
            Some(file) => file,
            none => none
                .insert(ParquetWriter::create_with_deltas(&self.objects, self.key.clone(), self.schema.clone()).await?),
        };
        file.write(&RecordBatch::try_new(self.schema.clone(), columns)?).await
    }

    pub fn is_empty(&self) -> bool {
        self.file.is_none()
    }

    pub fn uploaded(&self) -> u64 {
        self.file.as_ref().map_or(0, ParquetWriter::uploaded)
    }

    /// Does most of the work of finishing, without making the file appear.
    pub async fn flush(&mut self) -> Result<()> {
        match &mut self.file {
            Some(file) => file.flush().await,
            None => Ok(()),
        }
    }

    pub async fn finish(self) -> Result<Option<RawFile>> {
        let Some(file) = self.file else { return Ok(None) };
        Ok(Some(file.finish().await?.into_raw_file(self.deletes)))
    }
}

/// The files' rows in order, with the given fields and then the two that mark tombstones.
pub fn read(objects: &Objects, files: &[RawFile], fields: impl IntoIterator<Item = Field>) -> Rows {
    let fields: Vec<Field> = fields.into_iter().chain([deleted_field(), row_hash_field()]).collect();
    let objects = objects.clone();
    let schema = Arc::new(Schema::new(fields));
    let open = move |file: RawFile| {
        let objects = objects.clone();
        let schema = schema.clone();
        async move {
            ParquetReader::open(&objects, &file.key, file.bytes).await.map(|file| file.read(schema, Match::ByName))
        }
    };
    stream::iter(files.to_vec()).then(open).try_flatten().boxed()
}

/// Fails unless each file is the one that its batch was committed with. One that another engine wrote has no checksum.
pub async fn verify_all(objects: &Objects, files: &[RawFile]) -> Result<()> {
    const BLOCK_BYTES: u64 = 4 << 20;
    const BLOCKS_AT_ONCE: usize = 4;
    for file in files.iter().filter(|file| !file.checksum.is_empty()) {
        let ranges =
            (0..file.bytes).step_by(BLOCK_BYTES as usize).map(|start| start..file.bytes.min(start + BLOCK_BYTES));
        let reads: Vec<_> = ranges.map(|range| objects.get_range(&file.key, range)).collect();
        let mut blocks = stream::iter(reads).buffered(BLOCKS_AT_ONCE);
        let mut checksum = Xxh3::new();
        while let Some(block) = blocks.try_next().await? {
            checksum.update(&block);
        }
        if format!("{:032x}", checksum.digest128()) != file.checksum {
            let cause = format!("{} does not match the checksum in its manifest", objects.url(&file.key));
            return Err(Error::stopped(cause)
                .remedy("Restore it, or leave its batch out with `tidemark batch skip` and read its rows again.")
                .or_reload());
        }
    }
    Ok(())
}

/// Writes a file of any columns anew, in its place, without some of them.
pub async fn drop_columns(objects: &Objects, key: &str, bytes: u64, names: &[String]) -> Result<()> {
    let reader = ParquetReader::open(objects, key, bytes).await?;
    let fields = reader.schema().fields();
    let kept: Vec<usize> = (0..fields.len()).filter(|place| !names.contains(fields[*place].name())).collect();
    if kept.len() == fields.len() {
        return Ok(());
    }
    let schema = Arc::new(reader.schema().project(&kept)?);
    let mut copy = ParquetWriter::create(objects, key.to_owned(), schema.clone()).await?;
    let mut all = reader.read(schema, Match::ByName);
    while let Some(rows) = all.try_next().await? {
        copy.write(&rows).await?;
    }
    copy.finish().await.map(|_| ())
}

/// For a file that another engine wrote: whether its footer shows this many rows, and these columns.
pub async fn is_as_described(objects: &Objects, file: &RawFile, columns: &[String]) -> Result<bool> {
    let reader = ParquetReader::open(objects, &file.key, file.bytes).await?;
    let rows: i64 = reader.row_groups().iter().map(|group| group.num_rows()).sum();
    Ok(rows as u64 == file.rows && columns.iter().all(|name| reader.schema().index_of(name).is_ok()))
}

/// A row of a raw file.
pub struct Found {
    pub position: u64,
    pub is_tombstone: bool,
    /// The dropped file that it came from, if one did.
    pub origin: Option<String>,
}

/// The rows that have a key, which is given as one row of its columns.
pub async fn find_key(objects: &Objects, file: &RawFile, key: &RecordBatch) -> Result<Vec<Found>> {
    let fields = key.schema_ref().fields().iter().map(|field| Field::clone(field));
    let names: Vec<String> = fields.clone().map(|field| field.name().clone()).collect();
    let mut all = read(objects, std::slice::from_ref(file), fields.chain([Field::new(FILE, DataType::Utf8, true)]));
    let sought = hash_columns(key, &names)?;
    let mut found = Vec::new();
    let mut first = 0;
    while let Some(rows) = all.try_next().await? {
        let origins = rows.column(names.len()).as_string::<i32>();
        let hashes = hash_columns(&rows, &names)?;
        found.extend((0..hashes.len()).filter(|row| sought.contains(&hashes[*row])).map(|row| Found {
            position: first + row as u64,
            is_tombstone: deleted(&rows).value(row),
            origin: origins.is_valid(row).then(|| origins.value(row).to_owned()),
        }));
        first += hashes.len() as u64;
    }
    Ok(found)
}

/// For rows from [`read`].
pub fn deleted(rows: &RecordBatch) -> &BooleanBuffer {
    rows.column(rows.num_columns() - 2).as_boolean().values()
}
