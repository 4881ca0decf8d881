//! Values as PostgreSQL and Redshift print them, in UTC and the ISO style.

use std::borrow::Cow;

use crate::builder::{Builder, MALFORMED};
use crate::values::ValueError;

pub const NESTED_ARRAY: ValueError = ValueError::Refused("an array of several dimensions");
pub const MISNUMBERED_ARRAY: ValueError = ValueError::Refused("an array that is not numbered from 1");

#[inline]
pub fn utf8(bytes: &[u8]) -> Result<&str, ValueError> {
    std::str::from_utf8(bytes).map_err(|_| ValueError::NotText)
}

#[inline]
pub fn decode(builder: &mut Builder, text: &str) -> Result<(), ValueError> {
    match builder {
        Builder::Boolean(values) => values.append_value(text.starts_with('t')),
        Builder::Int(values) => values.append_value(text.parse().map_err(|_| MALFORMED)?),
        Builder::Long(values) => values.append_value(text.parse().map_err(|_| MALFORMED)?),
        Builder::Float(values) => values.append_value(text.parse().map_err(|_| MALFORMED)?),
        Builder::Double(values) => values.append_value(text.parse().map_err(|_| MALFORMED)?),
        Builder::Decimal { values, limit, scale } => {
            values.append_value(decimal(text.as_bytes(), *limit, *scale).ok_or(ValueError::OutOfRange)?);
        }
        Builder::Date(values) => values.append_value(moment(text)?.0.try_into().map_err(|_| ValueError::OutOfRange)?),
        Builder::Timestamp(values) => {
            let (days, micros) = moment(text)?;
            let since_1970 = i128::from(days) * 86_400_000_000 + i128::from(micros);
            values.append_value(since_1970.try_into().map_err(|_| ValueError::OutOfRange)?);
        }
        Builder::Text(values) => values.append_value(text),
        Builder::Binary(values) => {
            values.append_value(hex::decode(text.strip_prefix("\\x").unwrap_or(text)).map_err(|_| MALFORMED)?);
        }
        Builder::List(list) => return list.append(elements(text), |builder, text| decode(builder, &text)),
    }
    Ok(())
}

/// The number times 10^`scale`, if that is whole and below `limit`.
pub fn decimal(text: &[u8], limit: u128, scale: i32) -> Option<i128> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let mut parts = digits.splitn(2, |byte| *byte == b'.');
    let whole = parts.next()?;
    let fraction = parts.next().unwrap_or_default();
    let (kept, cut) = fraction.split_at(fraction.len().min(scale as usize));
    let mut magnitude: u128 = 0;
    for run in whole.chunks(18).chain(kept.chunks(18)) {
        let value = run
            .iter()
            .try_fold(0_u64, |value, digit| digit.is_ascii_digit().then(|| value * 10 + u64::from(digit - b'0')))?;
        magnitude = magnitude.checked_mul(10_u64.pow(run.len() as u32).into())?.checked_add(value.into())?;
    }
    let magnitude = magnitude.checked_mul(10_u128.pow(scale as u32 - kept.len() as u32))?;
    let is_exact = !digits.is_empty() && magnitude < limit && cut.iter().all(|digit| *digit == b'0');
    is_exact.then(|| if digits.len() < text.len() { -(magnitude as i128) } else { magnitude as i128 })
}

/// Days since 1970, and microseconds into that day in UTC.
fn moment(text: &str) -> Result<(i64, i64), ValueError> {
    if text.ends_with("infinity") {
        return Err(ValueError::OutOfRange);
    }
    let (text, is_before_christ) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
    let mut rest = text.strip_suffix("+00").unwrap_or(text).as_bytes();
    let mut fields = [0_i64; 7];
    for (index, separator) in b"-- ::.\0".iter().enumerate() {
        let length = rest.iter().take(8).take_while(|byte| byte.is_ascii_digit()).count();
        fields[index] = rest[..length].iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
        if index == 6 {
            fields[index] *= 10_i64.pow(6_u32.checked_sub(length as u32).ok_or(MALFORMED)?);
        }
        match &rest[length..] {
            [] if index >= 2 => break,
            [found, after @ ..] if found == separator => rest = after,
            _ => return Err(MALFORMED),
        }
    }
    let [year, month, day, hour, minute, second, micros] = fields;
    // The calendar repeats every 400 years, and PostgreSQL's reaches further than chrono's.
    let year = if is_before_christ { 1 - year } else { year };
    let date =
        chrono::NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month as u32, day as u32).ok_or(MALFORMED)?;
    let days = i64::from(date.to_epoch_days()) + year.div_euclid(400) * 146_097;
    Ok((days, ((hour * 60 + minute) * 60 + second) * 1_000_000 + micros))
}

fn elements(text: &str) -> Result<Vec<Option<Cow<'_, str>>>, ValueError> {
    let mut rest = match text.strip_prefix('{').and_then(|text| text.strip_suffix('}')) {
        Some(inside) if inside.starts_with('{') => return Err(NESTED_ARRAY),
        Some(inside) => inside,
        None => return Err(MISNUMBERED_ARRAY),
    };
    let mut elements = Vec::new();
    while !rest.is_empty() {
        let Some(quoted) = rest.strip_prefix('"') else {
            let (element, after) = rest.split_once(',').unwrap_or((rest, ""));
            rest = after;
            elements.push((element != "NULL").then_some(element.into()));
            continue;
        };
        let mut element = String::new();
        let mut letters = quoted.chars();
        loop {
            match letters.next().ok_or(MALFORMED)? {
                '"' => break,
                '\\' => element.push(letters.next().ok_or(MALFORMED)?),
                letter => element.push(letter),
            }
        }
        elements.push(Some(element.into()));
        rest = letters.as_str().strip_prefix(',').unwrap_or(letters.as_str());
    }
    Ok(elements)
}
