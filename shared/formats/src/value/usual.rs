//! Quick readers for what programs write: plain numbers, and ISO dates and times. Each gives what the general reader
//! would, or leaves the text to that.

use chrono::{NaiveDate, NaiveTime};

use super::{Moment, Number};

/// So that the digits fit in 64 bits, and a double holds them.
const MOST_BYTES: usize = 15;

/// Such as `12`, `-0.5` or `1.250`, where a point is the decimal mark.
#[inline(always)]
pub fn number(text: &[u8]) -> Option<Number> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    if unsigned.len() > MOST_BYTES || matches!(unsigned, [] | [b'.', ..] | [b'0', b'0'..=b'9', ..] | [.., b'.']) {
        return None;
    }
    let mut digits = 0_u64;
    let mut scale = 0;
    for (place, byte) in unsigned.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + u64::from(byte - b'0'),
            b'.' if scale == 0 => scale = (unsigned.len() - 1 - place) as i32,
            _ => return None,
        }
    }
    let is_negative = unsigned.len() < text.len();
    Some(Number { is_negative, digits: digits.into(), scale, has_point: scale > 0, ..Number::default() })
}

/// Such as `2025-03-14`, `2025-03-14 09:30:00` or `2025-03-14T09:30:00.25Z`.
#[inline(always)]
pub fn moment(text: &[u8]) -> Option<Moment> {
    let [y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = *text else { return None };
    let date = NaiveDate::from_ymd_opt(whole(&[y1, y2, y3, y4])? as i32, whole(&[m1, m2])?, whole(&[d1, d2])?)?;
    let (time, offset) = match *rest {
        [] => (NaiveTime::MIN, None),
        [b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2, ref rest @ ..] => {
            let (fraction, offset) = rest.strip_suffix(b"Z").map_or((rest, None), |fraction| (fraction, Some(0)));
            let micros = match fraction {
                [] => 0,
                [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
                    whole(digits)? * 10_u32.pow(6 - digits.len() as u32)
                }
                _ => return None,
            };
            (NaiveTime::from_hms_micro_opt(whole(&[h1, h2])?, whole(&[m1, m2])?, whole(&[s1, s2])?, micros)?, offset)
        }
        _ => return None,
    };
    Some(Moment {
        local: date.and_time(time),
        has_time: !rest.is_empty(),
        offset,
        is_finer: false,
        has_short_year: false,
        may_start_with_year: false,
    })
}

#[inline(always)]
fn whole(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |value, digit| digit.is_ascii_digit().then(|| value * 10 + u32::from(digit - b'0')))
}

#[cfg(test)]
mod tests {
    use tidemark_core::definition::Parsing;

    use crate::cells::Kind;
    use crate::value::{Spelling, Value};

    #[test]
    fn any_text_is_read_as_the_general_reader_does() {
        const SAMPLES: [&str; 7] = [
            "0",
            "-12.50",
            "123.456",
            "999999999999999",
            "2024-02-29",
            "2024-12-31 23:59:59.999999",
            "0001-01-01T00:00:00Z",
        ];
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..50_000 {
            let mut text = random.choice(SAMPLES).unwrap().as_bytes().to_vec();
            for _ in 0..random.usize(..3) {
                let start = random.usize(..=text.len());
                let end = text.len().min(start + random.usize(..2));
                text.splice(start..end, random.choice(b"00123456789-.,: TZe+").copied().filter(|_| random.u8(..5) > 0));
            }
            let text = String::from_utf8(text).unwrap();
            let kind = random.choice([Kind::Loose, Kind::Text, Kind::Literal]).unwrap();
            for spelling in Spelling::both(&Parsing::default()) {
                let quick = Value::read_then(&text, kind, spelling, |value, may_differ| (value, may_differ));
                assert_eq!(quick, Value::read(&text, kind, spelling), "{text:?}");
            }
        }
    }
}
