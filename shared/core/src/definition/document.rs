//! The definition as it is written, with the line of each value.

use std::fmt;
use std::path::Path;

use indexmap::IndexMap;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_saphyr::Spanned;

use super::{
    Auth, Changes, DateOrder, DecimalMark, Direction, Format, OnChange, OnFailure, OutOfRange, Overlap, Quoting,
    Strategy,
};
use crate::error::suggest;
use crate::{Error, Result};

/// Far above any real definition: about 20,000 tables.
const LARGEST_FILE: usize = 4 << 20;
const BLANK: &str = "a key has no value";

#[derive(Clone)]
pub(super) struct Lined<T> {
    pub value: T,
    pub line: u64,
}

/// Shows no value, since one may be a URL with a password.
impl<T> fmt::Debug for Lined<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}", self.line)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Lined<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Spanned::deserialize(deserializer).map(|spanned| Self { value: spanned.value, line: spanned.referenced.line() })
    }
}

impl<T: Serialize> Serialize for Lined<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

pub(super) type Key<T> = Option<Lined<T>>;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    pub version: Option<u32>,
    #[serde(skip_serializing)]
    pub lake: Key<String>,
    pub sources: IndexMap<String, Lined<SourceEntry>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SourceEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Key<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Key<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Key<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Key<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Key<Auth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unload_role: Key<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_log: Key<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mask_secret: Key<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retain: Key<RetainEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Key<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_timezone: Key<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Key<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Key<usize>,
    pub tables: IndexMap<String, Lined<Option<TableEntry>>>,
}

/// A key that is written without a value, such as a `filter` that a template left empty, must not be ignored.
fn not_blank<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Key<T>, D::Error> {
    Key::<T>::deserialize(deserializer)?.map(Some).ok_or_else(|| de::Error::custom(BLANK))
}

/// Declares a struct of optional keys, of which only those that are set are written.
macro_rules! optional_keys {
    ($name:ident { $($key:ident: $value:ty),* $(,)? }) => {
        #[derive(Debug, Clone, Default, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct $name {
            $(#[serde(default, deserialize_with = "not_blank", skip_serializing_if = "Option::is_none")] pub $key: Key<$value>,)*
        }
    };
}

optional_keys!(TableEntry {
    table: String,
    query: String,
    columns: Names,
    filter: String,
    key: Names,
    strategy: Strategy,
    cursor: Names,
    order: Direction,
    start: String,
    overlap: Overlap,
    lookback: String,
    timezone: String,
    write: Write,
    soft_delete: String,
    operation: String,
    find_deletes: String,
    verify: String,
    repair: bool,
    schedule: String,
    schedule_timezone: String,
    types: IndexMap<String, String>,
    out_of_range: OutOfRange,
    batch_rows: u64,
    r#match: String,
    format: Format,
    encoding: String,
    delimiter: String,
    quoting: Quoting,
    skip_rows: u64,
    names: Names,
    sheet: String,
    decimal: DecimalMark,
    date_order: DateOrder,
    nulls: Names,
    infer: bool,
    changes: Changes,
    order_by: Names,
    on_change: OnChange,
    bad_rows: String,
    renamed: IndexMap<String, String>,
    schema_changes: SchemaChanges,
    mask: IndexMap<String, Option<String>>,
    deletes: Deletes,
    transform: TransformEntry,
    partition_by: Names,
    wait_for_success: bool,
    checks: Vec<Lined<CheckEntry>>,
    retain: RetainEntry,
});

optional_keys!(TransformEntry {
    rename: IndexMap<String, String>,
    r#where: String,
    cast: IndexMap<String, String>,
    derive: IndexMap<String, String>,
    drop: Names,
});

optional_keys!(CheckEntry {
    not_null: Names,
    unique: Names,
    condition: String,
    column: String,
    values: Vec<String>,
    min: String,
    max: String,
    pattern: String,
    references: String,
    min_rows: u64,
    max_rows: u64,
    usual_rows: u64,
    action: OnFailure,
});

optional_keys!(RetainEntry { raw: String, quarantine: String, runs: String, snapshots: String });

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Write {
    Append,
    Merge,
    History,
    ReplacePartitions,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Deletes {
    Remove,
    Flag,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SchemaChanges {
    Evolve,
    Freeze,
    Ignore,
}

/// A list of names, or one name by itself.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Names(pub Vec<String>);

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;

        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Names;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a name, or a list such as [updated_at, id]")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<Names, E> {
                Ok(Names(vec![name.to_owned()]))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Names, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(names)).map(Names)
            }
        }

        deserializer.deserialize_any(OneOrMany)
    }
}

pub(super) fn parse(text: &str, path: &Path) -> Result<Document> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    if text.len() > LARGEST_FILE {
        return Err(Error::invalid("a definition may hold up to 4 MiB").remedy("Split it.").at(path.display()));
    }
    if let Ok(Versioned { version }) = serde_saphyr::from_str(text) {
        crate::stored::check_version(version, path.display()).map_err(Error::into_invalid)?;
    }
    let mut options = serde_saphyr::Options::default();
    // Only true and false are booleans, so that a column may be called `n`, `y` or `on`.
    options.strict_booleans = true;
    // A snippet could show a password.
    options.with_snippet = false;
    serde_saphyr::from_str_with_options(text, options).map_err(|error| explain(&error, path))
}

fn explain(error: &serde_saphyr::Error, path: &Path) -> Error {
    let explained = match error.without_snippet() {
        serde_saphyr::Error::SerdeUnknownField { field, .. } if field == "password" => {
            Error::invalid("unknown key `password`").remedy("Put it in the URL from a variable, or name a `secret`.")
        }
        // The rest may be a URL with a password.
        serde_saphyr::Error::SerdeUnknownField { field, .. } if field.contains(':') => {
            let key = field.split(':').next().unwrap_or_default();
            Error::invalid(format!("`{key}:` runs into its value")).remedy("Put a space after the colon.")
        }
        serde_saphyr::Error::SerdeUnknownField { field, expected, .. } => {
            Error::invalid(format!("unknown key `{field}`")).remedy(suggest(field, expected.iter().copied()))
        }
        serde_saphyr::Error::SerdeUnknownVariant { variant, expected, .. } => {
            Error::invalid(format!("unknown value `{variant}`")).remedy(suggest(variant, expected.iter().copied()))
        }
        serde_saphyr::Error::SerdeMissingField { field, .. } => {
            Error::invalid(format!("the key `{field}` is missing")).remedy("Add it.")
        }
        other => {
            let message = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let message = message.split(" at line ").next().unwrap_or_default();
            let (cause, remedy) = match message {
                BLANK => (BLANK, "Give it one, or remove it."),
                _ if message.contains("mapping start") => (
                    "keys were expected here, and not a list, a value or nothing",
                    "Write each table as `orders: {}`, or as `orders:` with its keys indented below it.",
                ),
                _ if message.contains("duplicate") => (message, "Remove or rename one."),
                _ if message.contains("end of file") => {
                    ("the definition is empty or cut short", "`tidemark init URL` writes one.")
                }
                _ => (message, "Check the indentation, and put quotes round a value that holds : # { or a comma."),
            };
            Error::invalid(cause).remedy(remedy)
        }
    };
    explained.at(format!("{}:{}", path.display(), error.location().map_or(1, |location| location.line())))
}
