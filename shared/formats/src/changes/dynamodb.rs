//! DynamoDB's exports, in which each value is wrapped in its type.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::cells::{Change, Kind};
use crate::expected::Expected;
use crate::json_record::{Members, Row, scalar};
use crate::{DEEPEST_NESTING, too_deep};

const WRITE_TIME: &str = "WriteTimestampMicros";

pub fn item(attributes: Members, is_delete: bool) -> Result<Row<'static>, String> {
    let value = |(name, wrapped): (Cow<str>, &RawValue)| {
        let value = scalar(&plain(wrapped.get(), 0)?)?.map(|(kind, text)| (kind, text.into_owned().into()));
        Ok((name.into_owned().into(), value))
    };
    let values = attributes.0.into_iter().map(value).collect::<Result<_, String>>()?;
    Ok(Row { values, is_delete, change: None })
}

/// A record of an incremental export, or of the full one that comes before them.
pub fn change(record: &Members, expected: &Expected) -> Result<Row<'static>, String> {
    let mut row = match (record.object("Item"), record.object("NewImage"), record.object("Keys")) {
        (Some(image), ..) | (_, Some(image), _) => item(image, false)?,
        (_, _, Some(key)) => item(key, true)?,
        _ => return Err("the record is not one of a DynamoDB export. Check `changes`".to_owned()),
    };
    let metadata = record.object("Metadata");
    let time = metadata.and_then(|it| it.object(WRITE_TIME).map_or_else(|| it.text(WRITE_TIME), |time| time.text("N")));
    if record.get("Item").is_some() {
        row.change = Some(Box::new(Change { is_unranked: true, ..Change::default() }));
    }
    if let Some((_, name)) = expected.required.iter().find(|(_, name)| name.strip_prefix("source.") == Some(WRITE_TIME))
    {
        row.values.push((name.clone().into(), time.map(|time| (Kind::Literal, time.into()))));
    }
    Ok(row)
}

/// An attribute as plain JSON. A number keeps its digits, and bytes stay in base64.
fn plain(wrapped: &str, depth: usize) -> Result<String, String> {
    let unknown = || "a value is not wrapped in its type, as DynamoDB's JSON has it. Check `format`".to_owned();
    if depth > DEEPEST_NESTING {
        return Err(too_deep("a value"));
    }
    let members = Members::parse(wrapped).map_err(|_| unknown())?;
    let [(tag, value)] = &members.0[..] else { return Err(unknown()) };
    let number = |text: &str| {
        let digits = text.trim_matches('"');
        serde_json::from_str::<serde_json::Number>(digits).map(|_| digits.to_owned()).map_err(|_| unknown())
    };
    let list = |each: &dyn Fn(&str) -> Result<String, String>| {
        let elements: Vec<&RawValue> = serde_json::from_str(value.get()).map_err(|_| unknown())?;
        Ok(format!("[{}]", elements.iter().map(|it| each(it.get())).collect::<Result<Vec<_>, String>>()?.join(",")))
    };
    match &**tag {
        "S" | "B" | "BOOL" | "SS" | "BS" => Ok(value.get().to_owned()),
        "NULL" => Ok("null".to_owned()),
        "N" => number(value.get()),
        "NS" => list(&number),
        "L" => list(&|element| plain(element, depth + 1)),
        "M" => {
            let member = |(name, value): &(Cow<str>, &RawValue)| {
                Ok(format!("{}:{}", serde_json::json!(name), plain(value.get(), depth + 1)?))
            };
            let members = Members::parse(value.get())?.0.iter().map(member).collect::<Result<Vec<_>, String>>()?;
            Ok(format!("{{{}}}", members.join(",")))
        }
        _ => Err(unknown()),
    }
}
