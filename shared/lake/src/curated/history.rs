//! Tables that keep their past: `write: history`, and `deletes: flag`.
//!
//! A merge has located every version of each key that the batch replaces or deletes. This decides which of them stay
//! as they are, and which are written again, closed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, TimestampMicrosecondArray};
use arrow_select::filter::filter_record_batch;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use tidemark_core::Result;
use tidemark_core::batch::{Batch, RawFile};
use tidemark_core::definition::Keeps;
use tidemark_core::ingest::PROVENANCE;
use tidemark_core::schema::{Column, ColumnType};
use xxhash_rust::xxh3::xxh3_64;

use super::attempt::Attempt;
use super::change_log::{OPERATION, POSITION};
use super::changes::Changes;
use super::locate::{Held, Located};
use super::scan::{rows_at, visit_file};
use super::writer::DataWriter;
use crate::hash::{ByHash, Hash, Round, hash_columns};
use crate::raw::{self, DELETED};
use crate::schema;

pub const VALID_FROM: &str = "_tm_valid_from";
pub const VALID_TO: &str = "_tm_valid_to";
pub const CURRENT: &str = "_tm_current";
const DELETED_AT: &str = "_tm_deleted_at";

pub fn columns(keeps: Keeps) -> Vec<Column> {
    let time = |name| Column::own(0, name, ColumnType::Timestamptz);
    let flag = |name| Column::own(0, name, ColumnType::Boolean);
    match keeps {
        Keeps::Current => Vec::new(),
        Keeps::Deleted => vec![flag(DELETED), time(DELETED_AT)],
        Keeps::History | Keeps::Versions => vec![time(VALID_FROM), time(VALID_TO), flag(CURRENT)],
        Keeps::Changes => vec![
            Column::own(0, OPERATION, ColumnType::String),
            time(raw::CHANGED_AT),
            Column::own(0, POSITION, ColumnType::Long),
        ],
    }
}

/// The column that is NULL in the rows that the source has now.
pub fn end_column(keeps: Keeps) -> Option<String> {
    match keeps {
        Keeps::Current | Keeps::Changes => None,
        Keeps::Deleted => Some(DELETED_AT.to_owned()),
        Keeps::History | Keeps::Versions => Some(VALID_TO.to_owned()),
    }
}

pub fn is_open(rows: &RecordBatch, keeps: Keeps, row: usize) -> bool {
    end_column(keeps).and_then(|name| rows.column_by_name(&name)).is_none_or(|ends| ends.is_null(row))
}

/// What must stay the same for a reload to go on from the table's past.
pub fn lineage(batch: &Batch) -> String {
    let masks = batch.sync_state.identity().map(|identity| &identity.masks);
    format!("{:016x}", xxh3_64(serde_json::json!([batch.key, masks]).to_string().as_bytes()))
}

/// The values of Tidemark's own columns, for the batch's rows.
pub struct Stamps {
    keeps: Keeps,
    now: i64,
    /// Rows that take the place of an equal version, with its start.
    inherited: HashMap<u64, i64>,
    /// Rows that the same batch goes on to delete.
    closed: RoaringTreemap,
}

impl Stamps {
    pub fn stamp(&self, rows: RecordBatch, positions: &[u64]) -> Result<RecordBatch> {
        if self.keeps == Keeps::Current {
            return Ok(rows);
        }
        let starts = positions.iter().map(|position| Some(*self.inherited.get(position).unwrap_or(&self.now)));
        let rows = with(&rows, [(VALID_FROM, times(starts))])?;
        self.end(&rows, positions.iter().map(|position| self.closed.contains(*position)).collect())
    }

    fn end(&self, rows: &RecordBatch, is_closed: Vec<bool>) -> Result<RecordBatch> {
        let ends = times(is_closed.iter().map(|is_closed| is_closed.then_some(self.now)));
        let flags =
            |value| Arc::new(is_closed.iter().map(|it| Some(*it == value)).collect::<BooleanArray>()) as ArrayRef;
        match self.keeps {
            Keeps::History => with(rows, [(VALID_TO, ends), (CURRENT, flags(false))]),
            _ => with(rows, [(DELETED_AT, ends), (DELETED, flags(true))]),
        }
    }
}

pub fn times(micros: impl Iterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(micros.collect::<TimestampMicrosecondArray>().with_data_type(ColumnType::Timestamptz.arrow(None)))
}

pub fn with<const N: usize>(rows: &RecordBatch, own: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    let all = rows.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(rows.columns().iter().cloned());
    let others: Vec<_> = all.filter(|(name, _)| own.iter().all(|(own, _)| own != name)).collect();
    Ok(RecordBatch::try_from_iter(others.into_iter().chain(own))?)
}

pub struct History<'a> {
    pub changes: &'a Changes<'a>,
    pub held: &'a Held<'a>,
    pub keeps: Keeps,
}

