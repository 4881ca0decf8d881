//! The row-hash index: which rows of the overlap window have been delivered.
//!
//! It is cut into parts by ranges of the order in which the source is read. A sync holds one part in memory at a
//! time, however large the table, and rewrites only the parts that changed. No object is ever overwritten.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tidemark_core::bookmark::Position;
use tidemark_core::ports::unique_id;
use tidemark_core::state::HashIndexRef;
use tidemark_core::{Result, TableId, layout, stored};

use crate::Objects;
use crate::known::KnownRows;
use crate::parquet_file::{Match, ParquetReader, ParquetWriter};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HashIndex {
    /// Each covers the rows from the end of the one before.
    pub parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Exclusive. With none, the part covers all the rest.
    pub until: Option<Position>,
    pub key: String,
    pub rows: u64,
    pub bytes: u64,
    /// The columns that its row hashes cover. With none, the hashes are void and only the keys hold.
    pub columns: Vec<String>,
}

impl HashIndex {
    pub async fn load(objects: &Objects, reference: Option<&HashIndexRef>) -> Result<Self> {
        let Some(reference) = reference else { return Ok(Self::default()) };
        let remedy = "Run `tidemark bookmark rebuild` for the table.";
        let bytes = objects.get(&reference.index).await?.unwrap_or_default();
        let mut hash_index: Self = stored::decode(&bytes, format!("the row-hash index {}", reference.index), remedy)?;
        if reference.stale {
            hash_index.parts.iter_mut().for_each(|part| part.columns.clear());
        }
        Ok(hash_index)
    }

    /// The keys of its objects.
    pub fn keys(&self, reference: Option<&HashIndexRef>) -> Vec<String> {
        self.parts.iter().map(|part| &part.key).chain(reference.map(|reference| &reference.index)).cloned().collect()
    }

    pub async fn save(&self, objects: &Objects, table: &TableId) -> Result<Option<HashIndexRef>> {
        if self.parts.is_empty() {
            return Ok(None);
        }
        let index = format!("{}/{}.json", layout::hash_indexes(table), unique_id());
        objects.put(&index, stored::encode(self)?.into()).await?;
        Ok(Some(HashIndexRef { index, rows: self.parts.iter().map(|part| part.rows).sum(), stale: false }))
    }
}

impl Part {
    /// With no entries there is no part, and its range falls to the next one.
    pub async fn write(
        objects: &Objects,
        table: &TableId,
        until: Option<Position>,
        columns: Vec<String>,
        entries: &[RecordBatch],
    ) -> Result<Option<Self>> {
        let Some(first) = entries.iter().find(|entries| entries.num_rows() > 0) else { return Ok(None) };
        let key = format!("{}/{}.parquet", layout::hash_indexes(table), unique_id());
        let mut file = ParquetWriter::create(objects, key, first.schema()).await?;
        for entries in entries {
            file.write(entries).await?;
        }
        let file = file.finish().await?;
        Ok(Some(Self { until, rows: file.rows(), bytes: file.bytes, key: file.key, columns }))
    }

    /// Its entries, with whatever columns they were written with.
    pub async fn entries(&self, objects: &Objects) -> Result<Vec<RecordBatch>> {
        let reader = ParquetReader::open(objects, &self.key, self.bytes).await?;
        let schema = reader.schema().clone();
        reader.read(schema, Match::ByName).try_collect().await
    }

    pub async fn read_into(&self, objects: &Objects, entry_schema: SchemaRef, known: &mut KnownRows) -> Result<()> {
        let mut entries = ParquetReader::open(objects, &self.key, self.bytes).await?.read(entry_schema, Match::ByName);
        while let Some(entries) = entries.try_next().await? {
            known.add(entries)?;
        }
        Ok(())
    }
}
