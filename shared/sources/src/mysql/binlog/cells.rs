//! The values in a row image, as a query would give them.
//!
//! The driver can decode these too, but misreads the year 0000 and negative times with one or two decimals.

use chrono::{DateTime, Datelike, Timelike};
use mysql_async::Value;
use mysql_async::consts::ColumnType as Wire;
use mysql_common::io::ParseBuf;

use super::json;

/// A column as the log's table map has it.
#[derive(Clone)]
pub struct Cell {
    pub wire: Wire,
    pub meta: [u8; 2],
    pub is_unsigned: bool,
    /// Those of an enum or a set.
    pub labels: Vec<Vec<u8>>,
}

const DIGITS_IN_A_GROUP: usize = 9;
const BYTES_FOR_DIGITS: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

fn little(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

fn big(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

impl Cell {
    /// For CHAR and BINARY. The high bits of a long one are folded into the type.
    pub fn fixed_length(&self) -> usize {
        usize::from(self.meta[1]) | usize::from((self.meta[0] & 0x30) ^ 0x30) << 4
    }

    /// The sizes of a decimal's groups of digits, and how many of them come before the point.
    fn groups(&self) -> (Vec<usize>, usize) {
        let whole = usize::from(self.meta[0].saturating_sub(self.meta[1]));
        let scale = usize::from(self.meta[1]);
        let full = |digits: usize| std::iter::repeat_n(DIGITS_IN_A_GROUP, digits / DIGITS_IN_A_GROUP);
        let groups = [whole % DIGITS_IN_A_GROUP]
            .into_iter()
            .chain(full(whole))
            .chain(full(scale))
            .chain([scale % DIGITS_IN_A_GROUP]);
        (groups.collect(), 1 + whole / DIGITS_IN_A_GROUP)
    }

    /// Takes one value's bytes off the front of an image. None if they are not there, or the type is not known.
    pub fn cut<'a>(&self, image: &mut &'a [u8]) -> Option<&'a [u8]> {
        let [first, second] = self.meta.map(usize::from);
        let mut prefixed = |bytes: usize| image.split_off(..bytes).map(|length| little(length) as usize);
        let length = match self.wire {
            Wire::MYSQL_TYPE_TINY | Wire::MYSQL_TYPE_YEAR => 1,
            Wire::MYSQL_TYPE_SHORT => 2,
            Wire::MYSQL_TYPE_INT24 | Wire::MYSQL_TYPE_NEWDATE | Wire::MYSQL_TYPE_DATE => 3,
            Wire::MYSQL_TYPE_LONG | Wire::MYSQL_TYPE_FLOAT => 4,
            Wire::MYSQL_TYPE_LONGLONG | Wire::MYSQL_TYPE_DOUBLE => 8,
            Wire::MYSQL_TYPE_TIME2 => 3 + first.div_ceil(2),
            Wire::MYSQL_TYPE_TIMESTAMP2 => 4 + first.div_ceil(2),
            Wire::MYSQL_TYPE_DATETIME2 => 5 + first.div_ceil(2),
            Wire::MYSQL_TYPE_BIT => second + first.div_ceil(8),
            Wire::MYSQL_TYPE_ENUM | Wire::MYSQL_TYPE_SET => second,
            Wire::MYSQL_TYPE_NEWDECIMAL => self.groups().0.iter().map(|digits| BYTES_FOR_DIGITS[*digits]).sum(),
            Wire::MYSQL_TYPE_VARCHAR => prefixed(if second == 0 { 1 } else { 2 })?,
            Wire::MYSQL_TYPE_STRING => prefixed(if self.fixed_length() < 256 { 1 } else { 2 })?,
            Wire::MYSQL_TYPE_BLOB | Wire::MYSQL_TYPE_GEOMETRY | Wire::MYSQL_TYPE_JSON | Wire::MYSQL_TYPE_VECTOR => {
                prefixed(first.min(4))?
            }
            _ => return None,
        };
        image.split_off(..length)
    }

    /// Text is left in its column's character set. None where only the server can say what the value is.
    pub fn value(&self, bytes: &[u8]) -> Option<Value> {
        // The fraction of a second takes a byte for each two digits.
        let micros =
            |fraction: &[u8]| Some(big(fraction) as u32 * 100_u32.pow(3_u32.checked_sub(fraction.len() as u32)?));
        let clock = |bits: u64| [bits >> 12 & 0x3ff, bits >> 6 & 63, bits & 63];
        Some(match self.wire {
            Wire::MYSQL_TYPE_TINY
            | Wire::MYSQL_TYPE_SHORT
            | Wire::MYSQL_TYPE_INT24
            | Wire::MYSQL_TYPE_LONG
            | Wire::MYSQL_TYPE_LONGLONG => {
                let unused = 64 - 8 * bytes.len();
                if self.is_unsigned {
                    Value::UInt(little(bytes))
                } else {
                    Value::Int((little(bytes) << unused) as i64 >> unused)
                }
            }
            Wire::MYSQL_TYPE_YEAR => Value::UInt(if little(bytes) == 0 { 0 } else { 1900 + little(bytes) }),
            Wire::MYSQL_TYPE_BIT => Value::UInt(big(bytes)),
            Wire::MYSQL_TYPE_FLOAT => Value::Float(f32::from_le_bytes(bytes.try_into().ok()?)),
            Wire::MYSQL_TYPE_DOUBLE => Value::Double(f64::from_le_bytes(bytes.try_into().ok()?)),
            Wire::MYSQL_TYPE_NEWDECIMAL => Value::Bytes(self.decimal(bytes)?.into_bytes()),
            Wire::MYSQL_TYPE_NEWDATE | Wire::MYSQL_TYPE_DATE => {
                let bits = little(bytes);
                Value::Date((bits >> 9) as u16, (bits >> 5 & 15) as u8, (bits & 31) as u8, 0, 0, 0, 0)
            }
            Wire::MYSQL_TYPE_DATETIME2 => {
                let bits = big(&bytes[..5]) & !(1 << 39);
                let months = bits >> 22;
                let day = (bits >> 17 & 31) as u8;
                let [hour, minute, second] = clock(bits & 0x1ffff).map(|it| it as u8);
                Value::Date((months / 13) as u16, (months % 13) as u8, day, hour, minute, second, micros(&bytes[5..])?)
            }
            Wire::MYSQL_TYPE_TIMESTAMP2 if big(&bytes[..4]) == 0 && big(&bytes[4..]) == 0 => {
                Value::Date(0, 0, 0, 0, 0, 0, 0)
            }
            Wire::MYSQL_TYPE_TIMESTAMP2 => {
                let time = DateTime::from_timestamp(big(&bytes[..4]) as i64, 0)?;
                let [month, day, hour, minute, second] =
                    [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|it| it as u8);
                Value::Date(time.year() as u16, month, day, hour, minute, second, micros(&bytes[4..])?)
            }
            Wire::MYSQL_TYPE_TIME2 if bytes.len() <= 6 => {
                // The clock and its fraction are one signed number, stored with its top bit flipped.
                let signed = big(bytes) as i64 - (1 << (8 * bytes.len() - 1));
                let magnitude = &signed.unsigned_abs().to_be_bytes()[8 - bytes.len()..];
                let [hours, minute, second] = clock(big(&magnitude[..3]));
                Value::Time(
                    signed < 0,
                    (hours / 24) as u32,
                    (hours % 24) as u8,
                    minute as u8,
                    second as u8,
                    micros(&magnitude[3..])?,
                )
            }
            Wire::MYSQL_TYPE_ENUM if little(bytes) == 0 => Value::Bytes(Vec::new()),
            Wire::MYSQL_TYPE_ENUM => Value::Bytes(self.labels.get(little(bytes) as usize - 1)?.clone()),
            Wire::MYSQL_TYPE_SET => {
                let chosen = (0..64)
                    .filter(|bit| little(bytes) >> bit & 1 == 1)
                    .map(|bit| self.labels.get(bit).filter(|it| !it.is_empty()).cloned());
                Value::Bytes(chosen.collect::<Option<Vec<_>>>()?.join(&b','))
            }
            Wire::MYSQL_TYPE_JSON => {
                let mut text = String::new();
                json::print(ParseBuf(bytes).parse(()).ok().filter(|_| !bytes.is_empty())?, &mut text)?;
                Value::Bytes(text.into_bytes())
            }
            _ => Value::Bytes(bytes.to_vec()),
        })
    }

    /// Groups of digits, big-endian. The top bit is flipped, and in a negative number so are all.
    fn decimal(&self, bytes: &[u8]) -> Option<String> {
        let is_negative = bytes.first()? & 0x80 == 0;
        let mut plain: Vec<u8> = bytes.iter().map(|byte| if is_negative { !byte } else { *byte }).collect();
        plain[0] ^= 0x80;
        let (groups, before_point) = self.groups();
        let mut rest = plain.as_slice();
        let mut texts = Vec::new();
        for digits in groups {
            let group = big(rest.split_off(..BYTES_FOR_DIGITS[digits])?);
            texts.push(if digits == 0 { String::new() } else { format!("{group:0digits$}") });
        }
        let whole = texts[..before_point].concat();
        let fraction = texts[before_point..].concat();
        let sign = if is_negative { "-" } else { "" };
        let point = if fraction.is_empty() { "" } else { "." };
        Some(format!("{sign}{:0>1}{point}{fraction}", whole.trim_start_matches('0')))
    }
}
