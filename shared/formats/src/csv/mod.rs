//! CSV and its kin.

mod row_check;
mod sniff;

use std::borrow::Cow;

use row_check::RowCheck;
pub use sniff::sniff;
use tidemark_core::definition::Changes;
use tidemark_core::ingest::Problem;

use crate::MOST_COLUMNS;
use crate::cells::{Cell, Cells, Kind, Reject};
use crate::csv_records::{Dialect, Field, Records};
use crate::expected::{DMS_OPERATION, Expected};
use crate::header::{Header, numbered_name};
use crate::text::count_lines;

/// `text` is whole records, of which the first is on `line`.
pub fn cells(text: String, line: u64, dialect: Dialect, header: &Header, expected: &Expected) -> Cells {
    let mut cells = header.empty_cells();
    let width = header.names.len();
    // DMS puts the operation first in its files of changes, and not in those of the full load.
    let may_have_operation = expected.parsing.changes == Some(Changes::Dms)
        && expected.parsing.names.is_some()
        && !expected.parsing.is_ragged
        && !header.names.iter().any(|name| name == DMS_OPERATION);
    let operation = may_have_operation.then(|| cells.add_column(DMS_OPERATION, None));

    let check = RowCheck::new(dialect, width, expected);
    let is_ragged = expected.parsing.is_ragged;
    let mut records = Records::new(text.as_bytes(), dialect, line);
    let mut fields = Vec::new();
    let mut unescaped = String::new();
    let is_blank = |field: &Field| text.as_bytes()[field.start..field.end].iter().all(|byte| *byte == b' ');
    while let Some(record) = records.next(&mut fields) {
        let is_empty = record.is_comment || fields.iter().all(is_blank) && !(width == 1 && fields[0].is_quoted);
        if record.flaw.is_none()
            && (is_empty || header.is_repeated_by(fields.iter().map(|field| &text[field.start..field.end])))
        {
            continue;
        }
        let has_operation = operation.is_some() && fields.len() == width + 1;
        let values = &fields[usize::from(has_operation)..];
        let fits = if is_ragged {
            (header.least_width.min(2)..=MOST_COLUMNS).contains(&values.len())
        } else {
            values.len() >= header.least_width && values.iter().skip(width).all(is_blank)
        };
        let written = &text[record.span.clone()];
        if let Some(reason) = check.problem(&record, written, values, fits) {
            let rows = if record.flaw.is_some() { count_lines(written.trim_end().as_bytes()) + 1 } else { 1 };
            cells.rejects.push(Reject { problem: Problem::at(record.line, reason), rows, record: written.to_owned() });
            continue;
        }
        while is_ragged && cells.columns.len() < values.len() {
            cells.add_column(&numbered_name(cells.columns.len() + 1), None);
        }
        let row = cells.rows.len() as u32;
        let placed = values
            .iter()
            .zip(0..if is_ragged { values.len() } else { width })
            .chain(operation.filter(|_| has_operation).map(|column| (&fields[0], column)));
        placed.filter(|(field, _)| field.is_quoted || field.start < field.end).for_each(|(field, column)| {
            let mut start = field.start;
            let mut end = field.end;
            if field.has_escapes
                && let Cow::Owned(value) = dialect.value(&text, *field)
            {
                start = text.len() + unescaped.len();
                end = start + value.len();
                unescaped.push_str(&value);
            }
            cells.columns[column].cells.push(Cell { row, start: start as u32, end: end as u32, kind: Kind::Loose });
        });
        cells.end_row(record.line, record.span.start as u32..record.span.end as u32);
    }
    cells.text = text + &unescaped;
    header.drop_unused(&mut cells);
    cells
}
