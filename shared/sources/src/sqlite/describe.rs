//! What SQLite's pragmas say about a table.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Params, Row};
use tidemark_core::definition::{Relation, Table};
use tidemark_core::inventory::ListedTable;
use tidemark_core::names::quote;
use tidemark_core::ports::{CursorKind, Description, SerialColumn, Traits};
use tidemark_core::query::Term;
use tidemark_core::schema::{ColumnType, SourceColumn};
use tidemark_core::{Error, Result};

use super::dialect::Sqlite;
use super::errors::explain;
use crate::columns::{choose, facts_by_type, no_such_table};
use crate::sql::{Statements, from_clause};

pub struct TableInfo {
    pub from: String,
    pub description: Arc<Description>,
}

struct Attribute {
    name: String,
    not_null: bool,
    place_in_key: i64,
}

fn all<T>(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
    read: impl Fn(&Row) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    connection.prepare(sql).and_then(|mut query| query.query_map(parameters, read)?.collect()).map_err(explain)
}

pub fn list_tables(connection: &Connection) -> Result<Vec<ListedTable>> {
    let sql = "SELECT name FROM pragma_table_list WHERE type = 'table' AND name NOT GLOB 'sqlite_*' ORDER BY 1";
    all(connection, sql, [], |row| Ok(ListedTable::new("main", &row.get::<_, String>(0)?, true)))
}

pub fn describe(connection: &Connection, table: &Table) -> Result<TableInfo> {
    // The pragmas return nothing for a query's text.
    let name = table.relation.text();
    let attributes =
        all(connection, "SELECT name, \"notnull\", pk FROM pragma_table_xinfo(?1) ORDER BY pk", [name], |row| {
            Ok(Attribute { name: row.get(0)?, not_null: row.get(1)?, place_in_key: row.get(2)? })
        })?;
    if attributes.is_empty() && matches!(table.relation, Relation::Named(_)) {
        return Err(no_such_table(name, &list_tables(connection)?));
    }
    let from = from_clause(&table.relation, &quote(name));
    let everything = connection.prepare(&format!("SELECT * FROM {from}")).map_err(explain)?;
    let available: Vec<_> = everything.columns().collect();
    let primary_key: Vec<String> = attributes.iter().filter(|a| a.place_in_key > 0).map(|a| a.name.clone()).collect();
    let chosen = choose(table, &everything.column_names().collect::<Vec<_>>(), &primary_key)?;

    let indexes = indexes(connection, name)?;
    // A key that needs no index of its own is the row id, which is never NULL.
    let row_id = primary_key.first().filter(|_| indexes.iter().all(|index| !index.is_primary)).cloned();
    let not_null =
        |name: &str| row_id.as_deref() == Some(name) || attributes.iter().any(|a| a.name == name && a.not_null);
    let mut columns = Vec::new();
    for column in chosen.columns.iter().map(|index| &available[*index]) {
        let name = column.name();
        let source_type = column.decl_type().unwrap_or("any").to_lowercase();
        let column_type = table.types.get(name).cloned().unwrap_or_else(|| lake_type(&source_type));
        if matches!(column_type, ColumnType::Decimal { .. }) {
            return Err(Error::stopped(format!("SQLite has no exact decimals, so `{name}` cannot be given one"))
                .remedy("Remove it from `types`, or give it text."));
        }
        columns.push(SourceColumn {
            name: name.to_owned(),
            column_type,
            source_type,
            nullable: !not_null(name),
            origin: None,
        });
    }

    let unique_keys = indexes.iter().filter(|index| index.is_unique).map(|index| &index.columns).chain([&primary_key]);
    let enforces = |unique: &Vec<String>| unique.iter().all(|name| chosen.key.contains(name) && not_null(name));
    let traits = Traits {
        indexed: indexes.iter().filter_map(|index| index.columns.first()).chain(&row_id).cloned().collect(),
        set_on_update: set_on_update(connection, name, &columns)?,
        serial: row_id.iter().map(|name| SerialColumn { name: name.clone(), sequence: None, cache: 1 }).collect(),
        ..Traits::default()
    };
    let statements =
        Statements { dialect: &Sqlite, from: &from, filter: None, relation: &table.relation, columns: &columns };
    let description = Description {
        key_is_enforced: unique_keys.filter(|unique| !unique.is_empty()).any(enforces),
        cursor_kind: match chosen.cursor.first() {
            Some(term) => cursor_kind(connection, &statements, term)?,
            None => CursorKind::Other,
        },
        facts: facts_by_type(&columns),
        // Any other column can hold values of several kinds.
        lake_orders: row_id
            .iter()
            .filter(|name| !table.types.contains_key(*name))
            .map(|name| (name.clone(), Term::Column(name.clone())))
            .collect(),
        columns,
        key: chosen.key,
        cursor: chosen.cursor,
        collations: Default::default(),
        unseen_writers: None,
        warnings: Vec::new(),
        has_several_snapshots: false,
        masks: Default::default(),
        members: Vec::new(),
        traits,
    };
    Ok(TableInfo { from, description: Arc::new(description) })
}

