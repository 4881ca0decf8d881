//! The ordinary connection beside the stream: it checks the server, and sets up and drops the slot and the publication.

use std::time::Duration;

use pgwire_replication::Lsn;
use tidemark_core::definition::Table;
use tidemark_core::ports::Inspection;
use tidemark_core::{Error, Result};
use tokio::time::{Instant, sleep};

use super::endpoint::Endpoint;
use super::publication;
use super::status::ReplicationStatus;
use crate::postgres::catalog::find_relation;
use crate::postgres::connect::{Link, Server};
use crate::postgres::describe::{TableInfo, describe};
use crate::postgres::dialect::literal;
use crate::postgres::errors::{explain, unexpected};
use crate::postgres::query::text_column;

/// How long to wait for other transactions, or for the slot.
const PATIENCE: Duration = Duration::from_secs(20);
/// The end of a reading is marked by a write, and making a slot waits for open transactions.
const SETTINGS: &str = "SET lock_timeout = '20s'; SET jit = off; SET synchronous_commit = local; \
    SET default_transaction_read_only = off; SET statement_timeout = 0";
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Slot {
    server: Server,
    pub link: Link,
    /// Of the publication and of the slot. It needs no quotes.
    pub name: String,
}

pub fn lsn(text: &str) -> Result<Lsn> {
    Lsn::parse(text).map_err(|_| unexpected("position in the log"))
}

impl Slot {
    pub async fn open(server: Server, name: &str) -> Result<Self> {
        let link = server.connect().await?;
        link.batch_execute(SETTINGS).await.map_err(explain)?;
        Ok(Self { server, link, name: name.to_owned() })
    }

    pub async fn value(&self, sql: &str) -> Result<Option<String>> {
        Ok(text_column(&self.link, sql).await?.pop())
    }

    /// From the slot's row in `pg_replication_slots`, if it has one.
    pub async fn select(&self, expression: &str) -> Result<Option<String>> {
        self.value(&format!("SELECT {expression} FROM pg_replication_slots WHERE slot_name = '{}'", self.name)).await
    }

    pub async fn confirmed(&self) -> Result<Option<Lsn>> {
        self.select("CASE WHEN wal_status <> 'lost' THEN confirmed_flush_lsn END")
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

    pub async fn wait_until_free(&self) -> Result<()> {
        let holder = format!("SELECT active_pid FROM pg_replication_slots WHERE slot_name = '{}'", self.name);
        self.wait_out(&holder)
            .await?
            .map_or(Ok(()), |pid| Err(Error::transient(format!("process {pid} is reading the slot {}", self.name))))
    }

    pub async fn check_server(&self) -> Result<()> {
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
    pub async fn endpoint(&self) -> Result<Endpoint> {
        let sql = "SELECT session_user, current_database(), current_setting('max_wal_senders'), current_setting('server_encoding')";
        let session = text_column(&self.link, sql).await?;
        let [user, database, senders, encoding] = &session[..] else { return Err(unexpected("session")) };
        if senders == "0" {
            return Err(Error::stopped("the server takes no replication connection, since max_wal_senders is 0")
                .remedy("Run `ALTER SYSTEM SET max_wal_senders = 10` and restart it, or use `strategy: xmin`."));
        }
        Endpoint::new(&self.server, user, database, encoding, &self.name)
    }

    pub async fn describe(&self, table: &Table) -> Result<(TableInfo, ReplicationStatus)> {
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
    async fn setup_statements(&self, info: &TableInfo, status: &ReplicationStatus) -> Result<Vec<String>> {
        let mut statements = status.setup(info, &self.name);
        let name = &self.name;
        let slot_status = self.select("coalesce(wal_status, '')").await?;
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

    /// Another table's first run may be doing the same, so this takes a lock.
    pub async fn set_up(&self, table: &Table) -> Result<ReplicationStatus> {
        let status = self.lock_and_set_up(table).await;
        self.link.batch_execute("SELECT pg_advisory_unlock_all()").await.map_err(explain)?;
        status
    }

    async fn lock_and_set_up(&self, table: &Table) -> Result<ReplicationStatus> {
        let lock = format!("SELECT pg_advisory_lock(hashtext('{}'))", self.name);
        self.link.batch_execute(&lock).await.map_err(explain)?;
        let (info, status) = self.describe_checked(table).await?;
        let statements = self.setup_statements(&info, &status).await?;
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

    pub async fn inspect(&self, table: &Table) -> Result<Inspection> {
        self.check_server().await?;
        self.endpoint().await?.probe().await?;
        let (info, status) = self.describe_checked(table).await?;
        let mut inspection =
            Inspection { setup: self.setup_statements(&info, &status).await?, ..Inspection::default() };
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

    /// A transaction that wrote before the table was published is not in the log, and one that commits before the
    /// position may not be visible yet. Both hold their lock until a snapshot would see them.
    pub async fn wait_for_writers(&self, status: &ReplicationStatus) -> Result<()> {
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
        Ok(())
    }

    /// A commit is in the log before it is visible: for long, if a synchronous standby is slow.
    pub async fn wait_until_visible(&self, transactions: Vec<u32>) -> Result<()> {
        let sql = format!(
            "SELECT pid FROM pg_locks WHERE locktype = 'transactionid' AND granted AND transactionid::text::bigint = ANY ('{{{}}}'::bigint[])",
            transactions.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
        );
        let waiting = if transactions.is_empty() { None } else { self.wait_out(&sql).await? };
        waiting.map_or(Ok(()), |pid| {
            Err(Error::transient(format!("the commit of process {pid} is in the log, and is not yet visible")))
        })
    }

    pub async fn take_out(&self, name: &str) -> Result<()> {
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

    pub async fn remove(&self) -> Result<Vec<String>> {
        self.wait_until_free().await?;
        let name = &self.name;
        let mut dropped = Vec::new();
        dropped.extend(
            self.select("pg_drop_replication_slot(slot_name)").await?.map(|_| format!("the replication slot {name}")),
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
