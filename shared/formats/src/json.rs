//! JSON Lines, arrays of objects, and objects one after another. Numbers keep their digits, and what is nested stays JSON.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use tidemark_core::intake::Problem;

use crate::cells::{Cells, Kind, Reject, identity};
use crate::envelope;
use crate::expected::Expected;
use crate::text::{count_lines, last_line_end};
use crate::{DEEPEST_NESTING, MOST_COLUMNS, too_many_columns};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Framing {
    /// A broken line spoils no other.
    Lines,
    /// Objects that are told apart by their brackets.
    Values,
    /// The same, inside an array that must be closed.
    Array,
}

impl Framing {
    /// Also gives the length of what comes before the first record.
    pub fn sniff(sample: &[u8]) -> (Self, usize) {
        let start = sample.len() - sample.trim_ascii_start().len();
        if sample.get(start) == Some(&b'[') {
            return (Self::Array, start + 1);
        }
        let mut lines = sample[start..].split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        let (first, second) = (lines.next().unwrap_or_default().trim_ascii(), lines.next());
        let is_lines = match value_end(first, 0) {
            Some(end) => end == first.len(),
            None => second.is_some_and(|line| line.starts_with(b"{")),
        };
        (if is_lines { Self::Lines } else { Self::Values }, 0)
    }

    pub fn last_record_end(self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::Lines => last_line_end(bytes),
            // An array's closing bracket is left for the last block.
            _ => values(bytes)
                .take_while(|value| value.end < bytes.len() && (self == Self::Values || bytes[value.start] != b']'))
                .last()
                .map(|value| value.end),
        }
    }
}

/// Where the value that starts at `start` ends, if it does.
fn value_end(bytes: &[u8], start: usize) -> Option<usize> {
    let (mut at, mut depth) = (start, 0_usize);
    loop {
        match bytes.get(at)? {
            b'"' => loop {
                at += 1 + memchr::memchr2(b'"', b'\\', bytes.get(at + 1..)?)?;
                if bytes[at] == b'"' {
                    break;
                }
                at += 1;
            },
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' | b',' | b'\n' if depth == 0 => return Some(at.max(start + 1)),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

/// The values between the commas and the spaces. One that does not end takes all the rest.
fn values(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + bytes[end..].iter().position(|byte| !byte.is_ascii_whitespace() && *byte != b',')?;
        end = value_end(bytes, start).unwrap_or(bytes.len());
        Some(start..end)
    })
}

/// `text` is whole records, of which the first is on `line`.
pub fn cells(
    text: &str,
    mut line: u64,
    framing: Framing,
    is_last: bool,
    expected: &Expected,
) -> Result<Cells, Problem> {
    let mut text = text;
    if framing == Framing::Array && is_last {
        let unclosed = || Problem::new("the JSON array is never closed, so the file may be cut short. Upload it again");
        text = text.trim_end().strip_suffix(']').ok_or_else(unclosed)?;
    }
    let records: Vec<&str> = match framing {
        Framing::Lines => text.split(['\n', '\r']).collect(),
        _ => values(text.as_bytes()).filter_map(|span| text.get(span)).collect(),
    };
    let (mut rows, mut counted) = (Rows::new(expected), 0);
    for record in records {
        let start = record.as_ptr().addr() - text.as_ptr().addr();
        let record = record.trim_matches(|letter: char| letter.is_ascii_whitespace() || letter == '\u{feff}');
        if !record.is_empty() {
            line += count_lines(&text.as_bytes()[counted..start]);
            counted = start;
            rows.add(record, line)?;
        }
    }
    Ok(rows.cells)
}

/// Each record of a stream holds a JSON object, or several on their own lines. A row's line is its record's index.
pub fn stream_cells<'a>(records: impl IntoIterator<Item = (u64, &'a [u8])>, expected: &Expected) -> Cells {
    let mut rows = Rows::new(expected);
    for (index, bytes) in records {
        let Ok(text) = std::str::from_utf8(bytes) else {
            let reason = "the record is not UTF-8 text. Send JSON, neither compressed nor aggregated";
            rows.reject(&hex::encode(bytes), Problem::at(index, reason));
            continue;
        };
        for record in values(bytes).filter_map(|span| text.get(span)) {
            if let Err(problem) = rows.add(record, index) {
                rows.reject(record, Problem { line: Some(index), ..problem });
            }
        }
    }
    rows.cells.select(expected);
    rows.cells
}

/// An object's members, with their values unparsed.
pub(crate) struct Members<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Members<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|error| match error.is_data() {
            true => "a record is not a JSON object. Write each row as {\"column\": value}".to_owned(),
            false => format!("the JSON is malformed: {error} of the record. Mend it"),
        })
    }

    /// None for null too.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.get()).filter(|value| *value != "null")
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        struct Collector;

        impl<'de> Visitor<'de> for Collector {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(16);
                while let Some((Key(key), value)) = map.next_entry()? {
                    members.push((key, value));
                }
                Ok(Members(members))
            }
        }

        deserializer.deserialize_map(Collector)
    }
}

/// One row of a record.
pub(crate) struct Row<'a> {
    pub values: Vec<Named<'a>>,
    pub is_delete: bool,
}

