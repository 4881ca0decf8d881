use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

use super::Location;
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct Connection {
    pub source: String,
    pub engine: Engine,
    pub secret: Option<String>,
    /// Where relative paths in the URL start.
    pub folder: PathBuf,
}

#[derive(Clone, PartialEq)]
pub enum Engine {
    Postgres(Url),
    Sqlite(PathBuf),
    Files(Location),
    /// The name or ARN of a Kinesis stream or an MSK cluster, or a Kafka broker's address.
    Stream(String),
}

impl Connection {
    /// Errors never repeat the URL, which may hold a password.
    pub fn new(source: &str, url: &str, secret: Option<String>, folder: &Path) -> Result<Self> {
        let remedy = "Write postgres://user@host:5432/database or sqlite:path/to/file.db.";
        let engine = match url.trim().split_once(':') {
            Some(("sqlite", path)) if !path.is_empty() => {
                Engine::Sqlite(folder.join(path.strip_prefix("//").unwrap_or(path)))
            }
            Some(("postgres" | "postgresql", _)) => Engine::Postgres(Url::parse(url).map_err(|error| {
                Error::invalid(format!("the URL is malformed: {error}"))
                    .remedy(format!("{remedy} Percent-encode any / ? # or @ in a user name or password."))
            })?),
            _ => return Err(Error::invalid("the URL does not name a supported database").remedy(remedy)),
        };
        if matches!(&engine, Engine::Postgres(url) if url.fragment().is_some() || url.path().contains('@')) {
            return Err(Error::invalid("the URL is malformed")
                .remedy("Percent-encode any / ? # or @ in a user name, password or database name."));
        }
        Ok(Self { source: source.to_owned(), engine, secret, folder: folder.to_owned() })
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        let Engine::Postgres(url) = &self.engine else { return None };
        url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub fn user(&self) -> Option<String> {
        let Engine::Postgres(url) = &self.engine else { return None };
        self.parameter("user").or_else(|| Some(decode(url.username())).filter(|user| !user.is_empty()))
    }

    pub fn password(&self) -> Option<String> {
        let Engine::Postgres(url) = &self.engine else { return None };
        self.parameter("password").or_else(|| url.password().map(decode))
    }

    /// The URL with no password in it.
    pub fn public_url(&self) -> String {
        format!("{:?}", self.engine)
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Files(location) => write!(f, "{location}"),
            Self::Stream(name) => f.write_str(name),
            Self::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            Self::Postgres(url) => {
                let mut public = url.clone();
                // Fails only for a URL with no host, which cannot hold a password either.
                let _ = public.set_password(None);
                let kept =
                    url.query().unwrap_or_default().split('&').filter(|pair| !decode(pair).contains("password="));
                let query = kept.collect::<Vec<_>>().join("&");
                public.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
                f.write_str(public.as_str())
            }
        }
    }
}
