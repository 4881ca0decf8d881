//! How large a row of a Parquet file can be once it is decoded. An average would hide a stretch of huge values.

use std::sync::Arc;

use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use crate::parquet_pages::Pages;

/// The rows that are decoded at once take no more than about this, unless one alone does.
const MOST_DECODED_BYTES: usize = 16 << 20;

pub fn most_rows_at_once(pages: &Pages, group: &RowGroupMetaData) -> Result<usize> {
    let rows = group.num_rows().max(1) as usize;
    let chunks = || group.columns().iter().filter(|chunk| chunk.column_type() == Type::BYTE_ARRAY);
    let share = MOST_DECODED_BYTES / chunks().count().max(1);
    let mut row_bytes = 0;
    // Arrow's writer leaves shared prefixes out of the size that it states.
    let may_be_large = |chunk: &&ColumnChunkMetaData| {
        shares_prefixes(chunk) || chunk.unencoded_byte_array_data_bytes().is_none_or(|bytes| bytes as usize > share)
    };
    for chunk in chunks().filter(may_be_large) {
        let values_in_a_row = (chunk.num_values() as usize).div_ceil(rows);
        let is_small = chunk.uncompressed_size() as usize <= share;
        row_bytes =
            widest_value(pages, chunk, rows, is_small)?.saturating_mul(values_in_a_row).saturating_add(row_bytes);
    }
    Ok((MOST_DECODED_BYTES / row_bytes.max(1)).max(1))
}

/// Within one page the average will do, since that page is in memory anyway. Of a chunk that `is_small`, only values
/// that are stored once and decoded many times can come to much.
fn widest_value(pages: &Pages, chunk: &ColumnChunkMetaData, rows: usize, is_small: bool) -> Result<usize> {
    let mut reader = SerializedPageReader::new(Arc::new(pages.clone()), chunk, rows, None)?;
    let mut widest = 0;
    while let Some(page) = reader.get_next_page()? {
        widest = widest.max(match &page {
            Page::DictionaryPage { buf, .. } => longest_entry(buf),
            _ if page.encoding() == Encoding::DELTA_BYTE_ARRAY => page.buffer().len(),
            _ => page.buffer().len() / page.num_values().max(1) as usize,
        });
        if is_small && !shares_prefixes(chunk) {
            break;
        }
    }
    Ok(widest)
}

fn shares_prefixes(chunk: &ColumnChunkMetaData) -> bool {
    chunk.encodings().any(|encoding| encoding == Encoding::DELTA_BYTE_ARRAY)
}

/// Each has its length before it.
fn longest_entry(mut entries: &[u8]) -> usize {
    let mut longest = 0;
    while let Some((length, rest)) = entries.split_first_chunk()
        && let Some((entry, rest)) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)
    {
        longest = longest.max(entry.len());
        entries = rest;
    }
    longest
}
