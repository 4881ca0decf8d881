//! The overlap window: rows that may have been delivered before, read against the row-hash index one part at a time.

use std::collections::HashSet;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::filter_record_batch;
use futures::TryStreamExt;
use tidemark_core::bookmark::Position;
use tidemark_core::ports::Read;
use tidemark_core::query::Predicate;
use tidemark_core::schema::TableSchema;
use tidemark_core::state::{Stage, SyncIdentity};
use tidemark_core::{Error, Result};
use tidemark_lake::hash::{Hash, hash_columns};
use tidemark_lake::hash_index::{HashIndex, Part};
use tidemark_lake::known::{KnownRows, Met, describe_key, entries, entry_schema, identities, stored_hashes};
use tidemark_lake::raw::RawWriter;

use super::reader::QueryReader;
use super::snapshot::{Counts, Snapshot};
use crate::run::draft::Draft;

/// Returns whether the stage, and with it the sync, is complete.
pub async fn read(reader: &mut QueryReader<'_>, draft: &mut Draft) -> Result<bool> {
    let Snapshot { schema, identity, .. } = &*reader.snapshot;
    reader.resume.is_redelivery |= needs_redelivery(&reader.hash_index, schema, identity);
    let mut arrived = HashSet::new();
    while let Stage::Overlap { past_candidate, parts_done } = reader.resume.stage {
        if reader.is_batch_full(draft) {
            break;
        }
        let old = next_parts(reader, parts_done);
        let since = if past_candidate {
            reader.resume.candidate_watermark()
        } else {
            reader.state.bookmark.low_watermark.as_ref()
        };
        let mut range = Range::load(reader, reader.snapshot.cursor.open(since), old, arrived).await?;
        let is_finished = range.read(reader, draft).await?;
        reader.resume.stage = Stage::Overlap { past_candidate, parts_done: parts_done + range.parts.len() };
        if !is_finished {
            range.keep_the_rest(reader, draft).await?;
        }
        reader.hash_index.parts.splice(parts_done..parts_done + range.old.len(), range.parts);
        arrived = range.arrived;
        if !is_finished || range.end.is_none() {
            return Ok(is_finished);
        }
    }
    Ok(false)
}

/// Whether a table that appends must match the rows with those that it has, because their hashes no longer tell.
pub fn needs_redelivery(index: &HashIndex, schema: &TableSchema, identity: &SyncIdentity) -> bool {
    identity.row_match.appends() && index.parts.iter().any(|part| !hashes_hold(part, schema, identity))
}

fn split_rows(reader: &QueryReader) -> u64 {
    (reader.resume.split_rows.min(reader.context.limits.split_rows) * part_factor(reader)).min(reader.table.batch_rows)
}

fn part_factor(reader: &QueryReader) -> u64 {
    if reader.snapshot.key.is_empty() { reader.context.limits.keyless_part_factor } else { 1 }
}

/// The next part, with as many after it as fill no more than half a part. Parts that have shrunk are thus joined.
fn next_parts(reader: &QueryReader, parts_done: usize) -> Vec<Part> {
    let mut taken = Vec::<Part>::new();
    let mut rows = 0;
    for part in reader.hash_index.parts.iter().skip(parts_done) {
        rows += part.rows;
        if taken.first().is_some_and(|first| rows > split_rows(reader) / 2 || first.columns != part.columns) {
            break;
        }
        taken.push(part.clone());
    }
    taken
}

/// An added column must not make an `append` table take its window again, so the old columns are compared.
/// A merged table gains by taking it: those rows get the new column's values.
fn hashes_hold(part: &Part, schema: &TableSchema, identity: &SyncIdentity) -> bool {
    let columns = schema.names();
    let has_them_all = !part.columns.is_empty() && part.columns.iter().all(|name| columns.contains(name));
    part.columns == columns || (identity.row_match.appends() && has_them_all)
}

/// The rows that some old parts cover, or those past the last part.
struct Range {
    window: Predicate,
    end: Option<Position>,
    old: Vec<Part>,
    /// The columns that the old parts hashed, unless their hashes are void.
    old_columns: Option<Vec<String>>,
    /// Keys are kept only where they are needed to name deleted rows.
    key: Vec<String>,
    known: KnownRows,
    /// Keys that this run has found new in an old part's range. If the source's order changes, as it can with an
    /// upgrade of its collations, such a key is missed in another range without having been deleted.
    arrived: HashSet<Hash>,
    /// Whether it has proved to be more than one split. Until then it is read without being sized first.
    is_large: bool,
    splits_read: usize,
    /// What takes the old parts' place.
    parts: Vec<Part>,
}

