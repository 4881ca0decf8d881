//! A temporary file for the rows of more partitions than memory can gather a file's worth of.
//!
//! Its rows are in buckets of partitions, so that each bucket can be read back by itself and its partitions written whole.

use std::ops::Range;

use arrow_schema::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use tidemark_core::Result;

use super::partition_buffer::PartitionBuffer;
use crate::parquet_file::{Match, ParquetReader, ParquetWriter};
use crate::{Objects, Rows};

const MOST_BUCKETS: usize = 32;
/// Each column of each row group takes memory in the footer, so a wide table gets fewer buckets.
const MOST_COLUMN_CHUNKS_AT_A_TIME: usize = 2_048;

pub struct Spill {
    pub key: String,
    schema: SchemaRef,
    file: ParquetWriter,
    /// The row groups of each.
    buckets: Vec<Vec<Range<usize>>>,
}

impl Spill {
    pub async fn create(objects: &Objects, key: String, schema: SchemaRef) -> Result<Self> {
        let buckets = vec![Vec::new(); (MOST_COLUMN_CHUNKS_AT_A_TIME / schema.fields().len()).clamp(1, MOST_BUCKETS)];
        let file = ParquetWriter::create_with_deltas(objects, key.clone(), schema.clone()).await?;
        Ok(Self { key, schema, file, buckets })
    }

    pub async fn add(&mut self, buffer: &PartitionBuffer, partitions: &[usize]) -> Result<()> {
        let count = self.buckets.len();
        for (number, groups) in self.buckets.iter_mut().enumerate() {
            let own: Vec<usize> = partitions.iter().copied().filter(|partition| partition % count == number).collect();
            let first = self.file.row_groups();
            for rows in buffer.rows_of(&own) {
                self.file.write(&rows?).await?;
            }
            self.file.flush().await?;
            groups.push(first..self.file.row_groups());
        }
        Ok(())
    }

    pub async fn into_buckets(self, objects: &Objects) -> Result<Vec<Rows>> {
        let bytes = self.file.finish().await?.bytes;
        let reader = ParquetReader::open(objects, &self.key, bytes).await?;
        let read = |groups: Vec<Range<usize>>| {
            let reader = reader.clone();
            let schema = self.schema.clone();
            let groups = stream::iter(groups.into_iter().flatten());
            groups.map(move |group| reader.read_group(group, schema.clone(), Match::ById)).try_flatten().boxed()
        };
        Ok(self.buckets.into_iter().map(read).collect())
    }
}
