//! JSON Lines, arrays of objects, and objects one after another. Numbers keep their digits, and what is nested stays JSON.

mod framing;

use std::collections::HashMap;

use tidemark_core::ingest::Problem;

pub use self::framing::Framing;
use self::framing::values;
use crate::cells::{Cells, Reject, identity};
use crate::envelope;
use crate::expected::Expected;
use crate::json_record::{Members, Row};
use crate::text::count_lines;
use crate::{MOST_COLUMNS, too_many_columns};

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
    let mut rows = Rows::new(expected);
    let mut counted = 0;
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
            if let Some(column) = self.last[index].1 {
                if self.named_by[column] == self.rows_met {
                    return Ok(Some(name.to_string()));
                }
                self.named_by[column] = self.rows_met;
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
