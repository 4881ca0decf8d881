use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{Error, Result, Timestamp};

/// A lake's objects, by key. An object appears whole or not at all, and is durable when its write returns.
#[async_trait]
pub trait ObjectStore: Send + Sync {
    /// The lake's address for other engines, without a trailing slash.
    fn root_url(&self) -> String;

    async fn get(&self, key: &str) -> Result<Option<Bytes>>;

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes>;

    async fn put(&self, key: &str, body: Bytes) -> Result<()>;

    /// Returns false if the object exists, which may be the work of this very call, retried.
    async fn put_new(&self, key: &str, body: Bytes) -> Result<bool>;

    async fn upload(&self, key: &str) -> Result<Box<dyn Upload>>;

    /// Every key below a folder, in order, with when it was written.
    async fn list_dated(&self, folder: &str) -> Result<Vec<(String, Timestamp)>>;

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.list_dated(folder).await?.into_iter().map(|(key, _)| key).collect())
    }

    /// Succeeds if there is no such object.
    async fn delete(&self, key: &str) -> Result<()>;

    /// The names of the folders just below one, in order. Some may be empty.
    async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        let keys = self.list(folder).await?;
        let names = keys.iter().filter_map(|key| Some(key.get(folder.len() + 1..)?.split_once('/')?.0.to_owned()));
        Ok(names.collect::<std::collections::BTreeSet<_>>().into_iter().collect())
    }

    /// Removes what is left of a folder whose objects have been deleted.
    async fn remove_empty_folder(&self, _folder: &str) -> Result<()> {
        Ok(())
    }

    fn url(&self, key: &str) -> String {
        format!("{}/{key}", self.root_url())
    }

    fn key_of<'a>(&self, url: &'a str) -> Result<&'a str> {
        let root = self.root_url();
        let key = url.strip_prefix(&root).and_then(|rest| rest.strip_prefix('/'));
        key.filter(|key| key.split('/').all(|part| part != "..")).ok_or_else(|| {
            Error::stopped(format!("{url} lies outside the lake at {root}"))
                .remedy("Iceberg keeps absolute paths: if the lake was moved, move it back.")
        })
    }

    async fn get_required(&self, key: &str) -> Result<Bytes> {
        self.get(key).await?.ok_or_else(|| missing_object(&self.url(key)))
    }
}

pub fn missing_object(url: &str) -> Error {
    Error::stopped(format!("{url} is missing")).remedy("Restore it.").or_reload()
}

/// An object written in parts. Dropped unfinished, it never appears.
#[async_trait]
pub trait Upload: Send {
    async fn write(&mut self, bytes: Bytes) -> Result<()>;

    async fn finish(self: Box<Self>) -> Result<()>;
}
