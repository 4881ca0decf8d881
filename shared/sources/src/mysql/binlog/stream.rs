//! One reading of the binary log: where its transactions begin and end, and which tables they change.

use futures::StreamExt;
use mysql_async::binlog::EventFlags;
use mysql_async::binlog::events::{AnonymousGtidEvent, Event, EventData, RowsEventData, TableMapEvent};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest, Conn};
use tidemark_core::ports::{Commit, Pull};
use tidemark_core::{Error, Result, Timestamp};

use super::charsets::Charsets;
use super::images::TableMap;
use super::position::BinlogPosition;
use super::settings::Settings;
use crate::changes::{Changes, PullLimit, Transaction};
use crate::mysql::connect::{explain, unexpected};
use crate::mysql::describe::TableInfo;
use crate::mysql::statement::{Effect, Statement, TableName};

/// MariaDB's own kinds of event, which the driver does not know.
const MARIADB_GTID: u8 = 162;
const MARIADB_IGNORED: [u8; 4] = [160, 161, 163, 164];
const MARIADB_COMPRESSED: std::ops::RangeInclusive<u8> = 165..=171;
const MARIADB_STANDALONE: u8 = 1;
const MARIADB_PREPARED_XA: u8 = 64;
const HEARTBEAT_V2: u8 = 41;

pub struct Subscription {
    pub info: TableInfo,
    pub passed: BinlogPosition,
    pub changes: Changes,
    /// The id that the table has in the log, with the event that gave it and the columns that this describes.
    pub map: Option<(u64, Vec<u8>, Option<TableMap>)>,
    /// The last transaction of this reading that has rows of the table.
    pub changed_in: u64,
}

struct Open {
    transaction: Transaction,
    id: BinlogPosition,
    /// Whether it lasts until a commit, and is not one statement.
    has_begun: bool,
    is_xa: bool,
}

pub struct Stream {
    events: BinlogStream,
    passed: BinlogPosition,
    end: BinlogPosition,
    has_ended: bool,
    /// The log's files when its end was marked, and the place in the one that is being read.
    files: Vec<String>,
    file: String,
    offset: u64,
    serial: u64,
    open: Option<Open>,
}

/// A request that ends with the log, under an id that no real replica is likely to have.
pub fn request<'a>() -> BinlogStreamRequest<'a> {
    BinlogStreamRequest::new(uuid::Uuid::new_v4().as_fields().0 | 1 << 31).with_non_blocking()
}

pub fn explain_dump(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(refusal) if refusal.code == 1236 => {
            Error::stopped(format!("the server cannot give its log from the bookmark on: {}", refusal.message))
                .remedy("If it was purged just now, the next run reconciles the table.")
                .or_reload()
        }
        other => explain(other),
    }
}

/// `micros` is 0 where the server logs only the second, as MariaDB does.
fn commit_time(event: &Event, micros: u64) -> Timestamp {
    let exact = i64::try_from(micros).ok().filter(|micros| *micros > 0).and_then(Timestamp::from_timestamp_micros);
    exact.or_else(|| Timestamp::from_timestamp_secs(event.header().timestamp().into())).unwrap_or_default()
}

impl Stream {
    pub async fn start(mut conn: Conn, from: BinlogPosition, end: BinlogPosition, files: Vec<String>) -> Result<Self> {
        let request = match &from {
            BinlogPosition::Gtids(sets) => {
                request().with_gtid().with_gtid_set(BinlogPosition::sids(sets).ok_or_else(|| unexpected("GTID"))?)
            }
            BinlogPosition::Offset { file, offset, .. } => request().with_filename(file.as_bytes()).with_pos(*offset),
            BinlogPosition::Domains(_) => {
                let state = format!("SET @mariadb_slave_capability = 4, @slave_connect_state = '{}'", from.text());
                conn.query_drop(state).await.map_err(explain)?;
                request()
            }
        };
        let events = conn.get_binlog_stream(request).await.map_err(explain_dump)?;
        let has_ended = from.includes(&end);
        Ok(Self { events, passed: from, end, has_ended, files, file: String::new(), offset: 0, serial: 0, open: None })
    }

