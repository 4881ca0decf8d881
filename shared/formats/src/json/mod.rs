//! JSON Lines, arrays of objects, and objects one after another. Numbers keep their digits, and what is nested stays JSON.

mod document;
mod framing;
mod rows;

use tidemark_core::definition::Changes;
use tidemark_core::ingest::Problem;

pub use self::document::check_wrapper;
use self::framing::values;
pub use self::framing::{Framing, has_whole_value};
use self::rows::Rows;
use crate::cells::Cells;
use crate::changes::{self, Subject};
use crate::expected::Expected;
use crate::json_record::Members;
use crate::source_table::SourceTable;
use crate::text::count_lines;

/// `text` is whole records, of which the first is on `line`. `shown` is what [`own_source_table`] found in the file.
pub fn cells(
    text: &str,
    mut line: u64,
    framing: Framing,
    is_last: bool,
    shown: Option<&SourceTable>,
    expected: &Expected,
) -> Result<Cells, Problem> {
    let path = expected.parsing.records.as_deref().unwrap_or_default();
    let text = if is_last { without_closing(text, framing, path)? } else { text };
    let records: Vec<&str> = match framing {
        Framing::Lines => text.split(['\n', '\r']).collect(),
        _ => values(text.as_bytes()).filter_map(|span| text.get(span)).collect(),
    };
    let mut rows = Rows::new(expected, if framing == Framing::Member { &[] } else { path }, shown);
    let mut counted = 0;
    for record in records {
        let start = record.as_ptr().addr() - text.as_ptr().addr();
        let record = record.trim_matches(|letter: char| letter.is_ascii_whitespace() || letter == '\u{feff}');
        let is_comment = expected.parsing.comment.is_some_and(|mark| record.as_bytes().first() == Some(&mark));
        if !record.is_empty() && !is_comment {
            line += count_lines(&text.as_bytes()[counted..start]);
            counted = start;
            rows.add(record, line)?;
        }
    }
    Ok(rows.finish())
}

/// A file's last block, without what closes the array of its records.
fn without_closing<'a>(text: &'a str, framing: Framing, path: &[String]) -> Result<&'a str, Problem> {
    let unclosed = || Problem::new("the JSON array is never closed, so the file may be cut short. Upload it again");
    match framing {
        Framing::Lines | Framing::Values => Ok(text),
        Framing::Array => text.trim_end().strip_suffix(']').ok_or_else(unclosed),
        Framing::Member => {
            let close = values(text.as_bytes()).map(|span| span.start).find(|at| text.as_bytes()[*at] == b']');
            let (records, rest) = text.split_at(close.ok_or_else(unclosed)?);
            let problem =
                || Problem::new("its first document is large, and is cut short or has others after it. Split the file");
            document::ends_document(&rest[1..], path).then_some(records).ok_or_else(problem)
        }
    }
}

/// One for each JSON value in the bytes.
pub fn subjects(bytes: &[u8], changes: Changes) -> impl Iterator<Item = Subject> {
    values(bytes).map(move |span| {
        match std::str::from_utf8(&bytes[span]).map(|text| (text.trim(), Members::parse(text))) {
            Ok((_, Ok(record))) => changes::subject(&record, changes),
            Ok(("null", _)) => Subject::Control,
            _ => Subject::Unnamed,
        }
    })
}

/// The source table of the table's own name, if it still needs one and some of these records are of it.
pub fn own_source_table<'a>(texts: impl IntoIterator<Item = &'a [u8]>, expected: &Expected) -> Option<SourceTable> {
    let is_open = expected.routing.pattern.is_none() && expected.contract.source_table.is_none();
    let changes = expected.parsing.changes.filter(|_| is_open)?;
    texts.into_iter().flat_map(|text| subjects(text, changes)).find_map(|subject| match subject {
        Subject::Table(named) if named.is_called(&expected.routing.own_name) => Some(named),
        _ => None,
    })
}

/// Each record of a stream holds a JSON object, or several. A row's line is its record's index.
pub struct StreamParser<'a> {
    expected: &'a Expected,
    shown: Option<SourceTable>,
}

impl<'a> StreamParser<'a> {
    /// `records` are all that have come at once.
    pub fn new(records: &[(u64, &[u8])], expected: &'a Expected) -> Self {
        Self { expected, shown: own_source_table(records.iter().map(|(_, bytes)| *bytes), expected) }
    }

    /// Fails if they are the changes of several source tables.
    pub fn cells(&self, records: &[(u64, &[u8])]) -> Result<Cells, Problem> {
        let path = self.expected.parsing.records.as_deref().unwrap_or_default();
        let mut rows = Rows::new(self.expected, path, self.shown.as_ref());
        for (index, bytes) in records.iter().copied() {
            let Ok(text) = std::str::from_utf8(bytes) else {
                let reason = "the record is not UTF-8 text. Send JSON, neither compressed nor aggregated";
                rows.reject(&hex::encode(bytes), Problem::at(index, reason));
                continue;
            };
            for record in values(bytes).filter_map(|span| text.get(span)) {
                if let Err(problem) = rows.add(record.trim(), index) {
                    rows.reject(record, Problem { line: Some(index), ..problem });
                }
            }
        }
        let mut cells = rows.finish();
        changes::one_source_table(&cells.source_tables, self.expected)?;
        cells.select(self.expected);
        Ok(cells)
    }
}
