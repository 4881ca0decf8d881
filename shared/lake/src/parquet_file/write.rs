use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use tidemark_core::ports::Upload;
use tidemark_core::stored::FORMAT_VERSION;
use tidemark_core::{Error, Result};
use xxhash_rust::xxh3::Xxh3;

use super::FORMAT_VERSION_KEY;
use crate::Objects;

/// Counted before encoding, because that bounds the memory of the reader as well as the writer.
const ROW_GROUP_BYTES: usize = 48 << 20;
/// A column with more distinct values than fit in this gains little from a dictionary, and pays for the hashing.
const DICTIONARY_BYTES: usize = 64 << 10;

pub struct ParquetWriter {
    encoder: ArrowWriter<Vec<u8>>,
    sink: Sink,
    group_bytes: usize,
}

pub struct Written {
    pub key: String,
    pub bytes: u64,
    pub checksum: String,
    pub metadata: ParquetMetaData,
}

impl Written {
    pub fn rows(&self) -> u64 {
        self.metadata.file_metadata().num_rows() as u64
    }
}

pub(super) fn properties() -> WriterPropertiesBuilder {
    let version = KeyValue::new(FORMAT_VERSION_KEY.to_owned(), FORMAT_VERSION.to_string());
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_key_value_metadata(Some(vec![version]))
}

pub(super) fn encoder(schema: SchemaRef, properties: WriterPropertiesBuilder) -> Result<ArrowWriter<Vec<u8>>> {
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    ArrowWriter::try_new_with_options(Vec::new(), schema, options).map_err(unencodable)
}

impl ParquetWriter {
    /// With plain values and dictionaries, which are all that Iceberg's reader in Glue 5 takes.
    pub async fn create(objects: &Objects, key: String, schema: SchemaRef) -> Result<Self> {
        Ok(Self { encoder: encoder(schema, properties())?, sink: Sink::open(objects, key).await?, group_bytes: 0 })
    }

    /// Whole numbers and times that outgrow their dictionary are stored as differences, which is smaller and quicker.
    pub async fn create_with_deltas(objects: &Objects, key: String, schema: SchemaRef) -> Result<Self> {
        use DataType::*;
        let whole = schema
            .fields()
            .iter()
            .filter(|it| matches!(it.data_type(), Int32 | Int64 | Timestamp(..) | Decimal128(2..=18, _)));
        let properties = whole.fold(properties(), |properties, field| {
            properties.set_column_encoding(field.name().as_str().into(), Encoding::DELTA_BINARY_PACKED)
        });
        Ok(Self { encoder: encoder(schema, properties)?, sink: Sink::open(objects, key).await?, group_bytes: 0 })
    }

    pub async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.encoder.write(rows).map_err(unencodable)?;
        self.group_bytes += rows.columns().iter().map(|column| used_bytes(column)).sum::<usize>();
        if self.group_bytes >= ROW_GROUP_BYTES {
            self.flush().await
        } else {
            self.sink.take(self.encoder.inner_mut()).await
        }
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.encoder.flush().map_err(unencodable)?;
        self.group_bytes = 0;
        self.sink.take(self.encoder.inner_mut()).await
    }

    pub fn uploaded(&self) -> u64 {
        self.sink.bytes
    }

    pub async fn finish(mut self) -> Result<Written> {
        let metadata = self.encoder.finish().map_err(unencodable)?;
        self.sink.finish(self.encoder.inner_mut(), metadata).await
    }
}

/// The object that encoded bytes go to.
pub(super) struct Sink {
    key: String,
    upload: Box<dyn Upload>,
    checksum: Xxh3,
    pub bytes: u64,
}

impl Sink {
    pub async fn open(objects: &Objects, key: String) -> Result<Self> {
        Ok(Self { upload: objects.upload(&key).await?, key, checksum: Xxh3::new(), bytes: 0 })
    }

    pub async fn take(&mut self, encoded: &mut Vec<u8>) -> Result<()> {
        if encoded.is_empty() {
            return Ok(());
        }
        self.checksum.update(encoded);
        self.bytes += encoded.len() as u64;
        self.upload.write(Bytes::from(std::mem::take(encoded))).await
    }

    pub async fn finish(mut self, encoded: &mut Vec<u8>, metadata: ParquetMetaData) -> Result<Written> {
        self.take(encoded).await?;
        self.upload.finish().await?;
        Ok(Written {
            key: self.key,
            bytes: self.bytes,
            checksum: format!("{:032x}", self.checksum.digest128()),
            metadata,
        })
    }
}

fn used_bytes(column: &dyn Array) -> usize {
    column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size())
}

pub(super) fn unencodable(error: ParquetError) -> Error {
    Error::stopped("rows could not be written as Parquet").private_detail(error)
}
