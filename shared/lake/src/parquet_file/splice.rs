//! Joins row groups of our own files into a new one. A column that needs no change is copied without being decoded.

use std::sync::Arc;

use arrow_schema::{DataType, Field, SchemaRef};
use futures::TryStreamExt;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Encoding;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnDescPtr;
use tidemark_core::Result;

use super::write::{Sink, encoder, properties, unencodable};
use super::{Match, ParquetReader, Written};
use crate::Objects;

pub struct Splicer {
    file: SerializedFileWriter<Vec<u8>>,
    encoders: ArrowRowGroupWriterFactory,
    sink: Sink,
    /// The same fields, as the sources name them and as the new file does. Each has one leaf.
    sought: SchemaRef,
    schema: SchemaRef,
}

impl Splicer {
    pub async fn create(objects: &Objects, key: String, sought: SchemaRef, schema: SchemaRef) -> Result<Self> {
        let (file, encoders) = encoder(schema.clone(), properties())?.into_serialized_writer().map_err(unencodable)?;
        Ok(Self { file, encoders, sink: Sink::open(objects, key).await?, sought, schema })
    }

    pub async fn append(&mut self, source: &ParquetReader, group: usize) -> Result<()> {
        let fields = self.sought.fields();
        let chunks: Vec<_> = fields.iter().map(|field| copyable(source, group, field)).collect();
        let decoded: Vec<usize> = (0..fields.len()).filter(|column| chunks[*column].is_none()).collect();
        let mut encoders = self.encoders.create_column_writers(0).map_err(unencodable)?;
        if !decoded.is_empty() {
            let mut all = source.read_group(group, Arc::new(self.sought.project(&decoded)?), Match::ByName)?;
            while let Some(rows) = all.try_next().await? {
                for (column, values) in decoded.iter().zip(rows.columns()) {
                    let leaves = compute_leaves(self.schema.field(*column), values).map_err(unencodable)?;
                    leaves.iter().try_for_each(|leaf| encoders[*column].write(leaf)).map_err(unencodable)?;
                }
            }
        }

        let mut copied = source.chunk_bytes(chunks.iter().flatten().copied()).await?.into_iter();
        let columns = self.file.schema_descr().columns().to_vec();
        let rows = source.row_groups()[group].num_rows();
        let write = || {
            let mut writer = self.file.next_row_group()?;
            for ((chunk, encoder), column) in chunks.into_iter().zip(encoders).zip(columns) {
                match chunk.and_then(|chunk| Some((chunk, copied.next()?))) {
                    Some((chunk, bytes)) => writer.append_column(&bytes, described(chunk, column, rows)?)?,
                    None => encoder.close()?.append_to_row_group(&mut writer)?,
                }
            }
            writer.close()
        };
        write().map_err(unencodable)?;
        self.sink.take(self.file.inner_mut()).await
    }

    pub fn uploaded(&self) -> u64 {
        self.sink.bytes
    }

    pub async fn finish(mut self) -> Result<Written> {
        let metadata = self.file.finish().map_err(unencodable)?;
        self.sink.finish(self.file.inner_mut(), metadata).await
    }
}

fn copyable<'a>(source: &'a ParquetReader, group: usize, wanted: &Field) -> Option<&'a ColumnChunkMetaData> {
    let is_alike = match (source.schema().field_with_name(wanted.name()).ok()?.data_type(), wanted.data_type()) {
        (DataType::List(_), _) => false,
        // Readers spell UTC in their own way.
        (DataType::Timestamp(unit, Some(_)), DataType::Timestamp(other, Some(_))) => unit == other,
        (found, wanted) => found == wanted,
    };
    let chunk =
        source.row_groups()[group].columns().iter().find(|it| it.column_path().parts() == [wanted.name().as_str()])?;
    (is_alike && chunk.encodings().all(|encoding| encoding != Encoding::DELTA_BINARY_PACKED)).then_some(chunk)
}

/// The chunk as one of another column, with its first page at the start of its bytes.
fn described(chunk: &ColumnChunkMetaData, column: ColumnDescPtr, rows: i64) -> ParquetResult<ColumnCloseResult> {
    let (start, bytes_written) = chunk.byte_range();
    let mut metadata = ColumnChunkMetaData::builder(column)
        .set_compression(chunk.compression())
        .set_encodings_mask(*chunk.encodings_mask())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_unencoded_byte_array_data_bytes(chunk.unencoded_byte_array_data_bytes())
        .set_num_values(chunk.num_values())
        .set_data_page_offset(chunk.data_page_offset() - start as i64)
        .set_dictionary_page_offset(chunk.dictionary_page_offset().map(|_| 0));
    if let Some(statistics) = chunk.statistics() {
        metadata = metadata.set_statistics(statistics.clone());
    }
    let bloom_filter = None;
    let column_index = None;
    let offset_index = None;
    Ok(ColumnCloseResult {
        bytes_written,
        rows_written: rows as u64,
        metadata: metadata.build()?,
        bloom_filter,
        column_index,
        offset_index,
    })
}
