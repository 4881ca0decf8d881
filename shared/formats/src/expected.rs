//! What a table asks of its files: its definition, its contract, and the columns that it has so far.

use std::collections::{HashMap, HashSet};

use chrono_tz::Tz;
use tidemark_core::definition::{Changes, DeleteMarker, IngestSpec, Parsing, Pattern, Routing, Table};
use tidemark_core::ingest::PROVENANCE;
use tidemark_core::names::identity;
use tidemark_core::schema::{Column, ColumnType, TableSchema};

use crate::cells::Kind;
use crate::contract::Contract;
use crate::source_table::SourceTable;
use crate::target::Target;
use crate::value::Spelling;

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

impl Expected {
    /// `may_retype` is whether the curated table is small enough to be rewritten for a wider type.
    pub fn new(table: &Table, spec: &IngestSpec, schema: &TableSchema, contract: Contract, may_retype: bool) -> Self {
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
        let required = key.iter().chain(&spec.order_by).filter(|name| is_data(name));
        let declared_names = table.types.keys().chain(table.columns.iter().flatten()).chain(table.renamed.values());
        let names = known.iter().map(|column| &column.source_name).chain(declared_names).chain(required.clone());
        Self {
            heard_of: names.map(|name| identity(name)).collect(),
            renamed: table.renamed.iter().map(|(old, new)| (identity(new), old.clone())).collect(),
            masked: table.masks.keys().map(|name| identity(name)).collect(),
            delete_marker: table.delete_marker.clone(),
            is_frozen: table.curation.is_frozen,
            routing: spec.routing.clone(),
            other_tables: spec.routing.others(),
            pattern: spec.pattern.clone(),
            contract,
            parsing: spec.parsing.clone(),
            spellings: Spelling::both(&spec.parsing),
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

    pub(crate) fn is_headerless(&self) -> bool {
        self.parsing.names.is_some() || self.parsing.has_header == Some(false)
    }

    pub(crate) fn is_declared(&self, identity: &str) -> bool {
        self.targets.get(identity).is_some_and(|target| target.is_declared)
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

    /// Whether a column of text takes a file's bytes decoded. A mask takes them as hexadecimal, whatever they are.
    pub(crate) fn decodes_bytes(&self, column: &crate::cells::Column) -> bool {
        column.hint == Some(ColumnType::Binary) && !self.is_masked(&column.identity)
    }

    /// Whether a file has bytes where the table has numbers, times or booleans.
    pub(crate) fn parses_bytes(&self, column: &crate::cells::Column) -> bool {
        let is_parsed = |target: &Target| !matches!(target.column_type, ColumnType::String | ColumnType::Binary);
        self.decodes_bytes(column) && self.targets.get(&column.identity).is_some_and(is_parsed)
    }

    pub(crate) fn is_optional(&self, column: &str) -> bool {
        self.parsing.optional_columns.iter().any(|name| name == "*" || identity(name) == column)
    }

    #[inline]
    pub(crate) fn is_null(&self, text: &str, kind: Kind) -> bool {
        kind != Kind::Literal && self.parsing.nulls.iter().any(|null| null == text.trim())
    }
}
