//! What a cell's text can mean.

mod bytes;
mod number;
mod spelling;
mod time;
mod usual;

pub use number::Number;
pub use spelling::{Aspect, Spelling, SpellingsSeen};
use tidemark_core::definition::{DecimalMark, Parsing};
pub use time::Moment;

pub use self::bytes::{not_text, text_of_bytes};
use crate::cells::Kind;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value {
    /// Nothing, or only spaces: NULL in any column but one of text.
    Blank,
    Boolean(bool),
    Number(Number),
    /// NaN or an infinity.
    Unbounded(f64),
    Time(Moment),
    Text,
}

impl Value {
    /// Gives `then` what [`Value::read`] returns. It is compiled once for each usual spelling, in which most of what it may ask
    /// of a value is known.
    #[inline(always)]
    pub fn read_then<T>(text: &str, kind: Kind, spelling: Spelling, then: impl FnOnce(Self, bool) -> T) -> T {
        let is_literal = kind == Kind::Literal;
        if let Some(number) = usual::number(text.as_bytes())
            && (!number.has_point || is_literal || spelling.mark == DecimalMark::Point)
        {
            return then(Self::Number(number), number.has_point && !is_literal);
        }
        if let Some(moment) = usual::moment(text.as_bytes()) {
            return then(Self::Time(moment), false);
        }
        let (value, may_differ) = Self::read(text, kind, spelling);
        then(value, may_differ)
    }

    /// Also says whether another spelling could read the text differently.
    pub fn read(text: &str, kind: Kind, spelling: Spelling) -> (Self, bool) {
        let is_bare = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
        let text = if is_bare(text.as_bytes().first()) && is_bare(text.as_bytes().last()) { text } else { text.trim() };
        // No number or time is this long, and long text is not worth looking through.
        if text.len() > 80 {
            return (Self::Text, false);
        }
        let is_literal = kind == Kind::Literal;
        let mark = if is_literal { DecimalMark::Point } else { spelling.mark };
        if let Some(mut number) = Number::parse(text.as_bytes(), mark) {
            number.is_code &= !is_literal;
            return (Self::Number(number), !is_literal && (number.has_point || number.is_grouped));
        }
        if let Some((moment, has_order)) = Moment::parse(text.as_bytes(), spelling) {
            return (Self::Time(moment), has_order);
        }
        let value = match text {
            "" => Self::Blank,
            "NaN" => Self::Unbounded(f64::NAN),
            "Infinity" | "inf" => Self::Unbounded(f64::INFINITY),
            "-Infinity" | "-inf" => Self::Unbounded(f64::NEG_INFINITY),
            _ if text.eq_ignore_ascii_case("true") => Self::Boolean(true),
            _ if text.eq_ignore_ascii_case("false") => Self::Boolean(false),
            _ => return (Self::Text, true),
        };
        (value, false)
    }

    /// Whether the text is a number or a time in some spelling.
    pub fn is_datum(text: &str) -> bool {
        let is_datum = |spelling| matches!(Self::read(text, Kind::Loose, spelling).0, Self::Number(_) | Self::Time(_));
        Spelling::both(&Parsing::default()).into_iter().any(is_datum)
    }
}
