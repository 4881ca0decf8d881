use arrow_array::{Array, RecordBatch};
use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tidemark_core::ports::Upload;
use tidemark_core::stored::FORMAT_VERSION;
use tidemark_core::{Error, Result};
use xxhash_rust::xxh3::Xxh3;

use super::FORMAT_VERSION_KEY;
use crate::Objects;

/// Counted before encoding, because that bounds the memory of the reader as well as the writer.
const ROW_GROUP_BYTES: usize = 48 << 20;
/// A column with more distinct values than fit in this gains little from a dictionary, and pays for the hashing.
const DICTIONARY_BYTES: usize = 128 << 10;

pub struct ParquetWriter {
    key: String,
    encoder: ArrowWriter<Vec<u8>>,
    upload: Box<dyn Upload>,
    checksum: Xxh3,
    uploaded: u64,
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

impl ParquetWriter {
    pub async fn create(objects: &Objects, key: String, schema: SchemaRef) -> Result<Self> {
        let version = KeyValue::new(FORMAT_VERSION_KEY.to_owned(), FORMAT_VERSION.to_string());
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_key_value_metadata(Some(vec![version]))
            .build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let encoder = ArrowWriter::try_new_with_options(Vec::new(), schema, options).map_err(unencodable)?;
        let upload = objects.upload(&key).await?;
        Ok(Self { key, encoder, upload, checksum: Xxh3::new(), uploaded: 0, group_bytes: 0 })
    }

    pub async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.encoder.write(rows).map_err(unencodable)?;
        self.group_bytes += rows.columns().iter().map(|column| used_bytes(column)).sum::<usize>();
        if self.group_bytes >= ROW_GROUP_BYTES { self.flush().await } else { self.send().await }
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.encoder.flush().map_err(unencodable)?;
        self.group_bytes = 0;
        self.send().await
    }

    pub fn uploaded(&self) -> u64 {
        self.uploaded
    }

    pub async fn finish(mut self) -> Result<Written> {
        let metadata = self.encoder.finish().map_err(unencodable)?;
        self.send().await?;
        self.upload.finish().await?;
        let checksum = format!("{:032x}", self.checksum.digest128());
        Ok(Written { key: self.key, bytes: self.uploaded, checksum, metadata })
    }

    async fn send(&mut self) -> Result<()> {
        let encoded = std::mem::take(self.encoder.inner_mut());
        if encoded.is_empty() {
            return Ok(());
        }
        self.checksum.update(&encoded);
        self.uploaded += encoded.len() as u64;
        self.upload.write(Bytes::from(encoded)).await
    }
}

fn used_bytes(column: &dyn Array) -> usize {
    column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size())
}

fn unencodable(error: ParquetError) -> Error {
    Error::stopped("rows could not be written as Parquet").private_detail(error)
}
