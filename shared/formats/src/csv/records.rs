//! Cuts CSV into records and fields.
//!
//! It is our own because the libraries neither tell `""` from an empty field, which is NULL, nor report a broken quote.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr2};
use serde::{Deserialize, Serialize};
use tidemark_core::definition::Quoting;

use crate::text::{count_lines, last_line_end};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    pub quoting: Quoting,
    /// Whether spaces after a delimiter belong to it.
    pub skips_spaces: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Field {
    /// Inside the quotes, if there are any.
    pub start: usize,
    pub end: usize,
    pub is_quoted: bool,
    pub has_escapes: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flaw {
    UnclosedQuote,
    TextAfterQuote,
}

pub struct Record {
    /// Without its line end.
    pub span: Range<usize>,
    pub line: u64,
    pub flaw: Option<Flaw>,
}

pub struct Records<'a> {
    bytes: &'a [u8],
    dialect: Dialect,
    pub position: usize,
    pub line: u64,
}

impl<'a> Records<'a> {
    pub fn new(bytes: &'a [u8], dialect: Dialect, line: u64) -> Self {
        Self { bytes, dialect, position: 0, line }
    }

    /// Replaces `fields` with those of the next record.
    #[inline]
    pub fn next(&mut self, fields: &mut Vec<Field>) -> Option<Record> {
        let bytes = self.bytes;
        let dialect = self.dialect;
        let mut record = Record { span: self.position..self.position, line: self.line, flaw: None };
        let mut at = (self.position < bytes.len()).then_some(self.position)?;
        fields.clear();
        loop {
            while dialect.skips_spaces && bytes.get(at) == Some(&b' ') {
                at += 1;
            }
            if dialect.quoting != Quoting::None && bytes.get(at) == Some(&b'"') {
                let (close, has_escapes) = dialect.closing_quote(bytes, at + 1);
                let close = close.unwrap_or_else(|| {
                    record.flaw = Some(Flaw::UnclosedQuote);
                    bytes.len()
                });
                self.line += count_lines(&bytes[at..close]);
                fields.push(Field { start: at + 1, end: close, is_quoted: true, has_escapes });
                let after = bytes.len().min(close + 1);
                at = dialect.field_end(bytes, after);
                if bytes[after..at].iter().any(|byte| *byte != b' ') {
                    record.flaw = Some(Flaw::TextAfterQuote);
                }
            } else {
                let start = at;
                at = dialect.field_end(bytes, start);
                fields.push(Field { start, end: at, is_quoted: false, has_escapes: false });
            }
            if bytes.get(at) != Some(&dialect.delimiter) {
                break;
            }
            at += 1;
            // A row of a million delimiters is bad whatever else it holds, and must not fill the memory.
            if fields.len() > 2 * crate::MOST_COLUMNS {
                fields.swap_remove(crate::MOST_COLUMNS + 1);
            }
        }
        record.span.end = at;
        self.position = bytes.len().min(at + if bytes[at..].starts_with(b"\r\n") { 2 } else { 1 });
        self.line += 1;
        Some(record)
    }
}

impl Dialect {
    /// Fields are short, so eight bytes are looked at in a word, which beats setting up a vector search.
    #[inline]
    fn field_end(self, bytes: &[u8], mut at: usize) -> usize {
        const ONES: u64 = u64::from_ne_bytes([1; 8]);
        let equal_to = |word: u64, byte: u8| {
            let difference = word ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        while let Some(word) = bytes[at..].first_chunk().copied().map(u64::from_le_bytes) {
            let found = equal_to(word, self.delimiter) | equal_to(word, b'\n') | equal_to(word, b'\r');
            if found != 0 {
                return at + found.trailing_zeros() as usize / 8;
            }
            at += 8;
        }
        bytes[at..].iter().position(|byte| self.ends_field(*byte)).map_or(bytes.len(), |length| at + length)
    }

    fn ends_field(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    /// Also says whether anything before it was escaped.
    #[inline]
    fn closing_quote(self, bytes: &[u8], mut at: usize) -> (Option<usize>, bool) {
        let escape = if self.quoting == Quoting::Backslash { b'\\' } else { b'"' };
        let mut has_escapes = false;
        while let Some(found) = bytes.get(at..).and_then(|rest| memchr2(b'"', escape, rest)) {
            at += found;
            if bytes[at] == b'"' && bytes.get(at + 1) != Some(&b'"') {
                return (Some(at), has_escapes);
            }
            at += 2;
            has_escapes = true;
        }
        (None, has_escapes)
    }

    /// Where the last whole record ends, found by visiting only the quotes. It agrees with [`Records`].
    pub fn last_record_end(self, bytes: &[u8]) -> Option<usize> {
        let mut outside = 0;
        let mut at = 0;
        let mut end = None;
        while self.quoting != Quoting::None
            && let Some(found) = memchr(b'"', &bytes[at..])
        {
            at += found + 1;
            let before = bytes[..at - 1].iter().rfind(|byte| !self.skips_spaces || **byte != b' ');
            if before.is_none_or(|byte| self.ends_field(*byte)) {
                end = last_line_end(&bytes[outside..at]).map(|length| outside + length).or(end);
                let (Some(close), _) = self.closing_quote(bytes, at) else { return end };
                outside = close + 1;
                at = close + 1;
            }
        }
        last_line_end(&bytes[outside..]).map(|length| outside + length).or(end)
    }

    pub fn value(self, text: &str, field: Field) -> Cow<'_, str> {
        let written = &text[field.start..field.end];
        if !field.has_escapes {
            return written.into();
        }
        let mut value = String::with_capacity(written.len());
        let mut letters = written.chars().peekable();
        while let Some(letter) = letters.next() {
            let is_escape = letter == '"' || (letter == '\\' && self.quoting == Quoting::Backslash);
            value.push(letters.next_if(|next| is_escape && (*next == '"' || *next == letter)).unwrap_or(letter));
        }
        value.into()
    }
}
