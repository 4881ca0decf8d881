//! What each MySQL type becomes in the lake. Queries and the log both give [`Value`]s, which one function stores.

use chrono::NaiveDate;
use mysql_async::consts::{ColumnFlags, ColumnType as Wire};
use mysql_async::{Column, Value};
use tidemark_core::bookmark;
use tidemark_core::schema::ColumnType;

use crate::builder::{Builder, MALFORMED};
use crate::text::{decimal, utf8};
use crate::values::ValueError;

const BINARY_CHARSET: u16 = 63;

/// What a value alone does not say of how it is read and printed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    Number,
    Bit,
    Date,
    /// With the digits of its fraction.
    DateTime(u8),
    Time(u8),
    Text,
    Bytes,
    /// It cannot be ordered.
    Json,
}

pub fn classify(column: &Column) -> (Form, ColumnType) {
    let is_unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let digits = column.decimals().min(6);
    let widest_unsigned = ColumnType::Decimal { precision: 20, scale: 0 };
    match column.column_type() {
        Wire::MYSQL_TYPE_LONGLONG if is_unsigned => (Form::Number, widest_unsigned),
        Wire::MYSQL_TYPE_LONGLONG => (Form::Number, ColumnType::Long),
        Wire::MYSQL_TYPE_LONG if is_unsigned => (Form::Number, ColumnType::Long),
        Wire::MYSQL_TYPE_TINY
        | Wire::MYSQL_TYPE_SHORT
        | Wire::MYSQL_TYPE_INT24
        | Wire::MYSQL_TYPE_LONG
        | Wire::MYSQL_TYPE_YEAR => (Form::Number, ColumnType::Int),
        Wire::MYSQL_TYPE_FLOAT => (Form::Number, ColumnType::Float),
        Wire::MYSQL_TYPE_DOUBLE => (Form::Number, ColumnType::Double),
        Wire::MYSQL_TYPE_NEWDECIMAL | Wire::MYSQL_TYPE_DECIMAL => {
            // The length counts the point and the sign.
            let precision = column.column_length() as i32 - i32::from(column.decimals() > 0) - i32::from(!is_unsigned);
            (Form::Number, ColumnType::decimal(precision, column.decimals().into()).unwrap_or(ColumnType::String))
        }
        Wire::MYSQL_TYPE_BIT => {
            (Form::Bit, if column.column_length() < 64 { ColumnType::Long } else { widest_unsigned })
        }
        Wire::MYSQL_TYPE_DATE | Wire::MYSQL_TYPE_NEWDATE => (Form::Date, ColumnType::Date),
        Wire::MYSQL_TYPE_DATETIME => (Form::DateTime(digits), ColumnType::Timestamp),
        Wire::MYSQL_TYPE_TIMESTAMP => (Form::DateTime(digits), ColumnType::Timestamptz),
        Wire::MYSQL_TYPE_TIME => (Form::Time(digits), ColumnType::String),
        Wire::MYSQL_TYPE_JSON => (Form::Json, ColumnType::String),
        Wire::MYSQL_TYPE_NULL => (Form::Text, ColumnType::String),
        _ if column.character_set() == BINARY_CHARSET => (Form::Bytes, ColumnType::Binary),
        _ => (Form::Text, ColumnType::String),
    }
}

#[inline]
pub fn decode(form: Form, builder: &mut Builder, value: &Value) -> Result<(), ValueError> {
    let whole = || match value {
        Value::Int(number) => Ok(i128::from(*number)),
        Value::UInt(number) => Ok(i128::from(*number)),
        _ => Err(MALFORMED),
    };
    match (builder, value) {
        (Builder::Int(values), _) => values.append_value(whole()?.try_into().map_err(|_| ValueError::OutOfRange)?),
        (Builder::Long(values), _) => values.append_value(whole()?.try_into().map_err(|_| ValueError::OutOfRange)?),
        (Builder::Float(values), Value::Float(number)) => values.append_value(*number),
        (Builder::Double(values), Value::Double(number)) => values.append_value(*number),
        (Builder::Decimal { values, limit, scale }, _) => {
            let scaled = match value {
                Value::Bytes(text) => decimal(text, *limit, *scale),
                other => decimal(print(form, other).as_bytes(), *limit, *scale),
            };
            values.append_value(scaled.ok_or(ValueError::OutOfRange)?);
        }
        (Builder::Date(values), Value::Date(year, month, day, ..)) => values.append_value(days(*year, *month, *day)?),
        (Builder::Timestamp(values), Value::Date(year, month, day, hour, minute, second, micros)) => {
            let minutes = (i64::from(days(*year, *month, *day)?) * 24 + i64::from(*hour)) * 60 + i64::from(*minute);
            values.append_value((minutes * 60 + i64::from(*second)) * 1_000_000 + i64::from(*micros));
        }
        (Builder::Text(values), Value::Bytes(bytes)) if form != Form::Number => values.append_value(utf8(bytes)?),
        (Builder::Text(values), other) => values.append_value(print(form, other)),
        (Builder::Binary(values), Value::Bytes(bytes)) => values.append_value(bytes),
        _ => return Err(MALFORMED),
    }
    Ok(())
}

/// A zero date, or one with a zero year, month or day, is no date.
#[inline]
fn days(year: u16, month: u8, day: u8) -> Result<i32, ValueError> {
    let date = NaiveDate::from_ymd_opt(year.into(), month.into(), day.into()).filter(|_| year > 0);
    date.map(|date| date.to_epoch_days()).ok_or(ValueError::OutOfRange)
}

/// As MySQL prints it, without the padding of ZEROFILL.
fn print(form: Form, value: &Value) -> String {
    let fraction = |micros: &u32| match form {
        Form::DateTime(digits @ 1..) | Form::Time(digits @ 1..) => format!(".{micros:06}")[..=digits.into()].to_owned(),
        _ => String::new(),
    };
    match value {
        Value::NULL => String::new(),
        Value::Bytes(bytes) => {
            let padding =
                bytes.windows(2).take_while(|pair| form == Form::Number && pair[0] == b'0' && pair[1] != b'.').count();
            String::from_utf8_lossy(&bytes[padding..]).into_owned()
        }
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Double(number) => number.to_string(),
        Value::Date(year, month, day, ..) if form == Form::Date => format!("{year:04}-{month:02}-{day:02}"),
        Value::Date(year, month, day, hour, minute, second, micros) => {
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{}", fraction(micros))
        }
        Value::Time(is_negative, days, hours, minute, second, micros) => {
            let sign = if *is_negative { "-" } else { "" };
            let hours = days * 24 + u32::from(*hours);
            format!("{sign}{hours:02}:{minute:02}:{second:02}{}", fraction(micros))
        }
    }
}

/// As a bookmark keeps it. A float is widened first, since that is how it is compared.
pub fn exact(form: Form, value: &Value) -> bookmark::Value {
    match (form, value) {
        (_, Value::NULL) => bookmark::Value::Null,
        (Form::Bytes, Value::Bytes(bytes)) => bookmark::Value::Bytes(hex::encode(bytes)),
        (_, Value::Float(number)) => bookmark::Value::Number(format!("{:e}", f64::from(*number))),
        (_, Value::Double(number)) => bookmark::Value::Number(format!("{number:e}")),
        (Form::Number | Form::Bit, _) => bookmark::Value::Number(print(form, value)),
        _ => bookmark::Value::Text(print(form, value)),
    }
}

/// About what it takes in a chunk.
#[inline]
pub fn size(value: &Value) -> usize {
    8 + if let Value::Bytes(bytes) = value { bytes.len() } else { 0 }
}
