//! One version of a file, read in ranges.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tidemark_core::Error;
use tidemark_core::ports::{FileInfo, Inbox};
use tidemark_core::state::Checksum;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::{Failure, Outcome};

/// Fingerprints are made of pieces of this size, so it is a part of the stored format.
const PIECE_BYTES: u64 = 4 << 20;
const PIECES_AHEAD: usize = 3;

/// How many pieces have been hashed, and the sum of their hashes. It can be continued in another process.
pub type Fingerprint = Checksum;

#[derive(Clone)]
pub struct Object {
    pub(crate) inbox: Arc<dyn Inbox>,
    pub file: Arc<FileInfo>,
    /// All of a small file, so that it is fetched once.
    held: Option<Bytes>,
    fingerprint: Arc<Mutex<Fingerprint>>,
}

impl Object {
    pub fn new(inbox: &Arc<dyn Inbox>, file: FileInfo, fingerprint: Fingerprint) -> Self {
        Self { inbox: inbox.clone(), file: Arc::new(file), held: None, fingerprint: Arc::new(fingerprint.into()) }
    }

    pub async fn hold(&mut self) -> Outcome<()> {
        self.held = Some(self.read(0..self.file.bytes).await?);
        Ok(())
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    pub fn fingerprint(&self) -> Fingerprint {
        *self.fingerprint.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The pieces that no reader has fetched in order. Reading them completes the fingerprint.
    pub(crate) fn unhashed(&self) -> BoxStream<'static, Outcome<Bytes>> {
        self.pieces(self.fingerprint().rows * PIECE_BYTES)
    }

    pub(crate) async fn read(&self, range: Range<u64>) -> Outcome<Bytes> {
        let range = range.start.min(self.file.bytes)..range.end.min(self.file.bytes);
        match &self.held {
            _ if range.is_empty() => Ok(Bytes::new()),
            Some(held) => Ok(held.slice(range.start as usize..range.end as usize)),
            None => {
                let bytes = self.inbox.read(&self.file, range.clone()).await?;
                bytes.filter(|bytes| bytes.len() as u64 == range.end - range.start).ok_or(Failure::Changed)
            }
        }
    }

    /// The bytes from an offset on, fetched ahead of the reader.
    pub(crate) fn pieces(&self, from: u64) -> BoxStream<'static, Outcome<Bytes>> {
        let object = self.clone();
        let fingerprint = self.fingerprint.clone();
        let fetch = move |index: u64| {
            let object = object.clone();
            spawned(async move {
                let bytes = object.read(index * PIECE_BYTES..(index + 1) * PIECE_BYTES).await?;
                let hash = (index >= object.fingerprint().rows).then(|| xxh3_128_with_seed(&bytes, index));
                Ok((index, bytes, hash))
            })
        };
        let pieces = stream::iter(from / PIECE_BYTES..self.file.bytes.div_ceil(PIECE_BYTES)).map(fetch);
        let count = move |(index, bytes, hash): (u64, Bytes, Option<u128>)| {
            let mut fingerprint = fingerprint.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(hash) = hash.filter(|_| fingerprint.rows == index) {
                fingerprint.add(1, hash);
            }
            bytes.slice((from.saturating_sub(index * PIECE_BYTES) as usize).min(bytes.len())..)
        };
        pieces.buffered(PIECES_AHEAD).map_ok(count).boxed()
    }
}

/// Starts work on another thread, so that it goes on while its result is not being waited for.
pub(crate) fn spawned<T: Send + 'static, Work: Future<Output = Outcome<T>> + Send + 'static>(
    work: Work,
) -> impl Future<Output = Outcome<T>> + use<T, Work> {
    let task = tokio::spawn(work);
    async { task.await.map_err(|_| Error::transient("reading the file was cut short"))? }
}
