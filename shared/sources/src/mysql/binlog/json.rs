//! MySQL's binary JSON, printed exactly as a query prints it.

use mysql_async::binlog::jsonb::Value;

/// None for what only the server can print, such as a date or a decimal inside a document.
pub fn print(value: Value, text: &mut String) -> Option<()> {
    match value {
        Value::Null => text.push_str("null"),
        Value::Bool(value) => text.push_str(&value.to_string()),
        Value::I16(number) => text.push_str(&number.to_string()),
        Value::U16(number) => text.push_str(&number.to_string()),
        Value::I32(number) => text.push_str(&number.to_string()),
        Value::U32(number) => text.push_str(&number.to_string()),
        Value::I64(number) => text.push_str(&number.to_string()),
        Value::U64(number) => text.push_str(&number.to_string()),
        // Beyond these the server chooses between two notations, by rules of its own.
        Value::F64(number) if number == 0.0 || (1e-4..1e14).contains(&number.abs()) => {
            text.push_str(&format!("{number:?}"))
        }
        Value::String(string) => quoted(string.str_raw(), text)?,
        Value::SmallArray(array) => list(['[', ']'], array.iter().map(|it| Some((None, it.ok()?))), text)?,
        Value::LargeArray(array) => list(['[', ']'], array.iter().map(|it| Some((None, it.ok()?))), text)?,
        Value::SmallObject(object) => list(
            ['{', '}'],
            object.iter().map(|it| it.ok().map(|(key, it)| (Some(key.value_raw().to_vec()), it))),
            text,
        )?,
        Value::LargeObject(object) => list(
            ['{', '}'],
            object.iter().map(|it| it.ok().map(|(key, it)| (Some(key.value_raw().to_vec()), it))),
            text,
        )?,
        Value::F64(_) | Value::Opaque(_) => return None,
    }
    Some(())
}

fn list<'a>(
    [open, close]: [char; 2],
    members: impl Iterator<Item = Option<(Option<Vec<u8>>, Value<'a>)>>,
    text: &mut String,
) -> Option<()> {
    text.push(open);
    for (index, member) in members.enumerate() {
        let (key, value) = member?;
        text.push_str(if index == 0 { "" } else { ", " });
        if let Some(key) = key {
            quoted(&key, text)?;
            text.push_str(": ");
        }
        print(value, text)?;
    }
    text.push(close);
    Some(())
}

fn quoted(bytes: &[u8], text: &mut String) -> Option<()> {
    text.push_str(&serde_json::to_string(std::str::from_utf8(bytes).ok()?).ok()?);
    Some(())
}
