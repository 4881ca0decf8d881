//! What MySQL's catalog says about a table.

use std::collections::BTreeMap;
use std::sync::Arc;

use mysql_async::consts::ColumnFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn};
use tidemark_core::definition::{Relation, Table};
use tidemark_core::fingerprint::{ColumnFacts, TableFacts};
use tidemark_core::inventory::ListedTable;
use tidemark_core::ports::{Description, SerialColumn, Traits};
use tidemark_core::query::Term;
use tidemark_core::schema::{ColumnType, SourceColumn};
use tidemark_core::{Error, Result};

use super::connect::{explain, one_row, texts, texts_if_allowed};
use super::dialect::{family, literal, quote};
use super::facts::column_facts;
use super::replication::{self, LAG_IS_HIDDEN, Lag};
use super::types::{Form, classify};
use crate::columns::{REPLICA, choose, cursor_kind, no_such_table};
use crate::sql::{enclose, from_clause};

const NO_GRANT: &str = "the user cannot list them. Run `GRANT PROCESS ON *.* TO` the user, or raise `lookback`";
const NO_TRANSACTIONS: &str = "the table's engine does not list them. Use InnoDB, or raise `lookback`";

pub struct TableInfo {
    pub from: String,
    pub description: Arc<Description>,
    /// One of each for each column of the description.
    pub forms: Vec<Form>,
    pub attributes: Vec<Attribute>,
    pub facts: Facts,
}

/// What is known of a named table. A query has none of it.
#[derive(Default)]
pub struct Facts {
    pub database: String,
    pub name: String,
    /// Empty for a view.
    pub engine: String,
    /// Whether it is one of MariaDB's that keep their own history.
    pub is_versioned: bool,
    /// Whether any column, loaded or not, is one that MariaDB stores compressed.
    pub has_compressed_column: bool,
    primary_key: Vec<String>,
    unique_keys: Vec<Vec<String>>,
    attributes: Vec<Attribute>,
    traits: Traits,
}

#[derive(Clone, Default)]
pub struct Attribute {
    name: String,
    source_type: String,
    is_required: bool,
    collation: String,
    pub charset: String,
    pub is_virtual: bool,
    facts: ColumnFacts,
}

impl Facts {
    /// A condition on the rows of a view in `information_schema`.
    pub fn condition(&self) -> String {
        format!("table_schema = {} AND table_name = {}", literal(&self.database), literal(&self.name))
    }
}

pub async fn list_tables(conn: &mut Conn) -> Result<Vec<ListedTable>> {
    let sql = "SELECT table_schema, table_name, CAST(table_schema AS BINARY) = CAST(DATABASE() AS BINARY) FROM information_schema.tables
        WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')
          AND (table_schema = DATABASE() OR table_schema NOT IN ('mysql', 'sys', 'performance_schema', 'information_schema'))";
    let listed = |[database, table, is_own]: [String; 3]| ListedTable {
        is_elsewhere: is_own != "1",
        ..ListedTable::new(&database, &table, is_own == "1")
    };
    Ok(texts(conn, sql).await?.into_iter().map(listed).collect())
}

/// The columns of a statement that is prepared and not run.
async fn outputs(conn: &mut Conn, sql: &str) -> Result<Vec<Column>> {
    let statement = conn.prep(sql).await.map_err(explain)?;
    let columns = statement.columns().to_vec();
    conn.close(statement).await.map_err(explain)?;
    Ok(columns)
}

