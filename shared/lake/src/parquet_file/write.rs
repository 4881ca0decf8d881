use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use tidemark_core::Result;

use super::column::{ColumnWriter, WholeNumbers, used_bytes};
use super::memory::Reservation;
use super::output::{Output, Written};
use super::unencodable;
use crate::Objects;

/// Counted before encoding, because that bounds the memory of the reader as well as the writer.
const ROW_GROUP_BYTES: usize = 48 << 20;
const ROW_GROUP_ROWS: usize = 1 << 20;

pub struct ParquetWriter {
    output: Output,
    columns: Vec<ColumnWriter>,
    group_bytes: usize,
    group_rows: usize,
    memory: Reservation,
}

impl ParquetWriter {
    /// With plain values and dictionaries, which are all that Iceberg's reader in Glue 5 takes.
    pub async fn create(objects: &Objects, key: String, schema: SchemaRef) -> Result<Self> {
        Self::open(objects, key, schema, WholeNumbers::Plain).await
    }

    /// Whole numbers and times that have no dictionary are stored as differences, which is smaller and quicker.
    pub async fn create_with_deltas(objects: &Objects, key: String, schema: SchemaRef) -> Result<Self> {
        Self::open(objects, key, schema, WholeNumbers::Deltas).await
    }

    async fn open(objects: &Objects, key: String, schema: SchemaRef, whole_numbers: WholeNumbers) -> Result<Self> {
        Ok(Self {
            output: Output::open(objects, key, &schema).await?,
            columns: schema.fields().iter().map(|field| ColumnWriter::new(field, whole_numbers)).collect(),
            group_bytes: 0,
            group_rows: 0,
            memory: Reservation::default(),
        })
    }

    pub async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        for (column, values) in self.columns.iter_mut().zip(rows.columns()) {
            column.write(values).map_err(unencodable)?;
            self.group_bytes += used_bytes(values);
        }
        self.group_rows += rows.num_rows();
        self.memory.resize(self.columns.iter().map(ColumnWriter::memory_bytes).sum());
        if self.group_bytes >= ROW_GROUP_BYTES || self.group_rows >= ROW_GROUP_ROWS || self.memory.is_too_large() {
            self.flush().await?;
        }
        Ok(())
    }

    /// Ends the row group.
    pub async fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.group_rows) > 0 {
            let columns = &mut self.columns;
            self.output.add_row_group(|group| columns.iter_mut().try_for_each(|it| it.end_chunk(group))).await?;
        }
        self.group_bytes = 0;
        self.memory.resize(0);
        Ok(())
    }

    pub fn row_groups(&self) -> usize {
        self.output.row_groups()
    }

    pub fn uploaded(&self) -> u64 {
        self.output.uploaded
    }

    pub async fn finish(mut self) -> Result<Written> {
        self.flush().await?;
        self.output.finish().await
    }
}
