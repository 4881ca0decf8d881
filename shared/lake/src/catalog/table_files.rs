//! The lake's objects together with the files of a table that lies outside it. The key of such a file is its URL.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use tidemark_core::ports::{ObjectStore, Upload};
use tidemark_core::{Error, Result, Timestamp, layout};

use crate::Objects;

pub struct TableFiles {
    pub lake: Objects,
    pub bucket: Objects,
    /// Of the bucket's files, only those below this URL are ours to delete.
    pub own_folder: Option<String>,
}

fn is_url(key: &str) -> bool {
    key.contains("://")
}

impl TableFiles {
    fn find<'a>(&self, key: &'a str) -> Result<(&Objects, &'a str)> {
        if !is_url(key) {
            return Ok((&self.lake, key));
        }
        let elsewhere = |_| {
            Error::stopped(format!("{key} lies outside the curated table's bucket, {}", self.bucket.root_url()))
                .remedy("Have the engine that wrote it keep the table's files at the table's location.")
        };
        Ok((&self.bucket, self.bucket.key_of(key).map_err(elsewhere)?))
    }
}

#[async_trait]
impl ObjectStore for TableFiles {
    fn root_url(&self) -> String {
        self.lake.root_url()
    }

    fn url(&self, key: &str) -> String {
        if is_url(key) { key.to_owned() } else { self.lake.url(key) }
    }

    fn key_of<'a>(&self, url: &'a str) -> Result<&'a str> {
        // The excerpts of a merge are read as if they were the table's files.
        if let Some(key) = self.lake.key_of(url).ok().filter(|key| key.split('/').next() == Some(layout::SCRATCH)) {
            return Ok(key);
        }
        // Anything else would be taken for a key of the lake.
        if is_url(url) { Ok(url) } else { Err(Error::stopped(format!("the table's file {url} has no URL"))) }
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        let (store, key) = self.find(key)?;
        store.get(key).await
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        let (store, key) = self.find(key)?;
        store.get_range(key, range).await
    }

    async fn put(&self, key: &str, body: Bytes) -> Result<()> {
        let (store, key) = self.find(key)?;
        store.put(key, body).await
    }

    async fn put_new(&self, key: &str, body: Bytes) -> Result<bool> {
        let (store, key) = self.find(key)?;
        store.put_new(key, body).await
    }

    async fn upload(&self, key: &str) -> Result<Box<dyn Upload>> {
        let (store, key) = self.find(key)?;
        store.upload(key).await
    }

    async fn list_dated(&self, folder: &str) -> Result<Vec<(String, Timestamp)>> {
        if is_url(folder) {
            return Err(Error::stopped("the files of a table in a REST catalog are never listed"));
        }
        self.lake.list_dated(folder).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        if is_url(key) && !self.own_folder.as_ref().is_some_and(|folder| key.starts_with(folder)) {
            return Ok(());
        }
        let (store, key) = self.find(key)?;
        store.delete(key).await
    }
}
