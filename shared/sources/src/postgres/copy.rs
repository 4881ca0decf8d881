//! The framing of `COPY … (FORMAT binary)`. The server sends one row in each message.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tidemark_core::ports::Chunks;
use tokio_postgres::CopyOutStream;

use super::copy_buffers::{CopyBuffers, split_message};
use super::decode::{Reader, decode};
use super::errors::{explain, unexpected};
use super::types::Wire;
use crate::builder::RowBuffer;

/// The signature, no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

pub struct Decoder {
    wires: Vec<Wire>,
    rows: RowBuffer,
    /// Messages that have yet to be decoded.
    buffer: Bytes,
    started: bool,
    ended: bool,
}

impl Decoder {
    pub fn new(wires: Vec<Wire>, rows: RowBuffer) -> Self {
        Self { wires, rows, buffer: Bytes::new(), started: false, ended: false }
    }

    /// Calls `on_end` once the whole result has been read.
    pub fn stream(
        self,
        messages: CopyOutStream,
        buffers: CopyBuffers,
        on_end: impl FnOnce() + Send + 'static,
    ) -> Chunks {
        let state = Some((self, Box::pin(messages), buffers, on_end));
        stream::try_unfold(state, |state| async move {
            let Some((mut decoder, mut messages, buffers, on_end)) = state else { return Ok(None) };
            let mut is_full = decoder.push_buffered();
            while is_full == Some(false)
                && let Some(message) = messages.try_next().await.map_err(explain)?
            {
                is_full = match buffers.pop() {
                    Some(buffer) => {
                        decoder.buffer = buffer;
                        decoder.push_buffered()
                    }
                    // Nothing is kept back on a Unix socket.
                    None => decoder.push(&message),
                };
            }
            match is_full {
                Some(true) => Ok(Some((decoder.rows.take()?, Some((decoder, messages, buffers, on_end))))),
                Some(false) if decoder.ended => {
                    on_end();
                    Ok(decoder.rows.take_rest()?.map(|chunk| (chunk, None)))
                }
                _ => Err(unexpected("COPY output")),
            }
        })
        .boxed()
    }

    /// Like [`Decoder::push`], for as many of the buffer's messages as the chunk has room for.
    fn push_buffered(&mut self) -> Option<bool> {
        let buffer = std::mem::take(&mut self.buffer);
        let mut rest = &buffer[..];
        while let Some((message, after)) = split_message(rest) {
            rest = after;
            if self.push(message)? {
                self.buffer = buffer.slice_ref(rest);
                return Some(true);
            }
        }
        Some(false)
    }

    /// Returns whether a chunk is ready, or none if the message is malformed.
    fn push(&mut self, message: &[u8]) -> Option<bool> {
        let mut reader = Reader(if self.started { message } else { message.strip_prefix(HEADER)? });
        self.started = true;
        let width = i16::from_be_bytes(reader.take()?);
        if width < 0 {
            self.ended = true;
            return Some(false);
        }
        for (column, wire) in self.wires.iter().enumerate() {
            self.rows.put(column, reader.value()?, |builder, bytes| decode(wire, builder, bytes));
        }
        let is_full = self.rows.end_row(message.len(), || reader.value() == Some(Some(&[1])));
        reader.0.is_empty().then_some(is_full)
    }
}
