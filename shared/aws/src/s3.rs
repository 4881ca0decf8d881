use std::ops::Range;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::types::{ChecksumAlgorithm, CompletedMultipartUpload, CompletedPart, Object};
use bytes::{Bytes, BytesMut};
use tidemark_core::ports::{ObjectStore, Upload, missing_object};
use tidemark_core::{Error, Result, Timestamp};
use tokio::task::JoinHandle;

use crate::errors::{explain, pause};
use crate::service::custom_endpoint;

/// Above S3's minimum of 5 MiB. With 10,000 parts it allows 80 GiB, far more than any file of ours.
const PART_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct S3Objects {
    client: Client,
    bucket: String,
    /// Empty, or ending with a slash.
    prefix: String,
}

/// What must hold of an object for a write to replace it.
pub enum Condition {
    None,
    Absent,
    ETag(String),
}

pub fn client(config: &SdkConfig) -> Client {
    Client::from_conf(client_settings(config).build())
}

pub fn client_settings(config: &SdkConfig) -> aws_sdk_s3::config::Builder {
    // An emulator's host name has no subdomain for each bucket.
    aws_sdk_s3::config::Builder::from(config).force_path_style(custom_endpoint(config, "S3").is_some())
}

impl S3Objects {
    pub fn new(config: &SdkConfig, bucket: &str) -> Self {
        Self::with_client(client(config), bucket)
    }

    pub fn with_client(client: Client, bucket: &str) -> Self {
        Self { client, bucket: bucket.to_owned(), prefix: String::new() }
    }

    pub fn below(self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..self }
    }

    fn whole_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// With its ETag.
    pub async fn fetch(&self, key: &str, range: Option<String>) -> Result<Option<(Bytes, String)>> {
        let doing = || format!("read {}", self.url(key));
        match self.client.get_object().bucket(&self.bucket).key(self.whole_key(key)).set_range(range).send().await {
            Ok(reply) => match reply.body.collect().await {
                Ok(body) => Ok(Some((body.into_bytes(), reply.e_tag.unwrap_or_default()))),
                Err(error) => Err(Error::transient(format!("cannot {}: {error}", doing()))),
            },
            Err(error) if error.code() == Some("NoSuchKey") => Ok(None),
            Err(error) => Err(explain(doing(), error)),
        }
    }

    /// False if the condition does not hold, which may be the work of this very call, retried.
    pub async fn store(&self, key: &str, body: Bytes, condition: Condition) -> Result<bool> {
        const MOST_RACES: u32 = 6;
        let (if_none_match, if_match) = match condition {
            Condition::None => (None, None),
            Condition::Absent => (Some("*".to_owned()), None),
            Condition::ETag(tag) => (None, Some(tag)),
        };
        let mut races = 0;
        loop {
            let request = self.client.put_object().bucket(&self.bucket).key(self.whole_key(key));
            let request = request.set_if_none_match(if_none_match.clone()).set_if_match(if_match.clone());
            let Err(error) = request.body(body.clone().into()).send().await else { return Ok(true) };
            match error.code() {
                Some("PreconditionFailed" | "NoSuchKey") => return Ok(false),
                // It met another write, and neither need have won.
                Some("ConditionalRequestConflict") if races < MOST_RACES => pause(races).await,
                _ => return Err(explain(format!("write {}", self.url(key)), error)),
            }
            races += 1;
        }
    }
}

#[async_trait]
impl ObjectStore for S3Objects {
    fn root_url(&self) -> String {
        format!("s3://{}/{}", self.bucket, self.prefix).trim_end_matches('/').to_owned()
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        Ok(self.fetch(key, None).await?.map(|(body, _)| body))
    }

