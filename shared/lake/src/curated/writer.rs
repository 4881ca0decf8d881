//! Writes data files, each of one partition, in bounded memory.

use std::collections::{HashSet, VecDeque};

use arrow_array::RecordBatch;
use futures::TryStreamExt;
use iceberg::spec::{Struct, Transform};
use indexmap::IndexSet;
use tidemark_core::batch::RawFile;
use tidemark_core::{Error, Result};

use super::attempt::Attempt;
use super::files::{self, File};
use super::partition;
use super::partition_buffer::PartitionBuffer;
use super::spill::Spill;
use super::write_schema::WriteSchema;
use crate::parquet_file::{Match, ParquetReader, ParquetWriter, Splicer, Written, conform};
use crate::{Objects, discard, schema};

pub const TARGET_FILE_BYTES: u64 = 256 << 20;
/// Rows wait in memory, up to this much, so that each partition gets many at a time. Those from a spill get twice the room.
const WAITING_BYTES: usize = 64 << 20;
/// Each holds the part that it is uploading.
const MOST_OPEN_FILES: usize = 4;
const MOST_PARTITIONS: usize = 20_000;

pub struct DataWriter<'a> {
    objects: &'a Objects,
    layout: &'a WriteSchema,
    /// The same fields, by their inner names and by their labels.
    inner: arrow_schema::SchemaRef,
    outer: arrow_schema::SchemaRef,
    terms: Vec<(usize, Transform)>,
    /// All that have had a row. A partition's place here is its number.
    partitions: IndexSet<Struct>,
    with_files: HashSet<usize>,
    waiting: PartitionBuffer,
    spill: Option<Spill>,
    /// The one that was last written to comes last.
    open: VecDeque<(Struct, ParquetWriter)>,
    written: Vec<File>,
}

impl<'a> DataWriter<'a> {
    pub fn new(objects: &'a Objects, layout: &'a WriteSchema) -> Result<Self> {
        let inner = schema::arrow(&layout.inner, None);
        let outer = schema::arrow(&layout.schema, None);
        let term = |field: &iceberg::spec::PartitionField| {
            let name = layout.inner.name_by_field_id(field.source_id).unwrap_or_default();
            let place = inner.index_of(name).map_err(|_| {
                Error::stopped(format!("the column of the partition `{}` has changed its type", field.name))
                    .remedy("Give it its type in `types`.")
                    .or_reload()
            })?;
            Ok((place, field.transform))
        };
        let terms = layout.spec.fields().iter().map(term).collect::<Result<_>>()?;
        let (partitions, with_files, waiting, spill, open, written) = Default::default();
        Ok(Self { objects, layout, inner, outer, terms, partitions, with_files, waiting, spill, open, written })
    }

