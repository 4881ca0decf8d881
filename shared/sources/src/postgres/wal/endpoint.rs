//! Logs in to the server as a replica would.

use std::io::Write;
use std::time::Duration;

use pgwire_replication::{Lsn, PgWireError, ReplicationClient, ReplicationConfig, TlsConfig};
use tempfile::NamedTempFile;
use tidemark_core::{Error, Result};
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::config::Host;

use crate::postgres::connect::{APPLICATION_NAME, Server};

/// Values print as they do for a query.
const OPTIONS: &str = "-c TimeZone=UTC -c DateStyle=ISO,YMD -c IntervalStyle=postgres -c extra_float_digits=3 -c bytea_output=hex \
    -c statement_timeout=0";
/// The driver's buffer is bounded in messages, and each can be a row of tens of megabytes.
const BUFFERED_MESSAGES: usize = 4;
/// The server writes a transaction that outgrows this to disk, and reads it back. The default is 64 MB, and PostgreSQL 12
/// has no such setting. One that was chosen for the server or the role is kept.
const RAISE_DECODING_MEMORY: &str = "SELECT set_config(name, '256MB', false) FROM pg_settings \
    WHERE name = 'logical_decoding_work_mem' AND source = 'default'";
/// Another table's probe may have the last free WAL sender.
const SENDER_PATIENCE: Duration = Duration::from_secs(1);
const DIRECTLY: &str = "Connect to the server itself, not through a pooler or RDS Proxy, with a role that has \
    REPLICATION and that pg_hba.conf lets in. With `auth: iam`, set rds.iam_auth_for_replication = 1.";

fn lacks_a_sender(error: &PgWireError) -> bool {
    matches!(error, PgWireError::Server(text) if text.contains("max_wal_senders"))
}

pub fn explain(error: PgWireError) -> Error {
    let cause = format!("the replication connection failed: {error}");
    match &error {
        _ if lacks_a_sender(&error) => Error::transient(cause).remedy("Raise max_wal_senders, and restart the server."),
        PgWireError::Server(text) if text.contains("is active for") => Error::transient(cause),
        PgWireError::Server(text) if text.contains("(SQLSTATE 5") && !text.contains("(SQLSTATE 55") => {
            Error::transient(cause)
        }
        PgWireError::Server(_) | PgWireError::Auth(_) | PgWireError::Tls(_) => Error::stopped(cause).remedy(DIRECTLY),
        PgWireError::Internal(_) => Error::transient(cause).remedy(DIRECTLY),
        _ => Error::transient(cause),
    }
}

/// What a replication connection needs. Its driver is not that of our other connections.
pub struct Endpoint {
    config: ReplicationConfig,
    client_encoding: &'static str,
    patience: Duration,
    /// The driver reads its roots only from a file.
    _roots: Option<NamedTempFile>,
}

impl Endpoint {
    /// `name` is that of the slot and of the publication.
    pub fn new(server: &Server, user: &str, database: &str, server_encoding: &str, name: &str) -> Result<Self> {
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
        let tls = roots.as_ref().map_or_else(TlsConfig::disabled, |file| {
            TlsConfig::verify_full(Some(file.path().into())).with_sni_hostname(&host)
        });
        let host = server.config.get_hostaddrs().first().map_or(host, ToString::to_string);
        let config = ReplicationConfig::new(host, user, password, database, name, name)
            .with_port(server.config.get_ports().first().copied().unwrap_or(5432))
            .with_tls(tls)
            // The driver would otherwise confirm the start, which a table that is not being read may lie before.
            // A reader that confirms nothing is also never taken for a synchronous standby.
            .with_ack_lsn(Lsn(0))
            .with_buffer_size(BUFFERED_MESSAGES)
            .with_options(OPTIONS)
            .with_application_name(APPLICATION_NAME);
        // The server would refuse to send any more of the log after one stray byte, in whichever table.
        let client_encoding = if server_encoding == "SQL_ASCII" { "SQL_ASCII" } else { "UTF8" };
        Ok(Self { config, client_encoding, patience: server.patience, _roots: roots })
    }

    /// SCRAM needs the password normalised, which the driver leaves undone. The other methods need it as it is.
    pub async fn log_in(&self, from: Lsn) -> Result<ReplicationClient, PgWireError> {
        let given = &self.config.password;
        let normalised = stringprep::saslprep(given).unwrap_or(given.into());
        match self.log_in_with(&normalised, from).await {
            Err(PgWireError::Auth(_) | PgWireError::Server(_)) if normalised != *given => {
                self.log_in_with(given, from).await
            }
            outcome => outcome,
        }
    }

    async fn log_in_with(&self, password: &str, from: Lsn) -> Result<ReplicationClient, PgWireError> {
        let mut config = self.config.clone().with_start_lsn(from);
        config.password = password.to_owned();
        let mut client = ReplicationClient::connect_gated(config).await?;
        let prepare = async {
            client.simple_query(&format!("SET client_encoding = '{}'", self.client_encoding)).await?;
            client.simple_query(RAISE_DECODING_MEMORY).await
        };
        match timeout(self.patience, prepare).await {
            Ok(outcome) => outcome.map(|_| client),
            Err(_) => {
                client.abort();
                Err(PgWireError::Internal("no answer in time".to_owned()))
            }
        }
    }

    /// Where the server left an earlier timeline. None if its own does not come from that one.
    pub async fn end_of_timeline(&self, earlier: u32, current: u32) -> Result<Option<Lsn>> {
        let mut client = self.log_in(Lsn(0)).await.map_err(explain)?;
        let history = client.timeline_history(current).await.map_err(explain)?;
        let end = |line: &str| Lsn::parse(line.strip_prefix(&format!("{earlier}\t"))?.split('\t').next()?).ok();
        Ok(String::from_utf8_lossy(&history.content).lines().find_map(end))
    }

    /// Logs in as a reading would, and touches no slot.
    pub async fn probe(&self) -> Result<()> {
        let give_up_at = Instant::now() + SENDER_PATIENCE;
        loop {
            match self.log_in(Lsn(0)).await {
                Err(error) if lacks_a_sender(&error) && Instant::now() < give_up_at => sleep(SENDER_PATIENCE / 4).await,
                outcome => return outcome.map(drop).map_err(explain),
            }
        }
    }
}