impl History<'_> {
    /// With `replaced_by`, the batch ends a replacement, whose earlier files those are.
    pub async fn settle(
        &self,
        located: &mut Located,
        replaced_by: Option<&[RawFile]>,
        writer: &mut DataWriter<'_>,
        attempt: &mut Attempt,
    ) -> Result<Stamps> {
        let batch = self.changes.batch;
        let keeps = self.keeps;
        let now = batch.committed_at.timestamp_micros();
        let mut stamps = Stamps { keeps, now, inherited: HashMap::new(), closed: RoaringTreemap::new() };
        if keeps == Keeps::Current {
            return Ok(stamps);
        }
        if let Some(earlier) = replaced_by {
            self.remove_absent(earlier, located).await?;
        }
        if keeps == Keeps::Deleted && batch.deletes() > 0 && batch.ordering.is_empty() {
            stamps.closed = self.last_versions_of_deleted().await?;
            located.skipped -= &stamps.closed;
        }
        for round in Round::all(batch.rows(), Round::ROWS).filter(|_| !self.held.files.is_empty()) {
            if !located.removed.is_empty() {
                self.close_versions(round, located, &mut stamps, writer, attempt).await?;
            }
        }
        Ok(stamps)
    }

    /// The columns in which two versions can differ.
    pub fn value_names(&self) -> Vec<String> {
        let outputs = self.changes.transformer.outputs.iter().map(|column| column.name.clone());
        outputs.filter(|name| !PROVENANCE.contains(&name.as_str())).collect()
    }

    async fn close_versions(
        &self,
        round: Round,
        located: &mut Located,
        stamps: &mut Stamps,
        writer: &mut DataWriter<'_>,
        attempt: &mut Attempt,
    ) -> Result<()> {
        let Changes { objects, batch, .. } = self.changes;
        let values = self.value_names();
        let mut arriving = ByHash::<(Hash, u64)>::default();
        let mut all = self.changes.transformed(&located.skipped);
        while let Some((rows, positions)) = all.try_next().await? {
            let versions = hash_columns(&rows, &values)?.into_iter().zip(positions);
            arriving.extend(hash_columns(&rows, &batch.key)?.into_iter().zip(versions).filter(|it| round.has(it.0)));
        }

        let schema = self.held.layout.whole_schema()?;
        for live in self.held.files {
            let Some(removed) = located.removed.get_mut(live.path()) else { continue };
            let mut all = rows_at(objects, live, &schema, removed).await?;
            while let Some((rows, positions)) = all.try_next().await? {
                let keys = hash_columns(&rows, &batch.key)?;
                let hashes = hash_columns(&rows, &values)?;
                let mut is_closing = vec![false; keys.len()];
                for row in (0..keys.len()).filter(|row| round.has(keys[*row])) {
                    match (self.keeps, arriving.get(&keys[row]), is_open(&rows, self.keeps, row)) {
                        (Keeps::Deleted, Some(_), _) => {}
                        (_, _, false) => _ = removed.remove(positions[row]),
                        (_, Some((hash, position)), _) if *hash == hashes[row] && batch.ordering.is_empty() => {
                            removed.remove(positions[row]);
                            located.skipped.insert(*position);
                        }
                        // The version stays, and must rank as the later row does.
                        (_, Some((hash, position)), _) if *hash == hashes[row] => {
                            let starts = rows.column(schema.index_of(VALID_FROM)?);
                            stamps
                                .inherited
                                .insert(*position, starts.as_primitive::<TimestampMicrosecondType>().value(row));
                        }
                        _ => is_closing[row] = true,
                    }
                }
                let closing = filter_record_batch(&rows, &BooleanArray::from(is_closing))?;
                writer.write(&stamps.end(&closing, vec![true; closing.num_rows()])?, attempt).await?;
            }
        }
        Ok(())
    }

    /// For each key that the batch writes and then deletes, the last row that it writes.
    async fn last_versions_of_deleted(&self) -> Result<RoaringTreemap> {
        let changes = self.changes;
        let mut found = RoaringTreemap::new();
        for round in Round::all(changes.batch.rows(), Round::ROWS) {
            let mut last: ByHash<(u64, bool)> = ByHash::default();
            let left_out = changes.invalid() | &changes.filtered;
            let mut all = changes.raw(|position, _| !left_out.contains(position));
            while let Some((rows, positions)) = all.try_next().await? {
                let keys = hash_columns(&rows, &changes.batch.key)?.into_iter().zip(positions).zip(raw::deleted(&rows));
                for ((key, position), is_tombstone) in keys.filter(|((key, _), _)| round.has(*key)) {
                    match last.get_mut(&key) {
                        Some((_, is_deleted)) if is_tombstone => *is_deleted = true,
                        _ if is_tombstone => {}
                        _ => _ = last.insert(key, (position, false)),
                    }
                }
            }
            found.extend(last.into_values().filter(|(_, is_deleted)| *is_deleted).map(|(position, _)| position));
        }
        Ok(found)
    }

    /// A replacement deletes the keys that it does not have.
    pub async fn remove_absent(&self, earlier: &[RawFile], located: &mut Located) -> Result<()> {
        let Changes { objects, batch, .. } = self.changes;
        // Even the keys that come again have been deleted by a TRUNCATE.
        let is_emptied = self.keeps.has_every_change() && batch.truncated_at.is_some();
        let files = if is_emptied { Vec::new() } else { [earlier, &batch.files].concat() };
        let names: Vec<String> = batch.key.iter().cloned().chain(end_column(self.keeps)).collect();
        let wanted = schema::arrow(&self.held.layout.inner, Some(&names));
        for round in Round::all(files.iter().map(|file| file.rows).sum(), Round::ROWS * 2) {
            let fields = wanted.fields().iter().take(batch.key.len()).map(|field| field.as_ref().clone());
            let mut present = HashSet::new();
            let mut all = raw::read(objects, &files, fields);
            while let Some(rows) = all.try_next().await? {
                present.extend(hash_columns(&rows, &batch.key)?.into_iter().filter(|key| round.has(*key)));
            }
            for live in self.held.files {
                visit_file(objects, live, &wanted, None, |rows, first| {
                    for ((row, key), position) in hash_columns(rows, &batch.key)?.into_iter().enumerate().zip(first..) {
                        let is_absent = round.has(key) && !present.contains(&key) && !live.deleted.contains(position);
                        if is_absent && is_open(rows, self.keeps, row) {
                            located.remove(live.path(), position);
                        }
                    }
                    Ok(())
                })
                .await?;
            }
        }
        Ok(())
    }
}
