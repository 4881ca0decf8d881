//! Chooses how far a pass may move the settled mark.
//!
//! Cursor values are handed out before their transactions commit, so a row can surface behind the furthest one
//! seen. A value is safe to settle on only once every transaction that was open when it was seen has ended.
//! All of this comes before the snapshot, which therefore holds every row behind the mark.

use std::time::Duration;

use chrono::{MappedLocalTime, NaiveDateTime, TimeDelta, TimeZone};
use tidemark_core::bookmark::{Bookmark, Mark, Position, Sighting, Value};
use tidemark_core::definition::{Direction, Overlap, Strategy, Table};
use tidemark_core::ports::{CursorKind, Description, Sequence, Source};
use tidemark_core::query::{Order, Predicate};
use tidemark_core::schema::ColumnType;
use tidemark_core::state::Progress;
use tidemark_core::{Error, Result, Timestamp};

use crate::Context;

const DEFAULT_LOOKBACK: Duration = Duration::from_secs(60);
/// With these two, the state stays far below the size of a DynamoDB item.
const MOST_SIGHTINGS: usize = 3;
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

/// What a strategy promises, unless that depends on the table.
pub fn guarantee_of(strategy: Strategy) -> Option<&'static str> {
    match strategy {
        Strategy::Hash | Strategy::Full => Some("exact: every insert, update and delete"),
        Strategy::Xmin => Some("exact: every insert and update"),
        Strategy::Files => Some("exact: the latest version of every file, once"),
        Strategy::Stream => Some("exact: every record, once"),
        Strategy::Cdc => Some("exact: every insert, update, delete and truncate in the log"),
        Strategy::Cursor | Strategy::Unload => None,
    }
}

/// What the table's strategy promises, in a sentence.
pub fn guarantee(table: &Table, description: &Description) -> String {
    let seconds = lookback(table, description).as_secs();
    match guarantee_of(table.strategy) {
        Some(guarantee) => guarantee.to_owned(),
        None if table.overlap == Overlap::None => "strict: rows that commit out of order are lost".to_owned(),
        None if !description.sees_writers() => format!("lookback: rows that commit within {seconds} s"),
        None if seconds == 0 => "settled: rows that commit late, however late".to_owned(),
        None => format!("settled: rows that commit late, and values made up to {seconds} s before their transaction"),
    }
}

pub struct Settler<'a> {
    pub context: &'a Context,
    pub source: &'a dyn Source,
    pub table: &'a Table,
    pub description: &'a Description,
    pub cursor: &'a Order,
}

