//! What a table asks of its files: its definition, its contract, and the columns that it has so far.

use std::collections::HashMap;
use std::collections::HashSet;

use chrono::TimeZone;
use chrono_tz::Tz;
use tidemark_core::definition::{Changes, IngestSpec, Parsing, Table};
use tidemark_core::definition::{DeleteMarker, Pattern, Routing};
use tidemark_core::ingest::PROVENANCE;
use tidemark_core::names::identity;
use tidemark_core::schema::{Column, ColumnType, TableSchema};

use crate::cells::Kind;
use crate::contract::Contract;
use crate::excerpt;
use crate::source_table::SourceTable;
use crate::value::{Moment, Spelling, Value};

/// The column that says I, U or D in DMS's files.
pub(crate) const DMS_OPERATION: &str = "op";

/// How a column's type was settled, which is kept as its source type.
pub(crate) mod origin {
    pub const DECLARED: &str = "declared";
    pub const INFERRED: &str = "inferred";
    /// Whole numbers, some of which a double could not hold.
    pub const LARGE: &str = "inferred, large";
    /// No value has been seen, so the first one decides.
    pub const OPEN: &str = "no values yet";
}

/// Columns are named by their [`identity`] throughout.
#[derive(Debug, Clone)]
pub struct Expected {
    pub(crate) parsing: Parsing,
    pub(crate) spellings: [Spelling; 2],
    pub(crate) zone: Option<Tz>,
    pub(crate) known: Vec<Column>,
    pub(crate) targets: HashMap<String, Target>,
    pub(crate) key: Vec<String>,
    /// The columns that no row may lack, each with the definition's name for it.
    pub(crate) required: Vec<(String, String)>,
    pub(crate) selected: Option<Vec<String>>,
    pub contract: Contract,
    /// Every column that the table has, or that the definition speaks of.
    heard_of: HashSet<String>,
    /// The old names of columns, by their new ones.
    renamed: HashMap<String, String>,
    masked: Vec<String>,
    pub(crate) delete_marker: Option<DeleteMarker>,
    pub(crate) is_frozen: bool,
    pub(crate) routing: Routing,
    /// What the source's other tables take.
    other_tables: Vec<Pattern>,
    pattern: Pattern,
}

/// A type that values must fit.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Target {
    pub column_type: ColumnType,
    pub is_declared: bool,
    /// The type that the column becomes if values need it.
    pub wider: Option<ColumnType>,
}

impl Expected {
    /// `may_retype` is whether the curated table is small enough to be rewritten for a wider type.
    pub fn new(table: &Table, feed: &IngestSpec, schema: &TableSchema, contract: Contract, may_retype: bool) -> Self {
        let is_data = |name: &str| !PROVENANCE.contains(&name);
        let known: Vec<Column> = schema.columns.iter().filter(|column| is_data(&column.name)).cloned().collect();
        let inferred = known.iter().filter(|column| column.source_type != origin::OPEN).map(|column| {
            let wider = match column.column_type {
                _ if !may_retype || column.source_type != origin::INFERRED => None,
                ColumnType::Long => Some(ColumnType::Double),
                ColumnType::Date => Some(ColumnType::Timestamp),
                _ => None,
            };
            (
                identity(&column.source_name),
                Target { column_type: column.column_type.clone(), is_declared: false, wider },
            )
        });
        let declared = table.types.iter().map(|(name, column_type)| {
            (identity(name), Target { column_type: column_type.clone(), is_declared: true, wider: None })
        });
        let key = table.key.clone().unwrap_or_default();
        let required = key.iter().chain(&feed.order_by).filter(|name| is_data(name));
        let declared_names = table.types.keys().chain(table.columns.iter().flatten()).chain(table.renamed.values());
        let names = known.iter().map(|column| &column.source_name).chain(declared_names).chain(required.clone());
        Self {
            heard_of: names.map(|name| identity(name)).collect(),
            renamed: table.renamed.iter().map(|(old, new)| (identity(new), old.clone())).collect(),
            masked: table.masks.keys().map(|name| identity(name)).collect(),
            delete_marker: table.delete_marker.clone(),
            is_frozen: table.curation.is_frozen,
            routing: feed.routing.clone(),
            other_tables: feed.routing.others(),
            pattern: feed.pattern.clone(),
            contract,
            parsing: feed.parsing.clone(),
            spellings: Spelling::both(&feed.parsing),
            zone: table.timezone,
            targets: inferred.chain(declared).collect(),
            required: required.map(|name| (identity(name), name.clone())).collect(),
            key: key.iter().map(|name| identity(name)).collect(),
            selected: table.columns.as_ref().map(|names| names.iter().map(|name| identity(name)).collect()),
            known,
        }
    }

    pub(crate) fn is_selected(&self, identity: &str) -> bool {
        self.selected.as_ref().is_none_or(|selected| selected.iter().any(|name| name == identity))
    }

    /// Whether the table has a column of this name, or the definition speaks of one.
    pub(crate) fn has_heard_of(&self, name: &str) -> bool {
        self.heard_of.contains(&identity(name))
    }

    pub(crate) fn hear_of(&mut self, identity: &str) {
        self.heard_of.insert(identity.to_owned());
    }

    /// Whether a file with rows has come before.
    pub(crate) fn has_columns(&self) -> bool {
        !self.known.is_empty() || self.contract.format.is_some()
    }

    /// The table's name for a column that `renamed` lists.
    pub(crate) fn old_name(&self, identity: &str) -> Option<&str> {
        self.renamed.get(identity).map(String::as_str)
    }

    /// The identity of the table's column for one of a file.
    pub(crate) fn own_identity(&self, name: &str) -> String {
        let written = identity(name);
        self.old_name(&written).map_or(written.clone(), identity)
    }

