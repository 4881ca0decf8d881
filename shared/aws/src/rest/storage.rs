//! The clients for the buckets of a catalog's tables, with the credentials that it vends or else our own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::future;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{Credentials, IdentityCache, ProvideCredentials, Region};
use serde::Deserialize;
use serde_json::Value;
use tidemark_core::ports::{RestReply, RestRequest};
use tidemark_core::{Error, Result};

use super::endpoint::{Endpoint, Settings};
use crate::s3::{self, S3Objects};

/// Vended credentials are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(60);

pub struct Storage {
    config: SdkConfig,
    endpoint: Arc<Endpoint>,
    clients: Mutex<HashMap<Access, (Client, Option<Vended>)>>,
}

/// What one client serves.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Access {
    url: Option<String>,
    region: Option<String>,
    is_path_style: Option<bool>,
    /// The path and the location of the table that its credentials are for, if they are vended.
    table: Option<(String, String)>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    config: Option<Settings>,
    storage_credentials: Option<Vec<StorageCredential>>,
}

#[derive(Deserialize)]
struct StorageCredential {
    prefix: String,
    config: Settings,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Storage {
    pub fn new(config: &SdkConfig, endpoint: Arc<Endpoint>) -> Self {
        Self { config: config.clone(), endpoint, clients: Mutex::default() }
    }

    pub fn bucket(&self, path: &str, location: &str, loaded: &RestReply) -> Result<S3Objects> {
        let bucket = location.strip_prefix("s3://").and_then(|rest| rest.split('/').next()).ok_or_else(|| {
            Error::stopped(format!("the catalog keeps the curated table at {location}"))
                .remedy("Tidemark writes only to s3:// locations. Choose a warehouse that has one.")
        })?;
        let settings = settings_for(&self.endpoint, location, loaded);
        let credentials = credentials(&settings);
        let own_region = self.endpoint.catalog.table_bucket().map(|bucket| bucket.region.clone());
        let access = Access {
            url: text(&settings, "s3.endpoint"),
            region: own_region.or(text(&settings, "client.region")).or(text(&settings, "s3.region")),
            is_path_style: text(&settings, "s3.path-style-access").map(|it| it == "true"),
            table: credentials.as_ref().map(|_| (path.to_owned(), location.to_owned())),
        };
        let mut clients = lock(&self.clients);
        let (client, vended) = clients.entry(access.clone()).or_insert_with(|| self.client(access));
        if let Some(vended) = vended {
            *lock(&vended.latest) = credentials;
        }
        Ok(S3Objects::with_client(client.clone(), bucket))
    }

    fn client(&self, Access { url, region, is_path_style, table }: Access) -> (Client, Option<Vended>) {
        let mut builder = s3::client_settings(&self.config);
        if let Some(url) = url {
            builder = builder.endpoint_url(url).force_path_style(is_path_style.unwrap_or(true));
        }
        // A store that is not AWS's needs a region only for the signature.
        let region = region.map(Region::new).or(self.config.region().cloned());
        builder = builder.region(region.unwrap_or(Region::from_static("us-east-1")));
        let vended = table.map(|(path, location)| Vended {
            endpoint: self.endpoint.clone(),
            path,
            location,
            latest: Arc::default(),
        });
        if let Some(vended) = &vended {
            builder = builder.credentials_provider(vended.clone()).identity_cache(IdentityCache::no_cache());
        }
        (Client::from_conf(builder.build()), vended)
    }
}

/// The catalog's, then the table's, then those with the longest prefix of its location. S3 Tables is reached as S3 is.
fn settings_for(endpoint: &Endpoint, location: &str, loaded: &RestReply) -> Settings {
    if endpoint.catalog.table_bucket().is_some() {
        return Settings::new();
    }
    let Loaded { config, storage_credentials } = serde_json::from_slice(&loaded.body).unwrap_or_default();
    let folder = format!("{location}/");
    let matching = storage_credentials.into_iter().flatten().filter(|it| folder.starts_with(&it.prefix));
    let closest = matching.max_by_key(|it| it.prefix.len()).map(|it| it.config);
    let mut settings = endpoint.settings.clone();
    for more in config.into_iter().chain(closest) {
        // The parts of two logins do not go together.
        if more.contains_key("s3.access-key-id") {
            settings.retain(|name, _| !name.starts_with("s3.session-token"));
        }
        settings.extend(more);
    }
    settings
}

fn text(settings: &Settings, name: &str) -> Option<String> {
    match settings.get(name)? {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

fn credentials(settings: &Settings) -> Option<Credentials> {
    let expires_at = text(settings, "s3.session-token-expires-at-ms").and_then(|it| it.parse().ok());
    Some(Credentials::new(
        text(settings, "s3.access-key-id")?,
        text(settings, "s3.secret-access-key")?,
        text(settings, "s3.session-token"),
        expires_at.and_then(|at| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(at))),
        "catalog",
    ))
}

/// One table's credentials. Each load of the table brings new ones, and so long work loads it again.
#[derive(Clone)]
struct Vended {
    endpoint: Arc<Endpoint>,
    path: String,
    location: String,
    latest: Arc<Mutex<Option<Credentials>>>,
}

impl Vended {
    async fn current(&self) -> Result<Credentials> {
        let lasts = |it: &Credentials| it.expiry().is_none_or(|end| SystemTime::now() + MARGIN < end);
        let latest = lock(&self.latest).clone();
        if let Some(latest) = latest.filter(lasts) {
            return Ok(latest);
        }
        let reply = self.endpoint.send(&self.path, &RestRequest::Get).await?;
        let reply = reply.or_error(&self.endpoint.catalog, "renew the credentials for the table's files")?;
        let renewed = credentials(&settings_for(&self.endpoint, &self.location, &reply));
        lock(&self.latest).clone_from(&renewed);
        renewed.ok_or_else(|| Error::transient("the catalog no longer vends credentials for the table"))
    }
}

impl std::fmt::Debug for Vended {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the credentials for {}", self.location)
    }
}

impl ProvideCredentials for Vended {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async { self.current().await.map_err(CredentialsError::provider_error) })
    }
}
