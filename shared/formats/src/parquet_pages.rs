//! Gives the Parquet library the parts of a file that it asks for.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use tokio::runtime::Handle;

use crate::object::Object;
use crate::{Failure, LONGEST_RECORD};

/// Pages' headers are small, so reads are rounded up to this, and the latest are kept.
const SPAN_BYTES: u64 = 1 << 20;
const SPANS_KEPT: usize = 32;

#[derive(Clone)]
pub(crate) struct Pages {
    object: Object,
    runtime: Handle,
    cache: Arc<Mutex<Cache>>,
}

#[derive(Default)]
struct Cache {
    spans: VecDeque<(u64, Bytes)>,
    failure: Option<Failure>,
}

impl Pages {
    pub fn new(object: Object) -> Self {
        Self { object, runtime: Handle::current(), cache: Arc::default() }
    }

    pub fn take_failure(&self) -> Option<Failure> {
        self.cache().failure.take()
    }

    fn cache(&self) -> std::sync::MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// At least `length` bytes from `start` on, unless the file ends first.
    fn bytes_at(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let mut cache = self.cache();
        let covers = |(first, bytes): &&(u64, Bytes)| *first <= start && start + length <= first + bytes.len() as u64;
        if let Some((first, bytes)) = cache.spans.iter().find(covers) {
            return Ok(bytes.slice((start - first) as usize..));
        }
        let bytes =
            self.runtime.block_on(self.object.read(start..start + length.max(SPAN_BYTES))).map_err(|failure| {
                cache.failure = Some(failure);
                io::Error::other("the store failed")
            })?;
        if length <= SPAN_BYTES {
            cache.spans.truncate(SPANS_KEPT - 1);
            cache.spans.push_front((start, bytes.clone()));
        }
        Ok(bytes)
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.object.file.bytes
    }
}

impl ChunkReader for Pages {
    type T = io::BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(io::BufReader::with_capacity(256, Cursor { pages: self.clone(), position: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if length > 8 * LONGEST_RECORD || start.saturating_add(length as u64) > self.len() {
            return Err(ParquetError::EOF("a page is too large, or lies past the end".to_owned()));
        }
        Ok(self.bytes_at(start, length as u64)?.slice(..length))
    }
}

pub(crate) struct Cursor {
    pages: Pages,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&self.pages.bytes_at(self.position.min(self.pages.len()), 1)?[..]).read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}