    pub(crate) fn is_masked(&self, identity: &str) -> bool {
        self.masked.iter().any(|name| name == identity)
    }

    /// Two tables can take one source table, as a copy and a history do, if the `match` of each names it.
    pub(crate) fn is_claimed_elsewhere(&self, named: &SourceTable) -> bool {
        let mut words = self.pattern.text().split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        !words.any(|word| word.eq_ignore_ascii_case(&named.table))
            && self.other_tables.iter().any(|pattern| named.matches(pattern))
    }

    /// Whether a column is loaded, or says what to do with its row.
    pub(crate) fn is_wanted(&self, identity: &str) -> bool {
        let is_dms = self.parsing.changes == Some(Changes::Dms);
        self.is_selected(identity) || (is_dms && (identity == DMS_OPERATION || identity.starts_with("bi")))
    }

    /// Whether a file's column of bytes is to be decoded as text. A mask takes them as hexadecimal, whatever they are.
    pub(crate) fn reads_as_text(&self, column: &crate::cells::Column) -> bool {
        let is_text = |target: &Target| target.column_type == ColumnType::String;
        column.hint == Some(ColumnType::Binary)
            && self.targets.get(&column.identity).is_some_and(is_text)
            && !self.is_masked(&column.identity)
    }

    pub(crate) fn is_optional(&self, column: &str) -> bool {
        self.parsing.optional_columns.iter().any(|name| name == "*" || identity(name) == column)
    }

    #[inline]
    pub(crate) fn is_null(&self, text: &str, kind: Kind) -> bool {
        kind != Kind::Literal && self.parsing.nulls.iter().any(|null| null == text.trim())
    }
}

/// Each of these gives none if the value does not fit. A declared type may round, and drops leading zeros.
impl Target {
    pub fn boolean(&self, value: &Value, text: &str) -> Option<bool> {
        let is_among = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
        match value {
            Value::Boolean(value) => Some(*value),
            _ if self.is_declared && is_among(["1", "t", "y", "yes"]) => Some(true),
            _ => (self.is_declared && is_among(["0", "f", "n", "no"])).then_some(false),
        }
    }

    #[inline]
    pub fn long(&self, value: &Value) -> Option<i64> {
        match value {
            Value::Number(number) if self.is_declared || !number.is_code => number.long(),
            _ => None,
        }
    }

    #[inline]
    pub fn double(&self, value: &Value) -> Option<f64> {
        match value {
            Value::Number(number) if self.is_declared => Some(number.double()).filter(|double| double.is_finite()),
            Value::Number(number) if !number.is_code && (number.fits_double() || number.is_printed_double()) => {
                Some(number.double())
            }
            Value::Unbounded(value) => Some(*value),
            _ => None,
        }
    }

    #[inline]
    pub fn decimal(&self, value: &Value, precision: u8, scale: u8) -> Option<i128> {
        match value {
            Value::Number(number) if self.is_declared || !number.is_code => number.scaled(precision, scale),
            _ => None,
        }
    }

    fn moment<'a>(&self, value: &'a Value) -> Option<&'a Moment> {
        match value {
            Value::Time(moment) if self.is_declared || !moment.is_finer => Some(moment),
            _ => None,
        }
    }

    #[inline]
    pub fn date(&self, value: &Value) -> Option<i32> {
        const MICROS_A_DAY: i64 = 86_400_000_000;
        self.timestamp(value).filter(|micros| micros % MICROS_A_DAY == 0).map(|micros| (micros / MICROS_A_DAY) as i32)
    }

    #[inline]
    pub fn timestamp(&self, value: &Value) -> Option<i64> {
        self.moment(value)
            .filter(|moment| moment.offset.is_none())
            .map(|moment| moment.local.and_utc().timestamp_micros())
    }

    /// A time without an offset needs a zone in which it happens exactly once.
    #[inline]
    pub fn instant(&self, value: &Value, zone: Option<Tz>) -> Option<i64> {
        let moment = self.moment(value)?;
        match moment.offset {
            Some(offset) => Some(moment.local.and_utc().timestamp_micros() - i64::from(offset) * 1_000_000),
            None => Some(zone?.from_local_datetime(&moment.local).single()?.timestamp_micros()),
        }
    }

    #[inline]
    pub fn admits(&self, value: &Value, text: &str, zone: Option<Tz>) -> bool {
        let fits = |column_type: &ColumnType| match column_type {
            ColumnType::Boolean => self.boolean(value, text).is_some(),
            ColumnType::Int => self.long(value).is_some_and(|long| i32::try_from(long).is_ok()),
            ColumnType::Long => self.long(value).is_some(),
            ColumnType::Float | ColumnType::Double => self.double(value).is_some(),
            ColumnType::Decimal { precision, scale } => self.decimal(value, *precision, *scale).is_some(),
            ColumnType::Date => self.date(value).is_some(),
            ColumnType::Timestamp => self.timestamp(value).is_some(),
            ColumnType::Timestamptz => self.instant(value, zone).is_some(),
            ColumnType::String | ColumnType::Binary | ColumnType::List(_) => true,
        };
        *value == Value::Blank || fits(&self.column_type) || self.wider.as_ref().is_some_and(fits)
    }

    pub fn misfit(&self, column: &str, text: &str) -> String {
        let (type_name, remedy) = match self.column_type {
            ColumnType::Timestamptz => ("timestamptz".to_owned(), "if it has no offset, set `timezone`"),
            ref other => (other.to_string(), "if it stands for no value, list it in `nulls`"),
        };
        format!(
            "`{column}` holds {}, which its type, {type_name}, cannot keep. Fix the value; {remedy}; or load the \
             files as a new table, with another type for the column in `types`",
            excerpt(text)
        )
    }
}
