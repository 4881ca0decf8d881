//! A merge in steps, for a table that one invocation cannot search.
//!
//! Each step reads on in the table, and copies the rows that the batch may concern to an *excerpt* under `scratch/`, each
//! with its file and position. The last step merges as usual, with the excerpts in place of the table's files, and is the
//! only one that commits. Data files never change, so what was found in one holds whatever others commit meanwhile.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow_schema::{Schema, SchemaRef};
use arrow_select::filter::filter_record_batch;
use futures::TryStreamExt;
use parquet::bloom_filter::Sbbf;
use tidemark_core::batch::Batch;
use tidemark_core::ports::unique_id;
use tidemark_core::schema::FIELD_ID;
use tidemark_core::{Error, ErrorKind, Result, layout};
use xxhash_rust::xxh3::xxh3_128;

use super::excerpts::{Excerpts, origin_schema};
use super::files::{self, LiveFile};
use super::interest::Interest;
use super::locate::{MatchedBy, matched_by};
use super::quality::Validator;
use super::{ApplyRequest, Curated, Version, scan};
use crate::error::moved_on;
use crate::parquet_file::{Match, ParquetWriter};
use crate::{Objects, delete_all, raw, schema};

/// With this, the Bloom filter passes about one needless row in 100,000. That costs only room in an excerpt.
const FILTER_BYTES_A_KEY: usize = 6;

pub enum Step {
    /// The batch needs more of the table than the rows that it names, or none of it.
    Unsuited,
    /// This step has searched some of it, or all that was left.
    Advanced { complete: Option<Excerpts> },
    /// Earlier steps have searched all of it.
    Complete(Excerpts),
}

impl Curated {
    /// Searches at least one row group, if one is left, and goes on until `is_time_up`.
    pub async fn search_in_steps(
        &self,
        current: &Version,
        request: &ApplyRequest<'_>,
        is_time_up: impl Fn() -> bool,
    ) -> Result<Step> {
        let objects = current.objects();
        let batch = request.batch;
        let keeps = request.curation.recipe.keeps;
        let (commit_base, transformer) = self.commit_base(Some(current), None, request)?;
        let layout = &commit_base.layout;
        let needs_all_rows = request.replaces_partitions
            || !batch.retyped.is_empty()
            || (keeps.has_history() && batch.ends_replacement())
            || Validator::new(self, request).reads_all_rows(&transformer.outputs)?;
        let by = matched_by(batch, &layout.inner).filter(|_| !needs_all_rows);
        let (Some(by), Some((base, _))) = (by, &commit_base.base) else { return Ok(Step::Unsuited) };

        let mut names = by.columns();
        names.extend(batch.ordering.iter().filter(|name| !by.columns().contains(name)).cloned());
        let rewrites_rows = keeps.has_history() || !request.curation.checks.is_empty();
        let wanted = schema::arrow(&layout.inner, (!rewrites_rows).then_some(&names));
        let folder = &layout::excerpts_for(&self.table, batch.sequence);
        let mut excerpts = Excerpts::load(objects, folder, subject(batch, &wanted)).await?;
        let mut unsearched = files::of_snapshot(objects, Some(base)).await?.data;
        unsearched.retain(|live| excerpts.searched.get(live.path()) != Some(&live.file.record_count()));
        if unsearched.is_empty() {
            return Ok(Step::Complete(excerpts));
        }

        let key = format!("{folder}/{}.parquet", unique_id());
        let mut search = Search::begin(objects, batch, by, &layout.inner, wanted, key).await?;
        let mut is_complete = true;
        for live in &unsearched {
            let entry = excerpts.searched.entry(live.path().to_owned());
            let number = entry.index();
            is_complete = search.resume_in_file(live, number, entry.or_default(), &is_time_up).await?;
            if !is_complete {
                break;
            }
        }
        excerpts.files.push(search.writer.finish().await?.into_raw_file(0));
        excerpts.save(objects, folder).await?;
        // An erasure deletes the excerpts after its commit, which may have been before this one appeared.
        if self.load().await?.is_none_or(|now| now.last_erasure().is_some_and(|it| Some(it) != current.last_erasure()))
        {
            self.delete_excerpts().await?;
            return Err(moved_on());
        }
        Ok(Step::Advanced { complete: is_complete.then_some(excerpts) })
    }

    /// The error of an apply, unless another processor or an expiry has deleted its excerpts. The search then starts again.
    pub(super) async fn unless_excerpts_are_gone(&self, request: &ApplyRequest<'_>, error: Error) -> Error {
        let Some(excerpts) = request.excerpts.filter(|_| error.kind() == ErrorKind::Stopped) else { return error };
        match excerpts.are_all_in(&self.objects, &layout::excerpts_for(&self.table, request.batch.sequence)).await {
            Ok(true) => error,
            Ok(false) => moved_on(),
            Err(unsure) => unsure,
        }
    }

