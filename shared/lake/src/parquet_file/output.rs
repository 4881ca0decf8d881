//! A Parquet file on its way to the object store, one row group at a time.

use std::sync::Arc;

use arrow_schema::Schema;
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, ParquetMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::ColumnDescPtr;
use tidemark_core::Result;
use tidemark_core::batch::RawFile;
use tidemark_core::ports::Upload;
use tidemark_core::stored::FORMAT_VERSION;
use xxhash_rust::xxh3::Xxh3;

use super::pieces::Pieces;
use super::{FORMAT_VERSION_KEY, unencodable};
use crate::Objects;

pub type RowGroupWriter<'a> = SerializedRowGroupWriter<'a, Pieces>;

pub struct Output {
    file: SerializedFileWriter<Pieces>,
    key: String,
    upload: Box<dyn Upload>,
    checksum: Xxh3,
    pub uploaded: u64,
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

    pub fn into_raw_file(self, deletes: u64) -> RawFile {
        RawFile { rows: self.rows(), deletes, bytes: self.bytes, key: self.key, checksum: self.checksum }
    }
}

impl Output {
    pub async fn open(objects: &Objects, key: String, schema: &Schema) -> Result<Self> {
        let version = KeyValue::new(FORMAT_VERSION_KEY.to_owned(), FORMAT_VERSION.to_string());
        let properties = Arc::new(WriterProperties::builder().set_key_value_metadata(Some(vec![version])).build());
        let root = ArrowSchemaConverter::new().convert(schema).map_err(unencodable)?.root_schema_ptr();
        let file = SerializedFileWriter::new(Pieces::default(), root, properties).map_err(unencodable)?;
        Ok(Self { file, upload: objects.upload(&key).await?, key, checksum: Xxh3::new(), uploaded: 0 })
    }

    pub fn leaves(&self) -> &[ColumnDescPtr] {
        self.file.schema_descr().columns()
    }

    pub fn row_groups(&self) -> usize {
        self.file.flushed_row_groups().len()
    }

    pub async fn add_row_group(&mut self, fill: impl FnOnce(&mut RowGroupWriter) -> ParquetResult<()>) -> Result<()> {
        let add = || {
            let mut group = self.file.next_row_group()?;
            fill(&mut group)?;
            group.close()
        };
        add().map_err(unencodable)?;
        // The last piece waits for more, so that a small file is written at once.
        let last = self.file.inner_mut().0.pop_back();
        self.upload_pieces().await?;
        self.file.inner_mut().0.extend(last);
        Ok(())
    }

    async fn upload_pieces(&mut self) -> Result<()> {
        for piece in std::mem::take(&mut self.file.inner_mut().0) {
            self.checksum.update(&piece);
            self.uploaded += piece.len() as u64;
            self.upload.write(Bytes::from(piece)).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Written> {
        let metadata = self.file.finish().map_err(unencodable)?;
        self.upload_pieces().await?;
        self.upload.finish().await?;
        let checksum = format!("{:032x}", self.checksum.digest128());
        Ok(Written { key: self.key, bytes: self.uploaded, checksum, metadata })
    }
}

/// What the library must be told of a chunk that it has not encoded.
pub fn chunk_result(metadata: ColumnChunkMetaData, rows: u64) -> ColumnCloseResult {
    ColumnCloseResult {
        bytes_written: metadata.compressed_size() as u64,
        rows_written: rows,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    }
}
