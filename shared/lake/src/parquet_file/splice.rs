//! Joins row groups of our own files into a new one. A column that needs no change is copied without being decoded.

use std::sync::Arc;

use arrow_schema::{DataType, Field, SchemaRef};
use futures::TryStreamExt;
use parquet::basic::Encoding;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;
use tidemark_core::Result;

use super::column::{ColumnWriter, WholeNumbers};
use super::output::{Output, RowGroupWriter, chunk_result};
use super::{Match, ParquetReader, Written, unencodable};
use crate::Objects;

pub struct Splicer {
    output: Output,
    columns: Vec<ColumnWriter>,
    /// The new file's fields, as the sources name them. Each has one leaf.
    sought: SchemaRef,
}

impl Splicer {
    pub async fn create(objects: &Objects, key: String, sought: SchemaRef, schema: SchemaRef) -> Result<Self> {
        let columns = schema.fields().iter().map(|field| ColumnWriter::new(field, WholeNumbers::Plain)).collect();
        Ok(Self { output: Output::open(objects, key, &schema).await?, columns, sought })
    }

    pub async fn append(&mut self, source: &ParquetReader, group: usize) -> Result<()> {
        let fields = self.sought.fields();
        let chunks: Vec<_> = fields.iter().map(|field| copyable(source, group, field)).collect();
        let decoded: Vec<usize> = (0..fields.len()).filter(|column| chunks[*column].is_none()).collect();
        if !decoded.is_empty() {
            let mut all = source.read_group(group, Arc::new(self.sought.project(&decoded)?), Match::ByName)?;
            while let Some(rows) = all.try_next().await? {
                for (column, values) in decoded.iter().zip(rows.columns()) {
                    self.columns[*column].write(values).map_err(unencodable)?;
                }
            }
        }

        let mut copied = source.chunk_bytes(chunks.iter().flatten().copied()).await?.into_iter();
        let columns = self.columns.iter_mut().zip(self.output.leaves().to_vec());
        let rows = source.row_groups()[group].num_rows() as u64;
        let fill = |group: &mut RowGroupWriter| {
            for (chunk, (writer, leaf)) in chunks.into_iter().zip(columns) {
                match chunk.and_then(|chunk| Some((chunk, copied.next()?))) {
                    Some((chunk, bytes)) => group.append_column(&bytes, chunk_result(described(chunk, leaf)?, rows))?,
                    None => writer.end_chunk(group)?,
                }
            }
            Ok(())
        };
        self.output.add_row_group(fill).await
    }

    pub fn uploaded(&self) -> u64 {
        self.output.uploaded
    }

    pub async fn finish(self) -> Result<Written> {
        self.output.finish().await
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
fn described(chunk: &ColumnChunkMetaData, column: ColumnDescPtr) -> ParquetResult<ColumnChunkMetaData> {
    let (start, _) = chunk.byte_range();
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
    metadata.build()
}
