//! Parquet, read a page at a time, so that not even a row group has to fit in memory.

use std::sync::Arc;

use arrow_array::{Array, RecordBatch, RecordBatchOptions};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_json::writer::{EncoderOptions, make_encoder};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};
use tidemark_core::ingest::Problem;
use tidemark_core::schema::ColumnType;

use crate::blocking::Sink;
use crate::cells::{Cells, Kind};
use crate::header::Header;
use crate::object::Object;
use crate::parquet_pages::Pages;
use crate::parquet_widths::most_rows_at_once;
use crate::{DEEPEST_NESTING, Failure, LONGEST_RECORD, Outcome, too_deep, too_long};

const MOST_ROWS_AT_ONCE: usize = 8_192;

/// `first` is the row to start at, counted from 1.
pub fn read(object: Object, first: u64, block_bytes: usize, send: Sink) -> Outcome<()> {
    let pages = Pages::new(object);
    let outcome = read_pages(pages.clone(), first, block_bytes, send);
    // The library turns the store's errors into text, and they must not be taken for the file's.
    pages.take_failure().map_or(outcome, Err)
}

fn damaged(error: impl std::fmt::Display) -> Failure {
    Problem::new(format!("it is not readable Parquet ({error}). Upload it again")).into()
}

fn read_pages(pages: Pages, mut line: u64, block_bytes: usize, send: Sink) -> Outcome<()> {
    let metadata = metadata(&pages).map_err(damaged)?;
    if metadata.parquet_schema().columns().iter().any(|column| column.path().parts().len() > DEEPEST_NESTING) {
        return Err(Problem::new(too_deep("a column")).into());
    }
    let header = Header::new(&metadata.schema().fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>())?;
    let mut rows_before = 0;
    for (index, group) in metadata.metadata().row_groups().iter().enumerate() {
        let skipped = (line - 1).saturating_sub(rows_before);
        rows_before = rows_before.saturating_add(group.num_rows().max(0) as u64);
        if rows_before < line {
            continue;
        }
        let rows_at_once = (block_bytes / usual_row_bytes(group)).clamp(1, MOST_ROWS_AT_ONCE);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(pages.clone(), metadata.clone())
            .with_row_groups(vec![index])
            .with_batch_size(rows_at_once.min(most_rows_at_once(&pages, group).map_err(damaged)?))
            .with_offset(skipped as usize);
        for rows in reader.build().map_err(damaged)? {
            let rows = rows.and_then(|rows| with_text_keys(&rows)).map_err(damaged)?;
            let cells = cells(&rows, &header, line)?;
            line += rows.num_rows() as u64;
            let wants_more = send(cells, line);
            if !wants_more {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn usual_row_bytes(group: &RowGroupMetaData) -> usize {
    let bytes = group.columns().iter().map(|it| it.unencoded_byte_array_data_bytes().unwrap_or(it.uncompressed_size()));
    (bytes.fold(0, i64::saturating_add) / group.num_rows().max(1) + 16 * group.num_columns() as i64).max(1) as usize
}

fn metadata(pages: &Pages) -> Result<ArrowReaderMetadata, ParquetError> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let found = ArrowReaderMetadata::load(pages, options.clone())?;
    let mut is_int96 = found.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Type::INT96);
    // Read as nanoseconds, the old INT96 times would wrap round after the year 2262.
    let mut leaf = |stored: &DataType, _: bool| match (stored, is_int96.next()) {
        (DataType::Timestamp(_, zone), Some(true)) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        _ => stored.clone(),
    };
    let fields: Fields = found.schema().fields().iter().map(|it| retyped(it, false, &mut leaf)).collect();
    let options = match &fields == found.schema().fields() {
        true => options,
        false => ArrowReaderOptions::new().with_schema(Schema::new(fields).into()),
    };
    // Some writers leave the footer's count of rows at 0, and the library would believe it.
    let groups = found.metadata().row_groups();
    let rows = groups.iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
    let file = found.metadata().file_metadata();
    let created_by = file.created_by().map(str::to_owned);
    let orders = file.column_orders().cloned();
    let counted = FileMetaData::new(file.version(), rows, created_by, None, file.schema_descr_ptr(), orders);
    ArrowReaderMetadata::try_new(Arc::new(ParquetMetaData::new(counted, groups.to_vec())), options)
}

/// The field with the types that `leaf` gives. That is called for the leaves in order, and told which are a map's keys.
fn retyped(field: &FieldRef, is_key: bool, leaf: &mut dyn FnMut(&DataType, bool) -> DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(members) => DataType::Struct(members.iter().map(|it| retyped(it, false, leaf)).collect()),
        DataType::List(element) => DataType::List(retyped(element, false, leaf)),
        DataType::Map(entries, is_sorted) => {
            let DataType::Struct(pair) = entries.data_type() else { return field.clone() };
            let pair = pair.iter().enumerate().map(|(index, it)| retyped(it, index == 0, leaf)).collect();
            DataType::Map(Arc::new(Field::clone(entries).with_data_type(DataType::Struct(pair))), *is_sorted)
        }
        stored => leaf(stored, is_key),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// Nested values become JSON, whose keys are text.
fn with_text_keys(rows: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let mut leaf = |stored: &DataType, is_key: bool| if is_key { DataType::Utf8 } else { stored.clone() };
    let fields: Fields = rows.schema_ref().fields().iter().map(|field| retyped(field, false, &mut leaf)).collect();
    let columns = fields.iter().zip(rows.columns()).map(|(field, values)| arrow_cast::cast(values, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    let columns = columns.collect::<Result<_, _>>()?;
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)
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
        cells.end_row(line, 0..0);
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
