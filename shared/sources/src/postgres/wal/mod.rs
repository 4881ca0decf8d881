//! PostgreSQL's write-ahead log, through one publication and one slot for all of a source's tables.

mod described;
mod endpoint;
mod pgoutput;
mod publication;
mod status;
mod stream;

use std::time::Duration;

use async_trait::async_trait;
use described::Described;
use endpoint::Endpoint;
use pgwire_replication::Lsn;
use status::ReplicationStatus;
use stream::{Stream, Subscription};
use tidemark_core::bookmark::LogPosition;
use tidemark_core::definition::Table;
use tidemark_core::ports::{Followed, Following, Inspection, Log, Pull};
use tidemark_core::{Error, Result};
use tokio::time::{Instant, sleep};

use super::catalog::find_relation;
use super::connect::{Link, Server};
use super::describe::{TableInfo, describe};
use super::dialect::literal;
use super::errors::{explain, unexpected};
use super::query::text_column;
use crate::changes::{Changes, PullLimit};

/// How long to wait for other transactions, or for the slot.
const PATIENCE: Duration = Duration::from_secs(20);
/// The end of a reading is marked by a write, and making a slot waits for open transactions.
const SETTINGS: &str = "SET lock_timeout = '20s'; SET jit = off; SET synchronous_commit = local; \
    SET default_transaction_read_only = off; SET statement_timeout = 0";
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Wal {
    server: Server,
    link: Link,
    /// Of the publication and of the slot. It needs no quotes.
    name: String,
    end: Lsn,
    /// Where the slot was when the end was marked, and so before any position that `confirm` is given was read.
    /// None if it was gone, or had lost its log.
    confirmed_at_end: Option<Lsn>,
    /// Read after the end was marked.
    described: Described,
    subscriptions: Vec<Subscription>,
    stream: Option<Stream>,
    /// How many of the server's transactions are accounted for by `has_news`.
    known_transactions: u64,
    /// What was done to the publication. The next table that is followed reports it.
    warnings: Vec<String>,
}

fn lsn(text: &str) -> Result<Lsn> {
    Lsn::parse(text).map_err(|_| unexpected("position in the log"))
}

impl Wal {
    pub async fn open(server: Server, name: &str) -> Result<Self> {
        let link = server.connect().await?;
        link.batch_execute(SETTINGS).await.map_err(explain)?;
        Ok(Self {
            server,
            link,
            name: name.to_owned(),
            end: Lsn(0),
            confirmed_at_end: None,
            described: Described::default(),
            subscriptions: Vec::new(),
            stream: None,
            known_transactions: 0,
            warnings: Vec::new(),
        })
    }

    async fn value(&self, sql: &str) -> Result<Option<String>> {
        Ok(text_column(&self.link, sql).await?.pop())
    }

    async fn of_slot(&self, expression: &str) -> Result<Option<String>> {
        self.value(&format!("SELECT {expression} FROM pg_replication_slots WHERE slot_name = '{}'", self.name)).await
    }

    async fn confirmed(&self) -> Result<Option<Lsn>> {
        self.of_slot("CASE WHEN wal_status <> 'lost' THEN confirmed_flush_lsn END")
            .await?
            .as_deref()
            .map(lsn)
            .transpose()
    }

    /// Until `sql` returns no value, or else the last one that it did.
    async fn wait_out(&self, sql: &str) -> Result<Option<String>> {
        let give_up_at = Instant::now() + PATIENCE;
        loop {
            match self.value(sql).await? {
                Some(_) if Instant::now() < give_up_at => sleep(POLL_INTERVAL).await,
                found => return Ok(found),
            }
        }
    }

    async fn wait_for_slot(&self) -> Result<()> {
        let holder = format!("SELECT active_pid FROM pg_replication_slots WHERE slot_name = '{}'", self.name);
        self.wait_out(&holder)
            .await?
            .map_or(Ok(()), |pid| Err(Error::transient(format!("process {pid} is reading the slot {}", self.name))))
    }

