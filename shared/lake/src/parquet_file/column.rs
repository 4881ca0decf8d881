//! Writes one column's chunks, each in the encoding that suits its first values.
//!
//! A column has no encoder until it has enough of them. A table of thousands of columns never has that in one row
//! group, so its columns are encoded one after another as the group ends.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray};
use arrow_schema::{DataType, FieldRef, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use xxhash_rust::xxh3::xxh3_128;

use super::output::RowGroupWriter;
use super::plain_bytes::PlainBytes;
use crate::hash::ByHash;

const SAMPLE_BYTES: usize = 512 << 10;
const SAMPLE_VALUES: usize = 4_096;
/// A column with more distinct values than fit in this gains little from a dictionary, and pays for the hashing.
const DICTIONARY_BYTES: usize = 64 << 10;
/// About what zstd takes for its tables.
const COMPRESSOR_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum WholeNumbers {
    Plain,
    Deltas,
}

pub struct ColumnWriter {
    field: FieldRef,
    whole_numbers: WholeNumbers,
    /// The values that wait for an encoder, with the bytes that they use and those that they take up.
    sample: Vec<ArrayRef>,
    sample_bytes: usize,
    sample_memory_bytes: usize,
    encoder: Option<Encoder>,
}

enum Encoder {
    /// One writer for each leaf.
    Library(Vec<ArrowColumnWriter>),
    PlainBytes(Box<PlainBytes>),
}

impl ColumnWriter {
    pub fn new(field: &FieldRef, whole_numbers: WholeNumbers) -> Self {
        let field = field.clone();
        Self { field, whole_numbers, sample: Vec::new(), sample_bytes: 0, sample_memory_bytes: 0, encoder: None }
    }

    pub fn write(&mut self, values: &ArrayRef) -> Result<()> {
        if let Some(encoder) = &mut self.encoder {
            return encoder.write(&self.field, values);
        }
        self.sample_bytes += used_bytes(values);
        self.sample_memory_bytes += values.get_array_memory_size();
        self.sample.push(values.clone());
        if self.sample_bytes >= SAMPLE_BYTES {
            self.encoder = Some(self.encode_sample()?);
        }
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        match &self.encoder {
            None => self.sample_memory_bytes,
            Some(Encoder::Library(leaves)) => leaves.iter().map(|leaf| leaf.memory_size() + COMPRESSOR_BYTES).sum(),
            Some(Encoder::PlainBytes(encoder)) => encoder.memory_bytes() + COMPRESSOR_BYTES,
        }
    }

    pub fn end_chunk(&mut self, group: &mut RowGroupWriter) -> Result<()> {
        match self.encoder.take().map_or_else(|| self.encode_sample(), Ok)? {
            Encoder::Library(leaves) => leaves.into_iter().try_for_each(|it| it.close()?.append_to_row_group(group)),
            Encoder::PlainBytes(encoder) => encoder.append_to_row_group(group),
        }
    }

    fn encode_sample(&mut self) -> Result<Encoder> {
        let mut encoder = self.choose_encoder()?;
        self.sample_bytes = 0;
        self.sample_memory_bytes = 0;
        self.sample.drain(..).try_for_each(|values| encoder.write(&self.field, &values))?;
        Ok(encoder)
    }

    fn choose_encoder(&self) -> Result<Encoder> {
        use DataType::*;
        let data_type = self.field.data_type();
        let has_dictionary = suits_dictionary(&self.sample);
        let is_whole = matches!(data_type, Int32 | Int64 | Timestamp(..) | Decimal128(2..=18, _));
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_dictionary_enabled(has_dictionary)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES);
        if is_whole && self.whole_numbers == WholeNumbers::Deltas {
            properties = properties.set_encoding(Encoding::DELTA_BINARY_PACKED);
        }
        let mut leaves = library_writers(&self.field, properties.build())?;
        Ok(match leaves.pop_if(|_| matches!(data_type, Utf8 | Binary) && !has_dictionary) {
            Some(leaf) => Encoder::PlainBytes(Box::new(PlainBytes::new(&self.field, leaf))),
            None => Encoder::Library(leaves),
        })
    }
}

impl Encoder {
    fn write(&mut self, field: &FieldRef, values: &ArrayRef) -> Result<()> {
        match self {
            Self::Library(writers) => {
                writers.iter_mut().zip(compute_leaves(field, values)?).try_for_each(|(it, leaf)| it.write(&leaf))
            }
            Self::PlainBytes(encoder) => {
                encoder.write(&as_bytes(values).ok_or_else(|| ParquetError::General("the values are not text".into()))?)
            }
        }
    }
}

/// The library makes its writers only for a file, so each column gets a file of its own that nothing is written to.
fn library_writers(field: &FieldRef, properties: WriterProperties) -> Result<Vec<ArrowColumnWriter>> {
    let schema = Arc::new(Schema::new([field.clone()]));
    let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
    let file = SerializedFileWriter::new(std::io::sink(), root, Arc::new(properties))?;
    ArrowRowGroupWriterFactory::new(&file, schema).create_column_writers(0)
}

/// False if the sample shows that a dictionary would overflow, or has hardly a value twice.
fn suits_dictionary(sample: &[ArrayRef]) -> bool {
    let mut distinct = ByHash::<()>::default();
    let mut dictionary_bytes = 0;
    let mut count = 0;
    for values in sample {
        let bytes = as_bytes(values);
        let data = values.to_data();
        let value = |row: usize| match (&bytes, values.data_type().primitive_width()) {
            (Some(bytes), _) => bytes.value(row),
            (None, Some(width)) => &data.buffers()[0][(data.offset() + row) * width..][..width],
            (None, None) => &[],
        };
        for value in (0..values.len()).filter(|row| data.is_valid(*row)).map(value) {
            dictionary_bytes += if distinct.insert(xxh3_128(value), ()).is_none() { value.len() } else { 0 };
            count += 1;
            if count == SAMPLE_VALUES || dictionary_bytes > DICTIONARY_BYTES {
                return dictionary_bytes <= DICTIONARY_BYTES && distinct.len() < count * 9 / 10;
            }
        }
    }
    true
}

fn as_bytes(values: &ArrayRef) -> Option<BinaryArray> {
    values.as_string_opt::<i32>().map(|text| text.clone().into()).or_else(|| values.as_binary_opt().cloned())
}

pub fn used_bytes(values: &ArrayRef) -> usize {
    values.to_data().get_slice_memory_size().unwrap_or_else(|_| values.get_buffer_memory_size())
}
