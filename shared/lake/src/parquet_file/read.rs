use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use futures::future::{BoxFuture, try_join_all};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use tidemark_core::ports::CHUNK_BYTES;
use tidemark_core::schema::FIELD_ID;
use tidemark_core::stored::check_version;
use tidemark_core::{Error, Result};

use super::{FORMAT_VERSION_KEY, explain};
use crate::Objects;

const FOOTER_GUESS: usize = 64 << 10;
/// Reading this much that is not needed costs less than another request.
const WORTHWHILE_GAP: u64 = 256 << 10;

pub type Rows = BoxStream<'static, Result<RecordBatch>>;

/// How wanted columns are found among those that some rows have.
#[derive(Clone, Copy)]
pub enum Match {
    ByName,
    /// As Iceberg requires, since another engine may have renamed a column.
    ById,
}

impl Match {
    fn find(self, wanted: &Field, among: &Schema) -> Option<usize> {
        among.fields().iter().position(|field| match self {
            Self::ByName => field.name() == wanted.name(),
            Self::ById => field.metadata().get(FIELD_ID) == wanted.metadata().get(FIELD_ID),
        })
    }
}

/// The rows with exactly the wanted columns: widened where needed, and NULL where they have none.
pub fn conform(rows: &RecordBatch, wanted: &SchemaRef, matching: Match) -> Result<RecordBatch> {
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    let columns = wanted.fields().iter().map(|field| match matching.find(field, rows.schema_ref()) {
        Some(index) => cast_with_options(rows.column(index), field.data_type(), &exact),
        None => Ok(new_null_array(field.data_type(), rows.num_rows())),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(wanted.clone(), columns.collect::<Result<_, _>>()?, &options)?)
}

#[derive(Clone)]
pub struct ParquetReader {
    object: Object,
    metadata: ArrowReaderMetadata,
}

impl ParquetReader {
    pub async fn open(objects: &Objects, key: &str, bytes: u64) -> Result<Self> {
        let mut object = Object { objects: objects.clone(), key: key.to_owned(), bytes };
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata =
            ArrowReaderMetadata::load_async(&mut object, options).await.map_err(|error| explain(error, key))?;
        let mut notes = metadata.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        if let Some(version) = notes.find(|note| note.key == FORMAT_VERSION_KEY).and_then(|note| note.value.as_ref()) {
            check_version(version.parse().unwrap_or(u32::MAX), key)?;
        }
        Ok(Self { object, metadata: in_microseconds(metadata).map_err(|error| explain(error, key))? })
    }

    pub fn row_groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    pub(super) async fn chunk_bytes(&self, chunks: impl Iterator<Item = &ColumnChunkMetaData>) -> Result<Vec<Bytes>> {
        let ranges = chunks.map(ColumnChunkMetaData::byte_range).map(|(start, length)| start..start + length).collect();
        self.object.clone().get_byte_ranges(ranges).await.map_err(|error| explain(error, &self.object.key))
    }

    pub fn require_field_ids(&self) -> Result<()> {
        if self.metadata.schema().fields().iter().all(|field| field.metadata().contains_key(FIELD_ID)) {
            return Ok(());
        }
        Err(Error::stopped(format!("{} has no field ids", self.object.key))
            .remedy("Rewrite it with the engine that added it, for example with OPTIMIZE."))
    }

    pub fn read(self, wanted: SchemaRef, matching: Match) -> Rows {
        let groups = stream::iter(0..self.row_groups().len());
        groups.map(move |group| self.read_group(group, wanted.clone(), matching)).try_flatten().boxed()
    }

    pub fn read_group(&self, group: usize, wanted: SchemaRef, matching: Match) -> Result<Rows> {
        let roots = wanted.fields().iter().filter_map(|field| matching.find(field, self.metadata.schema()));
        let projection = ProjectionMask::roots(self.metadata.parquet_schema(), roots);
        let metadata = &self.row_groups()[group];
        let read_columns = metadata.columns().iter().enumerate().filter(|(leaf, _)| projection.leaf_included(*leaf));
        let decoded_bytes: i64 = read_columns
            .map(|(_, column)| {
                column.num_values() * 8 + column.unencoded_byte_array_data_bytes().unwrap_or(column.uncompressed_size())
            })
            .sum();
        let row_bytes = (decoded_bytes / metadata.num_rows().max(1)).max(1) as usize;
        let key = self.object.key.clone();
        let batches = ParquetRecordBatchStreamBuilder::new_with_metadata(self.object.clone(), self.metadata.clone())
            .with_projection(projection)
            .with_row_groups(vec![group])
            .with_batch_size((CHUNK_BYTES / row_bytes).clamp(1, 65_536))
            .build()
            .map_err(|error| explain(error, &key))?;
        Ok(batches.map(move |rows| conform(&rows.map_err(|error| explain(error, &key))?, &wanted, matching)).boxed())
    }
}

/// Read as nanoseconds, the INT96 times that Redshift writes would wrap round after the year 2262.
fn in_microseconds(found: ArrowReaderMetadata) -> ParquetResult<ArrowReaderMetadata> {
    let stored = found.parquet_schema().root_schema().get_fields().iter();
    let fields = found.schema().fields().iter().zip(stored).map(|(field, stored)| {
        match stored.is_primitive() && stored.get_physical_type() == parquet::basic::Type::INT96 {
            true => Field::clone(field).with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None)),
            false => Field::clone(field),
        }
    });
    let schema = Schema::new(fields.collect::<Vec<_>>());
    if schema.fields() == found.schema().fields() {
        return Ok(found);
    }
    ArrowReaderMetadata::try_new(found.metadata().clone(), ArrowReaderOptions::new().with_schema(schema.into()))
}

#[derive(Clone)]
struct Object {
    objects: Objects,
    key: String,
    bytes: u64,
}

impl Object {
    async fn fetch(&self, range: Range<u64>) -> ParquetResult<Bytes> {
        let expected = range.end.saturating_sub(range.start);
        let bytes =
            self.objects.get_range(&self.key, range).await.map_err(|error| ParquetError::External(error.into()))?;
        if bytes.len() as u64 == expected { Ok(bytes) } else { Err(ParquetError::EOF("the file is cut short".into())) }
    }
}

impl AsyncFileReader for Object {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.fetch(range).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        let mut spans: Vec<Range<u64>> = Vec::new();
        let mut span_of = Vec::new();
        for range in &ranges {
            match spans.last_mut() {
                Some(span) if (span.end..span.end + WORTHWHILE_GAP).contains(&range.start) => span.end = range.end,
                _ => spans.push(range.clone()),
            }
            span_of.push(spans.len() - 1);
        }
        async move {
            let fetched = try_join_all(spans.iter().map(|span| self.fetch(span.clone()))).await?;
            let slice = |(range, span): (&Range<u64>, usize)| {
                fetched[span]
                    .slice((range.start - spans[span].start) as usize..(range.end - spans[span].start) as usize)
            };
            Ok(ranges.iter().zip(span_of).map(slice).collect())
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        async move {
            let reader = ParquetMetaDataReader::new().with_prefetch_hint(Some(FOOTER_GUESS));
            let bytes = self.bytes;
            reader.load_and_finish(self, bytes).await.map(Arc::new)
        }
        .boxed()
    }
}
