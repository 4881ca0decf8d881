//! The keys that a table has deleted, each with the ordering columns of its delete, so that no older row revives one.
//!
//! The checkpoint lists their files. Those lie outside the table's folder, where other engines remove what they do
//! not know.

use arrow_buffer::BooleanBuffer;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use tidemark_core::Result;
use tidemark_core::batch::RawFile;
use tidemark_core::schema::{Column, TableSchema};

use super::attempt::Attempt;
use super::changes::Changes;
use crate::raw::{self, RawWriter};

/// Returns the files once the batch's deletes are among them. `outranked` are the batch's rows that lost to others.
pub async fn add_deletes(
    changes: &Changes<'_>,
    outranked: &RoaringTreemap,
    mut tombstone_index: Vec<RawFile>,
    attempt: &mut Attempt,
) -> Result<Vec<RawFile>> {
    let Changes { objects, batch, filtered, .. } = changes;
    let mut rows = batch.deletes() + filtered.len();
    if batch.ordering.is_empty() || rows == 0 {
        return Ok(tombstone_index);
    }
    let mut schema: TableSchema = batch.schema().clone();
    schema.columns.retain(|column| batch.key.contains(&column.name) || batch.ordering.contains(&column.name));
    let fields = || schema.columns.iter().map(Column::field);
    let key = attempt.new_tombstone_key(&batch.table);
    let mut writer = RawWriter::new(objects, key, &schema);

    // A file takes in those before it that are not twice its size, so that they stay few and are seldom rewritten.
    while let Some(small) = tombstone_index.pop_if(|last| last.rows < 2 * rows) {
        rows += small.rows;
        let mut older = raw::read(objects, &[small], fields());
        while let Some(older) = older.try_next().await? {
            writer.write(&older, raw::deleted(&older).clone()).await?;
        }
    }
    let mut deletes = changes
        .raw(|position, is_tombstone| (is_tombstone || filtered.contains(position)) && !outranked.contains(position));
    while let Some((deletes, _)) = deletes.try_next().await? {
        writer.write(&deletes, BooleanBuffer::new_set(deletes.num_rows())).await?;
    }
    tombstone_index.extend(writer.finish().await?);
    Ok(tombstone_index)
}
