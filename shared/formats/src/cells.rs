//! Some rows of any format, as text, by column.

use std::ops::Range;

use tidemark_core::ingest::Problem;
use tidemark_core::schema::ColumnType;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// As a person may have spelt it: a CSV field, or a workbook's text.
    Loose,
    /// Marked as a string, as in JSON. It can show a column to hold times, but not numbers.
    Text,
    /// From a format with types, and so in one known spelling.
    Literal,
}

/// A value that is not NULL.
#[derive(Clone, Copy)]
pub(crate) struct Cell {
    pub row: u32,
    pub start: u32,
    pub end: u32,
    pub kind: Kind,
}

pub(crate) struct Column {
    pub name: String,
    pub identity: String,
    /// The type that the file itself declares.
    pub hint: Option<ColumnType>,
    /// In the order of their rows.
    pub cells: Vec<Cell>,
}

pub(crate) struct Row {
    pub line: u64,
    /// Where its text is, if the format has any.
    pub span: Range<u32>,
    pub is_delete: bool,
    /// Why it is bad, whatever its values.
    pub problem: Option<Box<Problem>>,
}

/// A row that is not loaded.
#[derive(Debug, Clone, PartialEq)]
pub struct Reject {
    pub problem: Problem,
    /// More than one where a broken quote has swallowed the lines after it.
    pub rows: u64,
    pub record: String,
}

#[derive(Default)]
pub struct Cells {
    /// The text that was read, and after it the values that do not stand in it as they are.
    pub(crate) text: String,
    pub(crate) columns: Vec<Column>,
    pub(crate) rows: Vec<Row>,
    pub(crate) rejects: Vec<Reject>,
}

impl Cells {
    pub(crate) fn value(&self, cell: &Cell) -> &str {
        &self.text[cell.start as usize..cell.end as usize]
    }

    pub(crate) fn add_column(&mut self, name: &str, hint: Option<ColumnType>) -> usize {
        self.columns.push(Column { name: tidy(name), identity: identity(name), hint, cells: Vec::new() });
        self.columns.len() - 1
    }

    pub(crate) fn column(&self, identity: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.identity == identity)
    }

    pub(crate) fn store(&mut self, text: &str) -> Range<u32> {
        let start = self.text.len() as u32;
        self.text.push_str(text);
        start..self.text.len() as u32
    }

    /// Gives a value to the row that is ended next.
    pub(crate) fn put(&mut self, column: usize, kind: Kind, value: &str) {
        let Range { start, end } = self.store(value);
        self.columns[column].cells.push(Cell { row: self.rows.len() as u32, start, end, kind });
    }

    pub(crate) fn end_row(&mut self, line: u64, span: Range<u32>, is_delete: bool) {
        self.rows.push(Row { line, span, is_delete, problem: None });
    }

    /// Gives every row the same value, unless the rows have such a column themselves.
    pub(crate) fn add_constant(&mut self, name: &str, value: Option<&str>) {
        if self.column(&identity(name)).is_some() {
            return;
        }
        let column = self.add_column(name, None);
        if let Some(Range { start, end }) = value.map(|value| self.store(value)) {
            let cell = |row| Cell { row, start, end, kind: Kind::Text };
            self.columns[column].cells = (0..self.rows.len() as u32).map(cell).collect();
        }
    }

    /// The row as it was written or, for a format that is not text, as JSON.
    pub(crate) fn record(&self, row: usize) -> String {
        let span = &self.rows[row].span;
        if !span.is_empty() {
            return self.text[span.start as usize..span.end as usize].to_owned();
        }
        let value = |column: &Column| {
            let index = column.cells.binary_search_by_key(&(row as u32), |cell| cell.row).ok()?;
            Some((column.name.clone(), self.value(&column.cells[index])))
        };
        serde_json::Value::from_iter(self.columns.iter().filter_map(value)).to_string()
    }
}

/// A header in lower case, with one underscore for each run of spaces, hyphens and underscores inside it.
pub(crate) fn tidy(name: &str) -> String {
    let name = name.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
    let body = name.trim_start_matches('_');
    let mut tidied = name[..name.len() - body.len()].to_owned();
    for letter in body.chars().flat_map(char::to_lowercase) {
        if !letter.is_whitespace() && letter != '-' && letter != '_' {
            tidied.push(letter);
        } else if !tidied.ends_with('_') {
            tidied.push('_');
        }
    }
    tidied
}

/// What two spellings of one header have in common, such as `Order ID`, `order_id` and `orderId`.
pub fn identity(name: &str) -> String {
    let letters: Vec<char> = tidy(name).chars().collect();
    let is_letter = |index: usize| letters.get(index).is_some_and(|letter| letter.is_alphabetic());
    let joins_words = |index: usize| letters[index] == '_' && is_letter(index.wrapping_sub(1)) && is_letter(index + 1);
    (0..letters.len()).filter(|index| !joins_words(*index)).map(|index| letters[index]).collect()
}
