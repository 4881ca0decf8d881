//! Where a key is whole numbers with few gaps, a split's end is found by adding. Counting rows up to it would have the
//! server go through the table twice.

use tidemark_core::bookmark::{Position, Value};
use tidemark_core::schema::ColumnType;

use super::reader::QueryReader;

fn whole_number(position: &Position) -> Option<i64> {
    let [value] = &position[..] else { return None };
    value.text()?.parse().ok()
}

/// Whether a split had a row for at least three in four of the numbers that it spans.
pub fn are_dense(start: Option<&Position>, end: Option<&Position>, rows: u64) -> bool {
    let span = start.and_then(whole_number).zip(end.and_then(whole_number)).map(|(start, end)| start.abs_diff(end));
    span.is_some_and(|span| rows >= span / 4 * 3)
}

/// The key that lies `size` past `start`, so that no more than that many rows lie between them.
pub fn key_after(reader: &QueryReader, start: &Position, size: u64) -> Option<Position> {
    let snapshot = &reader.snapshot;
    // No `smallint` has room for a split of the usual size, so the sum suits the column's type in the source too.
    let suits = reader.resume.by_key && snapshot.unique_keys && size >= reader.context.limits.split_rows;
    let name = snapshot.identity.key.first().filter(|_| suits)?;
    let key = whole_number(start)?.checked_add_unsigned(size)?;
    let fits = match snapshot.schema.by_source_name(name)?.column_type {
        ColumnType::Int => i32::try_from(key).is_ok(),
        ColumnType::Long => true,
        _ => false,
    };
    fits.then(|| vec![Value::Number(key.to_string())])
}
