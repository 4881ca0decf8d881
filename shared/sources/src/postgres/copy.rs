//! The framing of `COPY … (FORMAT binary)`. The server sends one row in each message.

use futures::{StreamExt, stream};
use tidemark_core::Result;
use tidemark_core::ports::{Chunk, Chunks};
use tokio_postgres::CopyOutStream;

use super::decode::{Builder, Reader};
use super::errors::explain;
use super::unexpected;
use crate::values::Gatherer;

/// The signature, no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

pub struct Decoder {
    builders: Vec<Builder>,
    gatherer: Gatherer,
    started: bool,
    ended: bool,
}

impl Decoder {
    pub fn new(builders: Vec<Builder>, gatherer: Gatherer) -> Self {
        Self { builders, gatherer, started: false, ended: false }
    }

    /// Calls `on_end` once the whole result has been read.
    pub fn stream(self, messages: CopyOutStream, on_end: impl FnOnce() + Send + 'static) -> Chunks {
        let state = Some((self, Box::pin(messages), on_end));
        stream::try_unfold(state, |state| async move {
            let Some((mut decoder, mut messages, on_end)) = state else { return Ok(None) };
            while let Some(message) = messages.next().await {
                if decoder.push(&message.map_err(explain)?).ok_or_else(|| unexpected("COPY output"))? {
                    return Ok(Some((decoder.take()?, Some((decoder, messages, on_end)))));
                }
            }
            if !decoder.ended {
                return Err(unexpected("COPY output"));
            }
            on_end();
            Ok(if decoder.gatherer.is_empty() { None } else { Some((decoder.take()?, None)) })
        })
        .boxed()
    }

    /// Returns whether a chunk is ready, or none if the message is malformed.
    fn push(&mut self, message: &[u8]) -> Option<bool> {
        let mut reader = Reader(if self.started { message } else { message.strip_prefix(HEADER)? });
        self.started = true;
        if i16::from_be_bytes(reader.take()?) < 0 {
            self.ended = true;
            return Some(false);
        }
        for (column, builder) in self.builders.iter_mut().enumerate() {
            if let Err(unfit) = builder.append(reader.value()?) {
                self.gatherer.note(column, unfit);
            }
        }
        if let Some(flags) = self.gatherer.flags() {
            flags.append_value(reader.value()? == Some(&[1]));
        }
        reader.0.is_empty().then(|| self.gatherer.end_row(message.len()))
    }

    fn take(&mut self) -> Result<Chunk> {
        self.gatherer.take(self.builders.iter_mut().map(Builder::finish).collect::<Result<_>>()?)
    }
}
