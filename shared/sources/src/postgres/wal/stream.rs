//! One reading of a replication slot.

use std::collections::HashSet;
use std::io::Write;
use std::time::Duration;

use pgwire_replication::{Lsn, PgWireError, ReplicationClient, ReplicationConfig, ReplicationEvent, TlsConfig};
use tempfile::NamedTempFile;
use tidemark_core::ports::Pull;
use tidemark_core::{Error, Result};
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::config::Host;

use super::pgoutput::{self, Message, Tuple};
use crate::changes::{Changes, PullLimit, Transaction};
use crate::postgres::connect::{APPLICATION_NAME, CONNECT_TIMEOUT, Server};
use crate::postgres::describe::TableInfo;
use crate::postgres::errors::unexpected;

/// Values print as they do for a query.
const OPTIONS: &str =
    "-c TimeZone=UTC -c DateStyle=ISO,YMD -c IntervalStyle=postgres -c extra_float_digits=3 -c bytea_output=hex";
/// The driver's buffer is bounded in messages, and one can be a large row.
const BUFFERED_MESSAGES: usize = 128;
/// Another table's probe may have the last free WAL sender.
const SENDER_PATIENCE: Duration = Duration::from_secs(1);
const DIRECTLY: &str = "Connect to the server itself, not through a pooler, with a role that has REPLICATION and that pg_hba.conf lets in.";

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

fn lacks_a_sender(error: &PgWireError) -> bool {
    matches!(error, PgWireError::Server(text) if text.contains("max_wal_senders"))
}

fn explain(error: PgWireError) -> Error {
    let cause = format!("the replication connection failed: {error}");
    match &error {
        _ if lacks_a_sender(&error) => Error::transient(cause).remedy("Raise max_wal_senders, and restart the server."),
        PgWireError::Server(text) if text.contains("is active for") => Error::transient(cause),
        PgWireError::Server(text) if text.contains("(SQLSTATE 5") && !text.contains("(SQLSTATE 55") => {
            Error::transient(cause)
        }
        PgWireError::Server(_) | PgWireError::Auth(_) | PgWireError::Tls(_) => Error::stopped(cause).remedy(DIRECTLY),
        _ => Error::transient(cause),
    }
}

/// What a replication connection needs. Its driver is not that of our other connections.
pub struct Endpoint {
    config: ReplicationConfig,
    /// The driver reads its roots only from a file.
    _roots: Option<NamedTempFile>,
}

impl Endpoint {
    /// `name` is that of the slot and of the publication.
    pub fn new(server: &Server, user: &str, database: &str, name: &str) -> Result<Self> {
        let write_roots =
            |pem: &str| NamedTempFile::new().and_then(|mut file| file.write_all(pem.as_bytes()).map(|()| file));
        let roots = server.roots.as_ref().map(|roots| write_roots(&roots.pem)).transpose();
        let roots = roots.map_err(|error| Error::stopped(format!("cannot write a temporary file: {error}")))?;
        let host = match server.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            #[cfg(unix)]
            Some(Host::Unix(path)) => path.display().to_string(),
            None => "localhost".to_owned(),
        };
        let password = String::from_utf8_lossy(server.config.get_password().unwrap_or_default());
        let config = ReplicationConfig::new(host, user, password, database, name, name)
            .with_port(server.config.get_ports().first().copied().unwrap_or(5432))
            .with_tls(
                roots
                    .as_ref()
                    .map_or_else(TlsConfig::disabled, |file| TlsConfig::verify_full(Some(file.path().into()))),
            )
            // The driver would otherwise confirm the start, which a table that is not being read may lie before.
            // A reader that confirms nothing is also never taken for a synchronous standby.
            .with_ack_lsn(Lsn(0))
            .with_buffer_size(BUFFERED_MESSAGES)
            .with_options(OPTIONS)
            .with_application_name(APPLICATION_NAME);
        Ok(Self { config, _roots: roots })
    }

    /// Logs in as a reading would, and touches no slot.
    pub async fn probe(&self) -> Result<()> {
        let give_up_at = Instant::now() + SENDER_PATIENCE;
        loop {
            let mut client = ReplicationClient::connect_gated(self.config.clone()).await.map_err(explain)?;
            match timeout(CONNECT_TIMEOUT, client.identify_system()).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(error)) if lacks_a_sender(&error) && Instant::now() < give_up_at => {
                    sleep(SENDER_PATIENCE / 4).await
                }
                Ok(Err(error)) => return Err(explain(error)),
                Err(_) => {
                    client.abort();
                    return Err(Error::transient("a replication connection got no answer in time").remedy(DIRECTLY));
                }
            }
        }
    }
}

impl Stream {
    pub async fn start(endpoint: Endpoint, from: Lsn, end: Lsn) -> Result<Self> {
        let client = ReplicationClient::connect(endpoint.config.clone().with_start_lsn(from)).await.map_err(explain)?;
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
                ReplicationEvent::Begin { final_lsn, xid, .. } => {
                    self.passed = final_lsn;
                    self.serial += 1;
                    self.open = Some((Transaction { serial: self.serial, name: final_lsn.to_string() }, xid));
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
                        changes.truncate();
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
