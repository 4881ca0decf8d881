//! PostgreSQL's binary values, appended straight to Arrow builders.

use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float32Builder, Float64Builder,
    Int32Builder, Int64Builder, StringBuilder, TimestampMicrosecondBuilder,
};
use arrow_array::{ArrayRef, ListArray};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, FieldRef};
use tidemark_core::Result;

use super::types::Wire;
use crate::values::Unfit;

/// From 1970, where Arrow counts from, to 2000, where PostgreSQL does.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;
const MALFORMED: Unfit = Unfit::Refused("a value that could not be decoded");

/// The unread part of a message.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    /// A value with its length before it. The inner none is NULL.
    pub fn value(&mut self) -> Option<Option<&'a [u8]>> {
        let Ok(length) = usize::try_from(i32::from_be_bytes(self.take()?)) else { return Some(None) };
        let (value, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(Some(value))
    }
}

pub enum Builder {
    Bool(BooleanBuilder),
    Int2(Int32Builder),
    Int4(Int32Builder),
    Int8(Int64Builder),
    Float4(Float32Builder),
    Float8(Float64Builder),
    Numeric { values: Decimal128Builder, limit: u128, scale: i32 },
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Text(StringBuilder),
    Jsonb(StringBuilder),
    Uuid(StringBuilder),
    Bytea(BinaryBuilder),
    Array(Box<ListBuilder>),
}

impl Builder {
    pub fn new(wire: &Wire, target: &DataType) -> Self {
        match (wire, target) {
            (Wire::Bool, _) => Self::Bool(BooleanBuilder::new()),
            (Wire::Int2, _) => Self::Int2(Int32Builder::new()),
            (Wire::Int4, _) => Self::Int4(Int32Builder::new()),
            (Wire::Int8, _) => Self::Int8(Int64Builder::new()),
            (Wire::Float4, _) => Self::Float4(Float32Builder::new()),
            (Wire::Float8, _) => Self::Float8(Float64Builder::new()),
            (Wire::Numeric, DataType::Decimal128(precision, scale)) => Self::Numeric {
                values: Decimal128Builder::new().with_data_type(target.clone()),
                limit: 10_u128.pow(u32::from(*precision)),
                scale: i32::from(*scale),
            },
            (Wire::Date, _) => Self::Date(Date32Builder::new()),
            (Wire::Timestamp, DataType::Timestamp(_, zone)) => {
                Self::Timestamp(TimestampMicrosecondBuilder::new().with_timezone_opt(zone.clone()))
            }
            (Wire::Text, _) => Self::Text(StringBuilder::new()),
            (Wire::Jsonb, _) => Self::Jsonb(StringBuilder::new()),
            (Wire::Uuid, _) => Self::Uuid(StringBuilder::new()),
            (Wire::Array(element), DataType::List(field)) => Self::Array(Box::new(ListBuilder {
                elements: Self::new(element, field.data_type()),
                field: field.clone(),
                lengths: Vec::new(),
                nulls: NullBufferBuilder::new(0),
            })),
            // For any type but bytea, the chunk's check of its columns against the schema then fails.
            _ => Self::Bytea(BinaryBuilder::new()),
        }
    }

    /// Always appends one value: NULL, if the given one is unfit.
    #[inline]
    pub fn append(&mut self, value: Option<&[u8]>) -> Result<(), Unfit> {
        match (self, value) {
            (Self::Array(list), value) => list.append(value),
            (scalar, None) => {
                scalar.append_null();
                Ok(())
            }
            (scalar, Some(bytes)) => scalar.append_scalar(bytes).inspect_err(|_| scalar.append_null()),
        }
    }

    #[inline]
    fn append_scalar(&mut self, bytes: &[u8]) -> Result<(), Unfit> {
        match self {
            Self::Bool(values) => values.append_value(exactly(bytes)? != [0]),
            Self::Int2(values) => values.append_value(i16::from_be_bytes(exactly(bytes)?).into()),
            Self::Int4(values) => values.append_value(i32::from_be_bytes(exactly(bytes)?)),
            Self::Int8(values) => values.append_value(i64::from_be_bytes(exactly(bytes)?)),
            Self::Float4(values) => values.append_value(f32::from_be_bytes(exactly(bytes)?)),
            Self::Float8(values) => values.append_value(f64::from_be_bytes(exactly(bytes)?)),
            Self::Numeric { values, limit, scale } => {
                values.append_value(numeric(bytes, *limit, *scale).ok_or(Unfit::OutOfRange)?);
            }
            // The least and greatest values stand for the infinities; the greatest overflows by itself.
            Self::Date(values) => {
                let days = Some(i32::from_be_bytes(exactly(bytes)?)).filter(|days| *days != i32::MIN);
                values.append_value(days.and_then(|days| days.checked_add(EPOCH_DAYS)).ok_or(Unfit::OutOfRange)?);
            }
            Self::Timestamp(values) => {
                let micros = Some(i64::from_be_bytes(exactly(bytes)?)).filter(|micros| *micros != i64::MIN);
                values
                    .append_value(micros.and_then(|micros| micros.checked_add(EPOCH_MICROS)).ok_or(Unfit::OutOfRange)?);
            }
            Self::Text(values) => values.append_value(text(bytes)?),
            Self::Jsonb(values) => values.append_value(text(bytes.strip_prefix(&[1]).ok_or(MALFORMED)?)?),
            Self::Uuid(values) => {
                let uuid = uuid::Uuid::from_bytes(exactly(bytes)?).hyphenated();
                values.append_value(uuid.encode_lower(&mut [0; uuid::fmt::Hyphenated::LENGTH]));
            }
            Self::Bytea(values) => values.append_value(bytes),
            Self::Array(_) => return Err(MALFORMED),
        }
        Ok(())
    }

