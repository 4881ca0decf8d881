//! Tables that keep every change: `write: changes`, and `write: history` with `valid_from: source`.
//!
//! A merge has located the table's rows of each key that the batch touches. This follows each key from there through the
//! batch's rows, in their order.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow_select::filter::filter_record_batch;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use tidemark_core::Result;
use tidemark_core::batch::RawFile;

use super::attempt::Attempt;
use super::change_log::{self, DELETE, INSERT, OPERATION, POSITION, UPDATE};
use super::history::{CURRENT, History, VALID_FROM, VALID_TO, times, with};
use super::locate::Located;
use super::scan::rows_at;
use super::writer::DataWriter;
use crate::hash::{ByHash, Hash, Round, hash_columns};
use crate::raw::{self, CHANGED_AT, TRANSACTION};

/// The values of Tidemark's own columns, for the batch's rows.
pub struct Timeline {
    is_change_log: bool,
    batch: u64,
    /// The time of a change that came from no log.
    read_at: i64,
    updates: RoaringTreemap,
    starts: Times,
    ends: Times,
    /// How many deletes have been written that the batch only implies.
    implied: u64,
}

/// By position in the batch. It takes memory only up to the last that is set.
#[derive(Default)]
struct Times(Vec<Option<std::num::NonZeroI64>>);

impl Times {
    fn set(&mut self, position: u64, time: i64) {
        let position = position as usize;
        self.0.resize(self.0.len().max(position + 1), None);
        self.0[position] = time.max(1).try_into().ok();
    }

    fn get(&self, position: u64) -> Option<i64> {
        self.0.get(position as usize).copied().flatten().map(i64::from)
    }
}

/// What is known of a key so far.
#[derive(Default)]
struct Latest {
    /// A hash of its values. None while there is no such row.
    values: Option<Hash>,
    /// No later version may start before this.
    since: i64,
    /// Ranks the table's rows of the key.
    rank: i64,
    /// Its position in the batch, once that has given it a version.
    row: Option<u64>,
    is_in_batch: bool,
    /// When the table's own version ended, and whether that was with no row of the batch to say so.
    held_until: Option<(i64, bool)>,
}

/// One row of the batch.
struct Change {
    key: Hash,
    position: u64,
    /// None for a delete.
    values: Option<Hash>,
    /// Its time and its transaction, if it came from a log.
    commit: Option<(i64, i64)>,
}

impl Timeline {
    /// With `replaced_by`, the batch ends a replacement, whose earlier files those are.
    pub async fn settle(
        history: &History<'_>,
        located: &mut Located,
        replaced_by: Option<&[RawFile]>,
        writer: &mut DataWriter<'_>,
        attempt: &mut Attempt,
    ) -> Result<Self> {
        let batch = history.changes.batch;
        let mut timeline = Self {
            is_change_log: history.keeps.is_change_log(),
            batch: batch.sequence,
            read_at: batch.read_at.unwrap_or(batch.committed_at).timestamp_micros(),
            updates: RoaringTreemap::new(),
            starts: Times::default(),
            ends: Times::default(),
            implied: 0,
        };
        if let Some(earlier) = replaced_by {
            history.remove_absent(earlier, located).await?;
        }
        let held = std::mem::take(located);
        located.skipped = history.changes.ignored.clone();
        let held_rows: u64 = held.removed.values().map(RoaringTreemap::len).sum();
        for round in Round::all(batch.rows() + held_rows, Round::ROWS) {
            let mut keys = timeline.read_held(history, &held, round).await?;
            if let Some(time) = batch.truncated_at {
                keys.values_mut().for_each(|latest| timeline.end(latest, time.timestamp_micros(), true));
            }
            if !timeline.is_change_log {
                located.skipped |= never_committed(history, round).await?;
            }
            timeline.follow_batch(history, round, &mut keys, &mut located.skipped, writer, attempt).await?;
            let read_at = timeline.read_at;
            keys.values_mut()
                .filter(|latest| !latest.is_in_batch)
                .for_each(|latest| timeline.end(latest, read_at, true));
            timeline.end_held(history, &held, &keys, located, writer, attempt).await?;
        }
        Ok(timeline)
    }

    async fn read_held(&self, history: &History<'_>, held: &Located, round: Round) -> Result<ByHash<Latest>> {
        let key = &history.changes.batch.key;
        let values = history.value_names();
        let schema = history.held.layout.whole_schema()?;
        let mut keys = ByHash::<Latest>::default();
        for live in history.held.files {
            let Some(positions) = held.removed.get(live.path()) else { continue };
            let mut all = rows_at(history.changes.objects, live, &schema, positions).await?;
            while let Some((rows, _)) = all.try_next().await? {
                let versions = hash_columns(&rows, &values)?.into_iter().zip(self.held_versions(&rows)?);
                for (key, (values, version)) in hash_columns(&rows, key)?.into_iter().zip(versions) {
                    if round.has(key) && keys.get(&key).is_none_or(|latest| latest.rank < version.rank) {
                        let values = version.is_present.then_some(values);
                        keys.insert(
                            key,
                            Latest { values, since: version.since, rank: version.rank, ..Latest::default() },
                        );
                    }
                }
            }
        }
        Ok(keys)
    }

