//! The framing of `COPY … (FORMAT binary)`. The server sends one row in each message.

use futures::{StreamExt, stream};
use tidemark_core::ports::Chunks;
use tokio_postgres::CopyOutStream;

use super::decode::{Reader, decode};
use super::errors::{explain, unexpected};
use super::types::Wire;
use crate::builder::RowBuffer;

/// The signature, no flags and no extension.
const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

pub struct Decoder {
    wires: Vec<Wire>,
    rows: RowBuffer,
    started: bool,
    ended: bool,
}

impl Decoder {
    pub fn new(wires: Vec<Wire>, rows: RowBuffer) -> Self {
        Self { wires, rows, started: false, ended: false }
    }

    /// Calls `on_end` once the whole result has been read.
    pub fn stream(self, messages: CopyOutStream, on_end: impl FnOnce() + Send + 'static) -> Chunks {
        let state = Some((self, Box::pin(messages), on_end));
        stream::try_unfold(state, |state| async move {
            let Some((mut decoder, mut messages, on_end)) = state else { return Ok(None) };
            while let Some(message) = messages.next().await {
                let is_full = decoder.push(&message.map_err(explain)?).ok_or_else(|| unexpected("COPY output"))?;
                if is_full {
                    return Ok(Some((decoder.rows.take()?, Some((decoder, messages, on_end)))));
                }
            }
            if !decoder.ended {
                return Err(unexpected("COPY output"));
            }
            on_end();
            Ok(decoder.rows.take_rest()?.map(|chunk| (chunk, None)))
        })
        .boxed()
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