    pub async fn pull(
        &mut self,
        subscriptions: &mut [Subscription],
        settings: &Settings,
        charsets: &Charsets,
        mut limit: PullLimit,
    ) -> Result<Pull> {
        let mut timer = std::pin::pin!(tokio::time::sleep_until(limit.until));
        while !self.has_ended && !limit.is_reached(self.open.is_some()) {
            let event = tokio::select! {
                biased;
                event = self.events.next() => event,
                () = &mut timer => break,
            };
            let event = event
                .ok_or_else(|| Error::transient("the server's log ended before the place that it had reported"))?;
            self.handle(&event.map_err(explain_dump)?, subscriptions, settings, charsets, &mut limit)?;
            if self.open.is_none() {
                if let Some(here) =
                    BinlogPosition::offset(&self.file, self.offset).filter(|here| self.end.includes(here))
                {
                    self.passed.add(&here);
                }
                self.has_ended |= self.passed.includes(&self.end);
            }
        }
        let take = |subscription: &mut Subscription| {
            let mut passed = subscription.passed.clone();
            passed.add(&self.passed);
            subscription.changes.take(passed.to_string(), self.open.as_ref().map(|open| &open.transaction))
        };
        Ok(Pull { shares: subscriptions.iter_mut().map(take).collect(), has_ended: self.has_ended })
    }

    fn handle(
        &mut self,
        event: &Event,
        subscriptions: &mut [Subscription],
        settings: &Settings,
        charsets: &Charsets,
        limit: &mut PullLimit,
    ) -> Result<()> {
        let header = event.header();
        let kind = header.event_type_raw();
        // An event inside a compressed transaction, or one that the server made up, has no place of its own.
        self.offset = self.offset.max(header.log_pos().into());
        match kind {
            MARIADB_GTID => return self.begin_in_mariadb(event),
            _ if kind == HEARTBEAT_V2 || (settings.is_mariadb && MARIADB_IGNORED.contains(&kind)) => return Ok(()),
            _ if MARIADB_COMPRESSED.contains(&kind) => {
                self.doubt_all(
                    subscriptions,
                    "the log has compressed events, which cannot be read. Turn log_bin_compress off",
                );
                return Ok(());
            }
            _ => {}
        }
        match event.read_data().map_err(|_| unexpected("binary log"))? {
            Some(EventData::RotateEvent(rotation)) => {
                // The first one comes before it is known that events end with a checksum.
                let file = self.files.iter().rfind(|file| rotation.name_raw().starts_with(file.as_bytes()));
                self.file = file.cloned().unwrap_or_default();
                self.offset = rotation.position();
            }
            // Unless gtid_mode is ON, transactions with and without a GTID can mix, and all go by their offset.
            Some(EventData::GtidEvent(gtid)) if settings.has_gtids() => {
                let tag = gtid.tag().map(|tag| format!(":{}", tag.as_str())).unwrap_or_default();
                let origin = format!("{}{tag}", uuid::Uuid::from_bytes(gtid.sid()));
                self.begin(
                    BinlogPosition::Gtids([(origin, vec![(gtid.gno(), gtid.gno())])].into()),
                    commit_time(event, gtid.original_commit_timestamp()),
                    false,
                    false,
                )?;
            }
            Some(EventData::GtidEvent(gtid) | EventData::AnonymousGtidEvent(AnonymousGtidEvent(gtid))) => {
                match BinlogPosition::offset(&self.file, self.offset) {
                    Some(id) => self.begin(id, commit_time(event, gtid.original_commit_timestamp()), false, false)?,
                    None => self.has_ended = true,
                }
            }
            Some(EventData::QueryEvent(query)) => {
                self.run(&Statement::parse(&query.query(), &query.schema()), subscriptions, settings)
            }
            Some(EventData::ExecuteLoadQueryEvent(query)) => {
                self.run(&Statement::parse(&query.query(), &query.schema()), subscriptions, settings)
            }
            Some(EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_)) => self.commit(),
            Some(EventData::TableMapEvent(map)) => {
                subscriptions.iter_mut().for_each(|it| it.note_map(&map, event.data(), settings, charsets))
            }
            Some(EventData::RowsEvent(rows)) => {
                let open = self.open.as_ref().ok_or_else(|| unexpected("binary log"))?;
                subscriptions.iter_mut().for_each(|subscription| subscription.take_rows(&rows, open, limit));
            }
            Some(EventData::IncidentEvent(_)) => {
                self.doubt_all(subscriptions, "the server reports that changes are missing from its log")
            }
            None if !header.flags().contains(EventFlags::LOG_EVENT_IGNORABLE_F) => {
                self.doubt_all(subscriptions, &format!("the log has an event of the unknown kind {kind}"));
            }
            _ => {}
        }
        Ok(())
    }

    fn begin_in_mariadb(&mut self, event: &Event) -> Result<()> {
        let (number, rest) = event.data().split_first_chunk().ok_or_else(|| unexpected("GTID"))?;
        let (domain, [flags, ..]) = rest.split_first_chunk().ok_or_else(|| unexpected("GTID"))? else {
            return Err(unexpected("GTID"));
        };
        let id = [(u32::from_le_bytes(*domain), (u64::from_le_bytes(*number), event.header().server_id()))];
        self.begin(
            BinlogPosition::Domains(id.into()),
            commit_time(event, 0),
            flags & MARIADB_STANDALONE == 0,
            flags & MARIADB_PREPARED_XA != 0,
        )
    }

    fn begin(&mut self, id: BinlogPosition, time: Timestamp, has_begun: bool, is_xa: bool) -> Result<()> {
        if self.open.is_some() {
            return Err(unexpected("binary log, in which a transaction has no end,"));
        }
        self.serial += 1;
        self.has_ended = !self.end.includes(&id);
        let transaction = Transaction { commit: Commit { serial: self.serial, time }, name: id.text() };
        self.open = (!self.has_ended).then_some(Open { transaction, id, has_begun, is_xa });
        Ok(())
    }

    fn commit(&mut self) {
        if let Some(open) = self.open.take() {
            self.passed.add(&open.id);
        }
    }

    fn run(&mut self, statement: &Statement, subscriptions: &mut [Subscription], settings: &Settings) {
        let Some(open) = &mut self.open else { return };
        for subscription in subscriptions {
            let Subscription { info: TableInfo { facts, .. }, passed, changes, changed_in, .. } = subscription;
            let table = TableName { database: &facts.database, name: &facts.name, folds_case: settings.folds_case };
            // The server keeps undone rows in its log if their transaction has also changed a table that cannot undo.
            let effect = match statement.is_rollback() && *changed_in == open.transaction.commit.serial {
                true => Effect::Doubt("the log has changes that were rolled back"),
                false => statement.effect(&table),
            };
            if matches!(effect, Effect::None) {
                continue;
            }
            let is_needed = changes.needs(&open.transaction, || passed.includes(&open.id));
            match effect {
                Effect::None => {}
                _ if !is_needed => {}
                Effect::Truncates => changes.truncate(&open.transaction, || {
                    let mut before = passed.clone();
                    before.add(&self.passed);
                    before.to_string()
                }),
                Effect::Doubt(cause) => changes.doubt(cause),
            }
        }
        let starts_xa = statement.starts_with(&["XA", "START"]);
        // MySQL logs CREATE TABLE … SELECT as one transaction, which the statement itself begins.
        if starts_xa || statement.starts_with(&["BEGIN"]) || statement.ends_with(&["START", "TRANSACTION"]) {
            open.has_begun = true;
            open.is_xa = open.is_xa || starts_xa;
        } else if !open.has_begun || statement.starts_with(&["COMMIT"]) || statement.is(&["ROLLBACK"]) {
            self.commit();
        }
    }

    /// For every table that has not passed this place.
    fn doubt_all(&mut self, subscriptions: &mut [Subscription], cause: &str) {
        let needs_it = |subscription: &&mut Subscription| match &self.open {
            Some(open) => !subscription.passed.includes(&open.id),
            None => !subscription.passed.includes(&self.passed) || self.passed.includes(&subscription.passed),
        };
        subscriptions.iter_mut().filter(needs_it).for_each(|subscription| subscription.changes.doubt(cause));
        if self.open.as_ref().is_some_and(|open| !open.has_begun) {
            self.commit();
        }
    }
}

