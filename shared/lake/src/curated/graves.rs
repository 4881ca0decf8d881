//! The keys that a ranked table has deleted, each with the rank of its delete, so that no older row revives one.
//!
//! The checkpoint lists their files. Those lie outside the table's folder, where other engines remove what they do
//! not know.

use arrow_array::BooleanArray;
use arrow_select::filter::filter_record_batch;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use tidemark_core::batch::{Batch, RawFile};
use tidemark_core::schema::{Column, TableSchema};
use tidemark_core::{Result, layout};

use super::apply::Attempt;
use super::scan::without;
use crate::Objects;
use crate::raw::{self, RawWriter};

/// Returns the files once the batch's deletes are among them. `skipped` are the batch's rows that lost.
pub async fn bury(
    objects: &Objects,
    batch: &Batch,
    skipped: &RoaringTreemap,
    mut graves: Vec<RawFile>,
    attempt: &mut Attempt,
) -> Result<Vec<RawFile>> {
    if batch.rank.is_empty() || batch.deletes() == 0 {
        return Ok(graves);
    }
    let mut schema: TableSchema = batch.schema().clone();
    schema.columns.retain(|column| batch.key.contains(&column.name) || batch.rank.contains(&column.name));
    let fields = || schema.columns.iter().map(Column::field);
    let key = attempt.record_key(format!("{}/deleted/{}.parquet", layout::digests(&batch.table), attempt.id));
    let mut writer = RawWriter::new(objects, key, &schema);

    // A file takes in those before it that are not twice its size, so that they stay few and are seldom rewritten.
    let mut rows = batch.deletes();
    while let Some(small) = graves.pop_if(|last| last.rows < 2 * rows) {
        rows += small.rows;
        let mut older = raw::read(objects, &[small], fields());
        while let Some(older) = older.try_next().await? {
            writer.write(&older, raw::deleted(&older).clone()).await?;
        }
    }
    let (mut changes, mut position) = (raw::read(objects, &batch.files, fields()), 0);
    while let Some(all) = changes.try_next().await? {
        let won = without(&all, position, skipped)?;
        position += all.num_rows() as u64;
        let deletes = filter_record_batch(&won, &BooleanArray::new(raw::deleted(&won).clone(), None))?;
        writer.write(&deletes, raw::deleted(&deletes).clone()).await?;
    }
    graves.extend(writer.finish().await?);
    Ok(graves)
}