/// A column's name, and its value unless that is NULL.
pub(crate) type Named<'a> = (Cow<'a, str>, Option<(Kind, Cow<'a, str>)>);

impl<'a> Row<'a> {
    pub fn of(members: Members<'a>, is_delete: bool) -> Result<Self, String> {
        let values = members.0.into_iter().map(|(name, value)| Ok((name, scalar(value.get())?)));
        Ok(Self { values: values.collect::<Result<_, String>>()?, is_delete })
    }
}

pub(crate) fn scalar(raw: &str) -> Result<Option<(Kind, Cow<'_, str>)>, String> {
    Ok(Some(match raw.as_bytes() {
        b"null" => return Ok(None),
        [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => (Kind::Text, raw[1..raw.len() - 1].into()),
        [b'"', ..] => {
            let text = serde_json::from_str::<String>(raw);
            (Kind::Text, text.map_err(|_| "a string holds half of a surrogate pair. Mend it")?.into())
        }
        [b'{' | b'[', ..] => (Kind::Text, compact(raw)?.into()),
        _ => (Kind::Literal, raw.into()),
    }))
}

/// Valid JSON without its spaces, and with each string in one spelling, so that a value does not depend on its printer.
fn compact(raw: &str) -> Result<String, String> {
    let (mut compact, mut depth, mut rest) = (String::with_capacity(raw.len()), 0, raw);
    while let Some(letter) = rest.chars().next() {
        let mut length = letter.len_utf8();
        match letter {
            '"' => {
                let mut is_escaped = false;
                let closes = |letter| (letter == '"' && !is_escaped, is_escaped = letter == '\\' && !is_escaped).0;
                length = rest[1..].find(closes).map_or(rest.len(), |end| end + 2);
                let string = &rest[..length];
                let plain =
                    string.contains('\\').then(|| serde_json::from_str::<serde_json::Value>(string).ok()).flatten();
                compact.push_str(&plain.map_or(Cow::from(string), |plain| plain.to_string().into()));
            }
            ' ' | '\t' | '\n' | '\r' => {}
            _ => compact.push(letter),
        }
        depth = depth + usize::from("{[".contains(letter)) - usize::from("}]".contains(letter));
        if depth > DEEPEST_NESTING {
            return Err(format!("a value is nested more than {DEEPEST_NESTING} deep, which is the limit. Flatten it"));
        }
        rest = &rest[length..];
    }
    Ok(compact)
}

struct Rows<'a> {
    expected: &'a Expected,
    cells: Cells,
    /// By a name as it is written. None for a column that is not loaded.
    columns: HashMap<String, Option<usize>>,
    /// The names of the last row, which the next one usually repeats.
    last: Vec<(String, Option<usize>)>,
    /// For each column, the last row that named it.
    named_by: Vec<usize>,
    rows_met: usize,
}

impl<'a> Rows<'a> {
    fn new(expected: &'a Expected) -> Self {
        Self {
            expected,
            cells: Cells::default(),
            columns: HashMap::new(),
            last: Vec::new(),
            named_by: Vec::new(),
            rows_met: 0,
        }
    }

    fn reject(&mut self, record: &str, problem: Problem) {
        self.cells.rejects.push(Reject { problem, rows: 1, record: record.to_owned() });
    }

    fn add(&mut self, record: &str, line: u64) -> Result<(), Problem> {
        let rows = match Members::parse(record).and_then(|members| envelope::rows(members, self.expected)) {
            Ok(rows) => rows,
            Err(reason) => {
                self.reject(record, Problem::at(line, reason));
                return Ok(());
            }
        };
        let span = self.cells.store(record);
        for row in rows.into_iter().filter(|row| !row.values.is_empty()) {
            if let Some(name) = self.place(&row)? {
                self.reject(
                    record,
                    Problem::at(
                        line,
                        format!("the record names `{name}` twice, if case and spacing are ignored. Rename one"),
                    ),
                );
                break;
            }
            for ((_, value), (_, column)) in row.values.iter().zip(&self.last) {
                if let (Some((kind, text)), Some(column)) = (value, column) {
                    self.cells.put(*column, *kind, text);
                }
            }
            self.cells.end_row(line, span.clone(), row.is_delete);
        }
        Ok(())
    }

    /// Makes `last` hold the row's columns. Returns the name of one that stands twice.
    fn place(&mut self, row: &Row) -> Result<Option<String>, Problem> {
        if row.values.len() > MOST_COLUMNS && self.expected.selected.is_none() {
            return Err(too_many_columns());
        }
        self.rows_met += 1;
        for (index, (name, _)) in row.values.iter().enumerate() {
            if self.last.get(index).is_none_or(|(last, _)| last != name) {
                let column = self.column(name)?;
                self.last.truncate(index);
                self.last.push((name.to_string(), column));
            }
            if let Some(column) = self.last[index].1
                && std::mem::replace(&mut self.named_by[column], self.rows_met) == self.rows_met
            {
                return Ok(Some(name.to_string()));
            }
        }
        Ok(None)
    }

    fn column(&mut self, name: &str) -> Result<Option<usize>, Problem> {
        if let Some(column) = self.columns.get(name) {
            return Ok(*column);
        }
        let identity = identity(name);
        let mut column = self.cells.columns.iter().position(|column| column.identity == identity);
        if column.is_none() && self.expected.is_wanted(&identity) {
            if self.cells.columns.len() == MOST_COLUMNS {
                return Err(too_many_columns());
            }
            column = Some(self.cells.add_column(name, None));
            self.named_by.push(0);
        }
        self.columns.insert(name.to_owned(), column);
        Ok(column)
    }
}
