//! SQLite's values, appended to Arrow builders. Any column can hold any kind of value, so each is checked.

use rusqlite::Connection;
use rusqlite::types::ValueRef;
use tidemark_core::Result;
use tidemark_core::ports::Chunk;

use super::errors::explain;
use crate::builder::{Builder, RowBuffer};
use crate::values::ValueError;

const MISTYPED: ValueError = ValueError::Refused("a value that is not of its declared type");

/// Hands each chunk to `send`, until that returns false.
pub fn read(connection: &Connection, sql: &str, mut buffer: RowBuffer, send: impl Fn(Chunk) -> bool) -> Result<()> {
    let mut statement = connection.prepare(sql).map_err(explain)?;
    let mut rows = statement.query([]).map_err(explain)?;
    let width = buffer.width();
    while let Some(row) = rows.next().map_err(explain)? {
        let mut bytes = 0;
        for column in 0..width {
            let value = row.get_ref(column).map_err(explain)?;
            bytes += 8 + value.as_bytes().map_or(0, <[u8]>::len);
            buffer.put(column, Some(value).filter(|value| *value != ValueRef::Null), decode);
        }
        let flag = buffer.chunk.flags().is_some() && row.get(width).map_err(explain)?;
        let is_full = buffer.end_row(bytes, || flag);
        if is_full {
            let wants_more = send(buffer.take()?);
            if !wants_more {
                return Ok(());
            }
        }
    }
    if let Some(chunk) = buffer.take_rest()? {
        send(chunk);
    }
    Ok(())
}

fn decode(builder: &mut Builder, value: ValueRef) -> Result<(), ValueError> {
    match (builder, value) {
        (Builder::Boolean(values), ValueRef::Integer(number @ (0 | 1))) => values.append_value(number == 1),
        (Builder::Long(values), ValueRef::Integer(number)) => values.append_value(number),
        (Builder::Double(values), ValueRef::Real(number)) => values.append_value(number),
        (Builder::Binary(values), ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => values.append_value(bytes),
        (Builder::Text(values), ValueRef::Integer(number)) => values.append_value(number.to_string()),
        (Builder::Text(values), ValueRef::Real(number)) => values.append_value(format!("{number:?}")),
        (Builder::Text(values), _) => values.append_value(value.as_str().map_err(|_| ValueError::NotText)?),
        _ => return Err(MISTYPED),
    }
    Ok(())
}
