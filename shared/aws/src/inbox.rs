//! Places in S3 into which others drop files.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::{EncodingType, Object};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tidemark_core::definition::Location;
use tidemark_core::ports::{FileInfo, Inbox, Inboxes};
use tidemark_core::{Error, Result, Timestamp};
use tokio::sync::OnceCell;

use crate::errors::explain;
use crate::events::decode_key;
use crate::s3::client;

/// By default it looks for AWS credentials only when a bucket is first opened.
#[derive(Default)]
pub struct S3Inboxes {
    client: OnceCell<Client>,
    own_bucket: String,
}

impl S3Inboxes {
    /// A folder is one in `own_bucket`.
    pub fn new(config: &SdkConfig, own_bucket: &str) -> Self {
        Self { client: client(config).into(), own_bucket: own_bucket.to_owned() }
    }
}

#[async_trait]
impl Inboxes for S3Inboxes {
    async fn open(&self, location: &Location) -> Result<Arc<dyn Inbox>> {
        let (bucket, prefix) = location.on_stack(&self.own_bucket)?;
        let client = self.client.get_or_init(|| async { client(&crate::load_config().await) }).await.clone();
        Ok(Arc::new(S3Inbox { client, bucket: bucket.to_owned(), prefix }))
    }
}

#[derive(Clone)]
struct S3Inbox {
    client: Client,
    bucket: String,
    prefix: String,
}

impl S3Inbox {
    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn url(&self, name: &str) -> String {
        format!("s3://{}/{}", self.bucket, self.key(name))
    }

    fn listed(&self, object: Object, is_encoded: bool) -> Option<FileInfo> {
        let key = object.key.map(|key| if is_encoded { decode_key(&key) } else { key })?;
        Some(describe(key.strip_prefix(&self.prefix)?, object.e_tag, object.size, object.last_modified))
    }
}

/// The ETag is the version, since a listing gives no other.
fn describe(name: &str, e_tag: Option<String>, bytes: Option<i64>, modified: Option<DateTime>) -> FileInfo {
    FileInfo {
        name: name.to_owned(),
        version: e_tag.unwrap_or_default().trim_matches('"').to_owned(),
        bytes: bytes.unwrap_or(0).max(0) as u64,
        arrived_at: modified.and_then(|time| Timestamp::from_timestamp(time.secs(), 0)).unwrap_or_default(),
    }
}

#[async_trait]
impl Inbox for S3Inbox {
    fn list(&self, prefix: &str, after: Option<&str>) -> BoxStream<'static, Result<FileInfo>> {
        // Without the encoding, a key with a control character would break the reply's XML.
        let request = self.client.list_objects_v2().bucket(&self.bucket).encoding_type(EncodingType::Url);
        let request = request.prefix(self.key(prefix)).set_start_after(after.map(|name| self.key(name)));
        let mut pages = request.into_paginator().send();
        let inbox = self.clone();
        let pages = stream::poll_fn(move |context| pages.poll_next(context)).map(move |page| {
            let page = page.map_err(|error| {
                let is_denied = error.code() == Some("AccessDenied");
                let error = explain(format!("list {}", inbox.url("")), error);
                if is_denied {
                    error.remedy("A stack reads its own inbox/, and the bucket that is its FilesBucket.")
                } else {
                    error
                }
            })?;
            let is_encoded = page.encoding_type.is_some();
            let files = page.contents.into_iter().flatten().filter_map(|object| inbox.listed(object, is_encoded));
            Ok::<_, Error>(stream::iter(files.map(Ok).collect::<Vec<_>>()))
        });
        pages.try_flatten().boxed()
    }

    async fn find(&self, name: &str) -> Result<Option<FileInfo>> {
        // A listing needs no right to the object, so one that cannot be read is found, and then quarantined.
        let request = self.client.list_objects_v2().bucket(&self.bucket).encoding_type(EncodingType::Url);
        let page = request.prefix(self.key(name)).max_keys(1).send().await;
        let page = page.map_err(|error| explain(format!("look for {}", self.url(name)), error))?;
        let is_encoded = page.encoding_type.is_some();
        let first = page.contents.into_iter().flatten().next().and_then(|object| self.listed(object, is_encoded));
        Ok(first.filter(|file| file.name == name))
    }

    async fn read(&self, file: &FileInfo, range: Range<u64>) -> Result<Option<Bytes>> {
        let doing = || format!("read {}", self.url(&file.name));
        let request = self.client.get_object().bucket(&self.bucket).key(self.key(&file.name));
        let request =
            request.if_match(format!("\"{}\"", file.version)).range(format!("bytes={}-{}", range.start, range.end - 1));
        match request.send().await {
            Ok(reply) => match reply.body.collect().await {
                Ok(body) => Ok(Some(body.into_bytes())),
                Err(error) => Err(Error::transient(format!("cannot {}: {error}", doing()))),
            },
            Err(error) => match error.code() {
                Some("NoSuchKey" | "PreconditionFailed" | "InvalidRange") => Ok(None),
                Some("InvalidObjectState") => {
                    Err(Error::stopped(format!("cannot {}: it is archived", doing())).remedy("Restore it."))
                }
                Some(code @ ("InvalidRequest" | "KMS.DisabledException")) => {
                    Err(Error::stopped(format!("cannot {}: {code}", doing()))
                        .remedy("Check the key that it is encrypted with."))
                }
                _ => Err(explain(doing(), error)),
            },
        }
    }
}
