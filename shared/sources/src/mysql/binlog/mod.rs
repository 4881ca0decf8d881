//! The row-based binary log of MySQL and MariaDB. Nothing is created in the database, and the server keeps nothing for us.

mod cells;
mod charsets;
mod images;
mod json;
mod position;
mod replica;
mod settings;
mod stream;

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use charsets::{Charset, Charsets};
use futures::StreamExt;
use mysql_async::Conn;
use mysql_async::binlog::EventType;
use position::BinlogPosition;
use replica::Replica;
use settings::Settings;
use stream::{Stream, Subscription, explain_dump};
use tidemark_core::bookmark::LogPosition;
use tidemark_core::definition::Table;
use tidemark_core::ports::{Followed, Following, Inspection, Log, Pull};
use tidemark_core::{Error, Result};

use super::connect::{Server, texts, unexpected};
use super::describe::{TableInfo, describe};
use super::dialect::{family, literal};
use crate::changes::{Changes, PullLimit};

pub struct Binlog {
    server: Server,
    conn: Conn,
    settings: Settings,
    end: Option<BinlogPosition>,
    /// The log's files, and when those that were asked about were begun.
    files: Vec<String>,
    creation_times: HashMap<String, u32>,
    /// Whether those that were asked about begin with transactions that have no GTID.
    anonymous: HashMap<String, bool>,
    charsets: Charsets,
    subscriptions: Vec<Subscription>,
    stream: Option<Stream>,
}

impl Binlog {
    pub async fn open(server: Server) -> Result<Self> {
        let mut conn = server.connect().await?;
        let settings = Settings::read(&mut conn).await?;
        Ok(Self {
            server,
            conn,
            settings,
            end: None,
            files: Vec::new(),
            creation_times: HashMap::new(),
            anonymous: HashMap::new(),
            charsets: Charsets::default(),
            subscriptions: Vec::new(),
            stream: None,
        })
    }

    fn end(&self) -> Result<BinlogPosition> {
        self.end.clone().ok_or_else(|| Error::stopped("the log's end has not been marked"))
    }

    /// A log that is reset uses its names and its numbers again, but not its times.
    async fn creation_time(&mut self, file: &str) -> Result<u32> {
        if let Some(creation_time) = self.creation_times.get(file) {
            return Ok(*creation_time);
        }
        let request = stream::request().with_filename(file.as_bytes()).with_pos(4);
        let mut events = self.server.connect().await?.get_binlog_stream(request).await.map_err(explain_dump)?;
        while let Some(event) = events.next().await {
            let header = event.map_err(explain_dump)?.header();
            if header.event_type_raw() == EventType::FORMAT_DESCRIPTION_EVENT as u8 {
                self.creation_times.insert(file.to_owned(), header.timestamp());
                return Ok(header.timestamp());
            }
        }
        Err(unexpected("binary log"))
    }

    async fn lineage(&mut self) -> Result<String> {
        let file = self.files.last().cloned().unwrap_or_default();
        let creation_time = self.creation_time(&file).await?;
        Ok(format!("{}/{file}/{creation_time}", self.settings.server()))
    }

