//! The definition as it is written, with the line of each value.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexMap;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_saphyr::Spanned;

use super::scaling::JobBookmark;
use super::{
    Auth, BulkEngine, Changes, DateOrder, DecimalMark, Direction, Format, OnChange, OnDoubt, OnFailure, OutOfRange,
    Overlap, Preset, Quoting, SyncStrategy,
};
use crate::mode::{OnDelete, ValidFrom, WriteMode};

pub(super) const BLANK: &str = "a key has no value";
pub(super) const MISTYPED: &str = "the key takes a whole number, or true or false, and has something else";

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

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "tidemark.yaml")]
pub(super) struct Document {
    #[serde(default, deserialize_with = "maybe_quoted")]
    pub version: Key<u32>,
    #[serde(skip_serializing)]
    pub lake: Key<String>,
    #[serde(skip_serializing_if = "is_not_for_a_stack")]
    pub catalog: Key<CatalogEntry>,
    pub sources: IndexMap<String, Lined<SourceEntry>>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub jobs: IndexMap<String, Lined<JobEntry>>,
}

/// A stack has Glue databases of its own.
fn is_not_for_a_stack(catalog: &Key<CatalogEntry>) -> bool {
    !matches!(catalog, Some(Lined { value: CatalogEntry::Settings(settings), .. }) if settings.glue.is_none())
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum CatalogEntry {
    Named(CatalogName),
    Settings(Box<CatalogSettings>),
}

/// By hand, since a derived one would not name a key that is misspelt.
impl<'de> Deserialize<'de> for CatalogEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NameOrSettings;

        impl<'de> Visitor<'de> for NameOrSettings {
            type Value = CatalogEntry;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("`glue`, `{glue: NAME}`, `{s3_tables: ARN}` or `{rest: URL}`")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<CatalogEntry, E> {
                // A URL may hold a password.
                let shown = if name.contains([':', '@', '?']) { "…" } else { name };
                let unknown =
                    || E::unknown_variant(shown, &["glue", "{glue: NAME}", "{s3_tables: ARN}", "{rest: URL}"]);
                (name == "glue").then_some(CatalogEntry::Named(CatalogName::Glue)).ok_or_else(unknown)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<CatalogEntry, A::Error> {
                Box::deserialize(de::value::MapAccessDeserializer::new(map)).map(CatalogEntry::Settings)
            }
        }

        deserializer.deserialize_any(NameOrSettings)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CatalogSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub glue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub s3_tables: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warehouse: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sigv4: Option<String>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum CatalogName {
    Glue,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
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
    #[serde(default, deserialize_with = "not_blank", skip_serializing_if = "Option::is_none")]
    pub slot: Key<String>,
    #[serde(default, deserialize_with = "not_blank", skip_serializing_if = "Option::is_none")]
    pub ssh: Key<SshEntry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_doubt: Key<OnDoubt>,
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
    #[serde(default, deserialize_with = "maybe_quoted", skip_serializing_if = "Option::is_none")]
    pub connections: Key<usize>,
    #[serde(default, deserialize_with = "maybe_quoted", skip_serializing_if = "Option::is_none")]
    pub max_connections: Key<usize>,
    #[serde(default, deserialize_with = "maybe_quoted", skip_serializing_if = "Option::is_none")]
    pub rows_per_second: Key<usize>,
    #[serde(default, deserialize_with = "maybe_quoted", skip_serializing_if = "Option::is_none")]
    pub workers: Key<usize>,
    #[serde(default, deserialize_with = "not_blank", skip_serializing_if = "Option::is_none")]
    pub include: Key<Names>,
    #[serde(default, deserialize_with = "not_blank", skip_serializing_if = "Option::is_none")]
    pub exclude: Key<Names>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub defaults: Key<TableEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tables: Option<IndexMap<String, Lined<Option<TableEntry>>>>,
}

impl SourceEntry {
    pub fn entries(&self) -> impl Iterator<Item = (&String, &Lined<Option<TableEntry>>)> {
        self.tables.iter().flatten()
    }
}

/// A key that is written without a value, such as a `filter` that a template left empty, must not be ignored.
fn not_blank<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Key<T>, D::Error> {
    Key::<T>::deserialize(deserializer)?.map(Some).ok_or_else(|| de::Error::custom(BLANK))
}

/// A number, `true` or `false`, which a template or a generator may have put in quotes.
fn maybe_quoted<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Key<T>, D::Error> {
    let Some(Lined { value, line }) = not_blank::<D, serde_json::Value>(deserializer)? else { return Ok(None) };
    let value = match value {
        serde_json::Value::String(text) => serde_json::from_str(&text.to_lowercase()),
        plain => serde_json::from_value(plain),
    };
    value.map(|value| Some(Lined { value, line })).map_err(|_| de::Error::custom(MISTYPED))
}

/// Declares a struct of optional keys, of which only those that are set are written. Numbers and booleans come last.
macro_rules! optional_keys {
    ($name:ident { $($key:ident: $value:ty),* $(,)? } $({ $($scalar_key:ident: $scalar:ty),* $(,)? })?) => {
        #[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub(super) struct $name {
            $(#[serde(default, deserialize_with = "not_blank", skip_serializing_if = "Option::is_none")]
            pub $key: Key<$value>,)*
            $($(#[serde(default, deserialize_with = "maybe_quoted", skip_serializing_if = "Option::is_none")]
            pub $scalar_key: Key<$scalar>,)*)?
        }

        impl Defaults for $name {
            fn or(self, defaults: Self, line: Option<u64>) -> Self {
                Self {
                    $($key: self.$key.or(defaults.$key.map(|key| Lined { line: line.unwrap_or(key.line), ..key })),)*
                    $($($scalar_key: self.$scalar_key.or(defaults.$scalar_key.map(|key| Lined { line: line.unwrap_or(key.line), ..key })),)*)?
                }
            }
        }
    };
}

pub(super) trait Defaults {
    /// Takes the keys that are not set from `defaults`, as if they were written on `line` if that is given.
    fn or(self, defaults: Self, line: Option<u64>) -> Self;
}

optional_keys!(TableEntry {
    table: String,
    query: String,
    union: String,
    columns: Names,
    exclude_columns: Names,
    filter: String,
    key: Names,
    strategy: SyncStrategy,
    cursor: Names,
    order: Direction,
    start: String,
    overlap: Overlap,
    lookback: String,
    timezone: String,
    write: Write,
    valid_from: ValidFrom,
    soft_delete: String,
    operation: String,
    find_deletes: String,
    verify: String,
    on_doubt: OnDoubt,
    schedule: String,
    schedule_timezone: String,
    types: IndexMap<String, String>,
    out_of_range: OutOfRange,
    r#match: String,
    preset: Preset,
    format: Format,
    encoding: String,
    delimiter: String,
    quoting: Quoting,
    escape: String,
    comment: String,
    footer: Names,
    header_prefix: String,
    names: Names,
    names_from: String,
    records: String,
    optional_columns: Names,
    sheet: String,
    decimal: DecimalMark,
    date_order: DateOrder,
    nulls: Names,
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
    checks: Vec<Lined<CheckEntry>>,
    retain: RetainEntry,
    after: Names,
    engine: BulkEngine,
    athena_above: String,
} {
    repair: bool,
    batch_rows: u64,
    skip_rows: u64,
    header: bool,
    ragged: bool,
    infer: bool,
    wait_for_success: bool,
    workers: usize,
});

impl TableEntry {
    /// What `write` and `deletes` say together. None leaves it to the strategy and the key.
    pub fn write_mode(&self) -> Option<WriteMode> {
        let on_delete = match self.deletes.as_ref().map(|deletes| deletes.value) {
            Some(Deletes::Flag) => Some(OnDelete::Flag),
            Some(Deletes::Remove) | None => None,
        };
        match self.write.as_ref().map(|write| write.value) {
            None => on_delete.map(WriteMode::Merge),
            Some(Write::Merge) => Some(WriteMode::Merge(on_delete.unwrap_or(OnDelete::Remove))),
            Some(Write::Append) => Some(WriteMode::Append),
            Some(Write::History) => {
                Some(WriteMode::History(self.valid_from.as_ref().map(|it| it.value).unwrap_or_default()))
            }
            Some(Write::Changes) => Some(WriteMode::Changes),
            Some(Write::ReplacePartitions) => Some(WriteMode::ReplacePartitions),
        }
    }

    pub fn has_history(&self) -> bool {
        matches!(self.write_mode(), Some(WriteMode::History(_)))
    }

    pub fn has_misplaced_flag(&self) -> bool {
        let flags = matches!(self.deletes, Some(Lined { value: Deletes::Flag, .. }));
        flags && !matches!(self.write_mode(), Some(WriteMode::Merge(_)))
    }

    pub fn replaces_partitions(&self) -> bool {
        self.write_mode().is_some_and(|write| write.traits().replaces_partitions)
    }
}

optional_keys!(JobEntry {
    schedule: String,
    schedule_timezone: String,
    after: Names,
    files: String,
    r#match: String,
    bookmark: JobBookmark,
    arguments: IndexMap<String, String>,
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
    action: OnFailure,
} {
    min_rows: u64,
    max_rows: u64,
    usual_rows: u64,
});

optional_keys!(SshEntry { host: String, user: String, key_file: String, host_key: String } { port: u16 });
optional_keys!(RetainEntry { raw: String, quarantine: String, runs: String, snapshots: String });

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Write {
    Append,
    Merge,
    History,
    Changes,
    ReplacePartitions,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Deletes {
    Remove,
    Flag,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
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

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Names, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Names, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(names)).map(Names)
            }
        }

        deserializer.deserialize_any(OneOrMany)
    }
}

impl<T: JsonSchema> JsonSchema for Lined<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

impl JsonSchema for Names {
    fn schema_name() -> Cow<'static, str> {
        "Names".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "array"], "items": {"type": "string"}})
    }
}

pub(super) fn json_schema() -> serde_json::Value {
    // Where text is wanted, YAML's numbers and booleans are taken as they are written.
    let any_scalar = RecursiveTransform(|schema: &mut Schema| {
        let types = schema.get("type").map(|types| types.as_array().cloned().unwrap_or_else(|| vec![types.clone()]));
        if let Some(types) = types.filter(|types| types.contains(&"string".into()) && schema.get("enum").is_none()) {
            schema.insert("type".into(), types.into_iter().chain(["number".into(), "boolean".into()]).collect());
        }
    });
    SchemaSettings::draft07().with_transform(any_scalar).into_generator().into_root_schema_for::<Document>().to_value()
}
