//! A batch on its way into a table. Its rows are known by their positions in it.

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use roaring::RoaringTreemap;
use tidemark_core::Result;
use tidemark_core::batch::Batch;
use tidemark_core::schema::Column;

use super::transformer::Transformer;
use crate::{Objects, raw};

pub struct Changes<'a> {
    pub objects: &'a Objects,
    pub batch: &'a Batch,
    pub transformer: Transformer,
    /// Rows that `where` leaves out. Where there is a key, they delete it.
    pub filtered: RoaringTreemap,
    /// Rows that go to the quarantine, and have no effect.
    pub rejected: RoaringTreemap,
    /// Rows that fail a check and that a later version supersedes. They have no effect either, and are not reported.
    pub ignored: RoaringTreemap,
}

/// Some rows, each with its position.
pub type Placed<'a> = BoxStream<'a, Result<(RecordBatch, Vec<u64>)>>;

impl<'a> Changes<'a> {
    pub async fn new(objects: &'a Objects, batch: &'a Batch, transformer: Transformer) -> Result<Self> {
        let mut changes = Self {
            objects,
            batch,
            transformer,
            filtered: RoaringTreemap::new(),
            rejected: RoaringTreemap::new(),
            ignored: RoaringTreemap::new(),
        };
        let mut filtered = RoaringTreemap::new();
        if changes.transformer.has_filter() {
            let mut all = changes.raw(|_, is_tombstone| !is_tombstone);
            while let Some((rows, positions)) = all.try_next().await? {
                let kept = changes.transformer.keeps(&rows)?;
                filtered
                    .extend(positions.into_iter().zip(kept.values()).filter(|(_, is_kept)| !is_kept).map(|it| it.0));
            }
        }
        changes.filtered = filtered;
        Ok(changes)
    }

    pub fn invalid(&self) -> RoaringTreemap {
        &self.rejected | &self.ignored
    }

    /// `takes` is given each row's position, and whether it is a tombstone.
    pub fn raw<'s>(&'s self, mut takes: impl FnMut(u64, bool) -> bool + Send + 's) -> Placed<'s> {
        let mut next = 0;
        let choose = move |rows: Result<RecordBatch>| {
            let rows = rows?;
            let first = next;
            next += rows.num_rows() as u64;
            let taken: Vec<bool> = raw::deleted(&rows).iter().zip(first..).map(|(is, at)| takes(at, is)).collect();
            let positions = (first..).zip(&taken).filter(|(_, is_taken)| **is_taken).map(|it| it.0).collect();
            Ok((filter_record_batch(&rows, &BooleanArray::from(taken))?, positions))
        };
        let fields = self.batch.schema().columns.iter().map(Column::field);
        raw::read(
            self.objects,
            &self.batch.files,
            fields.chain(raw::commit_fields().into_iter().filter(|_| self.batch.read_at.is_some())),
        )
        .map(choose)
        .try_filter(|(rows, _)| future::ready(rows.num_rows() > 0))
        .boxed()
    }

    pub async fn tombstones(&self) -> Result<RoaringTreemap> {
        let mut all = raw::read(self.objects, &self.batch.files, []);
        let mut first = 0;
        let mut found = RoaringTreemap::new();
        while let Some(rows) = all.try_next().await? {
            found.extend(raw::deleted(&rows).set_indices().map(|row| first + row as u64));
            first += rows.num_rows() as u64;
        }
        Ok(found)
    }

    /// The rows to be written, transformed, but for those that are `skipped`.
    pub fn transformed<'s>(&'s self, skipped: &RoaringTreemap) -> Placed<'s> {
        let left_out = skipped | &self.filtered | self.invalid();
        self.raw(move |position, is_tombstone| !is_tombstone && !left_out.contains(position))
            .map(|placed| placed.and_then(|(rows, positions)| Ok((self.transformer.transform(&rows)?, positions))))
            .boxed()
    }
}