    fn append_null(&mut self) {
        match self {
            Self::Bool(values) => values.append_null(),
            Self::Int2(values) | Self::Int4(values) => values.append_null(),
            Self::Int8(values) => values.append_null(),
            Self::Float4(values) => values.append_null(),
            Self::Float8(values) => values.append_null(),
            Self::Numeric { values, .. } => values.append_null(),
            Self::Date(values) => values.append_null(),
            Self::Timestamp(values) => values.append_null(),
            Self::Text(values) | Self::Jsonb(values) | Self::Uuid(values) => values.append_null(),
            Self::Bytea(values) => values.append_null(),
            Self::Array(list) => list.end_row(None),
        }
    }

    pub fn finish(&mut self) -> Result<ArrayRef> {
        let values: &mut dyn ArrayBuilder = match self {
            Self::Bool(values) => values,
            Self::Int2(values) | Self::Int4(values) => values,
            Self::Int8(values) => values,
            Self::Float4(values) => values,
            Self::Float8(values) => values,
            Self::Numeric { values, .. } => values,
            Self::Date(values) => values,
            Self::Timestamp(values) => values,
            Self::Text(values) | Self::Jsonb(values) | Self::Uuid(values) => values,
            Self::Bytea(values) => values,
            Self::Array(list) => return list.finish(),
        };
        Ok(values.finish())
    }
}

pub struct ListBuilder {
    field: FieldRef,
    elements: Builder,
    lengths: Vec<usize>,
    nulls: NullBufferBuilder,
}

impl ListBuilder {
    fn append(&mut self, value: Option<&[u8]>) -> Result<(), Unfit> {
        let (length, mut reader) = match value.map(array_header).transpose() {
            Ok(Some(header)) => header,
            absent => {
                self.end_row(None);
                return absent.map(|_| ());
            }
        };
        let mut outcome = Ok(());
        for _ in 0..length {
            let element = reader.value();
            match (self.elements.append(element.flatten()), element) {
                (_, None) => outcome = Err(MALFORMED),
                (Err(unfit), _) if outcome == Ok(()) || unfit != Unfit::OutOfRange => outcome = Err(unfit),
                _ => {}
            }
        }
        self.end_row(Some(length));
        outcome
    }

    fn end_row(&mut self, length: Option<usize>) {
        self.lengths.push(length.unwrap_or(0));
        self.nulls.append(length.is_some());
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let offsets = OffsetBuffer::from_lengths(self.lengths.drain(..));
        Ok(Arc::new(ListArray::try_new(self.field.clone(), offsets, self.elements.finish()?, self.nulls.finish())?))
    }
}

/// The number of elements, and a reader at the first.
fn array_header(bytes: &[u8]) -> Result<(usize, Reader<'_>), Unfit> {
    let mut reader = Reader(bytes);
    let mut next = || reader.take().map(i32::from_be_bytes).ok_or(MALFORMED);
    let (dimensions, _has_nulls, _element_type) = (next()?, next()?, next()?);
    let length = match dimensions {
        0 => 0,
        1 => match (next()?, next()?) {
            (length, 1) => usize::try_from(length).ok().filter(|length| *length < bytes.len()).ok_or(MALFORMED)?,
            _ => return Err(Unfit::Refused("an array that is not numbered from 1")),
        },
        _ => return Err(Unfit::Refused("an array of several dimensions")),
    };
    Ok((length, reader))
}

fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Unfit> {
    bytes.try_into().map_err(|_| MALFORMED)
}

fn text(bytes: &[u8]) -> Result<&str, Unfit> {
    std::str::from_utf8(bytes).map_err(|_| Unfit::NotText)
}

/// The value times 10^scale, if that is whole and below `limit`. NaN and the infinities give none.
fn numeric(bytes: &[u8], limit: u128, scale: i32) -> Option<i128> {
    let mut reader = Reader(bytes);
    let mut next = || reader.take().map(i16::from_be_bytes);
    let (digit_count, weight, sign, _display_scale) = (next()?, next()?, next()?, next()?);
    let sign = match sign {
        0 => 1,
        0x4000 => -1,
        _ => return None,
    };
    // Digits are in base 10,000, and `weight` is the first one's power.
    let mut magnitude: u128 = 0;
    for place in 0..i32::from(digit_count) {
        let digit = u64::try_from(next()?).ok()?;
        let exponent = (i32::from(weight) - place) * 4 + scale;
        let part = match u32::try_from(exponent) {
            _ if digit == 0 => 0,
            Ok(exponent) => u128::from(digit).checked_mul(10_u128.checked_pow(exponent)?)?,
            Err(_) => {
                let divisor = 10_u64.checked_pow(exponent.unsigned_abs()).filter(|divisor| digit % divisor == 0)?;
                u128::from(digit / divisor)
            }
        };
        magnitude = magnitude.checked_add(part)?;
    }
    (magnitude < limit).then(|| sign * magnitude as i128)
}
