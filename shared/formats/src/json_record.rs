//! One JSON object, as named values.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::cells::{Change, Kind};
use crate::expected::Expected;
use crate::{DEEPEST_NESTING, too_deep};

/// An object's members, with their values unparsed.
pub(crate) struct Members<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Members<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|error| match error.is_data() {
            true => "a record is not a JSON object. Write each row as {\"column\": value}".to_owned(),
            false => format!("the JSON is malformed: {error} of the record. Fix it"),
        })
    }

    /// Even if its value is null.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key == name)
    }

    /// None for null too.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.get()).filter(|value| *value != "null")
    }

    pub fn object(&self, name: &str) -> Option<Self> {
        Self::parse(self.get(name)?).ok()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        scalar(self.get(name)?).ok()?.map(|(_, text)| text.into_owned())
    }

    pub fn is(&self, name: &str, word: &str) -> bool {
        self.get(name).is_some_and(|raw| raw.trim_matches('"') == word)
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
#[derive(Clone)]
pub(crate) struct Row<'a> {
    pub values: Vec<Named<'a>>,
    pub is_delete: bool,
    pub change: Option<Box<Change>>,
}

/// A column's name, and its value unless that is NULL.
pub(crate) type Named<'a> = (Cow<'a, str>, Option<(Kind, Cow<'a, str>)>);

impl<'a> Row<'a> {
    pub fn of(members: Members<'a>, is_delete: bool) -> Result<Self, String> {
        let values = members.0.into_iter().map(|(name, value)| Ok((name, scalar(value.get())?)));
        Ok(Self { values: values.collect::<Result<_, String>>()?, is_delete, change: None })
    }

    /// The delete that an update needs, if its before image shows that it has changed the key. It ranks as the update.
    pub fn under_old_key(&self, before: &Self, expected: &Expected) -> Option<Self> {
        let mut old = Self { is_delete: true, ..self.clone() };
        for (name, value) in
            old.values.iter_mut().filter(|(name, _)| expected.key.contains(&expected.own_identity(name)))
        {
            let was = before.values.iter().find(|(own, _)| own == name).and_then(|(_, value)| value.clone());
            *value = was.or(value.take());
        }
        (old.values != self.values).then_some(old)
    }
}

pub(crate) fn scalar(raw: &str) -> Result<Option<(Kind, Cow<'_, str>)>, String> {
    Ok(Some(match raw.as_bytes() {
        b"null" => return Ok(None),
        [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => (Kind::Text, raw[1..raw.len() - 1].into()),
        [b'"', ..] => {
            let text = serde_json::from_str::<String>(raw);
            (Kind::Text, text.map_err(|_| "a string holds half of a surrogate pair. Fix it")?.into())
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
                length = string_length(rest);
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
            return Err(too_deep("a value"));
        }
        rest = &rest[length..];
    }
    Ok(compact)
}

/// Python writes NaN and the infinities bare, which is not JSON. Those that `nulls` lists become null. Returns none
/// if there are none.
pub(crate) fn without_bare_words(record: &str, nulls: &[String]) -> Result<Option<String>, String> {
    let mut mended = String::new();
    let mut rest = record;
    while let Some(letter) = rest.chars().next() {
        let word = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| rest.starts_with(word));
        let length = word.map_or(if letter == '"' { string_length(rest) } else { letter.len_utf8() }, str::len);
        mended.push_str(match word {
            Some(word) if nulls.iter().any(|null| null == word) => "null",
            Some(word) => {
                return Err(format!(
                    "the record holds {word} with no quotes, as Python writes it, and JSON has no such value. To load it \
                     as NULL, set `nulls: [{word}]`"
                ));
            }
            None => &rest[..length],
        });
        rest = &rest[length..];
    }
    Ok((mended != record).then_some(mended))
}

/// With both of its quotes. `text` starts with the first.
fn string_length(text: &str) -> usize {
    let mut is_escaped = false;
    for (index, byte) in text.bytes().enumerate().skip(1) {
        if byte == b'"' && !is_escaped {
            return index + 1;
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    text.len()
}
