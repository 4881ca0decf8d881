//! Compares rows with ones that are known, by their hashes.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{Field, Schema, SchemaRef};
use arrow_select::interleave::interleave_record_batch;
use hashbrown::HashTable;
use tidemark_core::Result;

use crate::hash::{Hash, fold, hash_columns};
use crate::raw::{ROW_HASH, row_hash_field};

/// The schema of entries. An entry stands for a row: its key, if keys are kept, and its hash. It is also
/// that row's tombstone.
pub fn entry_schema(rows: &Schema, key: &[String]) -> Result<SchemaRef> {
    let mut fields = key.iter().map(|name| rows.field_with_name(name).cloned()).collect::<Result<Vec<Field>, _>>()?;
    fields.push(row_hash_field());
    Ok(Arc::new(Schema::new(fields)))
}

pub fn entries(rows: &RecordBatch, key: &[String], hashes: &[Hash]) -> Result<RecordBatch> {
    let mut columns: Vec<ArrayRef> = key.iter().filter_map(|name| rows.column_by_name(name).cloned()).collect();
    columns.push(Arc::new(BinaryArray::from_iter_values(hashes.iter().map(|hash| hash.to_be_bytes()))));
    Ok(RecordBatch::try_new(entry_schema(rows.schema_ref(), key)?, columns)?)
}

/// The hashes that entries or tombstones carry. A row with none gets 0, which matches nothing.
pub fn stored_hashes(entries: &RecordBatch) -> Result<Vec<Hash>> {
    let hashes = entries.column(entries.schema_ref().index_of(ROW_HASH)?).as_binary::<i32>();
    Ok(hashes
        .iter()
        .map(|bytes| bytes.and_then(|bytes| bytes.try_into().ok()).map_or(0, Hash::from_be_bytes))
        .collect())
}

