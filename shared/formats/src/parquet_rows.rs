//! Parquet, read a page at a time, so that not even a row group has to fit in memory.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_json::writer::{EncoderOptions, make_encoder};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use tidemark_core::ingest::Problem;
use tidemark_core::schema::ColumnType;
use tokio::runtime::Handle;

use crate::blocking::Sink;
use crate::cells::{Cells, Kind};
use crate::header::Header;
use crate::object::Object;
use crate::{DEEPEST_NESTING, Failure, LONGEST_RECORD, Outcome, too_long};

/// Pages' headers are small, so reads are rounded up to this, and the latest are kept.
const SPAN_BYTES: u64 = 1 << 20;
const SPANS_KEPT: usize = 32;
const MOST_ROWS_AT_ONCE: usize = 8_192;

/// `first` is the row to start at, counted from 1.
pub fn read(object: Object, first: u64, block_bytes: usize, send: Sink) -> Outcome<()> {
    let pages = Pages { object, runtime: Handle::current(), cache: Arc::default() };
    let outcome = read_pages(pages.clone(), first, block_bytes, send);
    // The library turns the store's errors into text, and they must not be taken for the file's.
    pages.cache().failure.take().map_or(outcome, Err)
}

fn damaged(error: impl std::fmt::Display) -> Failure {
    Problem::new(format!("it is not readable Parquet ({error}). Upload it again")).into()
}

fn read_pages(pages: Pages, mut line: u64, block_bytes: usize, send: Sink) -> Outcome<()> {
    let metadata = metadata(&pages).map_err(damaged)?;
    if metadata.parquet_schema().columns().iter().any(|column| column.path().parts().len() > DEEPEST_NESTING) {
        return Err(Problem::new(format!(
            "a column is nested more than {DEEPEST_NESTING} deep, which is the limit. Flatten it"
        ))
        .into());
    }
    let header = Header::new(&metadata.schema().fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>())?;
    let row_bytes = metadata.metadata().row_groups().iter().map(|group| {
        let columns = group.columns().iter();
        let bytes = columns.map(|it| it.unencoded_byte_array_data_bytes().unwrap_or(it.uncompressed_size()));
        bytes.fold(0, i64::saturating_add) / group.num_rows().max(1) + 16 * group.num_columns() as i64
    });
    let rows_at_once = (block_bytes / row_bytes.max().unwrap_or(1).max(1) as usize).clamp(1, MOST_ROWS_AT_ONCE);
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(pages, metadata);
    for rows in builder.with_batch_size(rows_at_once).with_offset(line as usize - 1).build().map_err(damaged)? {
        let rows = rows.map_err(damaged)?;
        let cells = cells(&rows, &header, line)?;
        line += rows.num_rows() as u64;
        let wants_more = send(cells, line);
        if !wants_more {
            break;
        }
    }
    Ok(())
}

/// Read as nanoseconds, the old INT96 times would wrap round after the year 2262.
fn metadata(pages: &Pages) -> Result<ArrowReaderMetadata, ParquetError> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let found = ArrowReaderMetadata::load(pages, options.clone())?;
    let stored = found.parquet_schema().root_schema().get_fields().iter();
    let fields = found.schema().fields().iter().zip(stored).map(|(field, stored)| match field.data_type() {
        DataType::Timestamp(_, zone) if stored.is_primitive() && stored.get_physical_type() == Type::INT96 => {
            Field::clone(field).with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        _ => Field::clone(field),
    });
    let schema = Schema::new(fields.collect::<Vec<_>>());
    if schema.fields() == found.schema().fields() {
        return Ok(found);
    }
    ArrowReaderMetadata::try_new(found.metadata().clone(), ArrowReaderOptions::new().with_schema(schema.into()))
}

