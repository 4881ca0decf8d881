use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

use crate::definition::Location;
use crate::{Result, Timestamp};

/// One version of a dropped file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileInfo {
    /// Its path below the source's folder.
    pub name: String,
    /// Changes whenever the bytes do, and may change when they do not.
    pub version: String,
    pub bytes: u64,
    /// When it was put there, by the store's own clock.
    pub arrived_at: Timestamp,
}

#[async_trait]
pub trait Inboxes: Send + Sync {
    async fn open(&self, location: &Location) -> Result<Arc<dyn Inbox>>;
}

/// A place where others drop files. Tidemark never writes to it.
#[async_trait]
pub trait Inbox: Send + Sync {
    /// The files whose names start with `prefix` and sort after `after`, in the order of their bytes.
    fn list(&self, prefix: &str, after: Option<&str>) -> BoxStream<'static, Result<FileInfo>>;

    async fn find(&self, name: &str) -> Result<Option<FileInfo>>;

    /// None if the file is no longer that version, so that no read mixes two.
    async fn read(&self, file: &FileInfo, range: Range<u64>) -> Result<Option<Bytes>>;
}
