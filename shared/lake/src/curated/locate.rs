//! Works out which rows of a table a batch removes, and which of its own rows it must not add.

use std::collections::{BTreeMap, HashMap};

use arrow_schema::Field;
use futures::TryStreamExt;
use iceberg::spec::{Schema, SnapshotRef};
use roaring::RoaringTreemap;
use tidemark_core::Result;
use tidemark_core::batch::Batch;
use tidemark_core::definition::WriteMode;

use super::files::{self, LiveFile};
use super::scan::{Interest, visit_file};
use super::schema;
use crate::hash::{Hash, hash_columns};
use crate::known::stored_hashes;
use crate::parquet_file::{Bounds, ParquetReader};
use crate::{Objects, raw};

/// A larger batch is matched in several rounds, each over a share of the hashes, so that memory stays bounded.
const ROWS_IN_A_ROUND: u64 = 1_500_000;

#[derive(Default)]
pub struct Located {
    /// Positions, by data file.
    pub removed: BTreeMap<String, RoaringTreemap>,
    /// Positions in the batch.
    pub skipped: RoaringTreemap,
}

pub async fn locate(objects: &Objects, batch: &Batch, base: Option<&SnapshotRef>, schema: &Schema) -> Result<Located> {
    let mut located = Located::default();
    let by_key = batch.write == WriteMode::Merge && !batch.key.is_empty();
    let by_row = !by_key && batch.deletes() > 0;
    let deduplicate = batch.replay && batch.write == WriteMode::Append;
    let nothing_to_meet = base.is_none() && (batch.unique_keys || !by_key);
    if batch.rows() == 0 || nothing_to_meet || !(by_key || by_row || deduplicate) {
        return Ok(located);
    }
    let files = files::live(objects, base).await?;
    let rounds = batch.rows().div_ceil(ROWS_IN_A_ROUND);
    for round in 0..rounds {
        let search = Search { objects, batch, files: &files, schema, round: (round, rounds) };
        if by_key {
            search.replace_by_key(&mut located).await?;
        }
        if by_row {
            search.remove_by_row(&mut located).await?;
        }
        if deduplicate {
            search.skip_rows_held(&mut located).await?;
        }
    }
    Ok(located)
}

struct Search<'a> {
    objects: &'a Objects,
    batch: &'a Batch,
    files: &'a [LiveFile],
    schema: &'a Schema,
    /// This one, and how many there are.
    round: (u64, u64),
}

impl Search<'_> {
    /// The last row for a key wins, and replaces what the table has.
    async fn replace_by_key(&self, located: &mut Located) -> Result<()> {
        let mut last: HashMap<Hash, u64> = HashMap::new();
        self.visit_batch(&self.batch.key, |key, position, _| located.skipped.extend(last.insert(key, position)))
            .await?;
        self.visit_table(&self.batch.key, self.interest().await?, |key, path, position| {
            if last.contains_key(&key) {
                located.remove(path, position);
            }
        })
        .await
    }

    /// Each tombstone removes one row with its hash.
    async fn remove_by_row(&self, located: &mut Located) -> Result<()> {
        let mut gone: HashMap<Hash, u64> = HashMap::new();
        self.visit_batch(&[], |hash, _, is_tombstone| {
            if is_tombstone {
                *gone.entry(hash).or_default() += 1;
            }
        })
        .await?;
        self.visit_table(&self.batch.schema().names(), None, |hash, path, position| {
            if let Some(copies @ 1..) = gone.get_mut(&hash) {
                *copies -= 1;
                located.remove(path, position);
            }
        })
        .await
    }

    /// Each row of the table cancels one equal row of the batch. Columns that were added later are not compared,
    /// since the table's older rows lack them.
    async fn skip_rows_held(&self, located: &mut Located) -> Result<()> {
        let original = self.batch.schema().columns.iter().filter(|column| !column.added_later);
        let columns: Vec<String> = original.map(|column| column.name.clone()).collect();
        let mut offered: HashMap<Hash, Vec<u64>> = HashMap::new();
        self.visit_batch(&columns, |hash, position, is_tombstone| {
            if !is_tombstone {
                offered.entry(hash).or_default().push(position);
            }
        })
        .await?;
        self.visit_table(&columns, self.interest().await?, |hash, _, _| {
            located.skipped.extend(offered.get_mut(&hash).and_then(Vec::pop));
        })
        .await
    }

    fn is_in_round(&self, hash: Hash) -> bool {
        (hash >> 64) as u64 % self.round.1 == self.round.0
    }

    /// Gives each row's hash over `columns` (with none, the hash that it carries), its position, and whether it is
    /// a tombstone.
    async fn visit_batch(&self, columns: &[String], mut visit: impl FnMut(Hash, u64, bool)) -> Result<()> {
        let wanted = self.batch.schema().columns.iter().filter(|column| columns.contains(&column.name));
        let fields: Vec<Field> = wanted.map(|column| column.field()).collect();
        let mut batches = raw::read(self.objects, &self.batch.files, fields);
        let mut position = 0;
        while let Some(rows) = batches.try_next().await? {
            let hashes = if columns.is_empty() { stored_hashes(&rows)? } else { hash_columns(&rows, columns)? };
            for (hash, is_tombstone) in hashes.into_iter().zip(raw::deleted(&rows)) {
                if self.is_in_round(hash) {
                    visit(hash, position, is_tombstone);
                }
                position += 1;
            }
        }
        Ok(())
    }

    /// Gives each live row's hash over `columns`, its file and its position.
    async fn visit_table(
        &self,
        columns: &[String],
        interest: Option<Interest>,
        mut visit: impl FnMut(Hash, &str, u64),
    ) -> Result<()> {
        let schema = schema::arrow(self.schema, Some(columns));
        for live in self.files {
            visit_file(self.objects, live, &schema, interest.as_ref(), |rows, first| {
                for (hash, position) in hash_columns(rows, columns)?.into_iter().zip(first..) {
                    if self.is_in_round(hash) && !live.deleted.contains(position) {
                        visit(hash, live.file.file_path(), position);
                    }
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// The range of the first key column in the batch. Bounds say nothing about NULL, so with one there is no range.
    async fn interest(&self) -> Result<Option<Interest>> {
        let column = self.batch.schema().columns.iter().find(|column| Some(&column.name) == self.batch.key.first());
        let field = column.and_then(|column| self.schema.as_struct().field_by_name(&column.name));
        let (Some(column), Some(field)) = (column, field) else { return Ok(None) };
        let mut groups = Vec::new();
        for file in &self.batch.files {
            groups.extend_from_slice(ParquetReader::open(self.objects, &file.key, file.bytes).await?.row_groups());
        }
        let null_count = |group| Bounds::chunk(group, column.id)?.statistics()?.null_count_opt();
        let has_no_null = groups.iter().all(|group| null_count(group) == Some(0));
        let bounds = field.field_type.as_primitive_type().and_then(|of| Bounds::of(&groups, column.id, of));
        Ok(bounds.filter(|_| has_no_null).map(|bounds| Interest { field_id: field.id, bounds }))
    }
}

impl Located {
    fn remove(&mut self, path: &str, position: u64) {
        match self.removed.get_mut(path) {
            Some(positions) => _ = positions.insert(position),
            None => _ = self.removed.insert(path.to_owned(), RoaringTreemap::from_iter([position])),
        }
    }
}
