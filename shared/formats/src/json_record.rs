//! One JSON object, as named values.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::DEEPEST_NESTING;
use crate::cells::Kind;

/// An object's members, with their values unparsed.
pub(crate) struct Members<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Members<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|error| match error.is_data() {
            true => "a record is not a JSON object. Write each row as {\"column\": value}".to_owned(),
            false => format!("the JSON is malformed: {error} of the record. Mend it"),
        })
    }

    /// None for null too.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.get()).filter(|value| *value != "null")
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        struct Collector;

        impl<'de> Visitor<'de> for Collector {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(16);
                while let Some((Key(key), value)) = map.next_entry()? {
                    members.push((key, value));
                }
                Ok(Members(members))
            }
        }

        deserializer.deserialize_map(Collector)
    }
}

/// One row of a record.
pub(crate) struct Row<'a> {
    pub values: Vec<Named<'a>>,
    pub is_delete: bool,
}

/// A column's name, and its value unless that is NULL.
pub(crate) type Named<'a> = (Cow<'a, str>, Option<(Kind, Cow<'a, str>)>);

impl<'a> Row<'a> {
    pub fn of(members: Members<'a>, is_delete: bool) -> Result<Self, String> {
        let values = members.0.into_iter().map(|(name, value)| Ok((name, scalar(value.get())?)));
        Ok(Self { values: values.collect::<Result<_, String>>()?, is_delete })
    }
}

pub(crate) fn scalar(raw: &str) -> Result<Option<(Kind, Cow<'_, str>)>, String> {
    Ok(Some(match raw.as_bytes() {
        b"null" => return Ok(None),
        [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => (Kind::Text, raw[1..raw.len() - 1].into()),
        [b'"', ..] => {
            let text = serde_json::from_str::<String>(raw);
            (Kind::Text, text.map_err(|_| "a string holds half of a surrogate pair. Mend it")?.into())
        }
        [b'{' | b'[', ..] => (Kind::Text, compact(raw)?.into()),
        _ => (Kind::Literal, raw.into()),
    }))
}

/// Valid JSON without its spaces, and with each string in one spelling, so that a value does not depend on its printer.
fn compact(raw: &str) -> Result<String, String> {
    let mut compact = String::with_capacity(raw.len());
    let mut depth = 0;
    let mut rest = raw;
    while let Some(letter) = rest.chars().next() {
        let mut length = letter.len_utf8();
        match letter {
            '"' => {
                let mut is_escaped = false;
                let closes = |letter| (letter == '"' && !is_escaped, is_escaped = letter == '\\' && !is_escaped).0;
                length = rest[1..].find(closes).map_or(rest.len(), |end| end + 2);
                let string = &rest[..length];
                let plain =
                    string.contains('\\').then(|| serde_json::from_str::<serde_json::Value>(string).ok()).flatten();
                compact.push_str(&plain.map_or(Cow::from(string), |plain| plain.to_string().into()));
            }
            ' ' | '\t' | '\n' | '\r' => {}
            _ => compact.push(letter),
        }
        depth = depth + usize::from("{[".contains(letter)) - usize::from("}]".contains(letter));
        if depth > DEEPEST_NESTING {
            return Err(format!("a value is nested more than {DEEPEST_NESTING} deep, which is the limit. Flatten it"));
        }
        rest = &rest[length..];
    }
    Ok(compact)
}
