//! From a file's columns to those that its table loads.

use tidemark_core::definition::Changes;
use tidemark_core::names::{identity, tidy};
use tidemark_core::schema::ColumnType;

use crate::cells::{Cell, Cells, Kind};
use crate::expected::Expected;

impl Cells {
    pub(crate) fn select(&mut self, expected: &Expected) {
        for index in 0..self.columns.len() {
            let old = expected.old_name(&self.columns[index].identity);
            if let Some(old) = old.filter(|old| self.column(&identity(old)).is_none()) {
                self.columns[index].name = tidy(old);
                self.columns[index].identity = identity(old);
            }
        }
        for index in 0..self.columns.len() {
            if expected.parses_bytes(&self.columns[index]) {
                self.decode_bytes(index);
            }
        }
        if expected.parsing.changes == Some(Changes::Dms) {
            self.apply_dms_operations(expected);
        }
        self.columns.retain(|column| expected.is_selected(&column.identity));
    }

    /// Makes a column of bytes what it would be had the writer marked it as text. Other bytes then fit no type.
    fn decode_bytes(&mut self, column: usize) {
        let mut cells = std::mem::take(&mut self.columns[column].cells);
        for cell in &mut cells {
            let bytes = hex::decode(self.value(cell)).unwrap_or_default();
            let span = self.store(&String::from_utf8_lossy(&bytes));
            *cell = Cell { row: cell.row, start: span.start, end: span.end, kind: Kind::Text };
        }
        self.columns[column].cells = cells;
        self.columns[column].hint = Some(ColumnType::String);
    }
}