impl Settler<'_> {
    /// The bookmark that the pass will end at. Sightings that are not yet ripe stay in `progress`.
    pub async fn candidate(&self, progress: &mut Progress, warnings: &mut Vec<String>) -> Result<Bookmark> {
        let Bookmark { position, settled } = progress.bookmark.clone();
        let mut issued = self.cursor.leading_is_known().and(self.is_finite());
        if let Some(sequence) = self.sequence().await? {
            self.check_not_restarted(&sequence, progress)?;
            issued = issued.and(self.cursor.at_or_before(&[sequence.last_value]));
        }
        let now = self.source.clock().await?;
        let reached = issued.clone().and(self.cursor.open(settled.as_ref())).and(self.no_later_than(now, EASTMOST));
        let reached = self.source.nth(&self.cursor.reversed(), &reached, 0).await?;
        if self.table.overlap == Overlap::None {
            progress.sightings.clear();
            return Ok(Bookmark {
                settled: reached.clone().map(Mark::After).or(settled),
                position: reached.or(position),
            });
        }

        let floor = progress.sightings.last().map(|last| &last.top).or(settled.as_ref().and_then(Mark::leading_value));
        let beyond =
            Predicate::All(floor.map(|floor| self.cursor.after(std::slice::from_ref(floor))).into_iter().collect());
        let mut patience = Duration::ZERO;
        if let Some(top) = self.top(issued.and(beyond), now).await? {
            let waiting_for = self.source.open_transactions().await?;
            progress.sightings.truncate(MOST_SIGHTINGS - 1);
            progress.sightings.push(Sighting { top, seen_at: self.context.clock.now(), waiting_for, relisted: false });
            patience = self.context.limits.settle_wait;
        }
        let ripe = self.ripen(&mut progress.sightings, patience).await?;
        progress.sightings.retain(|sighting| sighting.waiting_for.len() <= MOST_TRANSACTIONS);
        if let Some(oldest) = progress.sightings.first().filter(|oldest| !oldest.waiting_for.is_empty())
            && (self.context.clock.now() - oldest.seen_at > WARN_AFTER || (settled.is_none() && ripe.is_none()))
        {
            let holders = oldest.waiting_for.iter().take(5).cloned().collect::<Vec<_>>().join(", ");
            warnings.push(format!(
                "an open transaction holds the settled mark back: {holders}. Nothing is lost, but each run reads more until it ends"
            ));
        }
        if self.table.strategy == Strategy::Unload {
            // With no digest there is no open window. A time that is ripe cannot be handed out again, so it closes too.
            let ripe = ripe.map(|top| vec![top]);
            return Ok(Bookmark { position: ripe.clone().or(position), settled: ripe.map(Mark::After).or(settled) });
        }
        Ok(Bookmark { position: reached.or(position), settled: ripe.map(Mark::From).or(settled) })
    }

    /// Removes the furthest ripe sighting and all before it, and returns its value.
    async fn ripen(&self, sightings: &mut Vec<Sighting>, patience: Duration) -> Result<Option<Value>> {
        let give_up_at = tokio::time::Instant::now() + patience;
        let mut ripe = None;
        loop {
            for index in (0..sightings.len()).rev() {
                if self.is_ripe(&mut sightings[index]).await? {
                    ripe = sightings.drain(..=index).next_back().map(|sighting| sighting.top);
                    break;
                }
            }
            let is_waiting = sightings.last().is_some_and(|newest| !newest.waiting_for.is_empty());
            if !is_waiting || tokio::time::Instant::now() >= give_up_at {
                return Ok(ripe);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// The second listing catches a transaction that began as one of the first ended, and shares its `now()`.
    async fn is_ripe(&self, sighting: &mut Sighting) -> Result<bool> {
        if !sighting.waiting_for.is_empty() {
            sighting.waiting_for = self.source.still_open(&sighting.waiting_for).await?;
        }
        // A time is held back by the look-back when it is chosen. Any other value has to wait that long.
        let age = (self.context.clock.now() - sighting.seen_at).to_std().unwrap_or_default();
        let has_aged = follows_clock(self.table, self.description) || age >= lookback(self.table, self.description);
        if sighting.waiting_for.is_empty() && !sighting.relisted && has_aged {
            sighting.waiting_for = self.source.open_transactions().await?;
            sighting.relisted = true;
        }
        Ok(sighting.relisted && sighting.waiting_for.is_empty())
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

    async fn sequence(&self) -> Result<Option<Sequence>> {
        let ascending = self.table.direction == Direction::Asc;
        Ok(self.source.sequence().await?.filter(|sequence| sequence.ascending == ascending))
    }

    fn check_not_restarted(&self, sequence: &Sequence, progress: &mut Progress) -> Result<()> {
        let number = |value: &Value| value.text()?.parse::<i128>().ok();
        let is_ahead = |value: &Value| match (number(value), number(&sequence.last_value)) {
            (Some(value), Some(last)) if sequence.ascending => value > last,
            (Some(value), Some(last)) => value < last,
            _ => false,
        };
        progress.sightings.retain(|sighting| !is_ahead(&sighting.top));
        if progress.bookmark.settled.as_ref().and_then(Mark::leading_value).is_some_and(is_ahead) {
            let cause = format!("the sequence {} is behind the bookmark, so new rows would be missed", sequence.name);
            let reset = format!("tidemark bookmark reset {}", self.table.id);
            return Err(Error::stopped(cause)
                .remedy(format!("Move it forward, or run `{reset}`, with --reload if the table was emptied.")));
        }
        Ok(())
    }
}
