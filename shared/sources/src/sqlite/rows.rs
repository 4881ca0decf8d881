//! SQLite's values, appended to Arrow builders. Any column can hold any kind of value, so each is checked.

use arrow_array::ArrayRef;
use arrow_array::builder::{ArrayBuilder, BinaryBuilder, BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use tidemark_core::Result;
use tidemark_core::ports::Chunk;
use tidemark_core::schema::ColumnType;

use super::explain;
use crate::values::{Gatherer, Unfit};

/// Hands each chunk to `send`, until that returns false.
pub fn read(
    connection: &Connection,
    sql: &str,
    types: &[ColumnType],
    mut gatherer: Gatherer,
    send: impl Fn(Chunk) -> bool,
) -> Result<()> {
    let mut builders: Vec<Builder> = types.iter().map(Builder::new).collect();
    let mut statement = connection.prepare(sql).map_err(explain)?;
    let mut rows = statement.query([]).map_err(explain)?;
    while let Some(row) = rows.next().map_err(explain)? {
        let mut bytes = 0;
        for (column, builder) in builders.iter_mut().enumerate() {
            let value = row.get_ref(column).map_err(explain)?;
            bytes += 8 + value.as_bytes().map_or(0, <[u8]>::len);
            if !builder.append(value) && value != ValueRef::Null {
                let is_textual = matches!(builder, Builder::String(_));
                gatherer.note(
                    column,
                    if is_textual {
                        Unfit::NotText
                    } else {
                        Unfit::Refused("a value that is not of its declared type")
                    },
                );
            }
        }
        if let Some(flags) = gatherer.flags() {
            flags.append_value(row.get(types.len()).map_err(explain)?);
        }
        if gatherer.end_row(bytes) && !send(gatherer.take(builders.iter_mut().map(Builder::finish).collect())?) {
            return Ok(());
        }
    }
    if !gatherer.is_empty() {
        send(gatherer.take(builders.iter_mut().map(Builder::finish).collect())?);
    }
    Ok(())
}

enum Builder {
    Boolean(BooleanBuilder),
    Long(Int64Builder),
    Double(Float64Builder),
    Binary(BinaryBuilder),
    String(StringBuilder),
}

impl Builder {
    fn new(column_type: &ColumnType) -> Self {
        match column_type {
            ColumnType::Boolean => Self::Boolean(BooleanBuilder::new()),
            ColumnType::Long => Self::Long(Int64Builder::new()),
            ColumnType::Double => Self::Double(Float64Builder::new()),
            ColumnType::Binary => Self::Binary(BinaryBuilder::new()),
            _ => Self::String(StringBuilder::new()),
        }
    }

    /// Appends the value and returns true, or else appends NULL.
    fn append(&mut self, value: ValueRef) -> bool {
        fn push<T>(values: &mut impl Extend<Option<T>>, value: Option<T>) -> bool {
            let present = value.is_some();
            values.extend([value]);
            present
        }
        match (self, value) {
            (Self::Boolean(values), _) => {
                push(values, value.as_i64().ok().filter(|n| matches!(n, 0 | 1)).map(|n| n == 1))
            }
            (Self::Long(values), _) => push(values, value.as_i64().ok()),
            (Self::Double(values), _) => push(values, value.as_f64().ok()),
            (Self::Binary(values), _) => push(values, value.as_bytes().ok()),
            (Self::String(values), ValueRef::Integer(number)) => push(values, Some(number.to_string())),
            (Self::String(values), ValueRef::Real(number)) => push(values, Some(format!("{number:?}"))),
            (Self::String(values), _) => push(values, value.as_str().ok()),
        }
    }

    fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Boolean(values) => ArrayBuilder::finish(values),
            Self::Long(values) => ArrayBuilder::finish(values),
            Self::Double(values) => ArrayBuilder::finish(values),
            Self::Binary(values) => ArrayBuilder::finish(values),
            Self::String(values) => ArrayBuilder::finish(values),
        }
    }
}
