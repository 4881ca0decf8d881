//! Records that describe changes: Debezium's envelopes, and the output of AWS DMS.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, TimeDelta};
use serde::Deserialize;
use tidemark_core::definition::Changes;
use tidemark_core::ingest::Problem;

use crate::cells::{Cells, Kind, identity};
use crate::excerpt;
use crate::expected::{DMS_OPERATION, Expected};
use crate::json_record::{Members, Named, Row, scalar};

/// What Debezium sends for a large value that an update left unchanged, as text and as base64.
const UNAVAILABLE: [&str; 2] = ["__debezium_unavailable_value", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="];

/// The rows that a JSON record stands for, or why it is bad.
pub fn rows<'a>(record: Members<'a>, expected: &Expected) -> Result<Vec<Row<'a>>, String> {
    match expected.parsing.changes {
        Some(Changes::Debezium) => debezium(record, expected),
        Some(Changes::Dms) if record.get("metadata").is_some() => dms_message(&record),
        _ => Ok(vec![Row::of(record, false)?]),
    }
}

fn word<'a>(members: &Members<'a>, name: &str) -> Option<&'a str> {
    members.get(name).map(|raw| raw.trim_matches('"'))
}

fn not_applied(what: &str) -> String {
    format!("the source's table was {what}, which is not applied. Load a new snapshot into a new table")
}

/// As DMS writes to Kinesis and Kafka.
fn dms_message<'a>(record: &Members<'a>) -> Result<Vec<Row<'a>>, String> {
    let metadata = Members::parse(record.get("metadata").unwrap_or_default())?;
    match (word(&metadata, "operation").unwrap_or_default(), record.get("data")) {
        (operation @ ("load" | "insert" | "update" | "delete"), Some(data)) => {
            Ok(vec![Row::of(Members::parse(data)?, operation == "delete")?])
        }
        ("truncate-table", _) => Err(not_applied("truncated")),
        _ if word(&metadata, "record-type") == Some("control") => Ok(Vec::new()),
        _ => Err("the record is not a change as DMS writes it. Check `changes`".to_owned()),
    }
}

fn debezium<'a>(record: Members<'a>, expected: &Expected) -> Result<Vec<Row<'a>>, String> {
    let is_wrapped = record.0.iter().any(|(name, _)| name == "payload");
    let schema =
        record.get("schema").filter(|_| is_wrapped).and_then(|schema| serde_json::from_str::<Field>(schema).ok());
    let envelope = match record.get("payload") {
        Some(payload) => Members::parse(payload)?,
        None if is_wrapped => return Ok(Vec::new()),
        None => record,
    };
    let image = |name: &str, is_delete: bool| -> Result<Row<'a>, String> {
        let missing = || format!("the change has no `{name}`. Have the connector send it");
        let mut row = Row::of(Members::parse(envelope.get(name).ok_or_else(missing)?)?, is_delete)?;
        let fields = schema.iter().flat_map(|schema| &schema.fields).find(|field| field.field == name);
        for field in fields.iter().flat_map(|image| &image.fields).filter(|field| field.name.is_some()) {
            if let Some((_, Some(value))) = row.values.iter_mut().find(|(name, _)| *name == field.field)
                && let Some(decoded) = field.decode(&value.1)
            {
                *value = (Kind::Literal, decoded.into());
            }
        }
        row.values.extend(envelope_values(&envelope, expected)?);
        Ok(row)
    };
    match word(&envelope, "op").unwrap_or_default() {
        "c" | "r" | "u" => {
            let after = image("after", false)?;
            let is_unavailable = |(name, value): &&Named| {
                value.as_ref().is_some_and(|(_, text)| UNAVAILABLE.contains(&&**text))
                    && expected.is_selected(&identity(name))
            };
            if let Some((name, _)) = after.values.iter().find(is_unavailable) {
                return Err(format!(
                    "Debezium left the value of `{name}` out. Give the source's table REPLICA IDENTITY FULL"
                ));
            }
            let before = envelope.get("before").map(|_| image("before", true)).transpose()?;
            let moved =
                before.filter(|before| key(before, expected).is_some_and(|was| Some(was) != key(&after, expected)));
            Ok(moved.into_iter().chain([after]).collect())
        }
        "d" => Ok(vec![image("before", true)?]),
        "t" => Err(not_applied("truncated")),
        "m" => Ok(Vec::new()),
        _ => Err("the record is not a Debezium envelope: it has no known `op`. Check `changes`".to_owned()),
    }
}

