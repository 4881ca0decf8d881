//! How the server keeps its binary log, and how far that reaches.

use std::collections::HashMap;
use std::time::Duration;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tidemark_core::{Error, Result};

use super::position::BinlogPosition;
use crate::mysql::connect::{explain, one_row, texts, texts_if_allowed, unexpected};
use crate::mysql::dialect::literal;

const COMMIT_PATIENCE: Duration = Duration::from_secs(20);

pub struct Settings {
    variables: HashMap<String, String>,
    pub is_mariadb: bool,
    pub folds_case: bool,
    /// The databases that `binlog-do-db` and `binlog-ignore-db` name.
    filters: [String; 2],
}

impl Settings {
    /// Fails, naming every setting and grant that is needed.
    pub async fn read(conn: &mut Conn) -> Result<Self> {
        let sql = "SHOW GLOBAL VARIABLES WHERE variable_name IN ('version', 'log_bin', 'binlog_format', 'binlog_row_metadata',
            'binlog_row_image', 'log_bin_compress', 'gtid_mode', 'server_uuid', 'server_id', 'lower_case_table_names',
            'read_only', 'log_slave_updates', 'log_replica_updates', 'gtid_slave_pos')";
        let variables: HashMap<String, String> =
            texts(conn, sql).await?.into_iter().map(|[name, value]| (name, value)).collect();
        let mut settings = Self { variables, is_mariadb: false, folds_case: false, filters: Default::default() };
        settings.is_mariadb = settings.get("version").contains("MariaDB");
        settings.folds_case = settings.get("lower_case_table_names") != "0";

        let relays = ["log_slave_updates", "log_replica_updates"].iter().any(|name| settings.get(name) == "ON");
        let may_list =
            settings.get("log_bin") != "ON" || texts_if_allowed::<1>(conn, "SHOW BINARY LOGS").await?.is_some();
        let [user] = one_row(conn, "SELECT CURRENT_USER()").await?;
        let grant = format!(
            "GRANT REPLICATION SLAVE, REPLICATION CLIENT, PROCESS ON *.* TO {}",
            user.rsplit_once('@').map_or(user.clone(), |(name, host)| format!("{}@{}", literal(name), literal(host)))
        );
        let needs = [
            (settings.get("log_bin") == "ON", "log_bin = ON (on RDS, automated backups)"),
            (settings.get("binlog_format") == "ROW", "binlog_format = ROW"),
            (settings.get("binlog_row_metadata") == "FULL", "binlog_row_metadata = FULL"),
            (settings.get("log_bin_compress") != "ON", "log_bin_compress = OFF"),
            (settings.get("read_only") == "OFF" || relays, "log_replica_updates = ON on a replica"),
            (may_list, &grant),
        ];
        let unmet: Vec<String> =
            needs.iter().filter(|(is_met, _)| !is_met).map(|(_, need)| format!("`{need}`")).collect();
        if unmet.is_empty() {
            let is_renamed = !settings.is_mariadb && conn.server_version() >= (8, 2, 0);
            let [_, _, kept, ignored] =
                one_row(conn, if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }).await?;
            return Ok(Self { filters: [kept, ignored], ..settings });
        }
        Err(Error::stopped(format!("`strategy: cdc` needs {}", unmet.join(", ")))
            .remedy("Set that up, or use `strategy: cursor` or `hash`."))
    }

    pub fn get(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    /// `binlog-ignore-db` counts only where there is no `binlog-do-db`.
    pub fn logs_database(&self, database: &str) -> bool {
        let [kept, ignored] = &self.filters;
        let lists_it = |names: &str| {
            names.split(',').any(|name| name == database || (self.folds_case && name.eq_ignore_ascii_case(database)))
        };
        if kept.is_empty() { !lists_it(ignored) } else { lists_it(kept) }
    }

    /// How far a MariaDB replica had got when it was connected to.
    pub fn replicated(&self) -> Option<String> {
        Some(self.get("gtid_slave_pos").to_owned()).filter(|position| !position.is_empty())
    }

    pub fn server(&self) -> &str {
        self.get(if self.is_mariadb { "server_id" } else { "server_uuid" })
    }

    pub fn has_gtids(&self) -> bool {
        self.is_mariadb || self.get("gtid_mode") == "ON"
    }

    /// The transactions that have committed. Any snapshot taken later sees them all.
    pub async fn committed(&self, conn: &mut Conn) -> Result<BinlogPosition> {
        let passed = if self.is_mariadb {
            conn.query_drop("START TRANSACTION WITH CONSISTENT SNAPSHOT").await.map_err(explain)?;
            let place: Vec<[String; 2]> = texts(conn, "SHOW STATUS LIKE 'binlog_snapshot_%'").await?;
            conn.query_drop("COMMIT").await.map_err(explain)?;
            let part = |name: &str| {
                place.iter().find(|[found, _]| found.ends_with(name)).map_or("", |[_, value]| value.as_str())
            };
            match domains_at(conn, part("file"), part("position").parse().map_err(|_| unexpected("position"))?).await? {
                Some(passed) => Some(passed),
                // That function cannot read past an event that is larger than max_allowed_packet.
                None => {
                    let [logged] = one_row(conn, "SELECT @@gtid_binlog_pos").await?;
                    wait_for_commits(conn).await?;
                    BinlogPosition::domains(&logged)
                }
            }
        } else if self.has_gtids() {
            BinlogPosition::gtids(&one_row::<1>(conn, "SELECT @@GLOBAL.gtid_executed").await?[0])
        } else {
            let files: Vec<[String; 2]> = texts(conn, "SHOW BINARY LOGS").await?;
            wait_for_commits(conn).await?;
            files.last().and_then(|[file, size]| BinlogPosition::offset(file, size.parse().ok()?))
        };
        passed.ok_or_else(|| unexpected("position in the log"))
    }

    /// The transactions that are no longer in the log, whose oldest file is `first`.
    pub async fn purged(&self, conn: &mut Conn, first: &str) -> Result<BinlogPosition> {
        let passed = match (self.is_mariadb, self.has_gtids()) {
            (true, _) => domains_at(conn, first, 4).await?,
            (_, true) => BinlogPosition::gtids(&one_row::<1>(conn, "SELECT @@GLOBAL.gtid_purged").await?[0]),
            _ => BinlogPosition::offset(first, 0),
        };
        passed.ok_or_else(|| unexpected("position in the log"))
    }
}

async fn domains_at(conn: &mut Conn, file: &str, offset: u64) -> Result<Option<BinlogPosition>> {
    let [is_known, gtids] = one_row(
        conn,
        &format!("SELECT g IS NOT NULL, g FROM (SELECT BINLOG_GTID_POS({}, {offset}) AS g) AS t", literal(file)),
    )
    .await?;
    Ok(BinlogPosition::domains(&gtids).filter(|_| is_known == "1"))
}

/// A transaction is in the file before it is visible: for long, if a semi-synchronous replica is slow.
async fn wait_for_commits(conn: &mut Conn) -> Result<()> {
    let sql = "SELECT id FROM information_schema.processlist WHERE state LIKE '%commit%' OR state LIKE '%semi-sync%'";
    let mut committing = texts::<1>(conn, sql).await?;
    let give_up_at = tokio::time::Instant::now() + COMMIT_PATIENCE;
    while let Some([id]) = committing.first() {
        if tokio::time::Instant::now() >= give_up_at {
            return Err(Error::transient(format!("the commit of connection {id} is not yet visible")));
        }
        let still = texts::<1>(conn, sql).await?;
        committing.retain(|id| still.contains(id));
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}