    fn held_versions(&self, rows: &RecordBatch) -> Result<Vec<HeldVersion>> {
        if self.is_change_log {
            let version = |(rank, is_delete): (i64, bool)| HeldVersion { rank, since: 0, is_present: !is_delete };
            return Ok(change_log::changes_in(rows)?.into_iter().map(version).collect());
        }
        let column = |name| {
            rows.schema_ref().index_of(name).map(|place| rows.column(place).as_primitive::<TimestampMicrosecondType>())
        };
        let version = |(start, end): (Option<i64>, Option<i64>)| HeldVersion {
            rank: end.unwrap_or(i64::MAX),
            since: end.or(start).unwrap_or(0),
            is_present: end.is_none(),
        };
        Ok(column(VALID_FROM)?.iter().zip(column(VALID_TO)?).map(version).collect())
    }

    /// Ends a key's version, if it has one.
    fn end(&mut self, latest: &mut Latest, time: i64, is_implied: bool) {
        if latest.values.take().is_none() {
            return;
        }
        latest.since = self.start_after(latest, time);
        match latest.row.take() {
            Some(_) if self.is_change_log => {}
            Some(position) => self.ends.set(position, latest.since),
            None => latest.held_until = Some((latest.since, is_implied)),
        }
    }

    /// A first load can hold changes that the log then repeats, and a version must not end before it starts.
    fn start_after(&self, latest: &Latest, time: i64) -> i64 {
        if self.is_change_log { time } else { time.max(latest.since) }
    }

    /// Adds the rows that change nothing to `skipped`, and writes the deletes of a change log.
    async fn follow_batch(
        &mut self,
        history: &History<'_>,
        round: Round,
        keys: &mut ByHash<Latest>,
        skipped: &mut RoaringTreemap,
        writer: &mut DataWriter<'_>,
        attempt: &mut Attempt,
    ) -> Result<()> {
        let left_out = history.changes.invalid() | &*skipped;
        let mut all = history.changes.raw(|position, _| !left_out.contains(position));
        while let Some((rows, positions)) = all.try_next().await? {
            let mut deletes = vec![None; positions.len()];
            for (row, change) in
                changes_in(history, &rows, &positions)?.into_iter().enumerate().filter(|(_, it)| round.has(it.key))
            {
                let latest = keys.entry(change.key).or_default();
                latest.is_in_batch = true;
                // An update in the log is a change even if it leaves the values as they were.
                let is_logged_update = self.is_change_log && change.commit.is_some() && change.values.is_some();
                if change.values == latest.values && !is_logged_update {
                    skipped.insert(change.position);
                    continue;
                }
                let time = self.start_after(latest, change.commit.map_or(self.read_at, |(time, _)| time));
                match change.values {
                    None => deletes[row] = Some((time, change_log::position_of_row(self.batch, change.position))),
                    Some(_) if time != self.read_at => self.starts.set(change.position, time),
                    Some(_) => {}
                }
                self.updates.extend(latest.values.map(|_| change.position));
                self.end(latest, time, false);
                latest.since = time;
                latest.values = change.values;
                latest.row = change.values.map(|_| change.position);
            }
            if self.is_change_log {
                writer.write(&delete_rows(&rows, &history.changes.batch.key, &deletes)?, attempt).await?;
            }
        }
        Ok(())
    }

    /// In a history, writes the table's versions that have ended again. In a change log, writes the implied deletes.
    async fn end_held(
        &mut self,
        history: &History<'_>,
        held: &Located,
        keys: &ByHash<Latest>,
        located: &mut Located,
        writer: &mut DataWriter<'_>,
        attempt: &mut Attempt,
    ) -> Result<()> {
        let key = &history.changes.batch.key;
        let is_change_log = self.is_change_log;
        let end_of =
            |latest: &Latest| latest.held_until.filter(|(_, is_implied)| *is_implied || !is_change_log).map(|it| it.0);
        if keys.values().all(|latest| end_of(latest).is_none()) {
            return Ok(());
        }
        let schema = history.held.layout.whole_schema()?;
        for live in history.held.files {
            let Some(positions) = held.removed.get(live.path()) else { continue };
            let mut all = rows_at(history.changes.objects, live, &schema, positions).await?;
            while let Some((rows, positions)) = all.try_next().await? {
                let end = |(key, version): (Hash, HeldVersion)| {
                    keys.get(&key).filter(|it| it.rank == version.rank).and_then(end_of)
                };
                let ends: Vec<Option<i64>> =
                    hash_columns(&rows, key)?.into_iter().zip(self.held_versions(&rows)?).map(end).collect();
                let written = if is_change_log {
                    let mut number = |time| {
                        self.implied += 1;
                        (time, change_log::position_of_implied(self.batch, self.implied))
                    };

                    delete_rows(&rows, key, &ends.iter().map(|end| end.map(&mut number)).collect::<Vec<_>>())?
                } else {
                    positions
                        .iter()
                        .zip(&ends)
                        .filter(|(_, end)| end.is_some())
                        .for_each(|(row, _)| located.remove(live.path(), *row));
                    filter_record_batch(
                        &with_ends(&rows, &ends)?,
                        &ends.iter().map(|end| Some(end.is_some())).collect(),
                    )?
                };
                writer.write(&written, attempt).await?;
            }
        }
        Ok(())
    }

