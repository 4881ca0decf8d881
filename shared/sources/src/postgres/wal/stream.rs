//! One reading of a replication slot.

use std::collections::HashSet;

use pgwire_replication::{Lsn, ReplicationClient, ReplicationEvent};
use tidemark_core::ports::{Commit, Pull};
use tidemark_core::{Error, Result, Timestamp};

use super::endpoint::{Endpoint, explain};
use super::pgoutput::{self, Message, Tuple};
use crate::changes::{Changes, PullLimit, Transaction};
use crate::postgres::describe::TableInfo;
use crate::postgres::errors::unexpected;

/// The server counts its times from there.
const YEAR_2000_MICROS: i64 = 946_684_800_000_000;

pub struct Subscription {
    pub relation: u32,
    pub info: TableInfo,
    /// It has every transaction whose commit record starts before this.
    pub passed: Lsn,
    pub changes: Changes,
    pub places: Vec<Option<usize>>,
}

pub struct Stream {
    client: ReplicationClient,
    _endpoint: Endpoint,
    passed: Lsn,
    end: Lsn,
    serial: u64,
    /// With its id. `passed` is then where its commit record starts.
    open: Option<(Transaction, u32)>,
    /// The ids of the transactions whose rows have to be read again.
    pub stale_transactions: HashSet<u32>,
}

impl Stream {
    pub async fn start(endpoint: Endpoint, from: Lsn, end: Lsn) -> Result<Self> {
        let mut client = endpoint.log_in(from).await.map_err(explain)?;
        client.start().await.map_err(explain)?;
        Ok(Self {
            client,
            _endpoint: endpoint,
            passed: from,
            end,
            serial: 0,
            open: None,
            stale_transactions: HashSet::new(),
        })
    }

    pub async fn pull(&mut self, subscriptions: &mut [Subscription], mut limit: PullLimit) -> Result<Pull> {
        let mut timer = std::pin::pin!(tokio::time::sleep_until(limit.until));
        while self.passed < self.end && !limit.is_reached(self.open.is_some()) {
            let event = tokio::select! {
                biased;
                event = self.client.recv() => event.map_err(explain)?,
                () = &mut timer => break,
            };
            match event.ok_or_else(|| Error::transient("the server ended the replication stream"))? {
                // The transaction that marked the end is sure to come.
                ReplicationEvent::Begin { final_lsn, .. } if final_lsn >= self.end => self.passed = self.end,
                ReplicationEvent::Begin { final_lsn, xid, commit_time_micros } => {
                    self.passed = final_lsn;
                    self.serial += 1;
                    let time = Timestamp::from_timestamp_micros(commit_time_micros.saturating_add(YEAR_2000_MICROS));
                    let commit = Commit { serial: self.serial, time: time.ok_or_else(|| unexpected("commit time"))? };
                    self.open = Some((Transaction { commit, name: final_lsn.to_string() }, xid));
                }
                ReplicationEvent::Commit { end_lsn, .. } => {
                    self.passed = end_lsn;
                    self.open = None;
                }
                ReplicationEvent::XLogData { data, .. } => self.deliver(&data, subscriptions, &mut limit)?,
                // While it sends a transaction, this says nothing of those that have been sent.
                ReplicationEvent::KeepAlive { wal_end, .. } if self.open.is_none() => {
                    self.passed = self.passed.max(wal_end.min(self.end));
                }
                _ => {}
            }
        }
        let open = self.open.as_ref().map(|(transaction, _)| transaction);
        let take = |subscription: &mut Subscription| {
            subscription.changes.take(subscription.passed.max(self.passed).to_string(), open)
        };
        Ok(Pull { shares: subscriptions.iter_mut().map(take).collect(), has_ended: self.passed >= self.end })
    }

    fn deliver(&mut self, bytes: &[u8], subscriptions: &mut [Subscription], limit: &mut PullLimit) -> Result<()> {
        let message = pgoutput::parse(bytes).zip(self.open.as_ref());
        let (message, (transaction, xid)) = message.ok_or_else(|| unexpected("replication stream"))?;
        for Subscription { relation: ours, info, passed, changes, places } in subscriptions {
            let has_it_whole = || self.passed < *passed;
            match &message {
                Message::Relation { id, columns } if id == ours => {
                    *places = pgoutput::places(info, &changes.key, columns)
                }
                Message::Change { relation, old, new } if relation == ours => {
                    let is_needed = changes.needs(transaction, has_it_whole);
                    if !is_needed {
                        continue;
                    }
                    let before = old.as_deref().map(|values| Tuple { places, values, old: None });
                    let after = new.as_deref().map(|values| Tuple { places, values, old: old.as_deref() });
                    let is_stale = changes.change(before.as_ref(), after.as_ref());
                    self.stale_transactions.extend(is_stale.then_some(*xid));
                    limit.note(bytes.len(), is_stale);
                }
                Message::Truncate(ids) if ids.contains(ours) => {
                    let is_needed = changes.needs(transaction, has_it_whole);
                    if is_needed {
                        changes.truncate(transaction, || self.passed.to_string());
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The server gives up the slot as soon as the connection is cut.
impl Drop for Stream {
    fn drop(&mut self) {
        self.client.abort();
    }
}