impl Subscription {
    fn note_map(&mut self, event: &TableMapEvent, bytes: &[u8], settings: &Settings, charsets: &Charsets) {
        let facts = &self.info.facts;
        if event.table_name_raw() != facts.name.as_bytes() || event.database_name_raw() != facts.database.as_bytes() {
            self.map.take_if(|(id, ..)| *id == event.table_id());
        } else if self.map.as_ref().is_none_or(|(_, known, _)| known != bytes) {
            self.map = Some((
                event.table_id(),
                bytes.to_vec(),
                TableMap::new(event, &self.info, charsets, settings.is_mariadb),
            ));
        }
    }

    fn take_rows(&mut self, event: &RowsEventData, open: &Open, limit: &mut PullLimit) {
        let Self { info, passed, changes, changed_in, map: Some((id, _, map)) } = self else { return };
        if *id != event.table_id() || passed.includes(&open.id) {
            return;
        }
        *changed_in = open.transaction.commit.serial;
        if open.is_xa {
            // No reconcile would do, since the commit can come after it and names no table.
            let cause = "an XA transaction has changed the table, and is logged before it is known to commit";
            return changes.fail(Error::stopped(cause).remedy("Use another strategy.").or_reload());
        }
        let Some(map) = map else {
            return changes.doubt("the log does not name the table's columns. Keep binlog_row_metadata at FULL");
        };
        let read = map.visit_rows(event, &info.forms, |before, after, bytes| {
            let is_needed = changes.needs(&open.transaction, || false);
            if is_needed {
                let is_stale = changes.change(before.as_ref(), after.as_ref());
                limit.note(bytes, is_stale);
            }
        });
        if read.is_none() {
            changes.doubt("the log has a row in a form that cannot be read, such as a time in the format before MySQL 5.6. Rebuild the table");
        }
    }
}
