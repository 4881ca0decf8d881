//! Shows that this process is alive, and so how long its leases last.
//!
//! It rewrites an object every few seconds. On its own machine a locked file shows its end at once. A process that is
//! wrongly taken for ended is fenced, like any other that has stalled.

use std::fs::File;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tempfile::{Builder, NamedTempFile};
use tidemark_core::ports::{Clock, ObjectStore, SystemClock, is_id, unique_id};
use tidemark_core::{Error, Result, Timestamp, stored};
use tokio::sync::OnceCell;
use tokio::task::AbortHandle;

use crate::s3::{Condition, S3Objects};

const FOLDER: &str = "state/_processes";
const BETWEEN_HEARTBEATS: Duration = Duration::from_secs(10);
const HEARTBEAT_LIFE: Duration = Duration::from_secs(45);
/// The object of a process that has been silent for this long is deleted.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3_600);

pub struct Presence {
    objects: S3Objects,
    pub holder: String,
    announced: OnceCell<Announced>,
}

struct Announced {
    heartbeats: AbortHandle,
    /// None where no file can be written, as in some containers.
    _lock: Option<NamedTempFile>,
}

impl Drop for Announced {
    fn drop(&mut self) {
        self.heartbeats.abort();
    }
}

#[derive(Serialize, Deserialize)]
struct Heartbeat {
    alive_until: Timestamp,
}

fn key(holder: &str) -> String {
    format!("{FOLDER}/{holder}.json")
}

fn lock_name(holder: &str) -> String {
    format!("tidemark-{holder}.lock")
}

fn heartbeat() -> Result<Bytes> {
    Ok(stored::encode(&Heartbeat { alive_until: SystemClock.now() + HEARTBEAT_LIFE })?.into())
}

impl Presence {
    pub fn new(objects: S3Objects) -> Self {
        Self { objects, holder: unique_id(), announced: OnceCell::new() }
    }

    pub async fn announce(&self) -> Result<()> {
        self.announced.get_or_try_init(|| Box::pin(self.begin())).await.map(drop)
    }

    async fn begin(&self) -> Result<Announced> {
        let objects = self.objects.clone();
        let key = key(&self.holder);
        objects.put(&key, heartbeat()?).await?;
        self.check_conditions(&key).await?;
        for (other, written_at) in objects.list_dated(FOLDER).await? {
            if written_at + FORGOTTEN_AFTER < SystemClock.now() {
                objects.delete(&other).await?;
            }
        }
        let file = Builder::new().prefix(&lock_name(&self.holder)).rand_bytes(0).tempfile();
        let lock = file.ok().filter(|file| file.as_file().lock().is_ok());
        let heartbeats = tokio::spawn(async move {
            loop {
                tokio::time::sleep(BETWEEN_HEARTBEATS).await;
                if let Err(error) = async { objects.put(&key, heartbeat()?).await }.await {
                    tracing::warn!(%error, "a heartbeat was not stored");
                }
            }
        });
        Ok(Announced { heartbeats: heartbeats.abort_handle(), _lock: lock })
    }

    /// `key` exists, so neither write may succeed.
    async fn check_conditions(&self, key: &str) -> Result<()> {
        let conditions =
            [("If-None-Match", Condition::Absent), ("If-Match", Condition::ETag(format!("\"{}\"", self.holder)))];
        for (header, condition) in conditions {
            if self.objects.store(key, heartbeat()?, condition).await? {
                self.objects.delete(key).await?;
                let cause = format!("the store at {} ignores {header} on a write", self.objects.root_url());
                return Err(Error::stopped(format!("{cause}, so two runs could overwrite each other's commits"))
                    .remedy("Use Amazon S3, or a store that has conditional writes."));
            }
        }
        Ok(())
    }

    pub async fn has_ended(&self, holder: &str) -> Result<bool> {
        if holder == self.holder {
            return Ok(false);
        }
        if !is_id(holder) {
            return Ok(true);
        }
        let path = std::env::temp_dir().join(lock_name(holder));
        if File::open(&path).is_ok_and(|file| file.try_lock_shared().is_ok()) {
            // So that the answer stays the same once the file is gone.
            if self.announced.initialized() && self.objects.delete(&key(holder)).await.is_ok() {
                let _ = std::fs::remove_file(path);
            }
            return Ok(true);
        }
        let Some(bytes) = self.objects.get(&key(holder)).await? else { return Ok(true) };
        let heartbeat: Heartbeat = stored::decode(&bytes, self.objects.url(&key(holder)), "Delete it.")?;
        Ok(heartbeat.alive_until < SystemClock.now())
    }
}
