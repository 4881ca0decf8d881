//! Connections over PostgreSQL's protocol, which Redshift speaks too.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use tidemark_core::definition::{Connection, Engine};
use tidemark_core::error::with_sources;
use tidemark_core::{Error, Result};
use tokio::task::AbortHandle;
use tokio_postgres::config::{Host, SslMode, SslNegotiation};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::copy_buffers::{CopyBuffers, Layer};
use super::errors::{explain, explain_login};
use crate::idle::{self, IdleConnections};
use crate::login::{Login, Roots, address, is_loopback};

/// Our connections are told apart from writers by this name.
pub const APPLICATION_NAME: &str = "tidemark";

pub struct Server {
    pub(super) config: Config,
    pub(super) roots: Option<Arc<Roots>>,
    pub(super) patience: Duration,
    tls: Option<MakeRustlsConnect>,
    address: String,
    kind: idle::Kind,
}

static IDLE: IdleConnections<Arc<Link>> = IdleConnections::new();

impl Server {
    pub fn new(connection: &Connection, login: Login) -> Result<Self> {
        let address = connection.public_url();
        let kind = idle::kind(connection, &login);
        let mut config: Config = drivers_url(connection, login.tunnel).parse().map_err(|error| {
            Error::stopped(format!("{address} is not a usable URL: {}", with_sources(&error))).remedy("Correct `url`.")
        })?;
        let roots = login.roots(is_this_machine(&config))?;
        if login.tunnel.is_some() {
            // The host stays, for the certificate.
            config.hostaddr(Ipv4Addr::LOCALHOST.into());
        }
        if let Some(user) = login.user {
            config.user(user);
        }
        if let Some(password) = login.password {
            config.password(password);
        }
        let has_host_names =
            matches!(config.get_hosts(), [_, ..]) && config.get_hosts().iter().all(|it| matches!(it, Host::Tcp(_)));
        match &roots {
            Some(_) => config.ssl_mode(SslMode::Require),
            // Nothing is encrypted or asked of the server. This has the driver pass the socket to our `Layer` at once.
            None if has_host_names => config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct),
            None => config.ssl_mode(SslMode::Disable),
        };
        config.application_name(APPLICATION_NAME).keepalives_idle(Duration::from_secs(60));
        let versions = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::stopped(format!("TLS cannot be set up: {error}")))?;
        let trusting = |roots: &Arc<Roots>| versions.with_root_certificates(roots.store.clone()).with_no_client_auth();
        let tls = roots.as_ref().map(trusting).map(MakeRustlsConnect::new);
        Ok(Self { config, roots, patience: login.patience, tls, address, kind })
    }

    /// An idle connection or a new one, which has run `statements`. They show whether an idle one still answers.
    pub async fn reconnect_with(&self, statements: &str) -> Result<Arc<Link>> {
        let probe = async |link: Arc<Link>| link.batch_execute(statements).await.ok().map(|()| link);
        if let Some(link) = IDLE.take(&self.kind, probe).await {
            return Ok(link);
        }
        let link = self.connect().await?;
        link.batch_execute(statements).await.map_err(explain)?;
        Ok(Arc::new(link))
    }

    pub async fn is_answering(&self) -> bool {
        let layer = Layer { tls: self.tls.clone(), buffers: CopyBuffers::default() };
        let outcome = tokio::time::timeout(self.patience, self.config.connect(layer)).await;
        outcome.is_ok_and(|outcome| outcome.err().is_none_or(|error| error.as_db_error().is_some()))
    }

    pub fn keep_idle(&self, link: Arc<Link>) {
        IDLE.keep(&self.kind, async move { link.batch_execute("ROLLBACK").await.ok().map(|()| link) });
    }

    pub async fn connect(&self) -> Result<Link> {
        let copy_buffers = CopyBuffers::default();
        let layer = Layer { tls: self.tls.clone(), buffers: copy_buffers.clone() };
        // The driver's own timeout covers the socket, but not a server that accepts and then says nothing.
        let outcome = tokio::time::timeout(self.patience, self.config.connect(layer)).await;
        let (client, connection) = match outcome {
            Ok(Ok(connected)) => connected,
            Ok(Err(error)) => return Err(explain_login(Some(error), &self.address)),
            Err(_) => return Err(explain_login(None, &self.address)),
        };
        // A failure of the connection reaches us through the query that it ends.
        Ok(Link { client, copy_buffers, driver: tokio::spawn(connection).abort_handle() })
    }
}

pub struct Link {
    client: Client,
    pub(super) copy_buffers: CopyBuffers,
    driver: AbortHandle,
}

impl Link {
    pub fn busy(link: Arc<Self>) -> BusyLink {
        BusyLink { link, done: false }
    }
}

impl Deref for Link {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// Cuts the connection if it is dropped in the middle of a result, which the driver would otherwise read to its end.
pub struct BusyLink {
    link: Arc<Link>,
    done: bool,
}

impl BusyLink {
    pub fn done(mut self) -> Arc<Link> {
        self.done = true;
        self.link.clone()
    }
}

impl Drop for BusyLink {
    fn drop(&mut self) {
        if !self.done {
            self.link.driver.abort();
        }
    }
}

/// The driver refuses the parameters that we handle ourselves.
fn drivers_url(connection: &Connection, tunnel: Option<u16>) -> String {
    let Some(mut url) = connection.engine.url().cloned() else { return String::new() };
    let is_ours =
        |pair: &&str| ["sslmode=", "sslrootcert=", "cluster=", "workgroup="].iter().any(|ours| pair.starts_with(ours));
    let query = url.query().unwrap_or_default().split('&').filter(|pair| !is_ours(pair)).collect::<Vec<_>>().join("&");
    url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    if matches!(connection.engine, Engine::Redshift(_)) {
        let _ = url.set_scheme("postgres");
        let _ = url.set_port(Some(address(connection).1));
    }
    if tunnel.is_some() {
        let _ = url.set_port(tunnel);
    }
    url.into()
}

fn is_this_machine(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => is_loopback(name),
        #[cfg(unix)]
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_reached_without_tls_by_default() {
        for (host, local) in [("localhost", true), ("[::1]", true), ("%2Frun%2Fpg", true), ("db.example.com", false)] {
            assert_eq!(is_this_machine(&format!("postgres://u@{host}/d").parse().unwrap()), local, "{host}");
        }
    }
}