/// By SQLite's rules of affinity. Where those allow values of any kind, only text holds them all.
fn lake_type(declared: &str) -> ColumnType {
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    if has(&["int"]) {
        ColumnType::Long
    } else if has(&["blob"]) {
        ColumnType::Binary
    } else if has(&["real", "floa", "doub"]) {
        ColumnType::Double
    } else if has(&["bool"]) {
        ColumnType::Boolean
    } else {
        ColumnType::String
    }
}

/// SQLite has no type for times, so a value must show it.
fn cursor_kind(connection: &Connection, statements: &Statements, term: &Term) -> Result<CursorKind> {
    let sql = format!(
        "SELECT v FROM (SELECT v FROM (SELECT {} AS v FROM {}) WHERE v IS NOT NULL AND v <> '' LIMIT 1000)
         WHERE typeof(v) = 'text' AND v GLOB '????-??-??*' AND julianday(v) LIMIT 1",
        statements.term(term),
        statements.from
    );
    let sample: Option<String> = connection.query_row(&sql, [], |row| row.get(0)).optional().map_err(explain)?;
    Ok(match sample.as_deref().and_then(|sample| sample.get(10..)) {
        None => CursorKind::Other,
        Some("") => CursorKind::Date,
        Some(time) if time.contains(['Z', '+', '-']) => CursorKind::Instant,
        Some(_) => CursorKind::LocalTime,
    })
}

struct Index {
    columns: Vec<String>,
    is_unique: bool,
    is_primary: bool,
}

fn indexes(connection: &Connection, table: &str) -> Result<Vec<Index>> {
    let sql = "SELECT name, \"unique\", origin = 'pk' FROM pragma_index_list(?1) WHERE NOT partial";
    let listed = all(connection, sql, [table], |row| Ok((row.get::<_, String>(0)?, row.get(1)?, row.get(2)?)))?;
    let index = |(name, is_unique, is_primary)| {
        let sql = "SELECT coalesce(name, '') FROM pragma_index_info(?1) ORDER BY seqno";
        Ok(Index { columns: all(connection, sql, [name], |row| row.get(0))?, is_unique, is_primary })
    };
    listed.into_iter().map(index).collect()
}

fn set_on_update(connection: &Connection, table: &str, columns: &[SourceColumn]) -> Result<Vec<String>> {
    let sql = "SELECT lower(sql) FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?1";
    let mut triggers: Vec<String> = all(connection, sql, [table], |row| row.get(0))?;
    // One with a condition does not run for every update.
    triggers.retain(|trigger| {
        !trigger.split_whitespace().take_while(|word| *word != "begin").any(|word| word.starts_with("when"))
    });
    triggers.iter_mut().for_each(|trigger| trigger.retain(|letter| !letter.is_whitespace() && letter != '"'));
    let sets = |name: &String| {
        let assignment = format!("update{table}set{name}=").to_lowercase();
        triggers.iter().any(|trigger| trigger.contains("afterupdateon") && trigger.contains(&assignment))
    };
    Ok(columns.iter().map(|column| column.name.clone()).filter(sets).collect())
}
