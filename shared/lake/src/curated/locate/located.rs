use std::collections::BTreeMap;

use roaring::RoaringTreemap;
use tidemark_core::batch::RawFile;

use crate::curated::files::LiveFile;
use crate::curated::write_schema::WriteSchema;

#[derive(Default)]
pub struct Located {
    /// Positions, by data file.
    pub removed: BTreeMap<String, RoaringTreemap>,
    /// Positions in the batch.
    pub skipped: RoaringTreemap,
}

/// What the table has.
pub struct Held<'a> {
    pub files: &'a [LiveFile],
    pub tombstone_index: &'a [RawFile],
    pub layout: &'a WriteSchema,
}

impl Located {
    pub fn remove(&mut self, path: &str, position: u64) {
        match self.removed.get_mut(path) {
            Some(positions) => _ = positions.insert(position),
            None => _ = self.removed.insert(path.to_owned(), RoaringTreemap::from_iter([position])),
        }
    }
}
