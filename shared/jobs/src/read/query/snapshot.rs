//! How one table is read under one snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use futures::{StreamExt, TryStreamExt};
use tidemark_core::Result;
use tidemark_core::bookmark::Position;
use tidemark_core::definition::Direction;
use tidemark_core::policy::SyncMode;
use tidemark_core::ports::{Chunk, Chunks, Read, Source};
use tidemark_core::query::{Order, Predicate, Term};
use tidemark_core::run::{Run, add_counts};
use tidemark_core::schema::{MEMBER, TableSchema};
use tidemark_core::state::SyncIdentity;
use tidemark_runtime::Meter;
use tokio::time::{Instant, sleep_until};

use crate::run::delete_marker::marked_rows;
use crate::run::redaction::redactor::MASKED;

pub struct Snapshot {
    pub source: Arc<dyn Source>,
    pub identity: SyncIdentity,
    pub mode: SyncMode,
    pub schema: TableSchema,
    /// The key's columns, by their lake names.
    pub key: Vec<String>,
    /// Whether no key can stand twice in a snapshot.
    pub unique_keys: bool,
    pub cursor: Order,
    pub pace: Arc<Pace>,
}

/// Counts the rows that a run reads on all its connections, and holds them to the source's limit.
pub struct Pace {
    meter: Arc<Meter>,
    rows_per_second: Option<f64>,
    started: Instant,
    rows: AtomicU64,
}

impl Pace {
    pub fn new(meter: &Arc<Meter>, rows_per_second: Option<f64>) -> Arc<Self> {
        Arc::new(Self { meter: meter.clone(), rows_per_second, started: Instant::now(), rows: 0.into() })
    }

    async fn admit(self: Arc<Self>, chunk: Chunk) -> Result<Chunk> {
        let rows = chunk.rows.num_rows() as u64;
        self.meter.rows_read.fetch_add(rows, Ordering::Relaxed);
        if let Some(rate) = self.rows_per_second {
            let so_far = self.rows.fetch_add(rows, Ordering::Relaxed) + rows;
            sleep_until(self.started + Duration::from_secs_f64(so_far as f64 / rate)).await;
        }
        Ok(chunk)
    }
}

impl Snapshot {
    pub async fn read(&self, read: &Read) -> Result<Chunks> {
        let pace = self.pace.clone();
        Ok(self.source.read(read).await?.and_then(move |chunk| pace.clone().admit(chunk)).boxed())
    }

    pub fn key_order(&self) -> Order {
        Order { terms: self.identity.key.iter().cloned().map(Term::Column).collect(), direction: Direction::Asc }
    }

    /// The cursor, then enough to break its ties, so that even a million equal values can be cut into splits.
    pub fn total_order(&self) -> Order {
        let mut order = self.cursor.clone();
        let key = self.key_order().terms.into_iter().filter(|term| !self.cursor.terms.contains(term));
        // Over the original columns alone, so that adding one moves no row.
        let hashed = self.schema.original_columns().filter(|column| column.source_type != MASKED);
        let row_hash = Term::RowHash(hashed.map(|column| column.source_name.clone()).collect());
        order.terms.extend(key.chain(self.key.is_empty().then_some(row_hash)));
        order
    }

    /// Where a key can repeat, its last row wins, so the rows must come in the cursor's order.
    pub fn all_columns(&self, rows: Predicate, flag: Option<Predicate>) -> Read {
        let repeats = !self.unique_keys && self.identity.row_match.merges() && !self.cursor.terms.is_empty();
        let columns = (0..self.schema.columns.len()).collect();
        let order = repeats.then(|| self.cursor.clone());
        Read { columns, schema: self.schema.arrow(), rows, order, flag, limit: None }
    }

    /// Where a split of about `size` rows that starts at `start` ends, or none if it takes all the rest.
    /// The source compares the values, so a split never ends among equal ones, whatever their collation.
    pub async fn split_end(
        &self,
        order: &Order,
        rows: Predicate,
        start: Option<&Position>,
        size: u64,
    ) -> Result<Option<Position>> {
        match start {
            Some(start) if start.len() >= order.terms.len() => {
                if let Some(end) = self.split_end_among_ties(order, &rows, start, size).await? {
                    return Ok(Some(end));
                }
                self.source.nth(order, &rows.and(order.after(start)), size.saturating_sub(1)).await
            }
            _ => self.source.nth(order, &rows.and(order.between(start, None)), size).await,
        }
    }

    /// The same, if that many rows tie with `start` on all but the key. An index on the key finds it at once, where the
    /// general query would go through all of the ties for each split.
    async fn split_end_among_ties(
        &self,
        order: &Order,
        rows: &Predicate,
        start: &Position,
        size: u64,
    ) -> Result<Option<Position>> {
        let key = self.key_order().terms;
        let Some(tied @ 1..) = order.terms.iter().position(|term| key.contains(term)) else { return Ok(None) };
        let (ties, by_key) = order.tied_on(&start[..tied]);
        let rows = rows.clone().and(ties).and(by_key.after(&start[tied..]));
        let end = self.source.nth(&by_key, &rows, size.saturating_sub(1)).await?;
        Ok(end.map(|end| [&start[..tied], &end].concat()))
    }

    /// Which rows of a union are of a member that `members` holds for. It asks nothing else of a row.
    pub fn of_members(rows: &RecordBatch, members: &Predicate) -> Result<BooleanArray> {
        let names = rows.column(rows.schema_ref().index_of(MEMBER)?).as_string::<i32>();
        Ok(names.iter().map(|name| Some(members.of_member(name.unwrap_or_default()) == Predicate::TRUE)).collect())
    }

    /// None unless the table is a union with members that cannot be read.
    pub fn without_failed_members(&self) -> Option<Predicate> {
        let failed: BTreeMap<_, _> =
            self.source.description().failed_members().map(|name| (name.clone(), Predicate::FALSE)).collect();
        (!failed.is_empty()).then(|| Predicate::ByMember(failed, Box::new(Predicate::TRUE)))
    }

    pub fn marker_column(&self) -> Option<&str> {
        Some(&self.schema.by_source_name(self.identity.selection.delete_marker.as_ref()?.column())?.name)
    }

    /// Which rows the delete marker makes tombstones.
    pub fn deleted(&self, rows: &RecordBatch) -> BooleanBuffer {
        let marked = self
            .identity
            .selection
            .delete_marker
            .as_ref()
            .zip(self.marker_column().and_then(|name| rows.column_by_name(name)));
        marked.map_or_else(|| BooleanBuffer::new_unset(rows.num_rows()), |(marker, column)| marked_rows(marker, column))
    }
}

/// What was read for one split. It counts only if the split is kept.
#[derive(Default)]
pub struct Counts {
    pub rows: u64,
    values_nulled: BTreeMap<String, u64>,
}

impl Counts {
    pub fn add(&mut self, chunk: &Chunk) {
        self.rows += chunk.rows.num_rows() as u64;
        add_counts(&mut self.values_nulled, &chunk.values_nulled);
    }

    pub fn add_to(&self, run: &mut Run) {
        run.rows_read += self.rows;
        add_counts(&mut run.values_nulled, &self.values_nulled);
    }
}