struct Split {
    /// None if the split runs to the end of the range.
    end: Option<Position>,
    writer: RawWriter,
    counts: Counts,
    /// The entries of the rows that stay open.
    entries: Vec<RecordBatch>,
    has_changes: bool,
    /// Whether it was to be all of the range, and that has more rows than a split may.
    is_cut_off: bool,
}

impl Range {
    async fn load(reader: &QueryReader<'_>, window: Predicate, old: Vec<Part>, arrived: HashSet<Hash>) -> Result<Self> {
        let snapshot = &reader.snapshot;
        let key = if snapshot.mode.capabilities().diffs_deletes { snapshot.key.clone() } else { Vec::new() };
        let mut known = KnownRows::new(&key);
        for old in &old {
            old.read_into(&reader.context.objects, entry_schema(&snapshot.schema.arrow(), &key)?, &mut known).await?;
        }
        let old_columns = old
            .first()
            .filter(|old| hashes_hold(old, &snapshot.schema, &snapshot.identity))
            .map(|old| old.columns.clone());
        let end = old.last().and_then(|old| old.until.clone());
        // A run that stopped past the last part has seen that range go on, and may have much of it left.
        let goes_on = reader.resume.resume_at.is_some() && !reader.has_advanced;
        let table_rows = snapshot.source.description().traits.estimated_rows.unwrap_or(0);
        let is_large_table = window == Predicate::TRUE && table_rows > split_rows(reader);
        let is_large = old.is_empty() && (goes_on || is_large_table);
        Ok(Self { window, end, old, old_columns, key, known, arrived, is_large, splits_read: 0, parts: Vec::new() })
    }