pub async fn describe(conn: &mut Conn, table: &Table) -> Result<TableInfo> {
    let facts = match &table.relation {
        Relation::Named(name) => facts(conn, name).await?,
        Relation::Query(_) | Relation::Union(_) => Facts::default(),
    };
    let from = from_clause(&table.relation, &format!("{}.{}", quote(&facts.database), quote(&facts.name)));
    // By name, since `*` leaves out invisible columns, and the key can be one.
    let listed: Vec<String> = facts.attributes.iter().map(|attribute| quote(&attribute.name)).collect();
    let listed = if listed.is_empty() { "*".to_owned() } else { listed.join(", ") };
    let all = outputs(conn, &format!("SELECT {listed} FROM {from}")).await?;
    let names: Vec<String> = all.iter().map(|column| column.name_str().into_owned()).collect();
    let chosen = choose(table, &names.iter().map(String::as_str).collect::<Vec<_>>(), &facts.primary_key)?;

    let mut columns = Vec::new();
    let mut forms = Vec::new();
    let mut attributes = Vec::new();
    for index in &chosen.columns {
        let name = &names[*index];
        let (form, own_type) = classify(&all[*index]);
        if form == Form::Json && (chosen.key.contains(name) || table.cursor.contains(name)) {
            return Err(Error::stopped(format!("`{name}` is JSON, which cannot be ordered"))
                .remedy("Choose another key or cursor."));
        }
        let attribute = facts
            .attributes
            .get(*index)
            .cloned()
            .unwrap_or_else(|| Attribute { source_type: family_of(&all[*index]), ..Attribute::default() });
        columns.push(SourceColumn {
            name: name.clone(),
            column_type: table.types.get(name).cloned().unwrap_or(own_type),
            source_type: attribute.source_type.clone(),
            nullable: !attribute.is_required,
            origin: None,
        });
        forms.push(form);
        attributes.push(attribute);
    }
    let leading = match chosen.cursor.first() {
        Some(Term::Column(name)) => names.iter().position(|found| found == name).map(|index| all[index].clone()),
        Some(Term::Expression(sql)) => outputs(conn, &format!("SELECT {} FROM {from}", enclose(sql))).await?.pop(),
        _ => None,
    };
    let attribute = |name: &String| facts.attributes.iter().find(|attribute| attribute.name == *name);
    let is_enforced_part =
        |name: &String| chosen.key.contains(name) && attribute(name).is_some_and(|it| it.is_required);
    let ordering = table.cursor.iter().chain(&chosen.key);
    let of_columns = columns.iter().zip(&attributes).map(|(column, it)| (column.name.clone(), it.facts.clone()));
    let natively_typed = columns.iter().filter(|column| !table.types.contains_key(&column.name));
    let unseen_writers = if table.strategy.has_cursor() { unseen_writers(conn, &facts).await? } else { None };
    let is_lag_hidden = unseen_writers == Some(REPLICA) && replication::lag(conn).await? == Lag::Hidden;
    let description = Description {
        facts: TableFacts { columns: of_columns.collect(), ..TableFacts::default() },
        lake_orders: natively_typed.filter_map(|column| Some((column.name.clone(), lake_order(column)?))).collect(),
        columns,
        key_is_enforced: facts.unique_keys.iter().any(|unique| unique.iter().all(is_enforced_part)),
        collations: ordering.filter_map(|name| Some((name.clone(), attribute(name)?.collation.clone()))).collect(),
        key: chosen.key,
        cursor: chosen.cursor,
        cursor_kind: cursor_kind(leading.as_ref().map(|column| classify(column).1)),
        unseen_writers,
        warnings: Vec::from_iter(is_lag_hidden.then(|| LAG_IS_HIDDEN.to_owned())),
        has_several_snapshots: true,
        masks: Default::default(),
        members: Vec::new(),
        traits: facts.traits.clone(),
    };
    Ok(TableInfo { from, description: Arc::new(description), forms, attributes, facts })
}

fn lake_order(column: &SourceColumn) -> Option<Term> {
    let as_it_is = Some(Term::Column(column.name.clone()));
    match (family(column), &column.column_type) {
        ("char" | "varchar", _) => {
            Some(Term::Expression(format!("CAST(CONVERT({} USING utf8mb4) AS BINARY)", quote(&column.name))))
        }
        ("binary" | "varbinary", _) => as_it_is,
        (_, ColumnType::Int | ColumnType::Long | ColumnType::Decimal { .. }) => as_it_is,
        (_, ColumnType::Date | ColumnType::Timestamp | ColumnType::Timestamptz) => as_it_is,
        _ => None,
    }
}

/// For a query's column, as much of its type's name as the dialect needs.
fn family_of(column: &Column) -> String {
    match classify(column) {
        _ if column.flags().intersects(ColumnFlags::ENUM_FLAG | ColumnFlags::SET_FLAG) => "enum".to_owned(),
        (Form::Bit, _) => "bit".to_owned(),
        (Form::Number, _) => "number".to_owned(),
        (_, column_type) => column_type.to_string(),
    }
}

async fn unseen_writers(conn: &mut Conn, facts: &Facts) -> Result<Option<&'static str>> {
    // Not `innodb_trx`, which each look keeps stale.
    let may_list = texts_if_allowed::<1>(conn, "SELECT 1 FROM information_schema.innodb_metrics LIMIT 1").await?;
    let [is_read_only] = one_row(conn, "SELECT @@read_only + 0 OR @@innodb_read_only + 0").await?;
    let has_applier = "SELECT 1 FROM information_schema.processlist WHERE user = 'system user' AND (state LIKE '%relay log%' OR state LIKE '%to send event%')";
    if is_read_only == "1" {
        return Ok(Some(REPLICA));
    }
    let appliers = texts::<1>(conn, has_applier).await?;
    Ok(if !appliers.is_empty() {
        Some(REPLICA)
    } else if may_list.is_none_or(|rows| rows.is_empty()) {
        Some(NO_GRANT)
    } else {
        (!["", "InnoDB"].contains(&facts.engine.as_str())).then_some(NO_TRANSACTIONS)
    })
}

