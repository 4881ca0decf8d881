//! Numbers as people write them, read without rounding.

use tidemark_core::definition::DecimalMark;

const MOST_DIGITS: u32 = 38;
/// A double gives back any number of this many digits.
const DOUBLE_DIGITS: u32 = 15;
const GROUP_SEPARATORS: [&str; 5] = [" ", "\u{a0}", "\u{202f}", "'", "\u{2019}"];

/// `digits` × 10^−`scale`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Number {
    pub is_negative: bool,
    pub digits: u128,
    pub scale: i32,
    /// Written with a decimal mark or an exponent.
    pub has_point: bool,
    pub has_exponent: bool,
    pub is_grouped: bool,
    /// Written in a way that a number would not keep, such as `007`, `+47…` or `12E3`.
    pub is_code: bool,
    /// Grouped as a telephone number or an IP address may be.
    pub may_be_code: bool,
}

impl Number {
    #[inline]
    pub fn parse(text: &[u8], mark: DecimalMark) -> Option<Self> {
        let mut number = Self::default();
        let mut rest = match text {
            [b'-', rest @ ..] | [0xe2, 0x88, 0x92, rest @ ..] => {
                number.is_negative = true;
                rest
            }
            [b'+', rest @ ..] => {
                number.is_code = true;
                rest
            }
            _ => text,
        };
        let starts_with_zero = rest.first() == Some(&b'0');
        let whole = number.take_digits(&mut rest)?;
        number.is_code |= starts_with_zero && whole > 1;
        if rest.is_empty() {
            return (whole > 0).then_some(number);
        }
        let (point, other) = if mark == DecimalMark::Point { (b'.', ",") } else { (b',', ".") };
        if rest[0] != point && (1..=3).contains(&whole) && !starts_with_zero {
            number.take_groups(&mut rest, other)?;
        }
        if let Some(fraction) = rest.strip_prefix(&[point]) {
            rest = fraction;
            number.scale = number.take_digits(&mut rest).filter(|count| *count > 0)? as i32;
            number.has_point = true;
        }
        if let [b'e' | b'E', exponent @ ..] = rest {
            number.scale -= i32::from(std::str::from_utf8(exponent).ok()?.parse::<i16>().ok()?);
            number.is_code |= !number.has_point && exponent[0].is_ascii_digit();
            return (whole > 0).then_some(Self { has_point: true, has_exponent: true, ..number });
        }
        (rest.is_empty() && (whole > 0 || number.has_point)).then_some(number)
    }

    /// Returns how many there were, or none if the number has too many.
    #[inline]
    fn take_digits(&mut self, rest: &mut &[u8]) -> Option<usize> {
        let count = rest.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(rest.len());
        for run in rest[..count].chunks(18) {
            let value = run.iter().fold(0, |value, digit| value * 10 + u64::from(digit - b'0'));
            let shifted = if self.digits == 0 { 0 } else { self.digits.checked_mul(power(run.len() as u32)?)? };
            self.digits = shifted.checked_add(value.into()).filter(|digits| *digits < POWERS[MOST_DIGITS as usize])?;
        }
        *rest = &rest[count..];
        Some(count)
    }

    fn take_groups(&mut self, rest: &mut &[u8], other_mark: &str) -> Option<()> {
        let separator = [other_mark].into_iter().chain(GROUP_SEPARATORS).find(|it| rest.starts_with(it.as_bytes()));
        let mut groups = 0;
        while let Some(group) = separator.and_then(|separator| rest.strip_prefix(separator.as_bytes())) {
            *rest = group;
            self.take_digits(rest).filter(|count| *count == 3)?;
            groups += 1;
        }
        self.is_grouped = groups > 0;
        self.may_be_code = separator == Some(" ") || (separator == Some(".") && groups == 3);
        Some(())
    }

