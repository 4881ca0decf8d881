//! A column chunk of text or bytes that has no dictionary.
//!
//! Most of a table's bytes are in such chunks. Their pages are our own, since the library copies each value three times
//! and has no setting for zstd but its level.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BinaryArray};
use arrow_buffer::BooleanBufferBuilder;
use arrow_schema::{DataType, FieldRef};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::Length;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use zstd::bulk::Compressor;

use super::compression::compressor_for;
use super::output::{RowGroupWriter, chunk_result};
use super::pieces::{Pieces, ReadOnce};

/// Small enough for the processor's cache.
const PAGE_BYTES: usize = 256 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();
/// Statistics keep less of a value than this, so no more of it is compared.
const BOUND_BYTES: usize = 128;

pub struct PlainBytes {
    field: FieldRef,
    /// The library's writer for the column. It gets only the least and the greatest value, and makes statistics of them.
    describer: ArrowColumnWriter,
    /// The values of the next page, and about its size.
    waiting: Vec<BinaryArray>,
    waiting_bytes: usize,
    page: Vec<u8>,
    compressor: Option<Compressor<'static>>,
    /// The pages so far, with their headers, and their size before compression.
    chunk: TrackedWrite<Pieces>,
    uncompressed_bytes: usize,
    rows: u64,
    /// The starts of the least and the greatest value.
    bounds: Option<[Vec<u8>; 2]>,
    nulls: u64,
    value_bytes: usize,
}

impl PlainBytes {
    pub fn new(field: &FieldRef, describer: ArrowColumnWriter) -> Self {
        Self {
            field: field.clone(),
            describer,
            waiting: Vec::new(),
            waiting_bytes: 0,
            page: Vec::new(),
            compressor: None,
            chunk: TrackedWrite::new(Pieces::default()),
            uncompressed_bytes: 0,
            rows: 0,
            bounds: None,
            nulls: 0,
            value_bytes: 0,
        }
    }

    pub fn write(&mut self, values: &BinaryArray) -> Result<()> {
        let mut first = 0;
        for (row, length) in values.offsets().lengths().enumerate() {
            self.waiting_bytes += LENGTH_BYTES + length;
            if self.waiting_bytes >= PAGE_BYTES {
                self.waiting.push(values.slice(first, row + 1 - first));
                first = row + 1;
                self.end_page()?;
            }
        }
        self.waiting.extend((first < values.len()).then(|| values.slice(first, values.len() - first)));
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        self.waiting_bytes + self.page.capacity() + self.chunk.bytes_written()
    }

    fn end_page(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        self.page.clear();
        self.page.reserve(std::mem::take(&mut self.waiting_bytes));
        if self.field.is_nullable() {
            put_definition_levels(&waiting, &mut self.page);
        }
        waiting.iter().for_each(|values| self.put_values(values));
        let compressor = match &mut self.compressor {
            Some(compressor) => compressor,
            none => none.insert(compressor_for(&self.page)?),
        };
        let page = Page::DataPage {
            buf: compressor.compress(&self.page)?.into(),
            num_values: waiting.iter().map(|values| values.len() as u32).sum(),
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let written =
            SerializedPageWriter::new(&mut self.chunk).write_page(CompressedPage::new(page, self.page.len()))?;
        self.rows += u64::from(written.num_values);
        self.uncompressed_bytes += written.uncompressed_size;
        Ok(())
    }

    fn put_values(&mut self, values: &BinaryArray) {
        self.nulls += values.null_count() as u64;
        for value in values.iter().flatten() {
            self.page.extend_from_slice(&(value.len() as u32).to_le_bytes());
            self.page.extend_from_slice(value);
            self.value_bytes += value.len();
            let start = &value[..value.len().min(BOUND_BYTES)];
            match &mut self.bounds {
                Some([least, _]) if start < least.as_slice() => start.clone_into(least),
                Some([_, greatest]) if start > greatest.as_slice() => start.clone_into(greatest),
                Some(_) => {}
                none => *none = Some([start.to_vec(), start.to_vec()]),
            }
        }
    }

    pub fn append_to_row_group(mut self, group: &mut RowGroupWriter) -> Result<()> {
        if !self.waiting.is_empty() {
            self.end_page()?;
        }
        let chunk =
            ReadOnce::new(std::mem::replace(&mut self.chunk, TrackedWrite::new(Pieces::default())).into_inner()?);
        let rows = self.rows;
        let metadata = self.describe(chunk.len())?;
        group.append_column(&chunk, chunk_result(metadata, rows))
    }

    fn describe(mut self, compressed_bytes: u64) -> Result<ColumnChunkMetaData> {
        let is_text = *self.field.data_type() == DataType::Utf8;
        let bounds = self.bounds.iter().flatten().map(|start| match start.utf8_chunks().next() {
            Some(whole_letters) if is_text => whole_letters.valid().as_bytes(),
            _ => start,
        });
        let bounds: ArrayRef = Arc::new(BinaryArray::from_iter_values(bounds.collect::<Vec<_>>()));
        for leaf in compute_leaves(&self.field, &arrow_cast::cast(&bounds, self.field.data_type())?)? {
            self.describer.write(&leaf)?;
        }
        let described = self.describer.close()?.close().metadata.clone();
        let is_cut = self.bounds.is_some_and(|[_, greatest]| greatest.len() == BOUND_BYTES);
        let statistics = match described.statistics() {
            // The start of a longer value bounds it only once the library has rounded that up.
            Some(Statistics::ByteArray(found)) if !(is_cut && found.max_is_exact()) => {
                ValueStatistics::new(found.min_opt().cloned(), found.max_opt().cloned(), None, Some(self.nulls), false)
                    .with_min_is_exact(found.min_is_exact())
                    .with_max_is_exact(found.max_is_exact())
            }
            _ => ValueStatistics::new(None, None, None, Some(self.nulls), false),
        };
        ColumnChunkMetaData::builder(described.column_descr_ptr())
            .set_compression(described.compression())
            .set_num_values(self.rows as i64)
            .set_total_compressed_size(compressed_bytes as i64)
            .set_total_uncompressed_size(self.uncompressed_bytes as i64)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
            .set_unencoded_byte_array_data_bytes(Some(self.value_bytes as i64))
            .set_statistics(Statistics::ByteArray(statistics))
            .build()
    }
}

/// Which rows have a value, as one run of Parquet's hybrid encoding with its length before it.
fn put_definition_levels(arrays: &[BinaryArray], page: &mut Vec<u8>) {
    let mut is_valid = BooleanBufferBuilder::new(0);
    for values in arrays {
        match values.nulls() {
            Some(nulls) => is_valid.append_buffer(nulls.inner()),
            None => is_valid.append_n(values.len(), true),
        }
    }
    // The header's lowest bit tells a run of equal levels from one of packed bits, which are counted in eights.
    let (mut header, levels) = match arrays.iter().all(|values| values.null_count() == 0) {
        true => (is_valid.len() << 1, &[1][..]),
        false => (is_valid.as_slice().len() << 1 | 1, is_valid.as_slice()),
    };
    let mut run = Vec::new();
    while header >= 0x80 {
        run.push(header as u8 | 0x80);
        header >>= 7;
    }
    run.push(header as u8);
    run.extend_from_slice(levels);
    page.extend_from_slice(&(run.len() as u32).to_le_bytes());
    page.append(&mut run);
}