async fn facts(conn: &mut Conn, name: &str) -> Result<Facts> {
    let mut facts = find_table(conn, name).await?;
    add_columns(conn, &mut facts).await?;
    add_indexes(conn, &mut facts).await?;
    // The server keeps no count that a plain user can read, so a table must not pass for one that is only added to.
    facts.traits.updates_unknown = true;
    Ok(facts)
}

async fn find_table(conn: &mut Conn, name: &str) -> Result<Facts> {
    let bare = name.replace('`', "");
    let [own_database] = one_row(conn, "SELECT DATABASE()").await?;
    for (database, own) in
        [(own_database.as_str(), name), (&own_database, &bare)].into_iter().chain(bare.split_once('.'))
    {
        let condition = Facts { database: database.to_owned(), name: own.to_owned(), ..Facts::default() }.condition();
        let sql = format!(
            "SELECT table_schema, table_name, engine, table_rows, table_type FROM information_schema.tables WHERE {condition}"
        );
        let Some([database, name, engine, rows, kind]) = texts(conn, &sql).await?.pop() else { continue };
        let is_versioned = kind == "SYSTEM VERSIONED";
        let traits = Traits { estimated_rows: rows.parse().ok(), ..Traits::default() };
        return Ok(Facts { database, name, engine, is_versioned, traits, ..Facts::default() });
    }
    Err(no_such_table(name, &list_tables(conn).await?))
}

async fn add_columns(conn: &mut Conn, facts: &mut Facts) -> Result<()> {
    let sql = "SELECT column_name, column_type, is_nullable, collation_name, character_set_name, extra,
        COALESCE(column_default, 'NULL') <> 'NULL', generation_expression,
        COALESCE(character_maximum_length, numeric_precision, datetime_precision) FROM information_schema.columns";
    for [name, source_type, nullable, collation, charset, extra, has_default, expression, width] in
        texts(conn, &format!("{sql} WHERE {} ORDER BY ordinal_position", facts.condition())).await?
    {
        let extra = extra.to_lowercase();
        let is_defaulted = has_default == "1" || nullable == "NO" || extra.contains("generated");
        facts.traits.defaulted.extend(is_defaulted.then(|| name.clone()));
        facts.traits.set_on_update.extend(extra.contains("on update").then(|| name.clone()));
        facts.traits.serial.extend(extra.contains("auto_increment").then(|| SerialColumn {
            name: name.clone(),
            sequence: None,
            cache: 1,
        }));
        let column = column_facts(facts.attributes.len(), &source_type, &width, &format!("{collation} {expression}"));
        facts.has_compressed_column |= source_type.contains(" COMPRESSED*/");
        // An enum's labels could outgrow the state.
        let source_type = source_type
            .split_once('(')
            .filter(|(it, _)| ["enum", "set"].contains(it))
            .map_or(&*source_type, |(it, _)| it)
            .to_owned();
        let is_virtual = extra.contains("virtual generated");
        facts.attributes.push(Attribute {
            name,
            source_type,
            is_required: nullable == "NO",
            collation,
            charset,
            is_virtual,
            facts: column,
        });
    }
    Ok(())
}

async fn add_indexes(conn: &mut Conn, facts: &mut Facts) -> Result<()> {
    let sql = "SELECT index_name, non_unique, column_name FROM information_schema.statistics";
    let mut indexes: BTreeMap<(String, String), Vec<String>> = BTreeMap::new();
    for [index, non_unique, column] in
        texts(conn, &format!("{sql} WHERE {} ORDER BY seq_in_index", facts.condition())).await?
    {
        indexes.entry((index, non_unique)).or_default().push(column);
    }
    // A MERGE table keeps a key unique only within each of its tables.
    let enforces_keys = !facts.engine.eq_ignore_ascii_case("MRG_MyISAM");
    for ((index, non_unique), columns) in indexes {
        facts.traits.indexed.extend(columns.first().cloned());
        if index == "PRIMARY" {
            facts.primary_key = columns.clone();
        }
        facts.unique_keys.extend((enforces_keys && non_unique == "0").then_some(columns));
    }
    Ok(())
}
