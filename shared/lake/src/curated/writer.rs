//! Writes data files, each of one partition, in bounded memory.

use std::collections::VecDeque;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use iceberg::spec::{Struct, Transform};
use indexmap::IndexMap;
use tidemark_core::batch::RawFile;
use tidemark_core::{Error, Result};

use super::attempt::Attempt;
use super::files::{self, File};
use super::partition;
use super::write_schema::WriteSchema;
use crate::parquet_file::{Match, ParquetReader, ParquetWriter, Splicer, Written, conform};
use crate::{Objects, schema};

pub const TARGET_FILE_BYTES: u64 = 256 << 20;
/// Rows wait in memory, up to this much, until their partition has enough for a row group.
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
    /// With their size.
    waiting: IndexMap<Struct, (Vec<RecordBatch>, usize)>,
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
        let (waiting, open, written) = Default::default();
        Ok(Self { objects, layout, inner, outer, terms, waiting, open, written })
    }

    /// `rows` have inner names. Columns that they lack are NULL.
    pub async fn write(&mut self, rows: &RecordBatch, attempt: &mut Attempt) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let rows = conform(rows, &self.inner, Match::ByName)?;
        let rows = RecordBatch::try_new(self.outer.clone(), rows.columns().to_vec())?;
        if self.terms.is_empty() {
            return self.send(Struct::empty(), vec![rows], attempt).await;
        }
        for (partition, places) in partition::split(&rows, &self.terms)? {
            let some = take_record_batch(&rows, &UInt32Array::from(places))?;
            let (waiting, bytes) = self.waiting.entry(partition).or_default();
            *bytes += some.get_array_memory_size();
            waiting.push(some);
        }
        if self.waiting.len() > MOST_PARTITIONS {
            return Err(Error::stopped(format!("one batch has rows of more than {MOST_PARTITIONS} partitions"))
                .remedy("Make `partition_by` coarser, and run `tidemark rebuild`."));
        }
        while self.waiting.values().map(|(_, bytes)| bytes).sum::<usize>() > WAITING_BYTES
            && let Some((partition, largest)) = self.waiting.iter_mut().max_by_key(|(_, (_, bytes))| *bytes)
        {
            let partition = partition.clone();
            let (rows, _) = std::mem::take(largest);
            self.send(partition, rows, attempt).await?;
        }
        Ok(())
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

    async fn send(&mut self, partition: Struct, rows: Vec<RecordBatch>, attempt: &mut Attempt) -> Result<()> {
        let place = self.open.iter().position(|(open, _)| *open == partition);
        let mut file = match place.and_then(|place| self.open.remove(place)) {
            Some((_, file)) => file,
            None => ParquetWriter::create(self.objects, attempt.new_key("data", "parquet"), self.outer.clone()).await?,
        };
        for rows in &rows {
            file.write(rows).await?;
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
        let mut waiting: Vec<_> = std::mem::take(&mut self.waiting).into_iter().filter(|(_, it)| it.1 > 0).collect();
        waiting.sort_by_key(|(partition, _)| self.open.iter().all(|(open, _)| open != partition));
        for (partition, (rows, _)) in waiting {
            self.send(partition, rows, attempt).await?;
        }
        self.close_all_but(0).await.map(|()| self.written)
    }
}
