//! What Redshift's catalog says about a table. The driver's own lookups of types do not work there.

use tidemark_core::definition::{Relation, Table};
use tidemark_core::inventory::ListedTable;
use tidemark_core::names::quote;
use tidemark_core::ports::{CursorKind, Description, Traits};
use tidemark_core::query::Term;
use tidemark_core::schema::{ColumnType, SourceColumn};
use tidemark_core::{Error, Result};
use tokio_postgres::Client;

use super::dialect::literal;
use crate::columns::{choose, cursor_kind, facts_by_type, no_such_table};
use crate::postgres::{explain, text_column, text_rows};
use crate::sql::{enclose, from_clause};

const UNSEEN_WRITERS: &str =
    "the user sees only its own. Run `ALTER USER … SYSLOG ACCESS UNRESTRICTED`, or raise `lookback`";
const OTHER_DATABASES: &str =
    "a `query` may read another database or a datashare, whose writers are not listed. Raise `lookback`";
const UNORDERED_VALUES: &str = "only a time is known to rise in the order of loading. Use one, or raise `lookback`";
/// The temporary table that shows the types of a query's columns.
const SHAPE: &str = "_tm_shape";

pub struct TableInfo {
    pub from: String,
    pub description: std::sync::Arc<Description>,
}

struct Attribute {
    name: String,
    source_type: String,
    nullable: bool,
    is_identity: bool,
}

pub async fn list_tables(client: &Client) -> Result<Vec<ListedTable>> {
    let sql = "SELECT table_schema, table_name FROM svv_tables WHERE table_type = 'BASE TABLE'
        AND table_schema NOT IN ('information_schema', 'pg_catalog', 'pg_internal', 'pg_automv') ORDER BY 1, 2";
    let listed = |row: Vec<Option<String>>| match &row[..] {
        [Some(schema), Some(table)] => Some(ListedTable::new(schema, table, schema == "public")),
        _ => None,
    };
    Ok(text_rows(client, sql).await?.into_iter().filter_map(listed).collect())
}

/// Not within a transaction, since a query is described by a temporary table.
pub async fn describe(client: &Client, table: &Table) -> Result<TableInfo> {
    let (quoted_name, attributes, primary_key) = match &table.relation {
        Relation::Named(name) => named(client, name).await?,
        query => (String::new(), selected(client, "*", &from_clause(query, "")).await?, Vec::new()),
    };
    let from = from_clause(&table.relation, &quoted_name);
    let chosen = choose(table, &attributes.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(), &primary_key)?;
    let leading_type = match chosen.cursor.first() {
        Some(Term::Column(name)) => attributes.iter().find(|it| it.name == *name).map(|it| it.source_type.clone()),
        Some(Term::Expression(sql)) => {
            selected(client, &format!("{} AS value", enclose(sql)), &from).await?.pop().map(|it| it.source_type)
        }
        _ => None,
    };
    let column = |index: &usize| {
        let Attribute { name, source_type, nullable, .. } = &attributes[*index];
        let column_type = table.types.get(name).cloned().unwrap_or_else(|| lake_type(source_type));
        SourceColumn {
            name: name.clone(),
            column_type,
            source_type: source_type.clone(),
            nullable: *nullable,
            origin: None,
        }
    };
    let cursor_kind = cursor_kind(leading_type.as_deref().map(lake_type));
    let user = "SELECT superuser, syslog_access FROM svv_user_info WHERE user_name = current_user";
    // A cluster that lacks one of these views is read all the same.
    let user = text_column(client, user).await.unwrap_or_default();
    let is_superuser = user.first().is_some_and(|it| it == "t");
    let unseen_writers = match &table.relation {
        _ if !is_superuser && !user.iter().any(|it| it.trim_end().eq_ignore_ascii_case("unrestricted")) => {
            Some(UNSEEN_WRITERS)
        }
        Relation::Query(_) => Some(OTHER_DATABASES),
        _ => (cursor_kind == CursorKind::Other).then_some(UNORDERED_VALUES),
    };
    let columns: Vec<SourceColumn> = chosen.columns.iter().map(column).collect();
    let is_ordered_alike = |column: &&SourceColumn| {
        use ColumnType::*;
        !table.types.contains_key(&column.name)
            && matches!(column.column_type, Int | Long | Date | Timestamp | Timestamptz)
    };
    let description = Description {
        facts: facts_by_type(&columns),
        lake_orders: columns
            .iter()
            .filter(is_ordered_alike)
            .map(|it| (it.name.clone(), Term::Column(it.name.clone())))
            .collect(),
        columns,
        key: chosen.key,
        // Redshift enforces no key, whatever is declared.
        key_is_enforced: false,
        cursor: chosen.cursor,
        cursor_kind,
        unseen_writers,
        warnings: if is_superuser {
            Vec::new()
        } else {
            row_security_warnings(client, &quoted_name).await.unwrap_or_default()
        },
        has_several_snapshots: true,
        traits: Traits {
            unordered: attributes.iter().filter(|it| it.is_identity).map(|it| it.name.clone()).collect(),
            ..Traits::default()
        },
        ..Description::default()
    };
    Ok(TableInfo { from, description: description.into() })
}

