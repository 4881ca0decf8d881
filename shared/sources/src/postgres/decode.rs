//! PostgreSQL's binary values, appended straight to Arrow builders.

use super::types::Wire;
use crate::builder::{Builder, ListBuilder, MALFORMED};
use crate::text::{MISNUMBERED_ARRAY, NESTED_ARRAY, utf8};
use crate::values::ValueError;

/// From 1970, where Arrow counts from, to 2000, where PostgreSQL does.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

const POWERS_OF_TEN: [u128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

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

#[inline(always)]
pub fn decode(wire: &Wire, builder: &mut Builder, bytes: &[u8]) -> Result<(), ValueError> {
    match (builder, wire) {
        (Builder::Boolean(values), _) => values.append_value(exactly(bytes)? != [0]),
        (Builder::Int(values), Wire::Int2) => values.append_value(i16::from_be_bytes(exactly(bytes)?).into()),
        (Builder::Int(values), _) => values.append_value(i32::from_be_bytes(exactly(bytes)?)),
        (Builder::Long(values), _) => values.append_value(i64::from_be_bytes(exactly(bytes)?)),
        (Builder::Float(values), _) => values.append_value(f32::from_be_bytes(exactly(bytes)?)),
        (Builder::Double(values), _) => values.append_value(f64::from_be_bytes(exactly(bytes)?)),
        (Builder::Decimal { values, limit, scale }, _) => {
            values.append_value(numeric(bytes, *limit, *scale).ok_or(ValueError::OutOfRange)?);
        }
        // The least and greatest values stand for the infinities; the greatest overflows by itself.
        (Builder::Date(values), _) => {
            let days = Some(i32::from_be_bytes(exactly(bytes)?)).filter(|days| *days != i32::MIN);
            values.append_value(days.and_then(|days| days.checked_add(EPOCH_DAYS)).ok_or(ValueError::OutOfRange)?);
        }
        (Builder::Timestamp(values), _) => {
            let micros = Some(i64::from_be_bytes(exactly(bytes)?)).filter(|micros| *micros != i64::MIN);
            values.append_value(
                micros.and_then(|micros| micros.checked_add(EPOCH_MICROS)).ok_or(ValueError::OutOfRange)?,
            );
        }
        (Builder::Text(values), Wire::Jsonb) => values.append_value(utf8(bytes.strip_prefix(&[1]).ok_or(MALFORMED)?)?),
        (Builder::Text(values), Wire::Uuid) => {
            let uuid = uuid::Uuid::from_bytes(exactly(bytes)?).hyphenated();
            values.append_value(uuid.encode_lower(&mut [0; uuid::fmt::Hyphenated::LENGTH]));
        }
        (Builder::Text(values), _) => values.append_value(utf8(bytes)?),
        (Builder::Binary(values), _) => values.append_value(bytes),
        (Builder::List(list), _) => return decode_list(wire, list, bytes),
    }
    Ok(())
}

/// Apart from [`decode`], which could not be inlined if it called itself.
#[inline(never)]
fn decode_list(wire: &Wire, list: &mut ListBuilder, bytes: &[u8]) -> Result<(), ValueError> {
    let element = if let Wire::Array(element) = wire { element } else { wire };
    list.append(elements(bytes), |builder, bytes| decode(element, builder, bytes))
}

fn elements(bytes: &[u8]) -> Result<Vec<Option<&[u8]>>, ValueError> {
    let mut reader = Reader(bytes);
    let mut next = || reader.take().map(i32::from_be_bytes).ok_or(MALFORMED);
    let dimensions = next()?;
    let _has_nulls = next()?;
    let _element_type = next()?;
    let length = match dimensions {
        0 => 0,
        1 => match (next()?, next()?) {
            (length, 1) => length,
            _ => return Err(MISNUMBERED_ARRAY),
        },
        _ => return Err(NESTED_ARRAY),
    };
    (0..length).map(|_| reader.value().ok_or(MALFORMED)).collect()
}

fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N], ValueError> {
    bytes.try_into().map_err(|_| MALFORMED)
}

/// The value times 10^scale, if that is whole and below `limit`. NaN and the infinities give none.
fn numeric(bytes: &[u8], limit: u128, scale: i32) -> Option<i128> {
    let mut reader = Reader(bytes);
    let mut next = || reader.take().map(i16::from_be_bytes);
    let digit_count = next()?;
    let weight = next()?;
    let sign = next()?;
    let _display_scale = next()?;
    let sign = match sign {
        0 => 1,
        0x4000 => -1,
        _ => return None,
    };
    // Digits are in base 10,000, and `weight` is the first one's power.
    let mut magnitude: u128 = 0;
    for place in 0..i32::from(digit_count) {
        let digit = u16::try_from(next()?).ok()?;
        let exponent = (i32::from(weight) - place) * 4 + scale;
        let part = match u32::try_from(exponent) {
            _ if digit == 0 => 0,
            Ok(exponent) => u128::from(digit).checked_mul(*POWERS_OF_TEN.get(exponent as usize)?)?,
            Err(_) => {
                let divisor = 10_u16.checked_pow(exponent.unsigned_abs()).filter(|divisor| digit % divisor == 0)?;
                u128::from(digit / divisor)
            }
        };
        magnitude = magnitude.checked_add(part)?;
    }
    (magnitude < limit).then(|| sign * magnitude as i128)
}