/// What tells rows apart: the hash of their key, or with no key, of the whole row.
pub fn identities(rows: &RecordBatch, key: &[String], row_hashes: &[Hash]) -> Result<Vec<Hash>> {
    if key.is_empty() { Ok(row_hashes.to_vec()) } else { hash_columns(rows, key) }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Met {
    Unchanged,
    Changed,
    New,
}

/// A distinct known row has a slot: a place in each of the lists. Where entries are only hashes, it takes about 35 bytes.
pub struct KnownRows {
    key: Vec<String>,
    slots: HashTable<u32>,
    identities: Vec<Hash>,
    unmet: Unmet,
    /// These three stay empty where entries are only hashes. A place is a batch of `entries`, and a row of it.
    entries: Vec<RecordBatch>,
    places: Vec<(u32, u32)>,
    row_hashes: Vec<Hash>,
}

/// For each distinct known row, how many copies have not been met.
#[derive(Clone, Default)]
pub struct Unmet(Vec<u32>);

impl KnownRows {
    pub fn new(key: &[String]) -> Self {
        let (slots, identities, unmet, entries, places, row_hashes) = Default::default();
        Self { key: key.to_vec(), slots, identities, unmet, entries, places, row_hashes }
    }

    pub fn add(&mut self, entries: RecordBatch) -> Result<()> {
        let row_hashes = stored_hashes(&entries)?;
        let has_keys = entries.num_columns() > 1;
        for (row, identity) in identities(&entries, &self.key, &row_hashes)?.into_iter().enumerate() {
            if let Some(slot) = self.slot_of(identity) {
                self.unmet.0[slot] += 1;
                continue;
            }
            let slot = self.identities.len() as u32;
            self.slots.insert_unique(fold(identity), slot, |slot| fold(self.identities[*slot as usize]));
            self.identities.push(identity);
            self.unmet.0.push(1);
            if has_keys {
                self.places.push((self.entries.len() as u32, row as u32));
                self.row_hashes.push(row_hashes[row]);
            }
        }
        self.entries.extend(has_keys.then_some(entries));
        Ok(())
    }

    fn slot_of(&self, identity: Hash) -> Option<usize> {
        self.slots.find(fold(identity), |slot| self.identities[*slot as usize] == identity).map(|slot| *slot as usize)
    }

    /// Without a key, equal rows are counted: the copy after the last known one is new.
    /// With one, a key that is known twice counts as changed, since writing the row once replaces both.
    pub fn meet(&mut self, identity: Hash, row_hash: Hash) -> Met {
        let Some(slot) = self.slot_of(identity).filter(|slot| self.unmet.0[*slot] > 0) else { return Met::New };
        let copies = &mut self.unmet.0[slot];
        if self.key.is_empty() {
            *copies -= 1;
            return Met::Unchanged;
        }
        if std::mem::take(copies) == 1 && self.row_hashes[slot] == row_hash { Met::Unchanged } else { Met::Changed }
    }

    pub fn save(&self) -> Unmet {
        self.unmet.clone()
    }

    pub fn restore(&mut self, saved: Unmet) {
        self.unmet = saved;
    }

    /// The entries of the rows that have not been met.
    pub fn unmet(&self) -> Result<Option<RecordBatch>> {
        let copies = |(slot, copies): (usize, &u32)| std::iter::repeat_n(slot, *copies as usize);
        let slots: Vec<usize> = self.unmet.0.iter().enumerate().flat_map(copies).collect();
        if slots.is_empty() {
            return Ok(None);
        }
        if self.entries.is_empty() {
            let hashes = BinaryArray::from_iter_values(slots.iter().map(|slot| self.identities[*slot].to_be_bytes()));
            return Ok(Some(RecordBatch::try_new(entry_schema(&Schema::empty(), &[])?, vec![Arc::new(hashes)])?));
        }
        let places = slots.iter().map(|slot| self.places[*slot]).map(|(batch, row)| (batch as usize, row as usize));
        Ok(Some(interleave_record_batch(&self.entries.iter().collect::<Vec<_>>(), &places.collect::<Vec<_>>())?))
    }
}

/// A row's key for a person to read, such as `id = 7`.
pub fn describe_key(rows: &RecordBatch, key: &[String], row: usize) -> String {
    let options = FormatOptions::default().with_null("NULL");
    let part = |name: &String| {
        let values = ArrayFormatter::try_new(rows.column_by_name(name)?, &options).ok()?;
        Some(format!("{name} = {}", values.value(row)))
    };
    key.iter().filter_map(part).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use arrow_array::Int64Array;

    use super::*;

    fn ids(ids: &[i64]) -> RecordBatch {
        RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef)]).unwrap()
    }

    fn known(key: &[String], rows: &[i64], hashes: &[Hash]) -> KnownRows {
        let mut known = KnownRows::new(key);
        known.add(entries(&ids(rows), key, hashes).unwrap()).unwrap();
        known
    }

    #[test]
    fn equal_rows_without_a_key_are_counted() {
        let mut known = known(&[], &[1, 1, 2], &[7, 7, 8]);
        assert_eq!([7, 7, 7].map(|hash| known.meet(hash, hash)), [Met::Unchanged, Met::Unchanged, Met::New]);
        assert_eq!(stored_hashes(&known.unmet().unwrap().unwrap()).unwrap(), [8]);
    }

    #[test]
    fn a_key_is_unchanged_only_if_it_is_known_once_and_with_that_hash() {
        let key = ["id".to_owned()];
        let mut known = known(&key, &[1, 2, 3, 3, 4], &[10, 20, 30, 30, 40]);
        let identities = hash_columns(&ids(&[1, 2, 3, 5]), &key).unwrap();
        let found: Vec<Met> = identities.iter().zip([10, 21, 30, 50]).map(|(id, hash)| known.meet(*id, hash)).collect();
        assert_eq!(found, [Met::Unchanged, Met::Changed, Met::Changed, Met::New]);
        let deleted = known.unmet().unwrap().unwrap();
        assert_eq!(deleted.num_rows(), 1);
        assert_eq!(describe_key(&deleted, &key, 0), "id = 4");
    }

    #[test]
    fn a_read_that_is_given_up_leaves_its_rows_to_be_met_again() {
        let mut known = known(&[], &[1], &[7]);
        let saved = known.save();
        assert_eq!(known.meet(7, 7), Met::Unchanged);
        assert!(known.unmet().unwrap().is_none());
        known.restore(saved);
        assert_eq!(known.meet(7, 7), Met::Unchanged);
    }
}