    /// Whether gtid_mode was lowered and raised again after `file`. A reading by GTID would pass over, without a word,
    /// what was written meanwhile. Each change of mode begins a file, so the first events of each are enough to tell.
    async fn has_anonymous_after(&mut self, file: &str) -> Result<bool> {
        let ours = BinlogPosition::offset(file, 0);
        let is_later = |other: &&String| {
            ours.as_ref().zip(BinlogPosition::offset(other, 0)).is_some_and(|(ours, other)| !ours.includes(&other))
        };
        for later in self.files.iter().filter(is_later) {
            if !self.anonymous.contains_key(later) {
                let sql = format!("SHOW BINLOG EVENTS IN {} LIMIT 100", literal(later));
                let events = texts::<3>(&mut self.conn, &sql).await?;
                self.anonymous.insert(later.clone(), events.iter().any(|[_, _, kind]| kind == "Anonymous_Gtid"));
            }
            if self.anonymous[later] {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Why the log lacks changes that came after a position, if it does. It fails if the server may lack earlier ones.
    async fn gap(&mut self, passed: &BinlogPosition, from: &LogPosition) -> Result<Option<&'static str>> {
        let [server, file, creation_time] = from.lineage.split('/').collect::<Vec<_>>()[..] else {
            return Err(unexpected("position"));
        };
        let first = self.files.first().cloned().unwrap_or_default();
        let is_same_server = server == self.settings.server();
        let is_reset = is_same_server
            && match self.files.iter().any(|known| known == file) {
                true => self.creation_time(file).await?.to_string() != creation_time,
                false => BinlogPosition::offset(file, 0)
                    .zip(BinlogPosition::offset(&first, 0))
                    .is_none_or(|(ours, first)| ours.includes(&first)),
            };
        let is_by_gtid = matches!(passed, BinlogPosition::Gtids(_));
        if is_same_server && !is_reset && !self.settings.is_mariadb {
            if is_by_gtid != self.settings.has_gtids() {
                return Ok(Some("gtid_mode was changed to or from ON"));
            }
            if is_by_gtid && self.has_anonymous_after(file).await? {
                return Ok(Some("gtid_mode was not ON for a while, and the log has transactions without a GTID"));
            }
        }
        let replica = match self.settings.replicated() {
            Some(_) => Some(Replica::read(&mut self.conn).await?),
            None => None,
        };
        let has_position = match &replica {
            Some(replica) => replica.has(passed),
            None => self.end()?.includes(passed),
        };
        if is_reset || !has_position || !(is_same_server || self.settings.has_gtids()) {
            let cause = "the bookmark is not a position in this log: it was reset, or this is another server or one that \
                     lags. The lake may hold the only copy of some rows";
            return Err(Error::stopped(cause).or_reload());
        }
        if replica
            .is_some_and(|replica| replica.may_reuse_numbers(passed, from.settings.as_deref(), self.settings.server()))
        {
            return Ok(Some("the server has logged transactions of its own between those that it replicated"));
        }
        let is_purged = !passed.includes(&self.settings.purged(&mut self.conn, &first).await?);
        Ok(is_purged.then_some("the server had purged a part of the log that came after the bookmark"))
    }

    fn check_logged(&self, info: &TableInfo) -> Result<()> {
        let database = &info.facts.database;
        if self.settings.logs_database(database) {
            return Ok(());
        }
        Err(Error::stopped(format!(
            "`binlog-do-db` or `binlog-ignore-db` keeps the database {database} out of the log"
        ))
        .remedy("Restart the server without that, or use `strategy: cursor` or `hash`."))
    }

    /// Also learns the character sets of the table's columns.
    async fn describe_checked(&mut self, table: &Table) -> Result<TableInfo> {
        let info = describe(&mut self.conn, table).await?;
        let description = &info.description;
        let instead = "Use `strategy: hash`.";
        if info.facts.engine != "InnoDB" {
            return Err(Error::stopped("`strategy: cdc` needs an InnoDB table").remedy(instead));
        }
        if info.facts.has_compressed_column {
            return Err(Error::stopped("the table has a COMPRESSED column, whose rows cannot be read from the log")
                .remedy(instead));
        }
        if description.key.is_empty() || !description.key_is_enforced {
            return Err(Error::stopped("`strategy: cdc` needs a key that the table keeps unique and not null")
                .remedy(format!("Run `ALTER TABLE {} ADD PRIMARY KEY (…)`, or use `strategy: hash`.", info.from)));
        }
        for (column, attribute) in description.columns.iter().zip(&info.attributes) {
            let charset =
                charsets::learn(&mut self.conn, &attribute.charset, self.settings.is_mariadb, &mut self.charsets)
                    .await?;
            let is_readable = matches!(charset, Charset::AsItIs | Charset::SingleByte(_));
            if description.key.contains(&column.name) && !(is_readable && is_logged(&info, &column.name)) {
                return Err(Error::stopped(format!(
                    "the log does not spell the key's column `{}` as a query does",
                    column.name
                ))
                .remedy(instead));
            }
        }
        Ok(info)
    }
}

/// False for a virtual column, and for MariaDB's own types, which are logged as bytes.
fn is_logged(info: &TableInfo, name: &str) -> bool {
    let mut columns = info.description.columns.iter().zip(&info.attributes);
    columns.any(|(it, attribute)| {
        it.name == name && !attribute.is_virtual && !["uuid", "inet4", "inet6"].contains(&family(it))
    })
}

#[async_trait]
impl Log for Binlog {
    async fn inspect(&mut self, table: &Table) -> Result<Inspection> {
        let info = self.describe_checked(table).await?;
        self.check_logged(&info)?;
        let mut inspection = Inspection::default();
        self.mark_end().await?;
        self.lineage().await?;
        if info.facts.is_versioned {
            inspection
                .advice
                .push("the table is system-versioned, so each row that changes is read again by its key".to_owned());
        }
        if let Some(column) = info.description.columns.iter().find(|column| !is_logged(&info, &column.name)) {
            inspection.advice.push(format!(
                "the log does not give `{}`, so each row that changes is read again by its key",
                column.name
            ));
        }
        if self.settings.get("binlog_row_image") != "FULL" {
            inspection
                .advice
                .push("rows that change are read again by their key, until binlog_row_image is FULL".to_owned());
        }
        inspection.advice.push("the server must keep its log for longer than the longest pause between runs (on RDS, `binlog retention hours`)".to_owned());
        Ok(inspection)
    }

    async fn join(&mut self, table: &Table) -> Result<LogPosition> {
        let info = self.describe_checked(table).await?;
        self.check_logged(&info)?;
        self.mark_end().await?;
        Ok(LogPosition {
            passed: self.end()?.to_string(),
            lineage: self.lineage().await?,
            settings: self.settings.replicated(),
            ..LogPosition::default()
        })
    }

    async fn has_news(&mut self) -> Result<bool> {
        let end = Some(self.settings.committed(&mut self.conn).await?);
        Ok(std::mem::replace(&mut self.end, end) != self.end)
    }

    async fn mark_end(&mut self) -> Result<()> {
        self.end = Some(self.settings.committed(&mut self.conn).await?);
        self.files = texts::<1>(&mut self.conn, "SHOW BINARY LOGS").await?.concat();
        Ok(())
    }

    async fn follow(&mut self, table: &Table, from: &LogPosition) -> Result<Following> {
        let info = self.describe_checked(table).await?;
        let passed = BinlogPosition::parse(&from.passed)
            .ok_or_else(|| Error::stopped("the bookmark is a position in another kind of log").or_reload())?;
        if let Some(cause) = self.gap(&passed, from).await? {
            return Ok(Following::Gap(cause.to_owned()));
        }
        if !self.settings.logs_database(&info.facts.database) {
            return Ok(Following::Gap("the server kept the table's database out of its log".to_owned()));
        }
        let description = info.description.clone();
        let from = LogPosition { lineage: self.lineage().await?, settings: self.settings.replicated(), ..from.clone() };
        let mut changes = Changes::new(table, &description, from);
        // Its log also has the rows of its history, and shows a delete as an update.
        changes.names_rows_only = info.facts.is_versioned;
        self.subscriptions.push(Subscription { changes, info, passed, map: None, changed_in: 0 });
        Ok(Following::Continues(Followed {
            description,
            warnings: Vec::new(),
            failed_members: Vec::new(),
            doubts: Vec::new(),
        }))
    }

    async fn pull(&mut self, most_changes: u64, patience: Duration) -> Result<Pull> {
        let end = self.end()?;
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => {
                let from = self
                    .subscriptions
                    .iter()
                    .fold(end.clone(), |from, subscription| from.shared_with(&subscription.passed));
                none.insert(Stream::start(self.server.connect().await?, from, end, self.files.clone()).await?)
            }
        };
        stream
            .pull(&mut self.subscriptions, &self.settings, &self.charsets, PullLimit::new(most_changes, patience))
            .await
    }
}
