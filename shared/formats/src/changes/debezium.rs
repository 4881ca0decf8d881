//! Debezium's envelopes, as Kafka Connect's JSON converter writes them.

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_64;

use super::connect_schema::Field;
use super::subject::{Subject, TRUNCATED};
use crate::cells::{Change, Kind};
use crate::expected::Expected;
use crate::json_record::{Members, Named, Row, scalar};
use crate::source_table::SourceTable;

/// What stands for a large value that an update has left unchanged: in text, in bytes, in arrays of text, bytes,
/// integers and uuids, and in an hstore.
const PLACEHOLDERS: [&str; 8] = [
    "__debezium_unavailable_value",
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    r#"["__debezium_unavailable_value"]"#,
    r#"["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]"#,
    "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]",
    r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#,
    r#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#,
];

pub fn subject(record: &Members) -> Subject {
    match record.object("payload") {
        Some(envelope) => subject_of(&envelope),
        None if record.has("payload") && record.get("payload").is_none() => Subject::Control,
        None => subject_of(record),
    }
}

fn subject_of(envelope: &Members) -> Subject {
    let is_heartbeat = envelope.0.len() == 1 && envelope.has("ts_ms");
    let is_boundary = envelope.has("status") && envelope.has("event_count");
    if envelope.is("op", "m") || (!envelope.has("op") && (is_heartbeat || is_boundary || envelope.has("tableChanges")))
    {
        return Subject::Control;
    }
    let named = envelope.object("source").and_then(|source| {
        let schema = source.text("schema").or_else(|| source.text("db")).unwrap_or_default();
        Some(SourceTable { schema, table: source.text("table")? })
    });
    named.map_or(Subject::Unnamed, Subject::Table)
}

pub fn note(record: &Members) -> Option<&'static str> {
    record.get("schema").is_none().then_some(
        "the records have no schema, so decimals are loaded as base64, and dates and times as numbers. Set the \
         converter's `schemas.enable=true`, or the connector's `decimal.handling.mode=string` and \
         `time.precision.mode=isostring`",
    )
}

/// For a record that is not [`Subject::Control`].
pub fn rows<'a>(record: Members<'a>, expected: &Expected) -> Result<Vec<Row<'a>>, String> {
    let schema = record.get("schema").and_then(|schema| serde_json::from_str::<Field>(schema).ok());
    let members = match record.get("payload") {
        Some(payload) => Members::parse(payload)?,
        None => record,
    };
    let envelope =
        Envelope { source: members.object("source").unwrap_or(Members(Vec::new())), members, schema, expected };
    match envelope.members.text("op").as_deref() {
        Some(operation @ ("c" | "r" | "u")) => {
            let mut after = envelope.image("after", false)?;
            let before = envelope.members.get("before").map(|_| envelope.image("before", true)).transpose()?;
            let old = before.and_then(|before| after.under_old_key(&before, expected));
            // Only a row that has a new key belongs with a delete.
            if let Some(change) = after.change.as_mut().filter(|_| operation != "c" && old.is_none()) {
                change.log_position = None;
            }
            Ok(old.into_iter().chain([after]).collect())
        }
        Some("d") => Ok(vec![envelope.image("before", true)?]),
        Some("t") => Err(TRUNCATED.to_owned()),
        _ => Err("the record is not a Debezium envelope: it has no known `op`. Check `changes`".to_owned()),
    }
}

struct Envelope<'a, 'e> {
    members: Members<'a>,
    source: Members<'a>,
    schema: Option<Field>,
    expected: &'e Expected,
}

impl<'a> Envelope<'a, '_> {
    fn image(&self, name: &str, is_delete: bool) -> Result<Row<'a>, String> {
        let missing = || format!("the change has no `{name}`. Have the connector send it");
        let mut row = Row::of(Members::parse(self.members.get(name).ok_or_else(missing)?)?, is_delete)?;
        let mut change = Change { is_unranked: self.members.is("op", "r") && self.lacks_rank(), ..Change::default() };
        for (name, value) in &mut row.values {
            if value.take_if(|(_, text)| PLACEHOLDERS.contains(&&**text)).is_some() && !is_delete {
                change.unchanged.push(self.expected.own_identity(name));
            }
        }
        let image = self.schema.iter().flat_map(|schema| &schema.fields).find(|field| field.field == name);
        for (index, field) in image.iter().flat_map(|image| &image.fields).enumerate() {
            // The values are nearly always in the schema's order.
            let is_its = |(name, _): &Named| *name == field.field;
            let place = row
                .values
                .get(index)
                .is_some_and(is_its)
                .then_some(index)
                .or_else(|| row.values.iter().position(is_its));
            if let Some(value) = place.and_then(|place| row.values[place].1.as_mut())
                && let Some((kind, decoded)) = field.decode(value.0, &value.1)?
            {
                *value = (kind, decoded.into());
            }
        }
        row.values.extend(self.ranking_values()?);
        let position = self.source.get("lsn").or(self.source.get("scn"));
        change.log_position = position.map(|position| xxh3_64(position.as_bytes()));
        row.change = Some(Box::new(change));
        Ok(row)
    }

    /// A field that the source has not at all is misspelt.
    fn lacks_rank(&self) -> bool {
        let is_null = |field: &str| self.source.0.iter().any(|(name, value)| name == field && value.get() == "null");
        let mut fields = self.expected.required.iter().filter_map(|(_, name)| name.strip_prefix("source."));
        self.source.is("snapshot", "incremental") || fields.any(is_null)
    }

    /// What `order_by` names in the envelope, such as `source.lsn`. It is loaded as a column.
    fn ranking_values(&self) -> Result<Vec<Named<'a>>, String> {
        let mut values = Vec::new();
        for (_, name) in &self.expected.required {
            let value = match name.strip_prefix("source.") {
                Some("lsn") if self.source.get("lsn").is_none() => self.snapshot_lsn(),
                Some(field) => scalar(self.source.get(field).unwrap_or("null"))?,
                None => continue,
            };
            values.push((name.clone().into(), value));
        }
        Ok(values)
    }

    /// An incremental snapshot's row has no `lsn`. Its `sequence` ends with where the log stood when it was sent.
    fn snapshot_lsn(&self) -> Option<(Kind, Cow<'a, str>)> {
        let sequence: Vec<Option<String>> = serde_json::from_str(&self.source.text("sequence")?).ok()?;
        let lsn: u64 = sequence.last()?.as_ref()?.parse().ok()?;
        Some((Kind::Literal, lsn.to_string().into()))
    }
}
