//! What the values of a column have in common, and the type that holds them all.

use serde::{Deserialize, Serialize};
use tidemark_core::schema::ColumnType;

use crate::cells::Kind;
use crate::value::{Number, Value};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    #[default]
    Empty,
    Boolean,
    Numbers(Numbers),
    Times(Times),
    Text,
}

/// Each flag says that some value is so.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Numbers {
    whole_digits: u32,
    scale: u32,
    has_point: bool,
    pub exceeds_long: bool,
    pub exceeds_double: bool,
    /// One that no double holds.
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    pub has_long_whole_number: bool,
    is_unbounded: bool,
    is_code: bool,
    may_be_code: bool,
    /// Of those that stand as text and have a decimal mark, the fewest digits after it.
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    least_scale: Option<u32>,
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    pub is_padded: bool,
}

impl Numbers {
    /// Whether no one way of printing gives them all back, as with the versions 1.9 and 1.10.
    pub fn zeros_matter(&self) -> bool {
        self.is_padded && self.least_scale.is_some_and(|least| least < self.scale)
    }

    pub fn has_written_fraction(&self) -> bool {
        self.least_scale.is_some() && self.exceeds_long
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Times {
    has_time: bool,
    pub exceeds_date: bool,
    is_zoned: bool,
    is_local: bool,
    is_finer: bool,
    pub has_short_year: bool,
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    pub cannot_start_with_year: bool,
}

impl Shape {
    #[inline(always)]
    pub(crate) fn of(value: &Value, kind: Kind) -> Self {
        match value {
            Value::Blank => Self::Empty,
            Value::Boolean(_) if kind != Kind::Text => Self::Boolean,
            Value::Boolean(_) | Value::Text => Self::Text,
            Value::Number(number) => {
                let fits_double = number.fits_double();
                Self::Numbers(Numbers {
                    least_scale: is_written_out(number, kind).then_some(number.scale as u32),
                    is_padded: is_written_out(number, kind) && number.has_padded_fraction(),
                    whole_digits: number.whole_digits(),
                    scale: number.scale.max(0) as u32,
                    has_point: number.has_point,
                    exceeds_long: number.long().is_none(),
                    exceeds_double: !fits_double,
                    has_long_whole_number: !fits_double && !number.is_printed_double(),
                    is_unbounded: false,
                    is_code: number.is_code || kind == Kind::Text,
                    may_be_code: number.may_be_code,
                })
            }
            Value::Unbounded(_) => Self::Numbers(Numbers {
                has_point: true,
                exceeds_long: true,
                is_unbounded: true,
                is_code: kind == Kind::Text,
                ..Numbers::default()
            }),
            Value::Time(moment) => Self::Times(Times {
                has_time: moment.has_time,
                exceeds_date: moment.local.time() != chrono::NaiveTime::MIN,
                is_zoned: moment.offset.is_some(),
                is_local: moment.offset.is_none(),
                is_finer: moment.is_finer,
                has_short_year: moment.has_short_year,
                cannot_start_with_year: moment.has_short_year && !moment.may_start_with_year,
            }),
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text)
    }

    pub fn join(mut self, other: Self) -> Self {
        self.add(&other);
        self
    }

    /// In place, since it is done for each value of a file.
    #[inline(always)]
    pub(crate) fn add(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Numbers(a), Self::Numbers(b)) => {
                a.whole_digits = a.whole_digits.max(b.whole_digits);
                a.scale = a.scale.max(b.scale);
                a.has_point |= b.has_point;
                a.exceeds_long |= b.exceeds_long;
                a.exceeds_double |= b.exceeds_double;
                a.has_long_whole_number |= b.has_long_whole_number;
                a.is_unbounded |= b.is_unbounded;
                a.is_code |= b.is_code;
                a.may_be_code |= b.may_be_code;
                a.is_padded |= b.is_padded;
                if let Some(scale) = b.least_scale {
                    a.least_scale = Some(a.least_scale.map_or(scale, |least| least.min(scale)));
                }
            }
            (Self::Times(a), Self::Times(b)) => {
                a.has_time |= b.has_time;
                a.exceeds_date |= b.exceeds_date;
                a.is_zoned |= b.is_zoned;
                a.is_local |= b.is_local;
                a.is_finer |= b.is_finer;
                a.has_short_year |= b.has_short_year;
                a.cannot_start_with_year |= b.cannot_start_with_year;
            }
            (_, Self::Empty) | (Self::Boolean, Self::Boolean) => {}
            (Self::Empty, _) => *self = *other,
            _ => *self = Self::Text,
        }
    }

    /// Text, wherever any other type would lose something.
    pub fn column_type(&self) -> ColumnType {
        match self {
            Self::Boolean => ColumnType::Boolean,
            Self::Numbers(numbers) if numbers.is_code || (numbers.may_be_code && !numbers.has_point) => {
                ColumnType::String
            }
            Self::Numbers(numbers) if !numbers.has_point && !numbers.exceeds_long => ColumnType::Long,
            Self::Numbers(numbers) if numbers.has_point && !numbers.exceeds_double => ColumnType::Double,
            Self::Numbers(numbers) if !numbers.is_unbounded && numbers.whole_digits + numbers.scale <= 38 => {
                ColumnType::Decimal { precision: 38, scale: numbers.scale as u8 }
            }
            Self::Times(times) if times.is_finer || (times.is_zoned && times.is_local) => ColumnType::String,
            Self::Times(times) if times.is_zoned => ColumnType::Timestamptz,
            Self::Times(times) if times.has_time => ColumnType::Timestamp,
            Self::Times(_) => ColumnType::Date,
            Self::Empty | Self::Numbers(_) | Self::Text => ColumnType::String,
        }
    }
}

#[inline]
fn is_written_out(number: &Number, kind: Kind) -> bool {
    kind == Kind::Loose && number.has_point && !number.has_exponent
}
