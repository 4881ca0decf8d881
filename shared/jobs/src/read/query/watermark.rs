//! Chooses how far a sync may move the low watermark.
//!
//! Cursor values are handed out before their transactions commit, so a row can surface behind the furthest one
//! seen. A value is safe to settle on only once every transaction that was open when it was seen has ended.
//! All of this comes before the snapshot, which therefore holds every row behind the watermark.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{MappedLocalTime, NaiveDateTime, TimeDelta, TimeZone};
use tidemark_core::bookmark::{Bookmark, PendingWatermark, Position, Value, Watermark};
use tidemark_core::definition::{Direction, Overlap, Table};
use tidemark_core::ports::{CursorKind, Description, Member, Sequence, Source};
use tidemark_core::query::{Order, Predicate};
use tidemark_core::schema::ColumnType;
use tidemark_core::state::SyncState;
use tidemark_core::{Error, Result, Timestamp};
use tidemark_runtime::Context;

const DEFAULT_LOOKBACK: Duration = Duration::from_secs(60);
/// With these two, the state stays far below the size of a DynamoDB item.
const MOST_PENDING_WATERMARKS: usize = 3;
const MOST_TRANSACTIONS: usize = 1_000;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const WARN_AFTER: TimeDelta = TimeDelta::minutes(15);
/// How far behind and ahead of UTC a clock in an unknown zone can be.
const WESTMOST: TimeDelta = TimeDelta::hours(-12);
const EASTMOST: TimeDelta = TimeDelta::hours(14);

fn follows_clock(table: &Table, description: &Description) -> bool {
    description.cursor_kind != CursorKind::Other && table.direction == Direction::Asc
}

fn lookback(table: &Table, description: &Description) -> Duration {
    let is_needed = follows_clock(table, description) || !description.sees_writers();
    table.lookback.unwrap_or(if is_needed { DEFAULT_LOOKBACK } else { Duration::ZERO })
}

/// What the table's strategy promises, in a sentence.
pub fn guarantee(table: &Table, description: &Description) -> String {
    let seconds = lookback(table, description).as_secs();
    match table.strategy.traits().guarantee {
        Some(guarantee) => guarantee.to_owned(),
        None if table.overlap == Overlap::None => "strict: rows that commit out of order are lost".to_owned(),
        None if !description.sees_writers() => format!("lookback: rows that commit within {seconds} s"),
        None if seconds == 0 => "settled: rows that commit late, however late".to_owned(),
        None => format!("settled: rows that commit late, and values made up to {seconds} s before their transaction"),
    }
}

#[derive(Clone, Copy)]
pub struct WatermarkTracker<'a> {
    /// The one member of a union that it asks about.
    pub member: Option<&'a Member>,
    pub context: &'a Context,
    pub source: &'a dyn Source,
    pub table: &'a Table,
    pub description: &'a Description,
    pub cursor: &'a Order,
}