    pub async fn delete_excerpts(&self) -> Result<()> {
        self.delete_excerpts_if(|_| true).await
    }

    /// Another processor may have begun on a later batch.
    pub async fn delete_excerpts_up_to(&self, batch: u64) -> Result<()> {
        let next = layout::excerpts_for(&self.table, batch + 1);
        self.delete_excerpts_if(|key| *key < next).await
    }

    async fn delete_excerpts_if(&self, is_obsolete: impl Fn(&String) -> bool) -> Result<()> {
        let mut keys = self.objects.list(&layout::excerpts(&self.table)).await?;
        keys.retain(is_obsolete);
        delete_all(&self.objects, &keys).await
    }
}

fn subject(batch: &Batch, wanted: &Schema) -> String {
    let files: Vec<&String> = batch.files.iter().map(|file| &file.key).collect();
    let columns: Vec<_> =
        wanted.fields().iter().map(|it| (it.metadata().get(FIELD_ID), it.data_type().to_string())).collect();
    format!("{:032x}", xxh3_128(serde_json::json!([files, columns]).to_string().as_bytes()))
}

struct Search<'a> {
    objects: &'a Objects,
    by: MatchedBy,
    sought: Sbbf,
    interest: Option<Interest>,
    /// The columns that are read, and those with the two of the origin.
    wanted: SchemaRef,
    written: SchemaRef,
    writer: ParquetWriter,
    has_advanced: bool,
}

impl<'a> Search<'a> {
    async fn begin(
        objects: &'a Objects,
        batch: &Batch,
        by: MatchedBy,
        table: &iceberg::spec::Schema,
        wanted: SchemaRef,
        key: String,
    ) -> Result<Self> {
        // What is found with a damaged file's keys would outlast its repair.
        raw::verify_all(objects, &batch.files).await?;
        let mut sought = Sbbf::new_with_num_of_bytes(batch.rows() as usize * FILTER_BYTES_A_KEY);
        let key_columns = batch.schema().columns.iter().filter(|column| batch.key.contains(&column.name));
        let mut all = raw::read(objects, &batch.files, key_columns.map(|column| column.field()));
        while let Some(rows) = all.try_next().await? {
            by.of_batch(&rows)?.iter().for_each(|hash| sought.insert(&hash.to_le_bytes()[..]));
        }
        let interest = match by {
            MatchedBy::Key(_) => Interest::in_keys(objects, batch, table).await?,
            MatchedBy::StoredRowHash | MatchedBy::RowHash(_) => None,
        };
        let written = Arc::new(Schema::new([&wanted.fields()[..], &origin_schema().fields()[..]].concat()));
        let writer = ParquetWriter::create(objects, key, written.clone()).await?;
        Ok(Self { objects, by, sought, interest, wanted, written, writer, has_advanced: false })
    }

    /// `searched` is how many of the file's rows have been. Returns whether that is now all.
    async fn resume_in_file(
        &mut self,
        live: &LiveFile,
        number: usize,
        searched: &mut u64,
        is_time_up: impl Fn() -> bool,
    ) -> Result<bool> {
        let interest = self.interest.as_ref();
        if interest.is_none_or(|it| !it.rules_out_file(&live.file)) {
            if self.has_advanced && is_time_up() {
                return Ok(false);
            }
            let reader = files::open(self.objects, &live.file).await?;
            let groups = scan::row_groups(&reader, |group, _| interest.is_none_or(|it| !it.rules_out_group(group)));
            for group in groups {
                let end = group.positions.end;
                if end <= *searched {
                    continue;
                }
                if self.has_advanced && is_time_up() {
                    return Ok(false);
                }
                let mut all = scan::read_groups(reader.clone(), vec![group], self.wanted.clone(), Match::ById);
                while let Some((rows, first)) = all.try_next().await? {
                    self.copy_sought(&rows, number, first).await?;
                }
                *searched = end;
                self.has_advanced = true;
            }
            self.has_advanced = true;
        }
        *searched = live.file.record_count();
        Ok(true)
    }

    async fn copy_sought(&mut self, rows: &RecordBatch, file: usize, first: u64) -> Result<()> {
        let hashes = self.by.of_table(rows)?;
        let is_sought =
            BooleanArray::from_iter(hashes.iter().map(|hash| Some(self.sought.check(&hash.to_le_bytes()[..]))));
        let found = filter_record_batch(rows, &is_sought)?;
        if found.num_rows() == 0 {
            return Ok(());
        }
        let positions = is_sought.values().set_indices().map(|row| first as i64 + row as i64);
        let origins: [ArrayRef; 2] = [
            Arc::new(Int64Array::from_value(file as i64, found.num_rows())),
            Arc::new(Int64Array::from(positions.collect::<Vec<_>>())),
        ];
        self.writer.write(&RecordBatch::try_new(self.written.clone(), [found.columns(), &origins].concat())?).await
    }
}
