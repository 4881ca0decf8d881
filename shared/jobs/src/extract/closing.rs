//! The bulk of a first load, a replay or a backfill: rows that no later pass will see, read in parallel ranges.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::TryStreamExt;
use tidemark_core::bookmark::Position;
use tidemark_core::definition::Strategy;
use tidemark_core::query::{Comparison, Order, Predicate};
use tidemark_core::state::{Backfill, Tally};
use tidemark_core::{Error, Result};
use tidemark_lake::hash::hash_columns;
use tidemark_lake::raw::RawWriter;
use tokio::task::JoinHandle;

use super::pass::Pass;
use super::reading::{Counts, Reading};
use crate::draft::Draft;

struct Piece {
    writer: Option<RawWriter>,
    counts: Counts,
    tally: Tally,
}

/// A piece that is being read. Dropping it stops the read.
struct Running {
    task: JoinHandle<Result<Piece>>,
    end: Option<Position>,
    size: u64,
    started: tokio::time::Instant,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Returns whether the stage is complete.
pub async fn read(pass: &mut Pass<'_>, draft: &mut Draft) -> Result<bool> {
    let reading = pass.reading.clone();
    let is_full = pass.table.strategy == Strategy::Full;
    if let Some(delivered) = pass.progress.tally.filter(|_| is_full && pass.plan.begun_by == pass.run.number) {
        // Looking first costs a second read when something has changed, and saves every write when nothing has.
        let Some(piece) = pass.budget.step(read_piece(reading.clone(), Predicate::TRUE, None)).await? else {
            return Ok(false);
        };
        if piece.tally == delivered {
            piece.counts.add_to(pass.run);
            pass.plan.replaces = false;
            pass.plan.tally = delivered;
            return Ok(true);
        }
    }

    let mut running: VecDeque<Running> = VecDeque::new();
    let mut next_start = pass.plan.resume_at.clone();
    let mut has_next = true;
    let mut rows_planned = 0;
    loop {
        let has_room = running.len() < pass.table.connection.connections && rows_planned < pass.row_allowance();
        if has_next && has_room && !pass.is_batch_full(draft) {
            let size = pass.plan.piece_rows.min(pass.row_allowance() - rows_planned);
            let Some(end) = pass.budget.step(cut(pass, next_start.as_ref(), size)).await? else {
                return pass.shrink_pieces(size).map(|()| false);
            };
            let range = piece(pass, next_start.as_ref(), end.as_ref().or(pass.range_end.as_ref()));
            let task = tokio::spawn(read_piece(reading.clone(), range, Some(draft.writer(&reading.schema))));
            next_start = end.clone();
            has_next = end.is_some();
            rows_planned = rows_planned + size;
            running.push_back(Running { task, end, size, started: tokio::time::Instant::now() });
            continue;
        }

        // Pieces are kept in order, so that one position says how far the stage has got.
        let Some(mut oldest) = running.pop_front() else { return Ok(!has_next) };
        let joined = async { (&mut oldest.task).await.map_err(|_| Error::transient("a reader was cut short"))? };
        let Some(piece) = pass.budget.step(joined).await? else {
            return pass.shrink_pieces(oldest.size).map(|()| false);
        };
        if let Some(writer) = piece.writer {
            draft.add(writer).await?;
        }
        piece.counts.add_to(pass.run);
        pass.plan.tally.add(piece.tally.rows, piece.tally.sum);
        pass.advance(oldest.end.take(), oldest.size, oldest.started.elapsed());
    }
}

fn order(pass: &Pass) -> Order {
    if pass.plan.by_key { pass.reading.key_order() } else { pass.reading.total_order() }
}

/// Where a piece of about `size` rows ends, or none if it takes all the rest.
pub async fn cut(pass: &Pass<'_>, start: Option<&Position>, size: u64) -> Result<Option<Position>> {
    let reading = &pass.reading;
    let order = order(pass);
    // A walk of the key has nearly every row, and with no other condition it is counted in the index alone.
    let rows = if pass.plan.by_key { Predicate::TRUE } else { rows(pass) };
    let rows = rows.and(order.between(None, pass.range_end.as_ref()));
    // Hashing rows to break ties is slow, so the cursor alone cuts the pieces unless they have to be small.
    let must_be_small = pass.plan.piece_rows.min(pass.table.batch_rows) < pass.context.limits.piece_rows;
    let is_total = must_be_small || !reading.key.is_empty() || reading.cursor.terms.is_empty();
    reading.piece_end(if is_total { &order } else { &reading.cursor }, rows, start, size).await
}

pub fn piece(pass: &Pass, start: Option<&Position>, end: Option<&Position>) -> Predicate {
    rows(pass).and(order(pass).between(start, end))
}

pub fn rows(pass: &Pass) -> Predicate {
    let cursor = &pass.reading.cursor;
    let settled = pass.progress.bookmark.settled.as_ref();
    match &pass.plan.backfill {
        // The open window is left to the regular passes, whose digest would otherwise be wrong.
        Some(backfill) => range(cursor, backfill).and(cursor.closed(settled)),
        None if matches!(pass.table.strategy, Strategy::Full | Strategy::Cdc) => Predicate::TRUE,
        None => cursor.open(settled).and(cursor.closed(pass.plan.candidate_mark())),
    }
}

/// Two ends may be given in either order.
fn range(cursor: &Order, Backfill { from, to }: &Backfill) -> Predicate {
    let between = |low: &Option<_>, high: &Option<_>| {
        let bounds = [(Comparison::GreaterOrEqual, low.clone()), (Comparison::LessOrEqual, high.clone())];
        let compare = |(comparison, value): (_, Option<_>)| {
            Some(Predicate::Compare(cursor.terms.first()?.clone(), comparison, value?))
        };
        Predicate::All(bounds.into_iter().filter_map(compare).collect())
    };
    if from.is_some() && to.is_some() { between(from, to).or(between(to, from)) } else { between(from, to) }
}

async fn read_piece(reading: Arc<Reading>, rows: Predicate, writer: Option<RawWriter>) -> Result<Piece> {
    let mut piece = Piece { writer, counts: Counts::default(), tally: Tally::default() };
    let mut chunks = reading.read(&reading.all_columns(rows, None)).await?;
    while let Some(chunk) = chunks.try_next().await? {
        piece.counts.add(&chunk);
        if reading.shape.strategy == Strategy::Full {
            hash_columns(&chunk.rows, &reading.schema.names())?.into_iter().for_each(|hash| piece.tally.add(1, hash));
        }
        if let Some(writer) = &mut piece.writer {
            writer.write(&chunk.rows, reading.deleted(&chunk.rows)).await?;
        }
    }
    if let Some(writer) = &mut piece.writer {
        writer.flush().await?;
    }
    Ok(piece)
}

/// Whether any are left, up to `end`.
pub async fn has_rows(pass: &Pass<'_>, end: Option<&Position>) -> Result<bool> {
    let order = if pass.table.strategy == Strategy::Unload { pass.reading.cursor.clone() } else { order(pass) };
    let rows = rows(pass).and(order.between(pass.plan.resume_at.as_ref(), end));
    Ok(pass.reading.source.nth(&order, &rows, 0).await?.is_some())
}
