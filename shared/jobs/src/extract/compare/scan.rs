//! One reading of one side of a comparison, with each row hashed.

use super::{Side, Sides, range_of};
use arrow_buffer::BooleanBuffer;
use futures::TryStreamExt;
use std::collections::{HashMap, HashSet};
use tidemark_core::Result;
use tidemark_core::ports::{Chunk, Chunks};
use tidemark_lake::hash::{Hash, hash_columns};
use tidemark_lake::known::{identities, stored_hashes};

/// One reading of one side.
pub(super) struct Scan<'a> {
    pub sides: &'a Sides<'a>,
    pub side: Side,
    pub chunks: Chunks,
    pub pending: HashMap<Hash, u32>,
    pub rows: u64,
}

pub(super) struct Hashed {
    pub chunk: Chunk,
    pub hashes: Vec<Hash>,
    pub identities: Vec<Hash>,
    /// The rows that are neither marked as deleted nor accounted for by the pass.
    pub compared: BooleanBuffer,
}

impl Scan<'_> {
    pub async fn next(&mut self) -> Result<Option<Hashed>> {
        let Some(chunk) = self.chunks.try_next().await? else { return Ok(None) };
        let hashes = match self.side {
            Side::Curated if self.sides.has_hashes => stored_hashes(&chunk.rows)?,
            _ => hash_columns(&chunk.rows, &self.sides.compared)?,
        };
        let identities = identities(&chunk.rows, &self.sides.key, &hashes)?;
        let live = match self.side {
            Side::Source => {
                let live = !&self.sides.pass.reading.deleted(&chunk.rows);
                let kept = self.sides.refinery.as_ref().map(|refinery| refinery.keeps(&chunk.rows)).transpose()?;
                kept.map_or_else(|| live.clone(), |kept| &live & kept.values())
            }
            Side::Curated => BooleanBuffer::new_set(hashes.len()),
        };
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
}

impl Hashed {
    pub fn within(&self, ranges: &HashSet<usize>, left_out: &HashSet<Hash>) -> BooleanBuffer {
        BooleanBuffer::collect_bool(self.hashes.len(), |row| {
            let identity = self.identities[row];
            self.compared.value(row) && ranges.contains(&range_of(identity)) && !left_out.contains(&identity)
        })
    }
}
