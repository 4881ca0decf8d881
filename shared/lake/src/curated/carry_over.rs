//! Keeps the old version of a row that goes to the quarantine, where its batch removes rows wholesale: those of the
//! table, of a partition, or of a file.

use arrow_array::{BooleanArray, RecordBatch, UInt32Array};
use arrow_select::concat::concat_batches;
use arrow_select::filter::filter_record_batch;
use arrow_select::take::take_record_batch;
use futures::TryStreamExt;
use iceberg::spec::SnapshotRef;
use tidemark_core::Result;
use tidemark_core::batch::BatchOp;
use tidemark_core::ingest::PROVENANCE;

use super::attempt::Attempt;
use super::changes::Changes;
use super::locate::{Held, Located, is_merged_by_key};
use super::write_schema::WriteSchema;
use super::writer::DataWriter;
use super::{files, scan};
use crate::hash::{ByHash, Round, hash_columns};
use crate::{raw, schema};

const KEYS_IN_A_ROUND: u64 = 500_000;

pub struct CarryOver<'a> {
    pub changes: &'a Changes<'a>,
    pub held: &'a Held<'a>,
    pub located: &'a Located,
    pub replaced: Option<&'a (&'a SnapshotRef, WriteSchema)>,
}

/// The keys of which the batch has nothing but rejected rows.
struct Rejected {
    /// Each one's row in `provenance`.
    keys: ByHash<u32>,
    /// An old row takes the rejected one's, so that it goes when that version of the file does.
    provenance: Option<RecordBatch>,
}

impl CarryOver<'_> {
    /// Writes those old versions again, and returns how many of them were among the located rows.
    pub async fn write(&self, writer: &mut DataWriter<'_>, attempt: &mut Attempt) -> Result<u64> {
        let Changes { objects, batch, rejected, .. } = self.changes;
        let removes_only_keys =
            is_merged_by_key(batch) && self.replaced.is_none() && !matches!(batch.op, BatchOp::OverwritePartitions(_));
        if rejected.is_empty() || batch.key.is_empty() || removes_only_keys {
            return Ok(0);
        }
        let mut carried = 0;
        for round in Round::all(rejected.len(), KEYS_IN_A_ROUND) {
            let rejected = self.rejected_keys(round).await?;
            if let Some((snapshot, before)) = self.replaced {
                let files = files::of_snapshot(objects, Some(snapshot)).await?.data;
                let mut all = scan::rows(objects, files, schema::arrow(&before.inner, None));
                while let Some(rows) = all.try_next().await? {
                    writer.write(&rejected.old_versions(&rows, &batch.key)?, attempt).await?;
                }
            }
            let schema = schema::arrow(&self.held.layout.inner, None);
            for live in self.held.files {
                let Some(removed) = self.located.removed.get(live.path()) else { continue };
                let mut all = scan::rows_at(objects, live, &schema, removed).await?;
                while let Some((rows, _)) = all.try_next().await? {
                    let old = rejected.old_versions(&rows, &batch.key)?;
                    carried += old.num_rows() as u64;
                    writer.write(&old, attempt).await?;
                }
            }
        }
        Ok(carried)
    }

    async fn rejected_keys(&self, round: Round) -> Result<Rejected> {
        let changes = self.changes;
        let key = &changes.batch.key;
        let mut keys = ByHash::default();
        let mut provenance = Vec::new();
        let mut count = 0;
        let mut all = changes.raw(|position, _| changes.rejected.contains(position));
        while let Some((rows, _)) = all.try_next().await? {
            let hashes = hash_columns(&rows, key)?;
            for hash in hashes.iter().filter(|hash| round.has(**hash)) {
                keys.insert(*hash, count);
                count += 1;
            }
            let columns: Vec<usize> =
                PROVENANCE.iter().filter_map(|name| rows.schema_ref().index_of(name).ok()).collect();
            if !columns.is_empty() {
                let is_in_round: BooleanArray = hashes.iter().map(|hash| Some(round.has(*hash))).collect();
                provenance.push(filter_record_batch(&rows.project(&columns)?, &is_in_round)?);
            }
        }
        let invalid = changes.invalid();
        let mut all = changes.raw(|position, _| !invalid.contains(position));
        while let Some((rows, _)) = all.try_next().await? {
            for (hash, is_tombstone) in hash_columns(&rows, key)?.iter().zip(raw::deleted(&rows)) {
                // Without a merge, a tombstone names a file and no key.
                if !is_tombstone || is_merged_by_key(changes.batch) {
                    keys.remove(hash);
                }
            }
        }
        let provenance = provenance.first().map(|first| concat_batches(first.schema_ref(), &provenance)).transpose()?;
        Ok(Rejected { keys, provenance })
    }
}

impl Rejected {
    fn old_versions(&self, rows: &RecordBatch, key: &[String]) -> Result<RecordBatch> {
        let places: Vec<Option<u32>> =
            hash_columns(rows, key)?.iter().map(|hash| self.keys.get(hash).copied()).collect();
        let old = filter_record_batch(rows, &places.iter().map(|place| Some(place.is_some())).collect())?;
        let Some(provenance) = &self.provenance else { return Ok(old) };
        let provenance = take_record_batch(provenance, &UInt32Array::from_iter_values(places.into_iter().flatten()))?;
        let columns = old.schema_ref().fields().iter().zip(old.columns());
        let columns =
            columns.map(|(field, own)| (field.name(), provenance.column_by_name(field.name()).unwrap_or(own).clone()));
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}