    /// `rows` have inner names. Columns that they lack are NULL.
    pub async fn write(&mut self, rows: &RecordBatch, attempt: &mut Attempt) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let rows = conform(rows, &self.inner, Match::ByName)?;
        let rows = RecordBatch::try_new(self.outer.clone(), rows.columns().to_vec())?;
        if self.terms.is_empty() {
            return self.send(Struct::empty(), [Ok(rows)], attempt).await;
        }
        self.hold(rows)?;
        if self.waiting.bytes > WAITING_BYTES {
            self.send_or_spill_waiting(attempt).await?;
        }
        Ok(())
    }

    fn hold(&mut self, rows: RecordBatch) -> Result<()> {
        let numbered = |(partition, places)| (self.partitions.insert_full(partition).0, places);
        let split = partition::split(&rows, &self.terms)?.into_iter().map(numbered).collect();
        self.waiting.add(rows, split);
        if self.partitions.len() > MOST_PARTITIONS {
            return Err(Error::stopped(format!("one batch has rows of more than {MOST_PARTITIONS} partitions"))
                .remedy("Make `partition_by` coarser, and run `tidemark rebuild`."));
        }
        Ok(())
    }

    /// A partition's rows are spilled if they would otherwise make one of many small files.
    async fn send_or_spill_waiting(&mut self, attempt: &mut Attempt) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let is_sent = |number: &usize| {
            let is_first = !self.with_files.contains(number) && !waiting.is_scattered() && self.spill.is_none();
            is_first || self.is_open(*number) || waiting.bytes_of(*number) > WAITING_BYTES / (MOST_OPEN_FILES + 1)
        };
        let (sent, spilled): (Vec<usize>, Vec<usize>) = waiting.partitions().into_iter().partition(is_sent);
        self.send_all(&waiting, sent, attempt).await?;
        if spilled.is_empty() {
            return Ok(());
        }
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => {
                none.insert(Spill::create(self.objects, attempt.new_key("data", "parquet"), self.outer.clone()).await?)
            }
        };
        spill.add(&waiting, &spilled).await
    }

    async fn send_waiting(&mut self, attempt: &mut Attempt) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        self.send_all(&waiting, waiting.partitions(), attempt).await
    }

    async fn send_all(
        &mut self,
        waiting: &PartitionBuffer,
        mut numbers: Vec<usize>,
        attempt: &mut Attempt,
    ) -> Result<()> {
        // The files that are open come first, before others close them.
        numbers.sort_by_key(|number| !self.is_open(*number));
        for number in numbers {
            self.with_files.insert(number);
            self.send(self.partitions[number].clone(), waiting.rows_of(&[number]), attempt).await?;
        }
        Ok(())
    }

    fn is_open(&self, number: usize) -> bool {
        self.open.iter().any(|(open, _)| *open == self.partitions[number])
    }

    /// Takes every row of raw files that Tidemark wrote, into a table that has no partitions.
    pub async fn copy(&mut self, files: &[RawFile], attempt: &mut Attempt) -> Result<u64> {
        let mut open = None::<Splicer>;
        let mut rows = 0;
        for file in files {
            let source = ParquetReader::open(self.objects, &file.key, file.bytes).await?;
            for (index, group) in source.row_groups().iter().enumerate() {
                let splicer = match &mut open {
                    Some(splicer) => splicer,
                    none => {
                        let key = attempt.new_key("data", "parquet");
                        none.insert(Splicer::create(self.objects, key, self.inner.clone(), self.outer.clone()).await?)
                    }
                };
                splicer.append(&source, index).await?;
                rows += group.num_rows() as u64;
                if let Some(full) = open.take_if(|splicer| splicer.uploaded() >= TARGET_FILE_BYTES) {
                    self.record(Struct::empty(), &full.finish().await?)?;
                }
            }
        }
        if let Some(last) = open {
            self.record(Struct::empty(), &last.finish().await?)?;
        }
        Ok(rows)
    }

    async fn send(
        &mut self,
        partition: Struct,
        rows: impl IntoIterator<Item = Result<RecordBatch>>,
        attempt: &mut Attempt,
    ) -> Result<()> {
        let place = self.open.iter().position(|(open, _)| *open == partition);
        let mut file = match place.and_then(|place| self.open.remove(place)) {
            Some((_, file)) => file,
            None => ParquetWriter::create(self.objects, attempt.new_key("data", "parquet"), self.outer.clone()).await?,
        };
        for rows in rows {
            file.write(&rows?).await?;
        }
        if !self.terms.is_empty() {
            file.flush().await?;
        }
        if file.uploaded() >= TARGET_FILE_BYTES {
            return self.close(partition, file).await;
        }
        self.open.push_back((partition, file));
        self.close_all_but(MOST_OPEN_FILES).await
    }

    async fn close_all_but(&mut self, count: usize) -> Result<()> {
        while self.open.len() > count
            && let Some((partition, file)) = self.open.pop_front()
        {
            self.close(partition, file).await?;
        }
        Ok(())
    }

    async fn close(&mut self, partition: Struct, file: ParquetWriter) -> Result<()> {
        self.record(partition, &file.finish().await?)
    }

    fn record(&mut self, partition: Struct, written: &Written) -> Result<()> {
        let file = files::describe_data(self.objects, written, &self.layout.schema, partition)?;
        self.written.push(File { spec_id: self.layout.spec.spec_id(), file });
        Ok(())
    }

    pub async fn finish(mut self, attempt: &mut Attempt) -> Result<Vec<File>> {
        if self.spill.is_some() {
            self.send_or_spill_waiting(attempt).await?;
        }
        self.send_waiting(attempt).await?;
        if let Some(spill) = self.spill.take() {
            let key = spill.key.clone();
            for mut bucket in spill.into_buckets(self.objects).await? {
                while let Some(rows) = bucket.try_next().await? {
                    self.hold(rows)?;
                    if self.waiting.bytes > 2 * WAITING_BYTES {
                        self.send_waiting(attempt).await?;
                    }
                }
                self.send_waiting(attempt).await?;
            }
            discard(self.objects, [key]).await;
        }
        self.close_all_but(0).await.map(|()| self.written)
    }
}
