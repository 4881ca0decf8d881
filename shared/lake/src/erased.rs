//! The keys that have been erased from a table, as hashes. No run loads them again.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch, StringArray};
use arrow_select::filter::filter_record_batch;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tidemark_core::batch::RawFile;
use tidemark_core::{Error, Result, TableId, layout, stored};

use crate::Objects;
use crate::hash::{Hash, hash_text};
use crate::parquet_file::{Match, ParquetReader, ParquetWriter};
use crate::raw::DELETED;

#[derive(Default)]
pub struct Erased {
    /// The key's columns, by their raw names.
    pub key: Vec<String>,
    hashes: BTreeSet<Hash>,
}

#[derive(Serialize, Deserialize)]
pub struct ErasedList {
    key: Vec<String>,
    hashes: Vec<String>,
}

impl Erased {
    pub async fn load(objects: &Objects, table: &TableId) -> Result<Self> {
        let key = layout::erased(table);
        let remedy = "Restore it, or delete it and erase its keys again.";
        let Some(bytes) = objects.get(&key).await? else { return Ok(Self::default()) };
        let document: ErasedList = stored::decode(&bytes, &key, remedy)?;
        let hashes = document.hashes.iter().map(|hash| Hash::from_str_radix(hash, 16)).collect::<Result<_, _>>();
        let hashes = hashes.map_err(|_| Error::stopped(format!("{key} is unreadable")).remedy(remedy))?;
        Ok(Self { key: document.key, hashes })
    }

    pub async fn save(&self, objects: &Objects, table: &TableId) -> Result<()> {
        let hashes = self.hashes.iter().map(|hash| format!("{hash:032x}")).collect();
        objects.put(&layout::erased(table), stored::encode(&ErasedList { key: self.key.clone(), hashes })?.into()).await
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    /// `keys` has the key's columns and no others.
    pub fn add(&mut self, keys: &RecordBatch) -> Result<()> {
        let names: Vec<String> = keys.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
        if !self.is_empty() && self.key != names {
            return Err(Error::stopped(format!(
                "keys were erased by {}, and the key is now another",
                self.key.join(", ")
            ))
            .remedy("Change it back."));
        }
        self.hashes.extend(hash_text(keys, &names)?);
        self.key = names;
        Ok(())
    }

    /// Which rows are erased. `key` is what the rows call the key's columns.
    pub fn among(&self, rows: &RecordBatch, key: &[String]) -> Result<BooleanArray> {
        if self.is_empty() || key.iter().any(|name| rows.column_by_name(name).is_none()) {
            return Ok(vec![false; rows.num_rows()].into());
        }
        Ok(hash_text(rows, key)?.iter().map(|hash| self.hashes.contains(hash)).collect::<Vec<_>>().into())
    }

    /// Takes one key, as its source prints it.
    pub fn has(&self, values: &[&str]) -> Result<bool> {
        let column = |(name, value): (&String, &&str)| (name.clone(), Arc::new(StringArray::from(vec![*value])) as _);
        Ok(self.among(&RecordBatch::try_from_iter(self.key.iter().zip(values).map(column))?, &self.key)?.value(0))
    }

    pub fn others(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        Ok(BooleanArray::new(!self.among(rows, &self.key)?.values(), None))
    }

    pub async fn is_in(&self, objects: &Objects, key: &str, bytes: u64) -> Result<bool> {
        let reader = ParquetReader::open(objects, key, bytes).await?;
        let places: Vec<usize> = self.key.iter().filter_map(|name| reader.schema().index_of(name).ok()).collect();
        let wanted = Arc::new(reader.schema().project(&places)?);
        let mut all = reader.read(wanted, Match::ByName);
        while let Some(rows) = all.try_next().await? {
            if self.among(&rows, &self.key)?.true_count() > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Copies a file of any columns without the erased rows. If none is left, nothing is written.
    pub async fn copy_without(&self, objects: &Objects, file: &RawFile, to: String) -> Result<Option<RawFile>> {
        let reader = ParquetReader::open(objects, &file.key, file.bytes).await?;
        let schema = reader.schema().clone();
        let mut deletes = 0;
        let mut copy = ParquetWriter::create(objects, to, schema.clone()).await?;
        let mut all = reader.read(schema, Match::ByName);
        let mut is_empty = true;
        while let Some(rows) = all.try_next().await? {
            let rows = filter_record_batch(&rows, &self.others(&rows)?)?;
            deletes += rows.column_by_name(DELETED).map_or(0, |deleted| deleted.as_boolean().true_count() as u64);
            is_empty &= rows.num_rows() == 0;
            copy.write(&rows).await?;
        }
        if is_empty {
            return Ok(None);
        }
        Ok(Some(copy.finish().await?.into_raw_file(deletes)))
    }
}