fn key<'r>(row: &'r Row, expected: &Expected) -> Option<Vec<&'r str>> {
    let value = |column: &String| Some(&*row.values.iter().find(|(name, _)| identity(name) == *column)?.1.as_ref()?.1);
    expected.key.iter().map(value).collect()
}

/// What `order_by` names in the envelope, such as `source.lsn`. It is loaded as a column.
fn envelope_values<'a>(envelope: &Members<'a>, expected: &Expected) -> Result<Vec<Named<'a>>, String> {
    let mut values = Vec::new();
    for (_, name) in &expected.required {
        if let (Some(field), Some(source)) = (name.strip_prefix("source."), envelope.get("source")) {
            values.push((name.clone().into(), scalar(Members::parse(source)?.get(field).unwrap_or("null"))?));
        }
    }
    Ok(values)
}

/// A part of a Kafka Connect schema.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Field {
    field: String,
    /// The logical type.
    name: Option<String>,
    fields: Vec<Field>,
    parameters: std::collections::HashMap<String, String>,
}

impl Field {
    /// Decimals come as base64, and dates and times as counts from 1970.
    fn decode(&self, text: &str) -> Option<String> {
        let since_1970 = |span: Option<TimeDelta>| DateTime::UNIX_EPOCH.naive_utc().checked_add_signed(span?);
        let time = match self.name.as_ref()?.rsplit('.').next()? {
            "Decimal" => return decimal(text, self.parameters.get("scale")?.parse().ok()?),
            "VariableScaleDecimal" => {
                let members = Members::parse(text).ok()?;
                return decimal(word(&members, "value")?, members.get("scale")?.parse().ok()?);
            }
            "Date" => return Some(since_1970(TimeDelta::try_days(text.parse().ok()?))?.date().to_string()),
            "Timestamp" => TimeDelta::try_milliseconds(text.parse().ok()?),
            "MicroTimestamp" => Some(TimeDelta::microseconds(text.parse().ok()?)),
            "NanoTimestamp" => Some(TimeDelta::nanoseconds(text.parse().ok()?)),
            _ => None,
        };
        Some(since_1970(time)?.to_string())
    }
}

fn decimal(base64: &str, scale: u8) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(base64).ok().filter(|bytes| bytes.len() <= 16)?;
    let sign = if *bytes.first()? >= 0x80 { -1 } else { 0 };
    let unscaled = bytes.iter().fold(sign, |value: i128, byte| value << 8 | i128::from(*byte));
    let digits = format!("{:0>width$}", unscaled.unsigned_abs(), width = usize::from(scale) + 1);
    let (whole, fraction) = digits.split_at(digits.len() - usize::from(scale));
    Some(format!("{}{whole}{}{fraction}", if unscaled < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" }))
}

impl Cells {
    /// Turns DMS's column of operations into deletes, and drops the columns that are not loaded.
    pub(crate) fn select(&mut self, expected: &Expected) {
        let is_dms = expected.parsing.changes == Some(Changes::Dms);
        if let Some(index) = self.columns.iter().position(|column| is_dms && column.identity == DMS_OPERATION) {
            for cell in self.columns.remove(index).cells {
                let row = cell.row as usize;
                match self.value(&cell).trim() {
                    "" | "I" | "U" => {}
                    "D" => self.rows[row].is_delete = true,
                    other => {
                        let reason = format!("the operation is {}, and not I, U or D. Check `names`", excerpt(other));
                        self.rows[row].problem = Some(Box::new(Problem::at(self.rows[row].line, reason)));
                    }
                }
            }
        }
        self.columns.retain(|column| expected.is_selected(&column.identity));
    }
}
