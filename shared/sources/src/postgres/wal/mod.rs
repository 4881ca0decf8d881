//! PostgreSQL's write-ahead log, through one publication and one slot for all of a source's tables.

mod described;
mod endpoint;
mod pgoutput;
mod publication;
mod slot;
mod status;
mod stream;

use std::time::Duration;

use async_trait::async_trait;
use described::Described;
use pgwire_replication::Lsn;
use slot::{Slot, lsn};
use status::ReplicationStatus;
use stream::{Stream, Subscription};
use tidemark_core::bookmark::LogPosition;
use tidemark_core::definition::Table;
use tidemark_core::ports::{Followed, Following, Inspection, Log, Pull};
use tidemark_core::{Error, Result};

use super::connect::Server;
use crate::changes::{Changes, PullLimit};

pub struct Wal {
    slot: Slot,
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

impl Wal {
    pub async fn open(server: Server, name: &str) -> Result<Self> {
        Ok(Self {
            slot: Slot::open(server, name).await?,
            end: Lsn(0),
            confirmed_at_end: None,
            described: Described::default(),
            subscriptions: Vec::new(),
            stream: None,
            known_transactions: 0,
            warnings: Vec::new(),
        })
    }

    async fn make_harmless(&mut self) -> Result<()> {
        for warning in publication::make_harmless(&self.slot.link, &self.slot.name).await? {
            tracing::warn!("{warning}");
            self.warnings.push(warning);
        }
        Ok(())
    }

    /// Why the server may lack transactions that the table has. A promoted standby's log can be longer, and still lack them.
    async fn why_behind(&self, status: &ReplicationStatus, from: &LogPosition) -> Result<Option<&'static str>> {
        if !status.is_of_server(from) {
            return Ok(Some("the bookmark is a position in another server's log"));
        }
        let shared_end = match from.timeline {
            Some(timeline) if timeline > status.timeline => None,
            Some(timeline) if timeline < status.timeline => {
                self.slot.endpoint().await?.end_of_timeline(timeline, status.timeline).await?
            }
            _ => Some(self.end),
        };
        let passed = lsn(&from.passed)?;
        Ok(shared_end.is_none_or(|end| end < passed).then_some(
            "the server's log is behind the bookmark, as after a restore or the promotion of a standby that lagged",
        ))
    }
}

#[async_trait]
impl Log for Wal {
    async fn inspect(&mut self, table: &Table) -> Result<Inspection> {
        self.slot.inspect(table).await
    }

    async fn join(&mut self, table: &Table) -> Result<LogPosition> {
        self.make_harmless().await?;
        self.slot.check_server().await?;
        let status = self.slot.set_up(table).await?;
        self.mark_end().await?;
        self.slot.wait_for_writers(&status).await?;
        Ok(status.position(self.end.to_string()))
    }

    async fn leave(&mut self, name: &str) -> Result<()> {
        self.slot.take_out(name).await
    }

    /// The empty message is a transaction of our own. Its commit flushes all before it, and ends the stream for sure.
    async fn mark_end(&mut self) -> Result<()> {
        // First, since the publication can do harm even on a server whose log cannot be read.
        self.make_harmless().await?;
        self.slot.check_server().await?;
        self.confirmed_at_end = self.slot.confirmed().await?;
        self.described = Described::default();
        self.end =
            lsn(&self.slot.value("SELECT pg_logical_emit_message(true, 'tidemark', '')").await?.unwrap_or_default())?;
        Ok(())
    }

    async fn has_news(&mut self) -> Result<bool> {
        let sql =
            "SELECT txid_snapshot_xmax(s) - (SELECT count(*) FROM txid_snapshot_xip(s)) FROM txid_current_snapshot() s";
        let ended = self.slot.value(sql).await?.and_then(|count| count.parse().ok()).unwrap_or(0);
        let has_news = ended > self.known_transactions;
        if has_news {
            // A reading marks its end with a transaction of its own.
            self.known_transactions = ended + 1;
        }
        Ok(has_news)
    }

    async fn find_end(&mut self) -> Result<()> {
        self.slot.check_server().await?;
        self.confirmed_at_end = self.slot.confirmed().await?;
        self.end = lsn(&self.slot.value("SELECT pg_current_wal_insert_lsn()").await?.unwrap_or_default())?;
        Ok(())
    }

    async fn expect(&mut self, tables: &[&Table]) {
        if let Err(error) = self.described.add(&self.slot.link, tables, &self.slot.name).await {
            tracing::debug!(%error, "the tables are described one by one");
        }
    }

    async fn follow(&mut self, table: &Table, from: &LogPosition) -> Result<Following> {
        let (info, status) = match self.described.take(table) {
            Some(described) => described,
            None => self.slot.describe(table).await?,
        };
        status.check_not_taken_out(from, &self.slot.name)?;
        status.check(&info, &self.slot.name)?;
        let passed = lsn(&from.passed)?;
        if let Some(cause) = self.why_behind(&status, from).await? {
            return Err(Error::stopped(format!("{cause}, so the lake may hold the only copy of some rows")).or_reload());
        }
        let now = LogPosition { partial: from.partial.clone(), ..status.position(from.passed.clone()) };
        let gap = match self.confirmed_at_end {
            None => Some(format!("the replication slot {} was gone, or had lost its log", self.slot.name)),
            Some(confirmed) if confirmed > passed => {
                Some(format!("the replication slot {} had moved past the bookmark", self.slot.name))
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
                self.slot.wait_until_free().await?;
                let from = self.subscriptions.iter().map(|subscription| subscription.passed).min().unwrap_or(self.end);
                Stream::start(self.slot.endpoint().await?, from, self.end).await?
            }
        };
        let pull = stream.pull(&mut self.subscriptions, PullLimit::new(most_changes, patience)).await?;
        let stale = stream.stale_transactions.drain().collect();
        self.stream = Some(stream);
        self.slot.wait_until_visible(stale).await?;
        Ok(pull)
    }

    async fn bytes_held_by(&mut self, position: &LogPosition) -> Result<Option<u64>> {
        Ok(Some(self.end.0.saturating_sub(lsn(&position.passed)?.0)))
    }

    async fn confirm(&mut self, needed: Option<&[LogPosition]>) -> Result<Option<u64>> {
        self.stream = None;
        if let Some((needed, confirmed)) = needed.zip(self.slot.confirmed().await?) {
            // A table that was behind the slot has stopped for good, and would only hold it still. One that the slot
            // has passed since may just have been read before another run moved both.
            let positions = needed.iter().filter_map(|position| lsn(&position.passed).ok());
            let lowest = positions.filter(|passed| Some(*passed) >= self.confirmed_at_end).fold(self.end, Lsn::min);
            if lowest > confirmed {
                self.slot.wait_until_free().await?;
                self.slot
                    .value(&format!("SELECT pg_replication_slot_advance('{}', '{lowest}')", self.slot.name))
                    .await?;
            }
        }
        Ok(self.slot.select("pg_current_wal_lsn() - restart_lsn").await?.and_then(|bytes| bytes.parse().ok()))
    }

    async fn remove(&mut self) -> Result<Vec<String>> {
        self.slot.remove().await
    }
}
