//! Matches the column names in a definition with those that a table has.

use tidemark_core::definition::Table;
use tidemark_core::error::suggest;
use tidemark_core::fingerprint::{ColumnFacts, TableFacts};
use tidemark_core::inventory::ListedTable;
use tidemark_core::ports::CursorKind;
use tidemark_core::query::Term;
use tidemark_core::schema::{ColumnType, SourceColumn};
use tidemark_core::{Error, Result};

pub const REPLICA: &str = "this is a replica. Read the primary, or raise `lookback`";

pub struct Chosen {
    /// Indexes of the columns to load, in the order in which they are loaded.
    pub columns: Vec<usize>,
    pub key: Vec<String>,
    pub cursor: Vec<Term>,
}

pub fn choose(table: &Table, available: &[&str], primary_key: &[String]) -> Result<Chosen> {
    let find = |setting: &str, name: &str| {
        available.iter().position(|column| *column == name).ok_or_else(|| {
            Error::stopped(format!("there is no column `{name}`, which `{setting}` names"))
                .remedy(suggest(name, available.iter().copied()))
        })
    };
    let mut columns = match &table.columns {
        Some(names) => names.iter().map(|name| find("columns", name)).collect::<Result<Vec<_>>>()?,
        None => (0..available.len()).collect(),
    };
    columns.retain(|index| !table.exclude_columns.iter().any(|pattern| pattern.matches(available[*index])));
    if let Some(twice) =
        columns.iter().map(|i| available[*i]).find(|a| available.iter().filter(|b| *b == a).count() > 1)
    {
        return Err(Error::stopped(format!("two columns are called `{twice}`")).remedy("Rename one with AS."));
    }
    if columns.is_empty() {
        return Err(Error::stopped("the table has no columns").remedy("Remove it from the definition."));
    }
    for name in table.types.keys() {
        find("types", name)?;
    }

    let mut cursor = Vec::new();
    let mut needed = Vec::new();
    for term in &table.cursor {
        let is_plain_name = term.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        if is_plain_name || available.contains(&term.as_str()) {
            needed.push(find("cursor", term)?);
            cursor.push(Term::Column(term.clone()));
        } else if term.split(',').all(|part| available.contains(&part.trim())) {
            return Err(
                Error::stopped("`cursor` is a list without its brackets").remedy(format!("Write `cursor: [{term}]`."))
            );
        } else {
            cursor.push(Term::Expression(term.clone()));
        }
    }
    let key = table.key.clone().unwrap_or_else(|| primary_key.to_vec());
    for name in &key {
        needed.push(find("key", name)?);
    }
    if let Some(marker) = &table.delete_marker {
        needed.push(find("soft_delete` or `operation", marker.column())?);
    }
    // Loading a column that the list leaves out could publish what it was meant to hide.
    if let Some(left_out) = needed.into_iter().find(|index| !columns.contains(index)) {
        let (setting, remedy) = match table.exclude_columns.iter().any(|pattern| pattern.matches(available[left_out])) {
            true => ("exclude_columns", "Give the table a narrower one."),
            false => ("columns", "Add it to `columns`."),
        };
        let cause =
            format!("`{setting}` leaves out `{}`, which the key, cursor or delete marker needs", available[left_out]);
        return Err(Error::stopped(cause).remedy(remedy));
    }
    Ok(Chosen { columns, key, cursor })
}

/// `leading` is the type of the cursor's first term, whatever `types` makes of it.
pub fn cursor_kind(leading: Option<ColumnType>) -> CursorKind {
    match leading {
        Some(ColumnType::Timestamptz) => CursorKind::Instant,
        Some(ColumnType::Timestamp) => CursorKind::LocalTime,
        Some(ColumnType::Date) => CursorKind::Date,
        _ => CursorKind::Other,
    }
}

pub fn no_such_table(name: &str, tables: &[ListedTable]) -> Error {
    let readable = tables.iter().filter(|table| !table.is_forbidden && !table.is_elsewhere);
    Error::stopped(format!("there is no table `{name}`"))
        .remedy(suggest(name, readable.map(|table| table.relation.as_str())))
        .of_missing_table()
}

/// For a source that tells no more of a column than its type. A greater length is taken for the same type.
pub fn facts_by_type(columns: &[SourceColumn]) -> TableFacts {
    let facts = |column: &SourceColumn| {
        let length = column.source_type.strip_suffix(')').and_then(|rest| rest.split_once('('));
        let (kind, width) =
            length.and_then(|(kind, length)| Some((kind, length.parse().ok()?))).unwrap_or((&column.source_type, 0));
        (column.name.clone(), ColumnFacts { kind: kind.to_owned(), width, ..ColumnFacts::default() })
    };
    TableFacts { columns: columns.iter().map(facts).collect(), ..TableFacts::default() }
}
