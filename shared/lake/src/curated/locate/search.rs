//! The ways in which a batch's rows are matched with a table's, one round of hashes at a time.

use std::collections::{BTreeSet, VecDeque};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::Field;
use futures::TryStreamExt;
use iceberg::spec::{Datum, Schema};
use roaring::RoaringTreemap;
use tidemark_core::Result;
use tidemark_core::batch::Batch;
use tidemark_core::ingest::FILE_NUMBER;

use super::located::Located;
use super::matched_by::MatchedBy;
use crate::curated::files::LiveFile;
use crate::curated::interest::Interest;
use crate::curated::scan::visit_file;
use crate::hash::{ByHash, Hash, Round, hash_columns};
use crate::known::stored_hashes;
use crate::raw::{self, ROW_HASH};
use crate::{Objects, schema};

/// For each row, the hash that decides its round, and whatever else is needed of it.
pub type Described<T> = Result<Vec<(Hash, T)>>;

pub struct Search<'a> {
    pub objects: &'a Objects,
    pub batch: &'a Batch,
    pub invalid: &'a RoaringTreemap,
    pub files: &'a [LiveFile],
    pub schema: &'a Schema,
    pub round: Round,
}

impl Search<'_> {
    /// The last row for a key wins, and replaces what the table has.
    pub async fn replace_by_key(&self, located: &mut Located) -> Result<()> {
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
    pub async fn remove_by_file(&self, located: &mut Located) -> Result<()> {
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
        let interest =
            field.and_then(|field| Interest::in_values(field.id, gone.iter().copied().map(Datum::long).collect()));
        let by_number = |rows: &RecordBatch| Ok(numbers(rows).into_iter().map(|number| (0, number)).collect());
        self.visit_table(&column, interest, by_number, |_, number, path, position| {
            if gone.contains(&number) {
                located.remove(path, position);
            }
        })
        .await
    }

    /// Each tombstone removes one row with its hash.
    pub async fn remove_by_row(&self, located: &mut Located) -> Result<()> {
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
    pub async fn skip_rows_held(&self, located: &mut Located) -> Result<()> {
        let schema = self.batch.schema();
        let stores_hashes = self.schema.field_by_name(ROW_HASH).is_some();
        // Stored hashes that cover a column which is gone match no row, so the columns that the table holds must do.
        let has_void_hashes = stores_hashes && schema.dropped.iter().any(|column| !column.added_later);
        let usable = |mut names: Vec<String>| {
            names.retain(|name| !has_void_hashes || self.schema.field_by_name(name).is_some());
            names
        };
        let all = usable(schema.names());
        let original = usable(schema.original_names());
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
        if stores_hashes && !has_void_hashes {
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
        let by = MatchedBy::row_hash(self.batch, self.schema);
        (by.columns(), move |rows: &RecordBatch| Ok(by.of_table(rows)?.into_iter().map(|hash| (hash, ())).collect()))
    }

    /// `visit` gets what `describe` gives for each row of this round, and its position.
    pub async fn visit_batch<T>(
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
                if self.round.has(hash) && !self.invalid.contains(position) {
                    visit(hash, more, position);
                }
                position += 1;
            }
        }
        Ok(())
    }

    /// The same for the table's live rows, each with its file.
    pub async fn visit_table<T>(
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
            let path = live.path();
            visit_file(self.objects, live, &schema, interest.as_ref(), |rows, first| {
                while deleted.next_if(|position| *position < first).is_some() {}
                for ((hash, more), position) in describe(rows)?.into_iter().zip(first..) {
                    if deleted.next_if_eq(&position).is_none() && self.round.has(hash) {
                        visit(hash, more, path, position);
                    }
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    pub async fn interest(&self) -> Result<Option<Interest>> {
        Interest::in_keys(self.objects, self.batch, self.schema).await
    }
}