    pub fn stamp(&self, rows: &RecordBatch, positions: &[u64]) -> Result<RecordBatch> {
        let starts = times(positions.iter().map(|position| self.starts.get(*position).or(Some(self.read_at))));
        if !self.is_change_log {
            let ends: Vec<Option<i64>> = positions.iter().map(|position| self.ends.get(*position)).collect();
            return with_ends(&with(rows, [(VALID_FROM, starts)])?, &ends);
        }
        let operations =
            positions.iter().map(|position| if self.updates.contains(*position) { UPDATE } else { INSERT });
        let places = positions.iter().map(|position| change_log::position_of_row(self.batch, *position));
        with(
            rows,
            [
                (OPERATION, Arc::new(StringArray::from_iter_values(operations))),
                (CHANGED_AT, starts),
                (POSITION, Arc::new(Int64Array::from_iter_values(places))),
            ],
        )
    }
}

struct HeldVersion {
    rank: i64,
    since: i64,
    is_present: bool,
}

fn with_ends(rows: &RecordBatch, ends: &[Option<i64>]) -> Result<RecordBatch> {
    let is_current: BooleanArray = ends.iter().map(|end| Some(end.is_none())).collect();
    with(rows, [(VALID_TO, times(ends.iter().copied())), (CURRENT, Arc::new(is_current))])
}

/// A delete, with only the key, for each row that has a time and a position.
fn delete_rows(rows: &RecordBatch, key: &[String], deletes: &[Option<(i64, i64)>]) -> Result<RecordBatch> {
    let places = key.iter().map(|name| rows.schema_ref().index_of(name)).collect::<Result<Vec<_>, _>>()?;
    let keys = filter_record_batch(&rows.project(&places)?, &deletes.iter().map(|it| Some(it.is_some())).collect())?;
    let deletes = deletes.iter().flatten();
    let operations: ArrayRef = Arc::new(StringArray::from_iter_values(std::iter::repeat_n(DELETE, keys.num_rows())));
    let positions =
        Arc::new(Int64Array::from_iter_values(deletes.clone().map(|(_, position)| *position).collect::<Vec<_>>()));
    with(
        &keys,
        [(OPERATION, operations), (CHANGED_AT, times(deletes.map(|(time, _)| Some(*time)))), (POSITION, positions)],
    )
}

/// A row that `where` leaves out is a delete.
fn changes_in(history: &History<'_>, rows: &RecordBatch, positions: &[u64]) -> Result<Vec<Change>> {
    let changes = history.changes;
    let is_written = raw::deleted(rows)
        .iter()
        .zip(positions)
        .map(|(is_tombstone, it)| Some(!is_tombstone && !changes.filtered.contains(*it)));
    let is_written: BooleanArray = is_written.collect();
    let written = changes.transformer.transform(&filter_record_batch(rows, &is_written)?)?;
    let mut values = hash_columns(&written, &history.value_names())?.into_iter();
    let change = |(row, key): (usize, Hash)| Change {
        key,
        position: positions[row],
        values: is_written.value(row).then(|| values.next()).flatten(),
        commit: commit_of(rows, row),
    };
    Ok(hash_columns(rows, &changes.batch.key)?.into_iter().enumerate().map(change).collect())
}

fn commit_of(rows: &RecordBatch, row: usize) -> Option<(i64, i64)> {
    let times =
        rows.column_by_name(CHANGED_AT).filter(|times| times.is_valid(row))?.as_primitive::<TimestampMicrosecondType>();
    Some((times.value(row), rows.column_by_name(TRANSACTION)?.as_primitive::<Int64Type>().value(row)))
}

/// The rows that their own transaction went on to change.
async fn never_committed(history: &History<'_>, round: Round) -> Result<RoaringTreemap> {
    let invalid = history.changes.invalid();
    let mut superseded = RoaringTreemap::new();
    let mut last = ByHash::<(u64, i64)>::default();
    let mut all = history.changes.raw(|position, _| !invalid.contains(position));
    while let Some((rows, positions)) = all.try_next().await? {
        for (row, key) in hash_columns(&rows, &history.changes.batch.key)?.into_iter().enumerate() {
            let Some((_, transaction)) = commit_of(&rows, row).filter(|_| round.has(key)) else { continue };
            superseded.extend(
                last.insert(key, (positions[row], transaction)).filter(|it| it.1 == transaction).map(|it| it.0),
            );
        }
    }
    Ok(superseded)
}
