//! Which connections might still commit rows behind the bookmark.
//!
//! `innodb_trx` alone will not do. A statement that waits for a metadata lock has its `NOW()` and no transaction yet;
//! a transaction's id changes at its first write; and the view is a cache, which is refreshed only after a tenth of a
//! second without readers. So connections are remembered, the process list is read first, and the view is trusted only
//! if it shows the very statement that reads it.

use std::time::Duration;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tidemark_core::Result;
use tidemark_core::ports::unique_id;

use super::connect::{explain, texts};

const CACHE_LIFE: Duration = Duration::from_millis(110);
const MOST_TRIES: u32 = 4;
/// What a prepared XA transaction belongs to once its connection has left it.
const DETACHED: &str = "0";
const IN_TRANSACTION: &str = " in a transaction since ";
const IN_STATEMENT: &str = " in a statement at ";

struct Listing {
    /// In seconds since 1970.
    now: i64,
    /// Each connection, with when its statement began if it is running one.
    connections: Vec<(String, Option<i64>)>,
    /// Each transaction's connection, its start and whether it is read-only. None if the view is stale.
    transactions: Option<Vec<[String; 3]>>,
}

async fn list(conn: &mut Conn) -> Result<Listing> {
    let sql = "SELECT id, UNIX_TIMESTAMP(), IF(command IN ('Query', 'Execute'), time, NULL), id = CONNECTION_ID() FROM information_schema.processlist";
    let mut now = 0;
    let mut connections = Vec::new();
    for [id, clock, seconds, is_ours] in texts(conn, sql).await? {
        now = clock.parse().unwrap_or(0);
        connections.extend((is_ours != "1").then(|| (id, seconds.parse::<i64>().ok().map(|seconds| now - seconds))));
    }
    // Without a transaction of our own, the view would not show our statement.
    conn.query_drop("START TRANSACTION WITH CONSISTENT SNAPSHOT").await.map_err(explain)?;
    let mut transactions = None;
    for attempt in 0..MOST_TRIES {
        if attempt > 0 {
            // Uneven, so that two runs do not keep the cache stale for each other.
            tokio::time::sleep(
                CACHE_LIFE + Duration::from_millis(uuid::Uuid::new_v4().as_bytes()[0].into()) * (attempt - 1),
            )
            .await;
        }
        let marker = unique_id();
        let sql = format!(
            "SELECT trx_query LIKE '%{marker}%', trx_mysql_thread_id, trx_started, trx_is_read_only FROM information_schema.innodb_trx"
        );
        let found: Vec<[String; 4]> = texts(conn, &sql).await?;
        if found.iter().any(|[is_marked, ..]| is_marked == "1") {
            transactions = Some(found.into_iter().map(|[_, rest @ ..]| rest).collect());
            break;
        }
    }
    conn.query_drop("COMMIT").await.map_err(explain)?;
    Ok(Listing { now, connections, transactions })
}

impl Listing {
    fn writers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.transactions
            .iter()
            .flatten()
            .filter(|[.., is_read_only]| is_read_only != "1")
            .map(|[id, since, _]| (id.as_str(), since.as_str()))
    }

    fn has_transaction(&self, id: &str) -> bool {
        self.transactions.iter().flatten().any(|[found, ..]| found == id)
    }
}

fn name(id: &str, doing: &str, since: impl std::fmt::Display) -> String {
    format!("connection {id}{doing}{since}")
}

pub async fn open(conn: &mut Conn) -> Result<Vec<String>> {
    let listing = list(conn).await?;
    // While the view is stale, any connection may be in a transaction. A later look finds out which.
    let is_stale = listing.transactions.is_none();
    let running =
        listing.connections.iter().filter(|(id, began)| is_stale || (began.is_some() && !listing.has_transaction(id)));
    let running = running.map(|(id, _)| id.as_str()).chain(is_stale.then_some(DETACHED));
    let writers = listing.writers().map(|(id, since)| name(id, IN_TRANSACTION, since));
    Ok(running.map(|id| name(id, IN_STATEMENT, listing.now)).chain(writers).collect())
}

pub async fn still_open(conn: &mut Conn, remembered: &[String]) -> Result<Vec<String>> {
    let listing = list(conn).await?;
    if listing.transactions.is_none() {
        return Ok(remembered.to_vec());
    }
    let mut open = Vec::new();
    for known in remembered {
        let rest = known.trim_start_matches("connection ");
        let (id, started) = rest
            .split_once(IN_TRANSACTION)
            .map_or((rest.split(' ').next().unwrap_or_default(), None), |(id, since)| (id, Some(since)));
        // A statement may have begun any transaction that its connection has now.
        let successors = listing
            .writers()
            .filter(|(owner, since)| [id, DETACHED].contains(owner) && started.is_none_or(|known| known == *since));
        open.extend(successors.map(|(owner, since)| name(owner, IN_TRANSACTION, since)));
        let seen_at = rest.split_once(IN_STATEMENT).and_then(|(_, time)| time.parse::<i64>().ok());
        // Times are in whole seconds, so the same statement can seem to have begun a second later.
        let is_same = |(found, began): &(String, Option<i64>)| {
            found == id && began.zip(seen_at).is_some_and(|(began, seen)| began <= seen + 1)
        };
        open.extend((listing.connections.iter().any(is_same) && !listing.has_transaction(id)).then(|| known.clone()));
    }
    open.sort();
    open.dedup();
    Ok(open)
}
