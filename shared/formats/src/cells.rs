//! Some rows of any format, as text, by column.

use std::collections::BTreeSet;
use std::ops::Range;

use tidemark_core::ingest::Problem;
use tidemark_core::names::{identity, tidy};
use tidemark_core::schema::ColumnType;

use crate::source_table::SourceTable;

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
    /// How many rows name it, if each row names its own columns.
    pub named_by: Option<u64>,
}

impl Column {
    pub fn cell_at(&self, row: usize) -> Option<&Cell> {
        self.cells.binary_search_by_key(&(row as u32), |cell| cell.row).ok().map(|index| &self.cells[index])
    }
}

#[derive(Clone)]
pub(crate) struct Row {
    pub line: u64,
    /// Where its text is, if the format has any.
    pub span: Range<u32>,
    pub is_delete: bool,
    /// Why it is bad, whatever its values.
    pub problem: Option<Box<Problem>>,
    pub change: Option<Box<Change>>,
}

/// What a change record says of its row, beside the values.
#[derive(Debug, Clone, Default)]
pub(crate) struct Change {
    /// A hash of its place in the source's log. The delete and the insert that make up a change of key share it.
    pub log_position: Option<u64>,
    /// The columns whose values the record leaves out, because they have not changed.
    pub unchanged: Vec<String>,
    /// Whether it is a snapshot's row with no place in the log, which ranks below every change.
    pub is_unranked: bool,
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
    /// The source tables of the change records that were taken, and of those that were not.
    pub(crate) source_tables: BTreeSet<SourceTable>,
    pub(crate) passed_over: BTreeSet<SourceTable>,
    pub(crate) notes: BTreeSet<String>,
}

impl Cells {
    /// The source tables of the change records that were left to other tables.
    pub fn passed_over(&self) -> &BTreeSet<SourceTable> {
        &self.passed_over
    }

    pub(crate) fn value(&self, cell: &Cell) -> &str {
        &self.text[cell.start as usize..cell.end as usize]
    }

    pub(crate) fn add_column(&mut self, name: &str, hint: Option<ColumnType>) -> usize {
        self.columns.push(Column {
            name: tidy(name),
            identity: identity(name),
            hint,
            cells: Vec::new(),
            named_by: None,
        });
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

    pub(crate) fn value_at(&self, column: &Column, row: usize) -> Option<&str> {
        column.cell_at(row).map(|cell| self.value(cell))
    }

    /// Gives a value to the row that is ended next.
    pub(crate) fn put(&mut self, column: usize, kind: Kind, value: &str) {
        let Range { start, end } = self.store(value);
        self.columns[column].cells.push(Cell { row: self.rows.len() as u32, start, end, kind });
    }

    pub(crate) fn end_row(&mut self, line: u64, span: Range<u32>) {
        self.rows.push(Row { line, span, is_delete: false, problem: None, change: None });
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
        let value = |column: &Column| Some((column.name.clone(), self.value_at(column, row)?));
        serde_json::Value::from_iter(self.columns.iter().filter_map(value)).to_string()
    }
}