impl WatermarkTracker<'_> {
    /// The bookmark that the sync will end at. Pending watermarks that are not yet ripe stay in the state.
    pub async fn candidate(&self, state: &mut SyncState, warnings: &mut Vec<String>) -> Result<Bookmark> {
        let Bookmark { position, low_watermark } = state.bookmark.clone();
        let sequence = self.sequence().await?;
        if let Some(sequence) = &sequence {
            self.check_not_restarted(sequence, state)?;
        }
        let now = self.source.clock().await?;
        let reached = self.reached(sequence.as_ref(), low_watermark.as_ref(), now).await?;
        if self.table.overlap == Overlap::None {
            state.reader.pending_watermarks.clear();
            return Ok(Bookmark {
                low_watermark: reached.clone().map(Watermark::After).or(low_watermark),
                position: reached.or(position),
            });
        }
        let floor = state
            .reader
            .pending_watermarks
            .last()
            .map(|last| &last.top)
            .or(low_watermark.as_ref().and_then(Watermark::leading_value));
        let top = self.top_beyond(sequence.as_ref(), floor, now).await?;
        let ripe =
            self.settle(top.map(|top| (top, BTreeMap::new())), state, warnings).await?.pop().map(|ripe| ripe.top);
        if self.table.strategy.traits().is_written_by_source {
            // With no row-hash index there is no overlap window. A time that is ripe cannot be handed out again, so it closes too.
            let ripe = ripe.map(|top| vec![top]);
            return Ok(Bookmark {
                position: ripe.clone().or(position),
                low_watermark: ripe.map(Watermark::After).or(low_watermark),
            });
        }
        Ok(Bookmark { position: reached.or(position), low_watermark: ripe.map(Watermark::From).or(low_watermark) })
    }

    /// The rows whose leading value has been handed out.
    fn issued(&self, sequence: Option<&Sequence>) -> Predicate {
        let mut issued = self.cursor.leading_is_known().and(self.is_finite());
        if let Some(sequence) = sequence {
            issued = issued.and(self.cursor.at_or_before(std::slice::from_ref(&sequence.last_value)));
        }
        match self.member {
            Some(member) => issued.in_member(&member.name),
            None => issued,
        }
    }

    /// The furthest position in the overlap window.
    pub async fn reached(
        &self,
        sequence: Option<&Sequence>,
        low_watermark: Option<&Watermark>,
        now: Timestamp,
    ) -> Result<Option<Position>> {
        let rows = self.issued(sequence).and(self.cursor.open(low_watermark)).and(self.no_later_than(now, EASTMOST));
        self.source.nth(&self.cursor.reversed(), &rows, 0).await
    }

    pub async fn top_beyond(
        &self,
        sequence: Option<&Sequence>,
        floor: Option<&Value>,
        now: Timestamp,
    ) -> Result<Option<Value>> {
        let beyond =
            Predicate::All(floor.map(|floor| self.cursor.after(std::slice::from_ref(floor))).into_iter().collect());
        self.top(self.issued(sequence).and(beyond), now).await
    }

    /// Notes what has just been seen, for the table or for each of its members. Returns the pending watermarks that are ripe.
    pub async fn settle(
        &self,
        seen: Option<(Value, BTreeMap<String, Value>)>,
        state: &mut SyncState,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<PendingWatermark>> {
        let pending = &mut state.reader.pending_watermarks;
        let mut patience = Duration::ZERO;
        if let Some((top, members)) = seen {
            let waiting_for = self.source.open_transactions().await?;
            pending.truncate(MOST_PENDING_WATERMARKS - 1);
            pending.push(PendingWatermark {
                top,
                members,
                seen_at: self.context.clock.now(),
                waiting_for,
                relisted: false,
            });
            patience = self.context.limits.settle_wait;
        }
        let ripe = self.ripen(pending, patience).await?;
        pending.retain(|pending| pending.waiting_for.len() <= MOST_TRANSACTIONS);
        if let Some(oldest) = pending.first().filter(|oldest| !oldest.waiting_for.is_empty())
            && (self.context.clock.now() - oldest.seen_at > WARN_AFTER
                || (state.bookmark.low_watermark.is_none() && ripe.is_empty()))
        {
            let holders = oldest.waiting_for.iter().take(5).cloned().collect::<Vec<_>>().join(", ");
            warnings.push(format!("an open transaction holds the low watermark back: {holders}. Nothing is lost, but each run reads more until it ends"));
        }
        Ok(ripe)
    }

    /// Removes the furthest ripe pending watermark and all before it, and returns them, oldest first.
    async fn ripen(
        &self,
        pending_watermarks: &mut Vec<PendingWatermark>,
        patience: Duration,
    ) -> Result<Vec<PendingWatermark>> {
        let give_up_at = tokio::time::Instant::now() + patience;
        let mut ripe = Vec::new();
        loop {
            for index in (0..pending_watermarks.len()).rev() {
                if self.is_ripe(&mut pending_watermarks[index]).await? {
                    ripe.extend(pending_watermarks.drain(..=index));
                    break;
                }
            }
            let is_waiting = pending_watermarks.last().is_some_and(|newest| !newest.waiting_for.is_empty());
            if !is_waiting || tokio::time::Instant::now() >= give_up_at {
                return Ok(ripe);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// The second listing catches a transaction that began as one of the first ended, and shares its `now()`.
    async fn is_ripe(&self, pending: &mut PendingWatermark) -> Result<bool> {
        if !pending.waiting_for.is_empty() {
            pending.waiting_for = self.source.still_open(&pending.waiting_for).await?;
        }
        // A time is held back by the look-back when it is chosen. Any other value has to wait that long.
        let age = (self.context.clock.now() - pending.seen_at).to_std().unwrap_or_default();
        let has_aged = follows_clock(self.table, self.description) || age >= lookback(self.table, self.description);
        if pending.waiting_for.is_empty() && !pending.relisted && has_aged {
            pending.waiting_for = self.source.open_transactions().await?;
            pending.relisted = true;
        }
        Ok(pending.relisted && pending.waiting_for.is_empty())
    }

    /// The furthest leading value that no clock can still hand out.
    async fn top(&self, rows: Predicate, now: Timestamp) -> Result<Option<Value>> {
        let furthest = async |limit: Predicate| -> Result<Option<Value>> {
            let found: Option<Position> =
                self.source.nth(&self.cursor.leading().reversed(), &rows.clone().and(limit), 0).await?;
            Ok(found.and_then(|position| position.into_iter().next()))
        };
        let top = furthest(self.no_later_than(now - lookback(self.table, self.description), WESTMOST)).await?;
        match top.as_ref().and_then(|top| self.repeatable_time(top)) {
            Some(time) => furthest(self.leading_no_later_than(time - TimeDelta::hours(1))).await,
            None => Ok(top),
        }
    }

    /// The value as a local time, if it may lie in an hour that comes twice when the clocks go back.
    fn repeatable_time(&self, value: &Value) -> Option<NaiveDateTime> {
        let is_local = self.description.cursor_kind == CursorKind::LocalTime && self.table.direction == Direction::Asc;
        let text = value.text().filter(|_| is_local)?.replacen('T', " ", 1);
        let (time, _) = NaiveDateTime::parse_and_remainder(&text, "%Y-%m-%d %H:%M").ok()?;
        let is_single = |zone: chrono_tz::Tz| matches!(zone.from_local_datetime(&time), MappedLocalTime::Single(_));
        (!self.table.timezone.is_some_and(is_single)).then_some(time)
    }

    /// `unknown_zone` is the offset to assume if the cursor has no zone and the definition gives none.
    fn no_later_than(&self, instant: Timestamp, unknown_zone: TimeDelta) -> Predicate {
        match (self.description.cursor_kind, self.table.timezone) {
            _ if !follows_clock(self.table, self.description) => Predicate::TRUE,
            (CursorKind::Instant, _) => self.leading_no_later_than(instant.naive_utc()),
            (_, Some(zone)) => self.leading_no_later_than(instant.with_timezone(&zone).naive_local()),
            (_, None) => self.leading_no_later_than(instant.naive_utc() + unknown_zone),
        }
    }

    fn leading_no_later_than(&self, time: NaiveDateTime) -> Predicate {
        Predicate::All(self.cursor.leading().terms.into_iter().map(|term| Predicate::NoLaterThan(term, time)).collect())
    }

    /// NaN and infinity sort after every number, and would leave none to come.
    fn is_finite(&self) -> Predicate {
        let limit = match self.description.leading_column().filter(|_| self.table.direction == Direction::Asc) {
            Some(column) if matches!(column.column_type, ColumnType::Float | ColumnType::Double) => "Infinity",
            Some(column) if column.source_type.starts_with("numeric") => "NaN",
            _ => return Predicate::TRUE,
        };
        self.cursor.before(&[Value::Text(limit.to_owned())])
    }

    pub async fn sequence(&self) -> Result<Option<Sequence>> {
        let ascending = self.table.direction == Direction::Asc;
        let sequence = match self.member {
            Some(member) => member.sequence.clone(),
            None => self.source.sequence().await?,
        };
        Ok(sequence.filter(|sequence| sequence.ascending == ascending))
    }

    fn check_not_restarted(&self, sequence: &Sequence, state: &mut SyncState) -> Result<()> {
        let is_ahead = |value: &Value| is_ahead_of(sequence, value);
        state.reader.pending_watermarks.retain(|pending| !is_ahead(&pending.top));
        if state.bookmark.low_watermark.as_ref().and_then(Watermark::leading_value).is_some_and(is_ahead) {
            let cause = format!("the sequence {} is behind the bookmark, so new rows would be missed", sequence.name);
            let reset = format!("tidemark bookmark reset {}", self.table.id);
            return Err(Error::stopped(cause)
                .remedy(format!("Move it forward, or run `{reset}` to read every row again into the table as it is."))
                .or_reload());
        }
        Ok(())
    }
}

/// Whether the sequence has yet to hand the value out.
pub fn is_ahead_of(sequence: &Sequence, value: &Value) -> bool {
    let number = |value: &Value| value.text()?.parse::<i128>().ok();
    match (number(value), number(&sequence.last_value)) {
        (Some(value), Some(last)) if sequence.ascending => value > last,
        (Some(value), Some(last)) => value < last,
        _ => false,
    }
}
