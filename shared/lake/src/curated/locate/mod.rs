//! Works out which rows of a table a batch removes, and which of its own rows it must not add.

mod ranked;
mod swapped;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::Field;
use futures::TryStreamExt;
use iceberg::spec::{Datum, Schema};
use roaring::RoaringTreemap;
use tidemark_core::Result;
use tidemark_core::batch::{Batch, RawFile};
use tidemark_core::definition::WriteMode;
use tidemark_core::intake::FILE_NUMBER;

use super::changes::Changes;
use super::files::LiveFile;
use super::layout::Layout;
use super::scan::{Interest, visit_file};
use super::schema;
use crate::hash::{ByHash, Hash, Round, hash_columns};
use crate::known::stored_hashes;
use crate::parquet_file::{Bounds, ParquetReader};
use crate::raw::ROW_HASH;
use crate::{Objects, raw};

const RANKED_ROWS_IN_A_ROUND: u64 = 800_000;

/// For each row, the hash that decides its round, and whatever else is needed of it.
type Described<T> = Result<Vec<(Hash, T)>>;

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
    pub graves: &'a [RawFile],
    pub layout: &'a Layout,
}

pub fn is_merged_by_key(batch: &Batch) -> bool {
    batch.write == WriteMode::Merge && !batch.key.is_empty()
}

/// Whether applying the batch depends on what the table has.
pub fn meets_the_table(batch: &Batch) -> bool {
    batch.rows() > 0 && (is_merged_by_key(batch) || batch.deletes() > 0 || batch.replay || !batch.swaps.is_empty())
}

pub async fn locate(changes: &Changes<'_>, held: &Held<'_>) -> Result<Located> {
    let mut located = Located::default();
    let Changes { objects, batch, rejected, .. } = changes;
    let by_key = is_merged_by_key(batch);
    let by_row = !by_key && batch.deletes() > 0;
    let deduplicate = batch.replay && batch.write == WriteMode::Append;
    let nothing_to_meet = held.files.is_empty() && held.graves.is_empty() && (batch.unique_keys || !by_key);
    if !meets_the_table(batch) || nothing_to_meet {
        return Ok(located);
    }
    let is_of_files = batch.schema().columns.iter().any(|column| column.name == FILE_NUMBER);
    let rounds = match () {
        () if by_row && is_of_files => Round::all(1, 1),
        () if batch.rank.is_empty() => Round::all(batch.rows(), Round::ROWS),
        () => Round::all(batch.rows(), RANKED_ROWS_IN_A_ROUND),
    };
    for round in rounds {
        let search = Search { objects, batch, rejected, files: held.files, schema: &held.layout.inner, round };
        match () {
            () if by_key && batch.rank.is_empty() => search.replace_by_key(&mut located).await?,
            () if by_key => search.replace_by_rank(held.graves, &mut located).await?,
            () if by_row && is_of_files => search.remove_by_file(&mut located).await?,
            () if by_row => search.remove_by_row(&mut located).await?,
            () => {}
        }
        if deduplicate {
            search.skip_rows_held(&mut located).await?;
        }
    }
    swapped::remove_partitions(changes, held, &mut located).await.map(|()| located)
}

struct Search<'a> {
    objects: &'a Objects,
    batch: &'a Batch,
    rejected: &'a RoaringTreemap,
    files: &'a [LiveFile],
    schema: &'a Schema,
    round: Round,
}