fn cells(rows: &RecordBatch, header: &Header, first: u64) -> Outcome<Cells> {
    let mut cells = Cells::default();
    let mut writers = Vec::new();
    for ((field, array), name) in rows.schema_ref().fields().iter().zip(rows.columns()).zip(&header.names) {
        cells.add_column(name, column_type(field.data_type()));
        writers.push((array.logical_nulls(), writer(field, array).map_err(damaged)?));
    }
    let mut text = String::new();
    for (row, line) in (0..rows.num_rows()).zip(first..) {
        let start = cells.text.len();
        for (column, (nulls, write)) in writers.iter_mut().enumerate() {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                text.clear();
                write(row, &mut text).map_err(damaged)?;
                let is_text = cells.columns[column].hint == Some(ColumnType::String);
                cells.put(column, if is_text { Kind::Text } else { Kind::Literal }, &text);
            }
        }
        if cells.text.len() - start > LONGEST_RECORD || cells.text.len() > 1 << 30 {
            return Err(too_long(line).into());
        }
        cells.end_row(line, 0..0, false);
    }
    Ok(cells)
}

type Writer<'a> = Box<dyn FnMut(usize, &mut String) -> Result<(), ArrowError> + 'a>;

fn writer<'a>(field: &'a FieldRef, array: &'a dyn Array) -> Result<Writer<'a>, ArrowError> {
    static JSON: std::sync::LazyLock<EncoderOptions> =
        std::sync::LazyLock::new(|| EncoderOptions::default().with_explicit_nulls(true));
    const PLAIN: FormatOptions = FormatOptions::new().with_display_error(false);
    if array.data_type().is_nested() {
        let mut encoder = make_encoder(field, array, &JSON)?;
        let mut json = Vec::new();
        return Ok(Box::new(move |row, text| {
            json.clear();
            encoder.encode(row, &mut json);
            text.push_str(&String::from_utf8_lossy(&json));
            Ok(())
        }));
    }
    let formatter = ArrayFormatter::try_new(array, &PLAIN)?;
    Ok(Box::new(move |row, text| formatter.value(row).write(text)))
}

/// The widest of its kind, since the next file may have that.
fn column_type(stored: &DataType) -> Option<ColumnType> {
    Some(match stored {
        DataType::Null => return None,
        DataType::Boolean => ColumnType::Boolean,
        DataType::UInt64 => ColumnType::Decimal { precision: 20, scale: 0 },
        _ if stored.is_integer() => ColumnType::Long,
        _ if stored.is_floating() => ColumnType::Double,
        DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) => {
            ColumnType::decimal(38, (*scale).into())?
        }
        DataType::Date32 => ColumnType::Date,
        DataType::Timestamp(_, None) => ColumnType::Timestamp,
        DataType::Timestamp(_, Some(_)) => ColumnType::Timestamptz,
        DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_) => ColumnType::Binary,
        _ => ColumnType::String,
    })
}

#[derive(Clone)]
struct Pages {
    object: Object,
    runtime: Handle,
    cache: Arc<Mutex<Cache>>,
}

#[derive(Default)]
struct Cache {
    spans: VecDeque<(u64, Bytes)>,
    failure: Option<Failure>,
}

impl Pages {
    fn cache(&self) -> std::sync::MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// At least `length` bytes from `start` on, unless the file ends first.
    fn from(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let mut cache = self.cache();
        let covers = |(first, bytes): &&(u64, Bytes)| *first <= start && start + length <= first + bytes.len() as u64;
        if let Some((first, bytes)) = cache.spans.iter().find(covers) {
            return Ok(bytes.slice((start - first) as usize..));
        }
        let bytes =
            self.runtime.block_on(self.object.read(start..start + length.max(SPAN_BYTES))).map_err(|failure| {
                cache.failure = Some(failure);
                io::Error::other("the store failed")
            })?;
        if length <= SPAN_BYTES {
            cache.spans.truncate(SPANS_KEPT - 1);
            cache.spans.push_front((start, bytes.clone()));
        }
        Ok(bytes)
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.object.file.bytes
    }
}

impl ChunkReader for Pages {
    type T = io::BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(io::BufReader::with_capacity(256, Cursor { pages: self.clone(), position: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if length > 8 * LONGEST_RECORD || start.saturating_add(length as u64) > self.len() {
            return Err(ParquetError::EOF("a page is too large, or lies past the end".to_owned()));
        }
        Ok(self.from(start, length as u64)?.slice(..length))
    }
}

struct Cursor {
    pages: Pages,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&self.pages.from(self.position.min(self.pages.len()), 1)?[..]).read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}