    async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let range = format!("bytes={}-{}", range.start, range.end - 1);
        self.fetch(key, Some(range)).await?.map(|(body, _)| body).ok_or_else(|| missing_object(&self.url(key)))
    }

    async fn put(&self, key: &str, body: Bytes) -> Result<()> {
        self.store(key, body, Condition::None).await.map(|_| ())
    }

    async fn put_new(&self, key: &str, body: Bytes) -> Result<bool> {
        self.store(key, body, Condition::Absent).await
    }

    async fn upload(&self, key: &str) -> Result<Box<dyn Upload>> {
        let store = self.clone();
        let key = key.to_owned();
        Ok(Box::new(Multipart { store, key, buffer: BytesMut::new(), id: None, sending: None, parts: Vec::new() }))
    }

    async fn list_dated(&self, folder: &str) -> Result<Vec<(String, Timestamp)>> {
        let request = self.client.list_objects_v2().bucket(&self.bucket).prefix(self.whole_key(folder) + "/");
        let pages = request.into_paginator().send().try_collect().await;
        let pages = pages.map_err(|error| explain(format!("list {}", self.url(folder)), error))?;
        let dated = |object: Object| {
            Some((
                object.key?.strip_prefix(&self.prefix)?.to_owned(),
                Timestamp::from_timestamp_secs(object.last_modified?.secs())?,
            ))
        };
        Ok(pages.into_iter().flat_map(|page| page.contents).flatten().filter_map(dated).collect())
    }

    async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        let request =
            self.client.list_objects_v2().bucket(&self.bucket).prefix(self.whole_key(folder) + "/").delimiter("/");
        let pages = request.into_paginator().send().try_collect().await;
        let pages = pages.map_err(|error| explain(format!("list {}", self.url(folder)), error))?;
        let prefixes = pages.into_iter().flat_map(|page| page.common_prefixes).flatten().filter_map(|it| it.prefix);
        Ok(prefixes.filter_map(|prefix| Some(prefix.rsplit('/').nth(1)?.to_owned())).collect())
    }

    async fn delete(&self, key: &str) -> Result<()> {
        let reply = self.client.delete_object().bucket(&self.bucket).key(self.whole_key(key)).send().await;
        reply.map(|_| ()).map_err(|error| explain(format!("delete {}", self.url(key)), error))
    }
}

/// Sends one part while the next is being filled. An object smaller than a part takes one plain request.
/// The bucket's lifecycle rule removes the parts of an upload that is abandoned.
struct Multipart {
    store: S3Objects,
    key: String,
    buffer: BytesMut,
    id: Option<String>,
    sending: Option<JoinHandle<Result<CompletedPart>>>,
    parts: Vec<CompletedPart>,
}

impl Multipart {
    fn doing(&self) -> String {
        format!("write {}", self.store.url(&self.key))
    }

    async fn send_buffer(&mut self) -> Result<()> {
        let S3Objects { client, bucket, .. } = self.store.clone();
        let key = self.store.whole_key(&self.key);
        if self.id.is_none() {
            let request = client.create_multipart_upload().bucket(&bucket).key(&key);
            let reply = request.checksum_algorithm(ChecksumAlgorithm::Crc32).send().await;
            self.id = reply.map_err(|error| explain(self.doing(), error))?.upload_id;
        }
        self.await_part().await?;
        let number = self.parts.len() as i32 + 1;
        let doing = self.doing();
        let request = client.upload_part().bucket(bucket).key(key).set_upload_id(self.id.clone()).part_number(number);
        let request =
            request.checksum_algorithm(ChecksumAlgorithm::Crc32).body(std::mem::take(&mut self.buffer).freeze().into());
        self.sending = Some(tokio::spawn(async move {
            let reply = request.send().await.map_err(|error| explain(doing, error))?;
            Ok(CompletedPart::builder()
                .part_number(number)
                .set_e_tag(reply.e_tag)
                .set_checksum_crc32(reply.checksum_crc32)
                .build())
        }));
        Ok(())
    }

    async fn await_part(&mut self) -> Result<()> {
        if let Some(sending) = self.sending.take() {
            self.parts
                .push(sending.await.map_err(|error| Error::transient(format!("cannot {}: {error}", self.doing())))??);
        }
        Ok(())
    }
}

#[async_trait]
impl Upload for Multipart {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.buffer.extend_from_slice(&bytes);
        if self.buffer.len() >= PART_BYTES { self.send_buffer().await } else { Ok(()) }
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        if self.id.is_none() {
            return self.store.put(&self.key, self.buffer.freeze()).await;
        }
        if !self.buffer.is_empty() {
            self.send_buffer().await?;
        }
        self.await_part().await?;
        let parts = CompletedMultipartUpload::builder().set_parts(Some(self.parts.clone())).build();
        let request = self
            .store
            .client
            .complete_multipart_upload()
            .bucket(&self.store.bucket)
            .key(self.store.whole_key(&self.key));
        let reply = request.set_upload_id(self.id.clone()).multipart_upload(parts).send().await;
        reply.map(|_| ()).map_err(|error| explain(self.doing(), error))
    }
}