    #[inline]
    pub fn whole_digits(&self) -> u32 {
        // Dividing 128 bits takes many times as long.
        let log = u64::try_from(self.digits).map_or_else(|_| self.digits.checked_ilog10(), u64::checked_ilog10);
        (log.map_or(0, |log| log as i32 + 1) - self.scale).max(0) as u32
    }

    /// The number times 10^`scale`, if that is whole and has no more than `precision` digits.
    #[inline]
    pub fn scaled(&self, precision: u8, scale: u8) -> Option<i128> {
        let digits = match i32::from(scale) - self.scale {
            _ if self.digits == 0 => 0,
            0 => self.digits,
            up @ 1.. => self.digits.checked_mul(power(up as u32)?)?,
            down => power(down.unsigned_abs())
                .filter(|unit| self.digits.is_multiple_of(*unit))
                .map(|unit| self.digits / unit)?,
        };
        (digits < power(precision.into())?).then(|| if self.is_negative { -(digits as i128) } else { digits as i128 })
    }

    #[inline]
    pub fn long(&self) -> Option<i64> {
        match (i64::try_from(self.digits), small_power(self.scale)) {
            (Ok(digits), Some(1)) => Some(if self.is_negative { -digits } else { digits }),
            (Ok(digits), Some(one)) => {
                (digits % one == 0).then(|| digits / one * if self.is_negative { -1 } else { 1 })
            }
            _ => self.scaled(19, 0)?.try_into().ok(),
        }
    }

    /// The nearest double.
    #[inline]
    pub fn double(&self) -> f64 {
        // Both operands are exact, so the quotient is correctly rounded.
        let magnitude = if self.digits < 1 << 53 && (0..=18).contains(&self.scale) {
            self.digits as u64 as f64 / POWERS[self.scale as usize] as u64 as f64
        } else {
            format!("{}e{}", self.digits, -self.scale).parse().unwrap_or(f64::NAN)
        };
        if self.is_negative { -magnitude } else { magnitude }
    }

    /// Whether the nearest double prints as this very number.
    #[inline]
    pub fn fits_double(&self) -> bool {
        (self.digits < POWERS[DOUBLE_DIGITS as usize] && self.scale.abs() < 200) || self.prints_as_itself()
    }

    fn prints_as_itself(&self) -> bool {
        let printed = Self::parse(format!("{:e}", self.double()).as_bytes(), DecimalMark::Point);
        printed.is_some_and(|printed| printed.reduced() == self.reduced())
    }

    /// Whether it is what a double gives when it is printed with this many digits, as 0.1 gives 0.10000000000000001.
    pub fn is_printed_double(&self) -> bool {
        let decimals = self.digits.checked_ilog10().unwrap_or(0) as usize;
        let printed = Self::parse(format!("{:.decimals$e}", self.double()).as_bytes(), DecimalMark::Point);
        self.has_point && printed.is_some_and(|printed| printed.reduced() == self.reduced())
    }

    /// As in 1.10, where 2.00 is only a whole number.
    #[inline]
    pub fn has_padded_fraction(&self) -> bool {
        match (i64::try_from(self.digits), small_power(self.scale)) {
            _ if self.scale <= 1 => false,
            (Ok(digits), Some(one)) => digits % 10 == 0 && digits % one != 0,
            _ => self.digits.is_multiple_of(10) && self.reduced().1 > 0,
        }
    }

    fn reduced(&self) -> (u128, i32) {
        let mut digits = self.digits;
        let mut scale = self.scale;
        while digits != 0 && digits.is_multiple_of(10) {
            digits /= 10;
            scale -= 1;
        }
        (digits, if digits == 0 { 0 } else { scale })
    }
}

const POWERS: [u128; MOST_DIGITS as usize + 1] = {
    let mut powers = [1; MOST_DIGITS as usize + 1];
    let mut index = 1;
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

fn power(exponent: u32) -> Option<u128> {
    POWERS.get(exponent as usize).copied()
}

#[inline]
fn small_power(exponent: i32) -> Option<i64> {
    power(exponent.try_into().ok()?)?.try_into().ok()
}
