//! The bulk of a first load, a redelivery or a backfill: rows that no later sync will see, read in parallel ranges.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::TryStreamExt;
use tidemark_core::bookmark::Position;
use tidemark_core::query::{Order, Predicate};
use tidemark_core::state::{Checksum, SyncKind};
use tidemark_core::{Error, Result};
use tidemark_lake::hash::hash_columns;
use tidemark_lake::raw::RawWriter;
use tokio::task::JoinHandle;

use super::backfill::backfill_rows;
use super::dense_keys::{are_dense, key_after};
use super::reader::QueryReader;
use super::snapshot::{Counts, Snapshot};
use crate::run::draft::Draft;

struct Split {
    writer: Option<RawWriter>,
    counts: Counts,
    checksum: Checksum,
}

/// A split that is being read. Dropping it stops the read.
struct SplitTask {
    task: JoinHandle<Result<Split>>,
    start: Option<Position>,
    end: Option<Position>,
    size: u64,
    started: tokio::time::Instant,
}

impl Drop for SplitTask {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Returns whether the stage is complete.
pub async fn read(reader: &mut QueryReader<'_>, draft: &mut Draft) -> Result<bool> {
    let snapshot = reader.snapshot.clone();
    let replaces_on_change = reader.table.strategy.traits().replaces_on_change;
    if let Some(delivered) =
        reader.state.reader.checksum.filter(|_| replaces_on_change && reader.resume.begun_by == reader.run.number)
    {
        // Looking first costs a second read when something has changed, and saves every write when nothing has.
        let Some(split) = reader.step(read_split(snapshot.clone(), Predicate::TRUE, None)).await? else {
            return Ok(false);
        };
        if split.checksum == delivered {
            split.counts.add_to(reader.run);
            reader.resume.kind = SyncKind::Incremental;
            reader.resume.checksum = delivered;
            return Ok(true);
        }
    }

    let mut running: VecDeque<SplitTask> = VecDeque::new();
    let mut next_start = reader.resume.resume_at.clone();
    let mut has_next = true;
    let mut rows_planned = 0;
    let mut has_dense_keys = false;
    // A split that has been read. Its file is finished once its connection has the next to read.
    let mut unfinished: Option<RawWriter> = None;
    let outcome = loop {
        let has_room = running.len() < reader.table.connection.connections && rows_planned < reader.row_allowance();
        if has_next && has_room && !reader.is_batch_full(draft) {
            let size = reader.resume.split_rows.min(reader.row_allowance() - rows_planned);
            let cutting = async {
                match next_start.as_ref().filter(|_| has_dense_keys).and_then(|start| key_after(reader, start, size)) {
                    Some(key) => first_from(reader, &key).await,
                    None => cut(reader, next_start.as_ref(), size).await,
                }
            };
            let Some(end) = reader.step(cutting).await? else {
                break reader.shrink_splits(size).map(|()| false);
            };
            let range = rows_between(reader, next_start.as_ref(), end.as_ref().or(reader.range_end.as_ref()));
            let task = tokio::spawn(read_split(snapshot.clone(), range, Some(draft.writer(&snapshot.schema))));
            let start = std::mem::replace(&mut next_start, end.clone());
            has_next = end.is_some();
            rows_planned += size;
            running.push_back(SplitTask { task, start, end, size, started: tokio::time::Instant::now() });
            continue;
        }

        if let Some(writer) = unfinished.take() {
            draft.add(writer).await?;
        }
        // Splits are kept in order, so that one position says how far the stage has got.
        let Some(mut oldest) = running.pop_front() else { return Ok(!has_next) };
        let joined = async { (&mut oldest.task).await.map_err(|_| Error::transient("a reader was cut short"))? };
        let Some(split) = reader.step(joined).await? else {
            return reader.shrink_splits(oldest.size).map(|()| false);
        };
        unfinished = split.writer;
        has_dense_keys = are_dense(oldest.start.as_ref(), oldest.end.as_ref(), split.counts.rows);
        split.counts.add_to(reader.run);
        reader.resume.checksum.add(split.checksum.rows, split.checksum.sum);
        reader.advance(oldest.end.take(), oldest.size, oldest.started.elapsed());
    };
    if let Some(writer) = unfinished {
        draft.add(writer).await?;
    }
    outcome
}

fn order(reader: &QueryReader) -> Order {
    if reader.resume.by_key { reader.snapshot.key_order() } else { reader.snapshot.total_order() }
}

/// Where a split of about `size` rows ends, or none if it takes all the rest.
pub async fn cut(reader: &QueryReader<'_>, start: Option<&Position>, size: u64) -> Result<Option<Position>> {
    let snapshot = &reader.snapshot;
    let order = order(reader);
    // A walk of the key has nearly every row, and with no other condition it is counted in the index alone.
    let rows = if reader.resume.by_key { Predicate::TRUE } else { rows(reader) };
    let rows = rows.and(order.between(None, reader.range_end.as_ref()));
    // Hashing rows to break ties is slow, so the cursor alone cuts the splits unless they have to be small.
    let must_be_small = reader.resume.split_rows.min(reader.table.batch_rows) < reader.context.limits.split_rows;
    let is_total = must_be_small || !snapshot.key.is_empty() || snapshot.cursor.terms.is_empty();
    snapshot.split_end(if is_total { &order } else { &snapshot.cursor }, rows, start, size).await
}

/// The first key from this one on, within the range that is being read.
async fn first_from(reader: &QueryReader<'_>, key: &Position) -> Result<Option<Position>> {
    let order = order(reader);
    reader
        .snapshot
        .source
        .nth(&order, &order.at_or_after(key).and(order.between(None, reader.range_end.as_ref())), 0)
        .await
}

pub fn rows_between(reader: &QueryReader, start: Option<&Position>, end: Option<&Position>) -> Predicate {
    rows(reader).and(order(reader).between(start, end))
}

pub fn rows(reader: &QueryReader) -> Predicate {
    let cursor = &reader.snapshot.cursor;
    let low_watermark = reader.state.bookmark.low_watermark.as_ref();
    match reader.resume.backfill() {
        // The overlap window is left to the regular syncs, whose row-hash index would otherwise be wrong.
        Some(backfill) => backfill_rows(cursor, reader.snapshot.source.description().cursor_kind, backfill)
            .and(cursor.closed(low_watermark)),
        None if reader.table.strategy.bulk_reads_all() => Predicate::TRUE,
        None => cursor.open(low_watermark).and(cursor.closed(reader.resume.candidate_watermark())),
    }
}

async fn read_split(snapshot: Arc<Snapshot>, rows: Predicate, writer: Option<RawWriter>) -> Result<Split> {
    let mut split = Split { writer, counts: Counts::default(), checksum: Checksum::default() };
    let mut chunks = snapshot.read(&snapshot.all_columns(rows, None)).await?;
    while let Some(chunk) = chunks.try_next().await? {
        split.counts.add(&chunk);
        if snapshot.identity.strategy.traits().replaces_on_change {
            hash_columns(&chunk.rows, &snapshot.schema.names())?
                .into_iter()
                .for_each(|hash| split.checksum.add(1, hash));
        }
        if let Some(writer) = &mut split.writer {
            writer.write(&chunk.rows, snapshot.deleted(&chunk.rows)).await?;
        }
    }
    if let Some(writer) = &mut split.writer {
        writer.flush().await?;
    }
    Ok(split)
}

/// Whether any are left, up to `end`.
pub async fn has_rows(reader: &QueryReader<'_>, end: Option<&Position>) -> Result<bool> {
    let order = if reader.table.strategy.traits().is_written_by_source {
        reader.snapshot.cursor.clone()
    } else {
        order(reader)
    };
    let rows = rows(reader).and(order.between(reader.resume.resume_at.as_ref(), end));
    Ok(reader.snapshot.source.nth(&order, &rows, 0).await?.is_some())
}
