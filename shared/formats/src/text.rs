//! A file's bytes as text: decompressed, and in UTF-8.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_compression::futures::bufread::{BzDecoder, GzipDecoder, ZstdDecoder};
use bytes::Bytes;
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use futures::{AsyncRead, AsyncReadExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tidemark_core::ingest::Problem;

use crate::object::Object;
use crate::{EXPANSION_RATIO, FREE_EXPANSION, Failure, MOST_EXPANDED, Outcome};

/// The expansion of a compressed file is checked against what has been read of it, to within this much.
const SLICE_BYTES: usize = 64 << 10;
const SKIP_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Compression {
    Gzip,
    Zstd,
    Bzip2,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Coding {
    pub compression: Option<Compression>,
    /// None for as long as the text has been ASCII.
    pub encoding: Option<String>,
}

/// The encoding that a text's first bytes show.
pub(crate) fn evident_encoding(start: &[u8]) -> Option<&'static Encoding> {
    match (Encoding::for_bom(start), start) {
        (Some((encoding, _)), _) => Some(encoding),
        (_, [1..=0x7f, 0, 1..=0xff, 0, ..]) => Some(UTF_16LE),
        (_, [0, 1..=0x7f, 0, 1..=0xff, ..]) => Some(UTF_16BE),
        _ => None,
    }
}

/// Text in which every ASCII byte stands for itself.
pub(crate) struct Text {
    bytes: Pin<Box<dyn AsyncRead + Send>>,
    decoder: Option<Decoder>,
    /// For a compressed file, how much of it has been read.
    consumed: Option<Arc<AtomicU64>>,
    expanded: u64,
    pub buffer: Vec<u8>,
    pub has_ended: bool,
}

impl Text {
    /// Only plain text can be entered at `offset`. Any other is read up to there.
    pub async fn open(object: &Object, coding: &Coding, offset: u64) -> Outcome<Self> {
        let encoding = coding.encoding.as_ref().and_then(|name| Encoding::for_label(name.as_bytes()));
        let decoder = encoding.filter(|encoding| *encoding != UTF_8).map(Encoding::new_decoder_without_bom_handling);
        let start = if decoder.is_none() && coding.compression.is_none() { offset } else { 0 };
        let consumed = Arc::new(AtomicU64::new(0));
        let counter = consumed.clone();
        let slices = |piece: Bytes| {
            let starts = (0..piece.len()).step_by(SLICE_BYTES);
            stream::iter(starts.map(move |start| Ok(piece.slice(start..piece.len().min(start + SLICE_BYTES)))))
        };
        let stored = object.pieces(start).map_err(io::Error::other).map_ok(slices).try_flatten();
        let count = move |slice: &Bytes| {
            counter.fetch_add(slice.len() as u64, Ordering::Relaxed);
        };
        let stored = stored.inspect_ok(count).into_async_read();
        let bytes: Pin<Box<dyn AsyncRead + Send>> = match coding.compression {
            None => Box::pin(stored),
            Some(Compression::Gzip) => {
                let mut members = GzipDecoder::new(stored);
                members.multiple_members(true);
                Box::pin(members)
            }
            Some(Compression::Bzip2) => {
                let mut streams = BzDecoder::new(stored);
                streams.multiple_members(true);
                Box::pin(streams)
            }
            Some(Compression::Zstd) => {
                let mut frames = ZstdDecoder::new(stored);
                frames.multiple_members(true);
                Box::pin(frames)
            }
        };
        let consumed = coding.compression.map(|_| consumed);
        let mut text = Self { bytes, decoder, consumed, expanded: start, buffer: Vec::new(), has_ended: false };
        let mut unwanted = offset - start;
        while unwanted > 0 && !(text.has_ended && text.buffer.is_empty()) {
            text.fill(SKIP_BYTES).await?;
            unwanted -= text.buffer.drain(..text.buffer.len().min(unwanted as usize)).len() as u64;
        }
        Ok(text)
    }

    /// Reads until the buffer holds this much, or the text ends.
    pub async fn fill(&mut self, wanted: usize) -> Outcome<()> {
        while self.buffer.len() < wanted && !self.has_ended {
            let mut encoded = Vec::new();
            let missing = wanted - self.buffer.len();
            let into = if self.decoder.is_some() { &mut encoded } else { &mut self.buffer };
            let read = (&mut self.bytes).take(missing as u64).read_to_end(into).await.map_err(explain)?;
            self.has_ended = read < missing;
            self.transcode(&encoded)?;
            self.expanded += read as u64;
            let allowed = self.consumed.as_ref().map_or(u64::MAX, |consumed| {
                (consumed.load(Ordering::Relaxed) * EXPANSION_RATIO).clamp(FREE_EXPANSION, MOST_EXPANDED)
            });
            if self.expanded > allowed {
                let most = MOST_EXPANDED >> 30;
                return Err(Problem::new(format!(
                    "it expands more than {EXPANSION_RATIO} times, or past {most} GiB, which are the limits. Split it, or upload it uncompressed"
                )).into());
            }
        }
        Ok(())
    }

    fn transcode(&mut self, encoded: &[u8]) -> Result<(), Problem> {
        let Some(decoder) = &mut self.decoder else { return Ok(()) };
        let start = self.buffer.len();
        self.buffer.resize(start + decoder.max_utf8_buffer_length_without_replacement(encoded.len()).unwrap_or(0), 0);
        let (result, read, written) =
            decoder.decode_to_utf8_without_replacement(encoded, &mut self.buffer[start..], self.has_ended);
        self.buffer.truncate(start + written);
        let DecoderResult::Malformed(length, after) = result else { return Ok(()) };
        let offset = (self.expanded + read as u64).saturating_sub(u64::from(length + after));
        Err(Problem::new(not_text(offset, decoder.encoding().name())))
    }
}

fn explain(error: io::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| {
        Problem::new(format!("the compressed data is damaged or cut short ({error}). Upload the file again")).into()
    })
}

fn not_text(offset: u64, encoding: &str) -> String {
    format!("the byte at offset {offset} is not {encoding} text. Fix the file, or name its `encoding`")
}

/// The encoding of text that names none. It is none for ASCII, which leaves the question open.
pub(crate) fn guess_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    if bytes.is_ascii() {
        return None;
    }
    // Once a text has had letters in UTF-8, a bad byte is damage and no sign of another encoding.
    if !bytes[..Encoding::utf8_valid_up_to(bytes)].is_ascii() {
        return Some(UTF_8);
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, false);
    Some(detector.guess(None, Utf8Detection::Allow))
}

/// Whole lines of a file as a string. `line` and `offset` say where they start.
pub(crate) fn into_string(bytes: Vec<u8>, line: u64, offset: u64) -> Result<String, Problem> {
    String::from_utf8(bytes).map_err(|error| {
        let good = error.utf8_error().valid_up_to();
        Problem::at(line + count_lines(&error.as_bytes()[..good]), not_text(offset + good as u64, "UTF-8"))
    })
}

/// A line ends with LF, CR LF or CR.
pub(crate) fn count_lines(bytes: &[u8]) -> u64 {
    let lone_returns = memchr::memchr_iter(b'\r', bytes).filter(|index| bytes.get(index + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', bytes).count() + lone_returns.count()) as u64
}

/// Where the last whole line ends. A CR at the very end may be half of a CR LF.
pub(crate) fn last_line_end(bytes: &[u8]) -> Option<usize> {
    memchr::memrchr2(b'\n', b'\r', bytes.strip_suffix(b"\r").unwrap_or(bytes)).map(|index| index + 1)
}