/// Only a warning, since the catalog does not show whether the user has IGNORE RLS through some role.
async fn row_security_warnings(client: &Client, quoted_name: &str) -> Result<Vec<String>> {
    let sql = "SELECT relschema, relname FROM svv_rls_relation WHERE is_rls_on AND datname = current_database()";
    let is_ours = |row: &Vec<Option<String>>| {
        row.iter().flatten().map(|part| quote(part.trim_end())).collect::<Vec<_>>().join(".") == quoted_name
    };
    let warning = "the table has row-level security, so rows that a policy hides are missed, or taken for deleted. \
        Make sure that the user has IGNORE RLS";
    Ok(Vec::from_iter(text_rows(client, sql).await?.iter().any(is_ours).then(|| warning.to_owned())))
}

async fn named(client: &Client, name: &str) -> Result<(String, Vec<Attribute>, Vec<String>)> {
    let bare = name.replace('"', "");
    let (schema, own) = match bare.split_once('.') {
        Some((schema, own)) => (schema.to_owned(), own),
        None => (text_column(client, "SELECT current_schema()").await?.pop().unwrap_or_default(), bare.as_str()),
    };
    // Unless the cluster is set to keep case, names are in lower case even if they were quoted.
    for (schema, own) in [(schema.clone(), own.to_owned()), (schema.to_lowercase(), own.to_lowercase())] {
        let quoted_name = format!("{}.{}", quote(&schema), quote(&own));
        let schema = literal(&schema);
        let own = literal(&own);
        let sql = format!(
            "SELECT column_name, data_type, numeric_precision, numeric_scale, is_nullable, column_default
             FROM svv_columns WHERE table_schema = {schema} AND table_name = {own} ORDER BY ordinal_position"
        );
        let attributes: Vec<Attribute> =
            text_rows(client, &sql).await?.into_iter().map(attribute).collect::<Result<_>>()?;
        if !attributes.is_empty() {
            let sql = format!(
                "SELECT a.attname FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid
                 JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY (k.conkey)
                 WHERE k.contype = 'p' AND n.nspname = {schema} AND c.relname = {own} ORDER BY a.attnum"
            );
            return Ok((quoted_name, attributes, text_column(client, &sql).await?));
        }
    }
    if own.contains('.') {
        return Err(Error::stopped(format!(
            "`{name}` is in another database or a datashare, whose catalog is not read"
        ))
        .remedy(format!("Write `query: SELECT * FROM {name}`, with its `key`.")));
    }
    Err(no_such_table(name, &list_tables(client).await?))
}

fn attribute(row: Vec<Option<String>>) -> Result<Attribute> {
    let Ok([Some(name), Some(data_type), precision, scale, nullable, default]) = <[_; 6]>::try_from(row) else {
        return Err(
            Error::stopped("the server's catalog was not as Redshift gives it").remedy("Check the URL's scheme.")
        );
    };
    let source_type = match (data_type.as_str(), precision.zip(scale)) {
        ("numeric", Some((precision, scale))) => format!("numeric({precision},{scale})"),
        _ => data_type,
    };
    let is_identity = default.is_some_and(|default| default.contains("identity"));
    Ok(Attribute {
        name,
        source_type: usual_name(&source_type),
        nullable: nullable.as_deref() != Some("NO"),
        is_identity,
    })
}

async fn selected(client: &Client, outputs: &str, from: &str) -> Result<Vec<Attribute>> {
    let create = format!("BEGIN; CREATE TEMP TABLE {SHAPE} AS SELECT {outputs} FROM {from} LIMIT 0");
    client.batch_execute(&create).await.map_err(explain)?;
    let sql = format!(
        "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{SHAPE}'::regclass AND attnum > 0 ORDER BY attnum"
    );
    let rows = text_rows(client, &sql).await?;
    client.batch_execute("ROLLBACK").await.map_err(explain)?;
    let attribute = |row: Vec<Option<String>>| {
        let [name, source_type] = <[_; 2]>::try_from(row).ok()?;
        Some(Attribute { name: name?, source_type: usual_name(&source_type?), nullable: true, is_identity: false })
    };
    Ok(rows.into_iter().filter_map(attribute).collect())
}

/// The catalog spells a type in several ways. A decimal here is never NaN, unlike PostgreSQL's `numeric`.
fn usual_name(source_type: &str) -> String {
    match source_type.split('(').next().unwrap_or_default() {
        "numeric" => source_type.replace("numeric", "decimal"),
        "binary varying" | "varbinary" | "varbyte" => "varbyte".to_owned(),
        _ => source_type.to_owned(),
    }
}

pub fn lake_type(source_type: &str) -> ColumnType {
    match source_type {
        "boolean" => ColumnType::Boolean,
        "smallint" | "integer" | "int" => ColumnType::Int,
        "bigint" => ColumnType::Long,
        "real" | "float" => ColumnType::Float,
        "double precision" | "double" => ColumnType::Double,
        "date" => ColumnType::Date,
        "timestamp without time zone" | "timestamp" => ColumnType::Timestamp,
        "timestamp with time zone" => ColumnType::Timestamptz,
        "varbyte" => ColumnType::Binary,
        _ => ColumnType::parse_decimal(source_type).unwrap_or(ColumnType::String),
    }
}
