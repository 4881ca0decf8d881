//! Whether a value fits a column's type, and what it becomes there.

use chrono::TimeZone;
use chrono_tz::Tz;
use tidemark_core::schema::ColumnType;

use crate::excerpt;
use crate::value::{Moment, Value};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Target {
    pub column_type: ColumnType,
    pub is_declared: bool,
    /// The type that the column becomes if values need it.
    pub wider: Option<ColumnType>,
}

/// Each of these gives none if the value does not fit. A declared type may round, and drops leading zeros.
impl Target {
    pub fn boolean(&self, value: &Value, text: &str) -> Option<bool> {
        let is_among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
        match value {
            Value::Boolean(value) => Some(*value),
            _ if self.is_declared && is_among(["1", "t", "y", "yes"]) => Some(true),
            _ => (self.is_declared && is_among(["0", "f", "n", "no"])).then_some(false),
        }
    }

    #[inline]
    pub fn long(&self, value: &Value) -> Option<i64> {
        match value {
            Value::Number(number) if self.is_declared || !number.is_code => number.long(),
            _ => None,
        }
    }

    #[inline]
    pub fn double(&self, value: &Value) -> Option<f64> {
        match value {
            Value::Number(number) if self.is_declared => Some(number.double()).filter(|double| double.is_finite()),
            Value::Number(number) if !number.is_code && (number.fits_double() || number.is_printed_double()) => {
                Some(number.double())
            }
            Value::Unbounded(value) => Some(*value),
            _ => None,
        }
    }

    #[inline]
    pub fn decimal(&self, value: &Value, precision: u8, scale: u8) -> Option<i128> {
        match value {
            Value::Number(number) if self.is_declared || !number.is_code => number.scaled(precision, scale),
            _ => None,
        }
    }

    fn moment<'a>(&self, value: &'a Value) -> Option<&'a Moment> {
        match value {
            Value::Time(moment) if self.is_declared || !moment.is_finer => Some(moment),
            _ => None,
        }
    }

    #[inline]
    pub fn date(&self, value: &Value) -> Option<i32> {
        const MICROS_A_DAY: i64 = 86_400_000_000;
        self.timestamp(value).filter(|micros| micros % MICROS_A_DAY == 0).map(|micros| (micros / MICROS_A_DAY) as i32)
    }

    #[inline]
    pub fn timestamp(&self, value: &Value) -> Option<i64> {
        self.moment(value)
            .filter(|moment| moment.offset.is_none())
            .map(|moment| moment.local.and_utc().timestamp_micros())
    }

    /// A time without an offset needs a zone in which it happens exactly once.
    #[inline]
    pub fn instant(&self, value: &Value, zone: Option<Tz>) -> Option<i64> {
        let moment = self.moment(value)?;
        match moment.offset {
            Some(offset) => Some(moment.local.and_utc().timestamp_micros() - i64::from(offset) * 1_000_000),
            None => Some(zone?.from_local_datetime(&moment.local).single()?.timestamp_micros()),
        }
    }

    #[inline]
    pub fn admits(&self, value: &Value, text: &str, zone: Option<Tz>) -> bool {
        let fits = |column_type: &ColumnType| match column_type {
            ColumnType::Boolean => self.boolean(value, text).is_some(),
            ColumnType::Int => self.long(value).is_some_and(|long| i32::try_from(long).is_ok()),
            ColumnType::Long => self.long(value).is_some(),
            ColumnType::Float | ColumnType::Double => self.double(value).is_some(),
            ColumnType::Decimal { precision, scale } => self.decimal(value, *precision, *scale).is_some(),
            ColumnType::Date => self.date(value).is_some(),
            ColumnType::Timestamp => self.timestamp(value).is_some(),
            ColumnType::Timestamptz => self.instant(value, zone).is_some(),
            ColumnType::String | ColumnType::Binary | ColumnType::List(_) => true,
        };
        *value == Value::Blank || fits(&self.column_type) || self.wider.as_ref().is_some_and(fits)
    }

    pub fn misfit(&self, column: &str, text: &str) -> String {
        let (type_name, remedy) = match self.column_type {
            ColumnType::Timestamptz => ("timestamptz".to_owned(), "if it has no offset, set `timezone`"),
            ref other => (other.to_string(), "if it stands for no value, list it in `nulls`"),
        };
        format!(
            "`{column}` holds {}, which its type, {type_name}, cannot keep. Fix the value; {remedy}; or load the \
             files as a new table, with another type for the column in `types`",
            excerpt(text)
        )
    }
}
