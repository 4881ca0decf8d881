//! One reading of one side of a comparison, with each row hashed.

use std::collections::{HashMap, HashSet};

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::filter_record_batch;
use futures::TryStreamExt;
use tidemark_core::Result;
use tidemark_core::ports::{Chunk, Chunks};
use tidemark_core::schema::Column;
use tidemark_lake::curated::Transformer;
use tidemark_lake::hash::{Hash, hash_columns};
use tidemark_lake::known::{identities, stored_hashes};

use crate::read::query::snapshot::Snapshot;

pub const BUCKETS: usize = 1 << 16;

pub fn bucket_of(identity: Hash) -> usize {
    (identity % BUCKETS as Hash) as usize
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Source,
    Curated,
}

pub struct HashedScan<'a> {
    pub snapshot: &'a Snapshot,
    /// The columns that are compared, and those that identify a row.
    pub compared: &'a [String],
    pub key: &'a [String],
    pub computed: &'a [Column],
    /// Whether the curated table stores each row's hash.
    pub has_hashes: bool,
    pub transformer: Option<&'a Transformer>,
    pub side: Side,
    pub chunks: Chunks,
    pub pending: HashMap<Hash, u32>,
    pub rows: u64,
}

pub struct Hashed {
    pub chunk: Chunk,
    pub hashes: Vec<Hash>,
    pub identities: Vec<Hash>,
    /// The rows that are neither marked as deleted nor accounted for by the sync.
    pub compared: BooleanBuffer,
}

impl HashedScan<'_> {
    pub async fn next(&mut self) -> Result<Option<Hashed>> {
        let Some(chunk) = self.chunks.try_next().await? else { return Ok(None) };
        let mut hashes = match self.side {
            Side::Curated if self.has_hashes => stored_hashes(&chunk.rows)?,
            _ => hash_columns(&chunk.rows, self.compared)?,
        };
        let identities = identities(&chunk.rows, self.key, &hashes)?;
        let live = match self.side {
            Side::Source => {
                let live = !&self.snapshot.deleted(&chunk.rows);
                let kept = self.transformer.as_ref().map(|transformer| transformer.keeps(&chunk.rows)).transpose()?;
                kept.map_or_else(|| live.clone(), |kept| &live & kept.values())
            }
            Side::Curated => BooleanBuffer::new_set(hashes.len()),
        };
        self.mix_in_computed(&chunk.rows, &live, &mut hashes)?;
        self.rows += live.count_set_bits() as u64;
        let compared = BooleanBuffer::collect_bool(hashes.len(), |row| match self.pending.get_mut(&identities[row]) {
            Some(copies @ 1..) => {
                *copies -= 1;
                false
            }
            _ => live.value(row),
        });
        Ok(Some(Hashed { chunk, hashes, identities, compared }))
    }

    /// Only for live rows, since an expression may fail on one that `where` leaves out.
    fn mix_in_computed(&self, rows: &RecordBatch, live: &BooleanBuffer, hashes: &mut [Hash]) -> Result<()> {
        let Some(transformer) = self.transformer.filter(|_| !self.computed.is_empty()) else { return Ok(()) };
        let outputs = match self.side {
            Side::Source => {
                transformer.transform(&filter_record_batch(rows, &BooleanArray::new(live.clone(), None))?)?
            }
            Side::Curated => rows.clone(),
        };
        let names: Vec<String> = self.computed.iter().map(|column| column.name.clone()).collect();
        for (row, hash) in live.set_indices().zip(hash_columns(&outputs, &names)?) {
            hashes[row] = hashes[row].wrapping_add(hash.rotate_left(1));
        }
        Ok(())
    }
}

impl Hashed {
    pub fn within(&self, buckets: &HashSet<usize>, left_out: &HashSet<Hash>) -> BooleanBuffer {
        BooleanBuffer::collect_bool(self.hashes.len(), |row| {
            let identity = self.identities[row];
            self.compared.value(row) && buckets.contains(&bucket_of(identity)) && !left_out.contains(&identity)
        })
    }
}
