//! Logging in: credentials and verified TLS.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use tidemark_core::definition::Connection;
use tidemark_core::error::with_sources;
use tidemark_core::ports::Secrets;
use tidemark_core::{Error, Result};
use tokio::task::AbortHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;

use super::errors::explain_login;

/// Our connections are told apart from writers by this name.
pub const APPLICATION_NAME: &str = "tidemark";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// RDS signs with its own roots, and RDS Proxy with public ones.
static DEFAULT_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(include_bytes!("rds-roots.pem")).flatten());
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// The fields that we read of a secret in the form that RDS uses.
#[derive(Default, Deserialize)]
struct Credentials {
    username: Option<String>,
    password: Option<String>,
    /// Roots to trust, in PEM.
    sslrootcert: Option<String>,
}

pub struct Server {
    config: Config,
    tls: MakeRustlsConnect,
    address: String,
}

impl Server {
    pub async fn new(url: &Url, connection: &Connection, secrets: &dyn Secrets) -> Result<Self> {
        let address = connection.public_url();
        let mut config: Config = without_tls_parameters(url).parse().map_err(|error| {
            Error::stopped(format!("{address} is not a usable URL: {}", with_sources(&error))).remedy("Correct `url`.")
        })?;
        let own_password = connection.password().or_else(|| std::env::var("PGPASSWORD").ok());
        let credentials = match &connection.secret {
            Some(name) if own_password.is_none() => parse_secret(name, &secrets.get(name).await?)?,
            _ => Credentials { password: own_password, ..Credentials::default() },
        };
        if let Some(user) = credentials.username {
            config.user(user);
        }
        if let Some(password) = credentials.password {
            config.password(password);
        }
        let own_roots = match connection.parameter("sslrootcert").filter(|path| path != "system") {
            Some(path) => Some(std::fs::read_to_string(connection.folder.join(&path)).map_err(|error| {
                Error::stopped(format!("sslrootcert {path} cannot be read: {error}")).remedy("Correct the path.")
            })?),
            None => credentials.sslrootcert,
        };
        let encrypt = match connection.parameter("sslmode").as_deref() {
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            None | Some("allow" | "prefer") => own_roots.is_some() || !is_this_machine(&config),
            Some(other) => {
                return Err(Error::stopped(format!("unknown sslmode `{other}`")).remedy("Use verify-full or disable."));
            }
        };
        config.ssl_mode(if encrypt { SslMode::Require } else { SslMode::Disable });
        config.application_name(APPLICATION_NAME).keepalives_idle(Duration::from_secs(60));
        let roots = match own_roots {
            Some(pem) => Arc::new(parse_roots(&pem)?),
            None if encrypt => DEFAULT_ROOTS.clone(),
            None => Arc::new(RootCertStore::empty()),
        };
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::stopped(format!("TLS cannot be set up: {error}")))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { config, tls: MakeRustlsConnect::new(tls), address })
    }

    pub async fn connect(&self) -> Result<Link> {
        // The driver's own timeout covers the socket, but not a server that accepts and then says nothing.
        let patience = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let outcome = tokio::time::timeout(patience, self.config.connect(self.tls.clone())).await;
        let (client, connection) = match outcome {
            Ok(Ok(connected)) => connected,
            Ok(Err(error)) => return Err(explain_login(Some(error), &self.address)),
            Err(_) => return Err(explain_login(None, &self.address)),
        };
        // A failure of the connection reaches us through the query that it ends.
        Ok(Link { client, driver: tokio::spawn(connection).abort_handle() })
    }
}

pub struct Link {
    client: Client,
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
fn without_tls_parameters(url: &Url) -> String {
    let is_ours = |pair: &&str| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert=");
    let query = url.query().unwrap_or_default().split('&').filter(|pair| !is_ours(pair)).collect::<Vec<_>>().join("&");
    let mut url = url.clone();
    url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    url.into()
}

fn is_this_machine(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()),
        #[cfg(unix)]
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

fn parse_secret(name: &str, value: &str) -> Result<Credentials> {
    serde_json::from_str::<Credentials>(value).ok().filter(|credentials| credentials.password.is_some()).ok_or_else(
        || {
            Error::stopped(format!("the secret {name} is not JSON with a `password`"))
                .remedy(r#"Store it as {"username": "…", "password": "…"}."#)
        },
    )
}

fn parse_roots(pem: &str) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    if roots.is_empty() {
        return Err(Error::stopped("sslrootcert holds no certificate").remedy("Give the authority's, in PEM."));
    }
    Ok(roots)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rds_roots_are_trusted_by_default() {
        for region in ["us-east-1", "eu-west-1", "ap-southeast-2"] {
            let name = format!("Amazon RDS {region} Root CA RSA2048 G1");
            assert!(DEFAULT_ROOTS.roots.iter().any(|root| String::from_utf8_lossy(&root.subject).contains(&name)));
        }
    }

    #[test]
    fn only_this_machine_is_reached_without_tls_by_default() {
        for (host, local) in [("localhost", true), ("[::1]", true), ("%2Frun%2Fpg", true), ("db.example.com", false)] {
            assert_eq!(is_this_machine(&format!("postgres://u@{host}/d").parse().unwrap()), local, "{host}");
        }
    }
}