    /// Returns whether the range was read to its end.
    async fn read(&mut self, reader: &mut QueryReader<'_>, draft: &mut Draft) -> Result<bool> {
        while !reader.is_batch_full(draft) {
            let size = split_rows(reader);
            let started = tokio::time::Instant::now();
            let saved = self.known.save();
            let unscaled_size = size.div_ceil(part_factor(reader));
            let writer = draft.writer(&reader.snapshot.schema);
            let Some(mut split) = reader.step(self.read_split(reader, size, writer)).await? else {
                self.known.restore(saved);
                return reader.shrink_splits(unscaled_size).map(|()| false);
            };
            // Only the larger splits of a table with no key are read again for the sake of the batch's size.
            let batches = split.writer.uploaded() / reader.context.limits.batch_bytes;
            let is_too_wide = batches > 0 && part_factor(reader) > 1 && unscaled_size > 1;
            if is_too_wide {
                reader.resume.split_rows = (unscaled_size / (batches + 1)).max(1);
            }
            if is_too_wide || split.is_cut_off {
                self.known.restore(saved);
                self.is_large = true;
                continue;
            }
            let is_last = split.end.is_none();
            if is_last && let Some(gone) = self.known.unmet()? {
                split.has_changes = true;
                if reader.snapshot.mode.capabilities().diffs_deletes {
                    reader.resume.rows_deleted += self.write_tombstones(&reader.snapshot, gone, &mut split).await?;
                }
            }
            draft.add(split.writer).await?;
            split.counts.add_to(reader.run);

            let until = split.end.or(self.end.clone());
            let columns = reader.snapshot.schema.names();
            let is_untouched = is_last && self.splits_read == 0 && !split.has_changes;
            match &self.old[..] {
                [old] if is_untouched && old.columns == columns => self.parts.push(old.clone()),
                _ => self.write_part(reader, draft, until.clone(), columns, &split.entries).await?,
            }
            reader.advance(until, unscaled_size, started.elapsed());
            self.splits_read += 1;
            if is_last {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For the known rows that the source no longer has. Returns how many are deleted.
    async fn write_tombstones(&self, snapshot: &Snapshot, mut gone: RecordBatch, split: &mut Split) -> Result<u64> {
        // The rows of a member that cannot be read stay known.
        if let Some(readable) = snapshot.without_failed_members() {
            let is_read = Snapshot::of_members(&gone, &readable)?;
            split.entries.push(filter_record_batch(&gone, &BooleanArray::new(!is_read.values(), None))?);
            gone = filter_record_batch(&gone, &is_read)?;
        }
        let keys = identities(&gone, &self.key, &stored_hashes(&gone)?)?;
        let is_gone: Vec<bool> = keys.iter().map(|key| !self.arrived.contains(key)).collect();
        let gone = filter_record_batch(&gone, &BooleanArray::from(is_gone))?;
        split.writer.write(&gone, BooleanBuffer::new_set(gone.num_rows())).await?;
        Ok(gone.num_rows() as u64)
    }

    /// For a run that stops inside the range: the known rows that it has not met are left for the next.
    async fn keep_the_rest(&mut self, reader: &QueryReader<'_>, draft: &mut Draft) -> Result<()> {
        match self.old.last().cloned() {
            Some(_) if self.splits_read == 0 => self.parts = self.old.clone(),
            Some(old) => self.write_part(reader, draft, old.until, old.columns, self.known.unmet()?.as_slice()).await?,
            None => {}
        }
        Ok(())
    }

    async fn write_part(
        &mut self,
        reader: &QueryReader<'_>,
        draft: &mut Draft,
        until: Option<Position>,
        columns: Vec<String>,
        entries: &[RecordBatch],
    ) -> Result<()> {
        if entries.iter().all(|entries| entries.num_rows() == 0) {
            return Ok(());
        }
        if let Some(part) =
            Part::write(draft.leased_objects().await?, &reader.table.id, until, columns, entries).await?
        {
            if part.hashes.is_none() {
                draft.note(&part.key);
            }
            self.parts.push(part);
        }
        Ok(())
    }

    async fn read_split(&mut self, reader: &QueryReader<'_>, size: u64, writer: RawWriter) -> Result<Split> {
        let snapshot = &reader.snapshot;
        let order = reader.snapshot.total_order();
        let start = reader.resume.resume_at.as_ref();
        let in_range = self.window.clone().and(order.between(None, self.end.as_ref()));
        // A range that has outgrown one part is cut into half-full ones, which have room to grow.
        let end = match self.is_large {
            true => snapshot.split_end(&order, in_range, start, size.div_ceil(2)).await?,
            false => None,
        };
        let rows = self.window.clone().and(order.between(start, end.as_ref().or(self.end.as_ref())));
        let stays_open = reader.resume.candidate_watermark().map(|candidate| snapshot.cursor.open(Some(candidate)));

        let mut split = Split {
            end,
            writer,
            counts: Counts::default(),
            entries: Vec::new(),
            has_changes: false,
            is_cut_off: false,
        };
        let columns = snapshot.schema.names();
        let mut keys_met = HashSet::new();
        let limit = (!self.is_large).then_some(size + 1);
        let mut rows_given = 0;
        let mut chunks = snapshot.read(&Read { limit, ..snapshot.all_columns(rows, stays_open) }).await?;
        while let Some(chunk) = chunks.try_next().await? {
            rows_given += chunk.rows.num_rows() as u64 + chunk.rows_withheld;
            split.counts.add(&chunk);
            let hashes = hash_columns(&chunk.rows, &columns)?;
            let old_hashes = match &self.old_columns {
                Some(old_columns) if *old_columns != columns => &hash_columns(&chunk.rows, old_columns)?,
                _ => &hashes,
            };
            let identities = identities(&chunk.rows, &self.key, old_hashes)?;
            let may_repeat = !self.key.is_empty() && !snapshot.unique_keys;
            let repeated =
                if may_repeat { identities.iter().position(|identity| !keys_met.insert(*identity)) } else { None };
            if let Some(row) = repeated {
                return Err(Error::stopped("two rows have the same key")
                    .private_detail(describe_key(&chunk.rows, &self.key, row))
                    .remedy("Name a `key` that is unique, or none."));
            }
            let is_changed = BooleanBuffer::collect_bool(hashes.len(), |row| {
                let met = self.known.meet(identities[row], old_hashes[row]);
                let has_room = (self.arrived.len() as u64) < reader.context.limits.compared_rows;
                if met == Met::New && !self.key.is_empty() && self.end.is_some() && has_room {
                    self.arrived.insert(identities[row]);
                }
                met != Met::Unchanged || self.old_columns.is_none()
            });
            let changed = filter_record_batch(&chunk.rows, &BooleanArray::new(is_changed, None))?;
            split.writer.write(&changed, snapshot.deleted(&changed)).await?;

            let mut open = entries(&chunk.rows, &self.key, &hashes)?;
            if let Some(stays_open) = &chunk.flags {
                open = filter_record_batch(&open, stays_open)?;
            }
            split.has_changes |= changed.num_rows() > 0 || open.num_rows() < hashes.len();
            split.entries.push(open);
        }
        split.is_cut_off = limit.is_some_and(|limit| rows_given >= limit);
        Ok(split)
    }
}
