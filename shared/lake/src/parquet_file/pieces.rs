//! Encoded bytes, in pieces of one size. A single buffer would be copied each time that it grew, and could be freed only whole.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read, Write};
use std::sync::Mutex;

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

const PIECE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Pieces(pub VecDeque<Vec<u8>>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.back().is_none_or(|last| last.len() == PIECE_BYTES) {
            // The first may be all that a small file or chunk needs.
            self.0.push_back(Vec::with_capacity(if self.0.is_empty() { 0 } else { PIECE_BYTES }));
        }
        let last = self.0.len() - 1;
        let taken = bytes.len().min(PIECE_BYTES - self.0[last].len());
        self.0[last].extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A column chunk that the library can read once, from its start. Each piece is freed as soon as it has been read.
pub struct ReadOnce {
    pieces: Mutex<Option<Pieces>>,
    bytes: u64,
}

impl ReadOnce {
    pub fn new(pieces: Pieces) -> Self {
        Self { bytes: pieces.0.iter().map(|piece| piece.len() as u64).sum(), pieces: Mutex::new(Some(pieces)) }
    }
}

impl Length for ReadOnce {
    fn len(&self) -> u64 {
        self.bytes
    }
}

impl ChunkReader for ReadOnce {
    type T = Draining;

    fn get_read(&self, start: u64) -> Result<Draining> {
        let pieces = self.pieces.lock().ok().and_then(|mut pieces| pieces.take()).filter(|_| start == 0);
        Ok(Draining { current: Cursor::default(), rest: pieces.ok_or_else(out_of_order)? })
    }

    fn get_bytes(&self, _: u64, _: usize) -> Result<Bytes> {
        Err(out_of_order())
    }
}

fn out_of_order() -> ParquetError {
    ParquetError::General("a column chunk was not read once and from its start".to_owned())
}

pub struct Draining {
    current: Cursor<Vec<u8>>,
    rest: Pieces,
}

impl Read for Draining {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            self.current = Cursor::new(self.rest.0.pop_front().unwrap_or_default());
        }
        self.current.read(out)
    }
}