impl Search<'_> {
    /// The last row for a key wins, and replaces what the table has.
    async fn replace_by_key(&self, located: &mut Located) -> Result<()> {
        let key = &self.batch.key;
        let by_key = |rows: &RecordBatch| Ok(hash_columns(rows, key)?.into_iter().map(|hash| (hash, ())).collect());
        let mut last: ByHash<u64> = ByHash::default();
        self.visit_batch(key, by_key, |key, (), position| located.skipped.extend(last.insert(key, position))).await?;
        self.visit_table(key, self.interest().await?, by_key, |key, (), path, position| {
            if last.contains_key(&key) {
                located.remove(path, position);
            }
        })
        .await
    }

    /// Each tombstone removes all rows of one version of a file.
    async fn remove_by_file(&self, located: &mut Located) -> Result<()> {
        let column = [FILE_NUMBER.to_owned()];
        let mut gone = BTreeSet::new();
        let numbers = |rows: &RecordBatch| rows.column(0).as_primitive::<Int64Type>().values().to_vec();
        let tombstones =
            |rows: &RecordBatch| Ok(numbers(rows).into_iter().zip(raw::deleted(rows)).map(|row| (0, row)).collect());
        self.visit_batch(&column, tombstones, |_, (number, is_tombstone), _| {
            gone.extend(is_tombstone.then_some(number))
        })
        .await?;
        let field = self.schema.field_by_name(FILE_NUMBER);
        let interest = field.zip(gone.first().zip(gone.last())).map(|(field, (first, last))| Interest {
            field_id: field.id,
            bounds: Bounds { lower: Datum::long(*first), upper: Datum::long(*last) },
        });
        let by_number = |rows: &RecordBatch| Ok(numbers(rows).into_iter().map(|number| (0, number)).collect());
        self.visit_table(&column, interest, by_number, |_, number, path, position| {
            if gone.contains(&number) {
                located.remove(path, position);
            }
        })
        .await
    }

    /// Each tombstone removes one row with its hash.
    async fn remove_by_row(&self, located: &mut Located) -> Result<()> {
        let carried = |rows: &RecordBatch| Ok(stored_hashes(rows)?.into_iter().zip(raw::deleted(rows)).collect());
        let mut gone: ByHash<u64> = ByHash::default();
        self.visit_batch(&[], carried, |hash, is_tombstone, _| {
            if is_tombstone {
                *gone.entry(hash).or_default() += 1;
            }
        })
        .await?;
        let (columns, by_row) = self.row_hashes();
        self.visit_table(&columns, None, by_row, |hash, (), path, position| {
            if let Some(copies @ 1..) = gone.get_mut(&hash) {
                *copies -= 1;
                located.remove(path, position);
            }
        })
        .await
    }

    /// Each row of the table cancels one equal row of the batch. A row that may be older than the newest column,
    /// and that has no equal, cancels one that agrees with it in the original columns.
    async fn skip_rows_held(&self, located: &mut Located) -> Result<()> {
        let schema = self.batch.schema();
        let all = schema.names();
        let original = schema.compared_names(WriteMode::Append);
        let newest = schema.columns.iter().filter(|column| column.added_later).max_by_key(|column| column.id);
        let both_hashes = |rows: &RecordBatch| {
            let newest = newest.and_then(|column| rows.column_by_name(&column.name));
            let may_be_older = (0..rows.num_rows()).map(|row| newest.is_some_and(|column| column.is_null(row)));
            Ok(hash_columns(rows, &original)?
                .into_iter()
                .zip(hash_columns(rows, &all)?.into_iter().zip(may_be_older))
                .collect())
        };
        let mut offered: ByHash<VecDeque<(Hash, u64)>> = ByHash::default();
        self.visit_batch(&all, both_hashes, |group, (hash, _), position| {
            offered.entry(group).or_default().push_back((hash, position))
        })
        .await?;
        if self.schema.field_by_name(ROW_HASH).is_some() {
            let (columns, by_row) = self.row_hashes();
            let cancel = |group, (), _: &str, _| {
                located.skipped.extend(offered.get_mut(&group).and_then(VecDeque::pop_front).map(|it| it.1))
            };
            return self.visit_table(&columns, self.interest().await?, by_row, cancel).await;
        }
        let mut older = Vec::new();
        self.visit_table(&all, self.interest().await?, both_hashes, |group, (hash, may_be_older), _, _| {
            let Some(rows) = offered.get_mut(&group) else { return };
            match rows.iter().position(|(other, _)| *other == hash) {
                Some(equal) => located.skipped.extend(rows.remove(equal).map(|(_, position)| position)),
                None => older.extend(may_be_older.then_some(group)),
            }
        })
        .await?;
        located.skipped.extend(older.iter().filter_map(|group| Some(offered.get_mut(group)?.pop_front()?.1)));
        Ok(())
    }

    /// The hash that each row of the table had in the raw zone, and the columns that give it.
    fn row_hashes(&self) -> (Vec<String>, impl Fn(&RecordBatch) -> Described<()>) {
        let is_stored = self.schema.field_by_name(ROW_HASH).is_some();
        let columns =
            if is_stored { vec![ROW_HASH.to_owned()] } else { self.batch.schema().compared_names(self.batch.write) };
        (columns.clone(), move |rows: &RecordBatch| {
            let hashes = if is_stored { stored_hashes(rows)? } else { hash_columns(rows, &columns)? };
            Ok(hashes.into_iter().map(|hash| (hash, ())).collect())
        })
    }

    /// `visit` gets what `describe` gives for each row of this round, and its position.
    async fn visit_batch<T>(
        &self,
        columns: &[String],
        describe: impl Fn(&RecordBatch) -> Described<T>,
        mut visit: impl FnMut(Hash, T, u64),
    ) -> Result<()> {
        let wanted = self.batch.schema().columns.iter().filter(|column| columns.contains(&column.name));
        let fields: Vec<Field> = wanted.map(|column| column.field()).collect();
        let mut batches = raw::read(self.objects, &self.batch.files, fields);
        let mut position = 0;
        while let Some(rows) = batches.try_next().await? {
            for (hash, more) in describe(&rows)? {
                if self.round.has(hash) && !self.rejected.contains(position) {
                    visit(hash, more, position);
                }
                position += 1;
            }
        }
        Ok(())
    }

    /// The same for the table's live rows, each with its file.
    async fn visit_table<T>(
        &self,
        columns: &[String],
        interest: Option<Interest>,
        describe: impl Fn(&RecordBatch) -> Described<T>,
        mut visit: impl FnMut(Hash, T, &str, u64),
    ) -> Result<()> {
        let schema = schema::arrow(self.schema, Some(columns));
        for live in self.files {
            // Positions only rise, and walking the deleted ones beside them is far quicker than looking each up.
            let mut deleted = live.deleted.iter().peekable();
            visit_file(self.objects, live, &schema, interest.as_ref(), |rows, first| {
                while deleted.next_if(|position| *position < first).is_some() {}
                for ((hash, more), position) in describe(rows)?.into_iter().zip(first..) {
                    if deleted.next_if_eq(&position).is_none() && self.round.has(hash) {
                        visit(hash, more, live.file.file_path(), position);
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
    pub fn remove(&mut self, path: &str, position: u64) {
        match self.removed.get_mut(path) {
            Some(positions) => _ = positions.insert(position),
            None => _ = self.removed.insert(path.to_owned(), RoaringTreemap::from_iter([position])),
        }
    }
}
