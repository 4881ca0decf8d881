//! Where a table has got to. Values are kept as the source printed them and compared only by the source,
//! so neither precision nor collation can be lost.

use std::collections::BTreeMap;
use std::fmt;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::schema::ColumnType;
use crate::{Error, Result, Timestamp};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    Null,
    Number(String),
    Text(String),
    /// In hexadecimal.
    Bytes(String),
}

impl Value {
    /// A value that a person typed.
    pub fn typed(text: &str) -> Self {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let is_whole = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
        let is_number = is_whole(whole) && is_whole(fraction) && (whole == "0" || !whole.starts_with('0'));
        if is_number { Self::Number(text.to_owned()) } else { Self::Text(text.to_owned()) }
    }

    /// Refuses a typed value that a cursor of this type cannot hold. SQLite would compare it without complaint, and
    /// PostgreSQL would read a word such as `yesterday` anew on every run.
    pub fn check_fits(&self, cursor: &ColumnType) -> Result<()> {
        let text = self.text().unwrap_or_default();
        let (fits, example) = match cursor {
            ColumnType::Int | ColumnType::Long => (text.parse::<i64>().is_ok(), "a whole number"),
            ColumnType::Float | ColumnType::Double | ColumnType::Decimal { .. } => {
                (text.parse().is_ok_and(f64::is_finite), "a number")
            }
            ColumnType::Date | ColumnType::Timestamp | ColumnType::Timestamptz => (
                NaiveDate::parse_and_remainder(text, "%Y-%m-%d").is_ok(),
                "a time, such as 2025-03-01 or \"2025-03-01 08:30:00\"",
            ),
            _ => (true, ""),
        };
        if fits {
            return Ok(());
        }
        Err(Error::invalid("the value does not fit the cursor").private_detail(text).remedy(format!("Give {example}.")))
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::Number(text) | Self::Text(text) | Self::Bytes(text) => Some(text),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text().unwrap_or("NULL"))
    }
}

/// A place in an order: one value for each of its terms, or for the first few.
pub type Position = Vec<Value>;

fn display_position(position: &[Value]) -> String {
    position.iter().map(Value::to_string).collect::<Vec<_>>().join(", ")
}

/// The edge of the overlap window. Nothing new can appear behind it, so no sync looks there again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Watermark {
    /// Rows whose leading cursor value is this or further are open.
    From(Value),
    /// Rows strictly past this position are open.
    After(Position),
    /// Rows written by this PostgreSQL transaction or a later one are open.
    Transaction(u64),
    /// Changes that come later in the source's log are open.
    Log(LogPosition),
    /// Each member of a union has its own, since each may count by itself. All rows of one that has none are open.
    ByMember(BTreeMap<String, Watermark>),
}

/// How much of a source's log a table has. Only the source can read or compare these.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    /// The transactions that the table has whole.
    pub passed: String,
    /// One that it has a part of, and how many of its changes.
    pub partial: Option<(String, u64)>,
    /// What tells this log, and this table in it, from any other.
    pub lineage: String,
    /// What shows that a partition has come or gone, which no log does.
    pub partitions: Option<String>,
    /// What shows that the log may have left changes out, or numbered them out of order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
    /// PostgreSQL's, which each promotion and each recovery to a point in time begins anew.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<u32>,
    /// For a union: the fields in which each member's position differs from this one, so that the state stays small.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<String, serde_json::Value>,
}

impl LogPosition {
    pub fn of_members(members: &BTreeMap<String, Self>) -> Self {
        let first = members.values().next().cloned().unwrap_or_default();
        let shared = serde_json::json!(first);
        let differences = |position: &Self| {
            let own = serde_json::json!(position);
            let names =
                [&own, &shared].into_iter().filter_map(serde_json::Value::as_object).flat_map(|fields| fields.keys());
            names.filter(|name| own[name] != shared[name]).map(|name| (name.clone(), own[name].clone())).collect()
        };
        Self {
            members: members.iter().map(|(name, position)| (name.clone(), differences(position))).collect(),
            ..first
        }
    }

    /// One that is damaged is left out, and so counts as having no place in the log.
    pub fn by_member(&self) -> BTreeMap<String, Self> {
        let shared = serde_json::json!(Self { members: BTreeMap::new(), ..self.clone() });
        let whole = |(name, differences): (&String, &serde_json::Value)| {
            let mut own = shared.clone();
            own.as_object_mut()?.extend(differences.as_object()?.clone());
            Some((name.clone(), serde_json::from_value(own).ok()?))
        };
        self.members.iter().filter_map(whole).collect()
    }

    /// Each place from which the log must be kept.
    pub fn all(&self) -> Vec<Self> {
        if self.members.is_empty() { vec![self.clone()] } else { self.by_member().into_values().collect() }
    }
}

impl Watermark {
    pub fn leading_value(&self) -> Option<&Value> {
        match self {
            Self::From(value) => Some(value),
            Self::After(position) => position.first(),
            Self::Transaction(_) | Self::Log(_) | Self::ByMember(_) => None,
        }
    }

    /// One that an operator has set holds for every member.
    pub fn of_member(&self, member: &str) -> Option<&Self> {
        match self {
            Self::ByMember(marks) => marks.get(member),
            shared => Some(shared),
        }
    }
}

impl fmt::Display for Watermark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::From(value) => write!(f, "from {value}"),
            Self::After(position) => write!(f, "after {}", display_position(position)),
            Self::Transaction(id) => write!(f, "from transaction {id}"),
            Self::Log(position) => write!(f, "after {} in the log", position.passed),
            Self::ByMember(marks) => write!(f, "one for each of {} members", marks.len()),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The furthest cursor reached. It informs; the next sync starts at the low watermark.
    pub position: Option<Position>,
    /// With none, the whole table is open.
    #[serde(rename = "settled")]
    pub low_watermark: Option<Watermark>,
}

impl Bookmark {
    pub fn in_log(position: LogPosition) -> Self {
        Self { position: None, low_watermark: Some(Watermark::Log(position)) }
    }

    pub fn after(position: Position) -> Self {
        Self { position: Some(position.clone()), low_watermark: Some(Watermark::After(position)) }
    }

    pub fn log_position(&self) -> Option<&LogPosition> {
        match &self.low_watermark {
            Some(Watermark::Log(position)) => Some(position),
            _ => None,
        }
    }
}

/// A leading cursor value that may become the low watermark once some transactions have ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingWatermark {
    pub top: Value,
    /// For a union, in place of `top`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<String, Value>,
    pub seen_at: Timestamp,
    pub waiting_for: Vec<String>,
    /// Whether `waiting_for` is the second listing, taken after every transaction in the first had ended.
    pub relisted: bool,
}