    async fn check_server(&self) -> Result<()> {
        let sql = "SELECT current_setting('server_version_num')::int >= 140000, NOT pg_is_in_recovery(),
            current_setting('wal_level') = 'logical',
            EXISTS (SELECT FROM pg_roles WHERE (rolname = current_user AND (rolreplication OR rolsuper))
                       OR (rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE'))),
            quote_ident(current_user)";
        let answers = text_column(&self.link, sql).await?;
        let role = answers.last().map_or("", String::as_str);
        let needs = [
            "PostgreSQL 14 or later".to_owned(),
            "the primary, and this is a replica".to_owned(),
            "`ALTER SYSTEM SET wal_level = logical` and a restart (on RDS, rds.logical_replication = 1)".to_owned(),
            format!("`ALTER ROLE {role} REPLICATION` (on RDS, `GRANT rds_replication TO {role}`)"),
        ];
        let unmet: Vec<String> =
            needs.into_iter().zip(&answers).filter(|(_, is_met)| *is_met != "t").map(|(need, _)| need).collect();
        match unmet.is_empty() {
            true => Ok(()),
            false => Err(Error::stopped(format!("`strategy: cdc` needs {}", unmet.join(", and ")))
                .remedy("Set that up, or use `strategy: xmin`.")),
        }
    }

    /// Apart from [`Self::check_server`], since the slot must be released even where it cannot be read.
    async fn endpoint(&self) -> Result<Endpoint> {
        let sql = "SELECT session_user, current_database(), current_setting('max_wal_senders'), current_setting('server_encoding')";
        let session = text_column(&self.link, sql).await?;
        let [user, database, senders, encoding] = &session[..] else { return Err(unexpected("session")) };
        if senders == "0" {
            return Err(Error::stopped("the server takes no replication connection, since max_wal_senders is 0")
                .remedy("Run `ALTER SYSTEM SET max_wal_senders = 10` and restart it, or use `strategy: xmin`."));
        }
        Endpoint::new(&self.server, user, database, encoding, &self.name)
    }

    async fn make_harmless(&mut self) -> Result<()> {
        for warning in publication::make_harmless(&self.link, &self.name).await? {
            tracing::warn!("{warning}");
            self.warnings.push(warning);
        }
        Ok(())
    }

    async fn describe(&self, table: &Table) -> Result<(TableInfo, ReplicationStatus)> {
        let info = describe(&self.link, table).await?;
        let status = ReplicationStatus::read(&self.link, &info, &self.name).await?;
        Ok((info, status))
    }

    async fn describe_checked(&self, table: &Table) -> Result<(TableInfo, ReplicationStatus)> {
        let (info, status) = self.describe(table).await?;
        status.check(&info, &self.name)?;
        Ok((info, status))
    }

    /// The publication comes first: a slot cannot be read from before there was one.
    async fn setup(&self, info: &TableInfo, status: &ReplicationStatus) -> Result<Vec<String>> {
        let mut statements = status.setup(info, &self.name);
        let name = &self.name;
        let slot_status = self.of_slot("coalesce(wal_status, '')").await?;
        let is_full =
            "SELECT 1 FROM pg_replication_slots HAVING count(*) >= current_setting('max_replication_slots')::int";
        if slot_status.is_none() && self.value(is_full).await?.is_some() {
            return Err(Error::stopped("the server has no free replication slot")
                .remedy("Raise max_replication_slots and restart it, or drop a slot that is not used."));
        }
        if slot_status.as_deref() == Some("lost") {
            statements.push(format!("SELECT pg_drop_replication_slot('{name}')"));
        }
        if slot_status.is_none_or(|slot_status| slot_status == "lost") {
            // From PostgreSQL 17, a standby with `sync_replication_slots` keeps a copy of such a slot.
            let has_failover =
                self.value("SELECT 1 FROM pg_settings WHERE name = 'sync_replication_slots'").await?.is_some();
            let options = if has_failover { ", failover => true" } else { "" };
            statements.push(format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput'{options})"));
        }
        Ok(statements)
    }

    /// Another table's first run may be doing the same, so this takes a lock, which its caller releases.
    async fn set_up(&self, table: &Table) -> Result<ReplicationStatus> {
        let lock = format!("pg_advisory_lock(hashtext('{}'))", self.name);
        self.link.batch_execute(&format!("SELECT {lock}")).await.map_err(explain)?;
        let (info, status) = self.describe_checked(table).await?;
        let statements = self.setup(&info, &status).await?;
        // A slot that cannot be read would only keep the log.
        self.endpoint().await?.probe().await?;
        for (done, statement) in statements.iter().enumerate() {
            let Err(error) = self.link.batch_execute(statement).await else { continue };
            return Err(match error.code().map(|code| code.code()) {
                Some("42501") => {
                    explain(error).remedy(format!("Have the table's owner run: {}", statements[done..].join("; ")))
                }
                Some("55P03") => explain(error).remedy("It waits for open transactions. The next run tries again."),
                Some("53400") => Error::stopped(explain(error)).remedy("Raise max_replication_slots."),
                _ => explain(error),
            });
        }
        Ok(self.describe_checked(table).await?.1)
    }

    /// Why the server may lack transactions that the table has. A promoted standby's log can be longer, and still lack them.
    async fn why_behind(&self, status: &ReplicationStatus, from: &LogPosition) -> Result<Option<&'static str>> {
        if !status.is_of_server(from) {
            return Ok(Some("the bookmark is a position in another server's log"));
        }
        let shared_end = match from.timeline {
            Some(timeline) if timeline > status.timeline => None,
            Some(timeline) if timeline < status.timeline => {
                self.endpoint().await?.end_of_timeline(timeline, status.timeline).await?
            }
            _ => Some(self.end),
        };
        let passed = lsn(&from.passed)?;
        Ok(shared_end.is_none_or(|end| end < passed).then_some(
            "the server's log is behind the bookmark, as after a restore or the promotion of a standby that lagged",
        ))
    }

    /// A commit is in the log before it is visible: for long, if a synchronous standby is slow.
    async fn wait_until_visible(&self, transactions: Vec<u32>) -> Result<()> {
        let sql = format!(
            "SELECT pid FROM pg_locks WHERE locktype = 'transactionid' AND granted AND transactionid::text::bigint = ANY ('{{{}}}'::bigint[])",
            transactions.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
        );
        let waiting = if transactions.is_empty() { None } else { self.wait_out(&sql).await? };
        waiting.map_or(Ok(()), |pid| {
            Err(Error::transient(format!("the commit of process {pid} is in the log, and is not yet visible")))
        })
    }
}

#[async_trait]
impl Log for Wal {
    async fn inspect(&mut self, table: &Table) -> Result<Inspection> {
        self.check_server().await?;
        self.endpoint().await?.probe().await?;
        let (info, status) = self.describe_checked(table).await?;
        let mut inspection = Inspection { setup: self.setup(&info, &status).await?, ..Inspection::default() };
        if !status.setup(&info, &self.name).is_empty()
            && !publication::may_add(&self.link, &self.name, &info.from).await?
        {
            inspection.advice.push(
                "this user may not publish the table, so a run fails until its owner has run the PUBLICATION statements".to_owned(),
            );
        }
        inspection.advice.extend(status.partition_risk().map(str::to_owned));
        let mut columns = info.description.columns.iter().zip(&info.transfers);
        if let Some((column, _)) =
            columns.find(|(it, by)| !by.is_logged_alike || status.unlogged_columns.contains(&it.name))
        {
            inspection.advice.push(format!(
                "the log does not give `{}`, so each row that changes is read again by its key",
                column.name
            ));
        }
        if self.value("SHOW max_slot_wal_keep_size").await?.as_deref() == Some("-1") {
            inspection
                .advice
                .push("if no run reads the slot, its log fills the disk. Set max_slot_wal_keep_size".to_owned());
        }
        Ok(inspection)
    }

    async fn join(&mut self, table: &Table) -> Result<LogPosition> {
        self.make_harmless().await?;
        self.check_server().await?;
        let status = self.set_up(table).await;
        self.link.batch_execute("SELECT pg_advisory_unlock_all()").await.map_err(explain)?;
        let status = status?;
        self.mark_end().await?;
        // A transaction that wrote before the table was published is not in the log, and one that commits before the
        // position may not be visible yet. Both hold their lock until a snapshot would see them.
        let writers = format!(
            "FROM pg_locks WHERE mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND relation IN ({})
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            status.part_ids().join(", ")
        );
        let open =
            self.value(&format!("SELECT array_agg(virtualtransaction) {writers}")).await?.unwrap_or("{}".to_owned());
        let still_open = format!(
            "SELECT coalesce('process ' || pid, 'a prepared transaction') {writers} AND virtualtransaction = ANY ({}::text[])",
            literal(&open)
        );
        if let Some(writer) = self.wait_out(&still_open).await? {
            return Err(Error::transient(format!(
                "the first load must wait for {writer}, which is writing to the table"
            ))
            .remedy("The next run tries again."));
        }
        Ok(status.position(self.end.to_string()))
    }

    async fn leave(&mut self, name: &str) -> Result<()> {
        let Some((id, quoted_name)) = find_relation(&self.link, name).await? else { return Ok(()) };
        // Asked first, since only the publication's owner may even try.
        let membership = format!(
            "SELECT 1 FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
             WHERE p.pubname = '{}' AND r.prrelid = {id}",
            self.name
        );
        match self.value(&membership).await? {
            Some(_) => publication::take_out(&self.link, &self.name, &quoted_name).await,
            None => Ok(()),
        }
    }

    /// The empty message is a transaction of our own. Its commit flushes all before it, and ends the stream for sure.
    async fn mark_end(&mut self) -> Result<()> {
        // First, since the publication can do harm even on a server whose log cannot be read.
        self.make_harmless().await?;
        self.check_server().await?;
        self.confirmed_at_end = self.confirmed().await?;
        self.described = Described::default();
        self.end = lsn(&self.value("SELECT pg_logical_emit_message(true, 'tidemark', '')").await?.unwrap_or_default())?;
        Ok(())
    }

    async fn has_news(&mut self) -> Result<bool> {
        let sql =
            "SELECT txid_snapshot_xmax(s) - (SELECT count(*) FROM txid_snapshot_xip(s)) FROM txid_current_snapshot() s";
        let ended = self.value(sql).await?.and_then(|count| count.parse().ok()).unwrap_or(0);
        let has_news = ended > self.known_transactions;
        if has_news {
            // A reading marks its end with a transaction of its own.
            self.known_transactions = ended + 1;
        }
        Ok(has_news)
    }

    async fn find_end(&mut self) -> Result<()> {
        self.check_server().await?;
        self.confirmed_at_end = self.confirmed().await?;
        self.end = lsn(&self.value("SELECT pg_current_wal_insert_lsn()").await?.unwrap_or_default())?;
        Ok(())
    }

    async fn expect(&mut self, tables: &[&Table]) {
        if let Err(error) = self.described.add(&self.link, tables, &self.name).await {
            tracing::debug!(%error, "the tables are described one by one");
        }
    }

    async fn follow(&mut self, table: &Table, from: &LogPosition) -> Result<Following> {
        let (info, status) = match self.described.take(table) {
            Some(described) => described,
            None => self.describe(table).await?,
        };
        status.check_not_taken_out(from, &self.name)?;
        status.check(&info, &self.name)?;
        let passed = lsn(&from.passed)?;
        if let Some(cause) = self.why_behind(&status, from).await? {
            return Err(Error::stopped(format!("{cause}, so the lake may hold the only copy of some rows")).or_reload());
        }
        let now = LogPosition { partial: from.partial.clone(), ..status.position(from.passed.clone()) };
        let gap = match self.confirmed_at_end {
            None => Some(format!("the replication slot {} was gone, or had lost its log", self.name)),
            Some(confirmed) if confirmed > passed => {
                Some(format!("the replication slot {} had moved past the bookmark", self.name))
            }
            Some(_) => (now.lineage != from.lineage)
                .then(|| "the table was recreated, or was taken out of the publication".to_owned()),
        };
        if let Some(cause) = gap {
            return Ok(Following::Gap(cause));
        }
        let description = info.description.clone();
        let places = vec![None; info.transfers.len()];
        let changes = Changes::new(table, &description, now);
        self.subscriptions.push(Subscription { relation: status.id, info, passed, changes, places });
        let mut warnings = std::mem::take(&mut self.warnings);

        warnings.extend(status.partition_risk().map(str::to_owned));
        let doubts = status.doubts(from).into_iter().map(Into::into).collect();
        Ok(Following::Continues(Followed { description, warnings, failed_members: Vec::new(), doubts }))
    }

    async fn pull(&mut self, most_changes: u64, patience: Duration) -> Result<Pull> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                self.wait_for_slot().await?;
                let from = self.subscriptions.iter().map(|subscription| subscription.passed).min().unwrap_or(self.end);
                Stream::start(self.endpoint().await?, from, self.end).await?
            }
        };
        let pull = stream.pull(&mut self.subscriptions, PullLimit::new(most_changes, patience)).await?;
        let stale = stream.stale_transactions.drain().collect();
        self.stream = Some(stream);
        self.wait_until_visible(stale).await?;
        Ok(pull)
    }

    async fn bytes_held_by(&mut self, position: &LogPosition) -> Result<Option<u64>> {
        Ok(Some(self.end.0.saturating_sub(lsn(&position.passed)?.0)))
    }

    async fn confirm(&mut self, needed: Option<&[LogPosition]>) -> Result<Option<u64>> {
        self.stream = None;
        if let Some((needed, confirmed)) = needed.zip(self.confirmed().await?) {
            // A table that was behind the slot has stopped for good, and would only hold it still. One that the slot
            // has passed since may just have been read before another run moved both.
            let positions = needed.iter().filter_map(|position| lsn(&position.passed).ok());
            let lowest = positions.filter(|passed| Some(*passed) >= self.confirmed_at_end).fold(self.end, Lsn::min);
            if lowest > confirmed {
                self.wait_for_slot().await?;
                self.value(&format!("SELECT pg_replication_slot_advance('{}', '{lowest}')", self.name)).await?;
            }
        }
        Ok(self.of_slot("pg_current_wal_lsn() - restart_lsn").await?.and_then(|bytes| bytes.parse().ok()))
    }

    async fn remove(&mut self) -> Result<Vec<String>> {
        self.wait_for_slot().await?;
        let name = &self.name;
        let mut dropped = Vec::new();
        dropped.extend(
            self.of_slot("pg_drop_replication_slot(slot_name)").await?.map(|_| format!("the replication slot {name}")),
        );
        if self.value(&format!("SELECT 1 FROM pg_publication WHERE pubname = '{name}'")).await?.is_some() {
            let statement = format!("DROP PUBLICATION {name}");
            let remedy = format!("The slot is gone. Have the publication's owner run: {statement}");
            self.link.batch_execute(&statement).await.map_err(|error| explain(error).remedy(remedy))?;
            dropped.push(format!("the publication {name}"));
        }
        Ok(dropped)
    }
}
