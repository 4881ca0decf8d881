//! CSV and its kin.

mod records;
mod sniff;

use std::borrow::Cow;

pub use records::Dialect;
use records::{Field, Flaw, Records};
pub use sniff::sniff;
use tidemark_core::definition::Changes;
use tidemark_core::ingest::Problem;

use crate::cells::{Cell, Cells, Kind, Reject};
use crate::expected::{DMS_OPERATION, Expected};
use crate::header::Header;
use crate::text::count_lines;

/// `text` is whole records, of which the first is on `line`.
pub fn cells(text: String, line: u64, dialect: Dialect, header: &Header, expected: &Expected) -> Cells {
    let mut cells = Cells::default();
    for name in &header.names {
        cells.add_column(name, None);
    }
    let width = header.names.len();
    // DMS puts the operation first in its files of changes, and not in those of the full load.
    let may_have_operation = expected.parsing.changes == Some(Changes::Dms) && expected.parsing.names.is_some();
    let operation = may_have_operation.then(|| cells.add_column(DMS_OPERATION, None));

    let mut records = Records::new(text.as_bytes(), dialect, line);
    let mut fields = Vec::new();
    let mut unescaped = String::new();
    let is_blank = |field: &Field| text.as_bytes()[field.start..field.end].iter().all(|byte| *byte == b' ');
    while let Some(record) = records.next(&mut fields) {
        let is_empty = fields.iter().all(is_blank) && !(width == 1 && fields[0].is_quoted);
        if record.flaw.is_none()
            && (is_empty || header.is_repeated_by(fields.iter().map(|field| &text[field.start..field.end])))
        {
            continue;
        }
        let has_operation = operation.is_some() && fields.len() == width + 1;
        let values = &fields[usize::from(has_operation)..];
        let fits = values.len() >= header.least_width && values.iter().skip(width).all(is_blank);
        if record.flaw.is_some() || !fits {
            let written = &text[record.span];
            let rows = if record.flaw.is_some() { count_lines(written.trim_end().as_bytes()) + 1 } else { 1 };
            let problem = Problem::at(record.line, explain(record.flaw, values.len(), width));
            cells.rejects.push(Reject { problem, rows, record: written.to_owned() });
            continue;
        }
        let row = cells.rows.len() as u32;
        let placed =
            values.iter().zip(0..width).chain(operation.filter(|_| has_operation).map(|column| (&fields[0], column)));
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
        cells.end_row(record.line, record.span.start as u32..record.span.end as u32, false);
    }
    cells.text = text + &unescaped;
    header.drop_unused(&mut cells);
    cells
}

fn explain(flaw: Option<Flaw>, fields: usize, width: usize) -> String {
    match flaw {
        Some(Flaw::UnclosedQuote) => {
            "a quote is never closed. Close it, or if quotes are plain text, set `quoting: none`".to_owned()
        }
        Some(Flaw::TextAfterQuote) => {
            "text follows a closing quote. Double the quotes inside a field, or set `quoting` to `backslash` or `none`"
                .to_owned()
        }
        None => format!(
            "the row has {fields} fields, and the header has {width}. Mend the row, or check `delimiter` and `skip_rows`"
        ),
    }
}
