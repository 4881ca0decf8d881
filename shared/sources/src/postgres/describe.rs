//! What PostgreSQL's catalogs say about a table.

use std::sync::Arc;

use tidemark_core::Result;
use tidemark_core::bookmark::Value;
use tidemark_core::definition::{Relation, Table};
use tidemark_core::ports::{CursorKind, Description, Sequence, SerialColumn, Traits};
use tidemark_core::query::Term;
use tidemark_core::schema::{Origin, SourceColumn};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};

use super::errors::{explain, unexpected};
use super::query::text_column;
use super::types::{Transfer, base};
use crate::columns::{REPLICA, choose, no_such_table};
use crate::sql::{enclose, from_clause};

pub struct TableInfo {
    pub from: String,
    pub description: Arc<Description>,
    /// One for each column of the description.
    pub transfers: Vec<Transfer>,
    /// The id and the modifier of each column's declared type. A query has none.
    pub declared: Vec<Option<(u32, i32)>>,
    pub sequence: Option<SequenceRef>,
    pub lockable: bool,
}

impl TableInfo {
    pub fn lock_statement(&self, option: &str) -> String {
        if self.lockable { format!("LOCK TABLE {} IN ACCESS SHARE MODE{option};", self.from) } else { String::new() }
    }
}

#[derive(Clone)]
pub struct SequenceRef {
    quoted_name: String,
    increment: i64,
}

impl SequenceRef {
    pub async fn read(&self, client: &Client) -> Result<Sequence> {
        let name = &self.quoted_name;
        let step = self.increment.signum();
        let sql = format!("SELECT CASE WHEN is_called THEN last_value ELSE last_value - ({step}) END FROM {name}");
        let last_value = Value::Text(text_column(client, &sql).await?.pop().ok_or_else(|| unexpected("sequence"))?);
        Ok(Sequence { name: name.clone(), last_value, ascending: step > 0 })
    }
}

/// What is known of a named relation. A query has none of it.
#[derive(Default)]
struct Facts {
    quoted_name: String,
    lockable: bool,
    attributes: Vec<Attribute>,
    primary_key: Vec<String>,
    unique_keys: Vec<Vec<String>>,
    traits: Traits,
}

struct Attribute {
    name: String,
    type_name: String,
    origin: Option<Origin>,
    declared: (u32, i32),
    not_null: bool,
    dimensions: i32,
    collation: Option<String>,
    sequence: Option<SequenceRef>,
}

pub async fn describe(client: &Client, table: &Table) -> Result<TableInfo> {
    let facts = match &table.relation {
        Relation::Named(name) => facts(client, name).await?,
        Relation::Query(_) => Facts::default(),
    };
    let from = from_clause(&table.relation, &facts.quoted_name);
    let attribute = |name: &str| facts.attributes.iter().find(|attribute| attribute.name == name);

    // A prepared statement is described without being run, and shows a domain as its base type.
    let everything = client.prepare(&format!("SELECT * FROM {from}")).await.map_err(explain)?;
    let names: Vec<&str> = everything.columns().iter().map(|column| column.name()).collect();
    let chosen = choose(table, &names, &facts.primary_key)?;
    let mut columns = Vec::new();
    let mut transfers = Vec::new();
    let mut declared = Vec::new();
    for column in chosen.columns.iter().map(|index| &everything.columns()[*index]) {
        let name = column.name();
        let known = attribute(column.name());
        let dimensions = known.map_or(0, |known| known.dimensions);
        let transfer = Transfer::new(name, column.type_(), column.type_modifier(), dimensions, table.types.get(name));
        columns.push(SourceColumn {
            name: name.to_owned(),
            column_type: transfer.column_type.clone(),
            source_type: known.map_or_else(|| column.type_().name().to_owned(), |known| known.type_name.clone()),
            nullable: known.is_none_or(|known| !known.not_null),
            origin: known.and_then(|known| known.origin),
        });
        transfers.push(transfer);
        declared.push(known.map(|known| known.declared));
    }

    let (leading_type, sequence) = match chosen.cursor.first() {
        Some(Term::Column(name)) => (
            everything.columns().iter().find(|column| column.name() == name).map(|column| column.type_().clone()),
            attribute(name).and_then(|attribute| attribute.sequence.clone()),
        ),
        Some(Term::Expression(sql)) => {
            let statement = client.prepare(&format!("SELECT {} FROM {from}", enclose(sql))).await.map_err(explain)?;
            (statement.columns().first().map(|column| column.type_().clone()), None)
        }
        _ => (None, None),
    };
    let is_enforced_part = |name: &String| chosen.key.contains(name) && attribute(name).is_some_and(|a| a.not_null);
    let ordering_columns = table.cursor.iter().chain(&chosen.key);
    let description = Description {
        columns,
        key_is_enforced: facts.unique_keys.iter().any(|unique| unique.iter().all(is_enforced_part)),
        collations: ordering_columns
            .filter_map(|name| Some((name.clone(), attribute(name)?.collation.clone().unwrap_or_default())))
            .collect(),
        key: chosen.key,
        cursor: chosen.cursor,
        cursor_kind: match leading_type.as_ref().map(base) {
            Some(&Type::TIMESTAMPTZ) => CursorKind::Instant,
            Some(&Type::TIMESTAMP) => CursorKind::LocalTime,
            Some(&Type::DATE) => CursorKind::Date,
            _ => CursorKind::Other,
        },
        unseen_writers: (text_column(client, "SELECT pg_is_in_recovery()").await? != ["f"]).then_some(REPLICA),
        has_several_snapshots: false,
        masks: Default::default(),
        traits: facts.traits,
    };
    Ok(TableInfo { from, description: Arc::new(description), transfers, declared, sequence, lockable: facts.lockable })
}

/// Leaves out partitions, which are read through their parent, and what extensions own.
pub async fn list_tables(client: &Client) -> Result<Vec<String>> {
    let sql = "SELECT CASE WHEN pg_table_is_visible(c.oid) THEN c.relname::text ELSE n.nspname || '.' || c.relname END
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
          AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
          AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
          AND NOT EXISTS (SELECT FROM pg_depend d
                          WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')
        ORDER BY 1";
    text_column(client, sql).await
}

/// A name is tried as it is spelt, then without its quotes, then in lower case.
const RELATION: &str = "
    SELECT c.oid, format('%I.%I', n.nspname, c.relname) AS quoted_name, c.relkind::text AS kind,
           c.relkind IN ('r', 'p', 'v') AND has_table_privilege(c.oid, 'SELECT') AS lockable,
           c.relkind = 'r' AND c.relhassubclass AS inherited,
           c.relkind = 'p' AND EXISTS (SELECT FROM pg_foreign_table f, pg_partition_ancestors(f.ftrelid) a
                                       WHERE a.relid = c.oid) AS has_foreign_partition,
           c.reltuples::bigint AS estimated_rows,
           pg_stat_get_tuples_updated(c.oid) AS updates, pg_stat_get_tuples_deleted(c.oid) AS deletes
    FROM unnest(ARRAY[$1, replace($1, '\"', ''), lower($1)]) WITH ORDINALITY AS given (name, rank)
    JOIN pg_class c ON c.relkind IN ('r', 'p', 'v', 'm', 'f') AND right(given.name, length(c.relname)) = c.relname
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE (c.relname = given.name AND pg_table_is_visible(c.oid)) OR n.nspname || '.' || c.relname = given.name
    ORDER BY given.rank, c.relname = given.name LIMIT 1";

/// A column's sequence is one that its default calls, or that is its identity. `attnotnull` is set by a constraint
/// that is NOT VALID too, which older rows need not meet.
const ATTRIBUTES: &str = "
    SELECT a.attname::text AS name, format_type(a.atttypid, a.atttypmod) AS type_name,
           a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint k WHERE k.conrelid = a.attrelid AND k.contype = 'n'
                                          AND NOT k.convalidated AND a.attnum = ANY (k.conkey)) AS not_null,
           a.atttypid, a.atttypmod, a.attnum,
           a.atthasdef OR a.attnotnull OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = a.atttypid) AS defaulted,
           a.attndims::int AS dimensions, (SELECT collname::text FROM pg_collation WHERE oid = a.attcollation) AS collation,
           s.sequence, s.seqincrement AS increment, s.seqcache AS cache, s.readable,
           EXISTS (SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
                   WHERE t.tgrelid = a.attrelid AND t.tgtype & 19 = 19 AND t.tgenabled <> 'D'
                     AND (strpos(regexp_replace(lower(p.prosrc), '[\\s\":]', '', 'g'),
                                 'new.' || regexp_replace(lower(a.attname), '[\\s\":]', '', 'g') || '=') > 0
                          OR (p.proname = 'moddatetime' AND encode(t.tgargs, 'escape') = a.attname || '\\000')))
             AS set_on_update
    FROM pg_attribute a LEFT JOIN LATERAL (
        SELECT format('%I.%I', n.nspname, c.relname) AS sequence, q.seqincrement, q.seqcache,
               has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') AS readable
        FROM pg_sequence q JOIN pg_class c ON c.oid = q.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE q.seqrelid IN (
            SELECT d.refobjid FROM pg_attrdef f JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid
            WHERE f.adrelid = a.attrelid AND f.adnum = a.attnum
              AND pg_get_expr(f.adbin, f.adrelid) ~ '^nextval\\([^()]*\\)$'
            UNION ALL
            SELECT d.objid FROM pg_depend d WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = a.attrelid
              AND d.refobjsubid = a.attnum AND d.deptype = 'i')
        LIMIT 1) s ON true
    WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";

/// An expression in an index shows as an empty name.
const INDEXES: &str = "
    SELECT i.indisprimary AS is_primary, i.indisunique AS is_unique,
           ARRAY(SELECT coalesce(a.attname::text, '') FROM unnest(i.indkey::int2[]) WITH ORDINALITY AS k (number, place)
                 LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.number
                 WHERE k.place <= i.indnkeyatts ORDER BY k.place) AS columns
    FROM pg_index i WHERE i.indrelid = $1 AND i.indisvalid AND i.indpred IS NULL";

fn get<'a, T: tokio_postgres::types::FromSql<'a>>(row: &'a Row, name: &str) -> Result<T> {
    row.try_get(name).map_err(|_| unexpected("catalog"))
}

/// The id and the quoted name of a relation, if there is one.
pub async fn find_relation(client: &Client, name: &str) -> Result<Option<(u32, String)>> {
    let found = client.query_typed_opt(RELATION, &[(&name, Type::TEXT)]).await.map_err(explain)?;
    found.map(|relation| Ok((get(&relation, "oid")?, get(&relation, "quoted_name")?))).transpose()
}

async fn facts(client: &Client, name: &str) -> Result<Facts> {
    let Some(relation) = client.query_typed_opt(RELATION, &[(&name, Type::TEXT)]).await.map_err(explain)? else {
        return Err(no_such_table(name, &list_tables(client).await?));
    };
    let oid: u32 = get(&relation, "oid")?;
    let kind: &str = get(&relation, "kind")?;
    let count = |name| get::<i64>(&relation, name).map(|count| u64::try_from(count).ok());
    let is_table = matches!(kind, "r" | "p");
    // Constraints do not reach into foreign tables, nor across tables that inherit from this one.
    let is_foreign = kind == "f" || get(&relation, "has_foreign_partition")?;
    let constrained = !is_foreign && !get::<bool>(&relation, "inherited")?;
    let mut facts = Facts {
        quoted_name: get(&relation, "quoted_name")?,
        lockable: get(&relation, "lockable")?,
        traits: Traits {
            estimated_rows: count("estimated_rows")?,
            updates_seen: count("updates")?.unwrap_or(0),
            deletes_seen: count("deletes")?.unwrap_or(0),
            supports_xmin: is_table,
            ..Traits::default()
        },
        ..Facts::default()
    };
    for row in client.query_typed(ATTRIBUTES, &[(&oid, Type::OID)]).await.map_err(explain)? {
        let name: String = get(&row, "name")?;
        let sequence: Option<String> = get(&row, "sequence")?;
        if get(&row, "set_on_update")? {
            facts.traits.set_on_update.push(name.clone());
        }
        facts.traits.defaulted.extend(get::<bool>(&row, "defaulted")?.then(|| name.clone()));
        let mut readable = None;
        if let Some(quoted_name) = sequence {
            let increment = get(&row, "increment")?;
            let cache = get(&row, "cache")?;
            facts.traits.serial.push(SerialColumn { name: name.clone(), sequence: Some(quoted_name.clone()), cache });
            readable = get::<bool>(&row, "readable")?.then_some(SequenceRef { quoted_name, increment });
        }
        facts.attributes.push(Attribute {
            name,
            type_name: get(&row, "type_name")?,
            origin: is_table.then_some((oid, get(&row, "attnum")?)),
            declared: (get(&row, "atttypid")?, get(&row, "atttypmod")?),
            not_null: constrained && get(&row, "not_null")?,
            dimensions: get(&row, "dimensions")?,
            collation: get(&row, "collation")?,
            sequence: readable,
        });
    }
    for row in client.query_typed(INDEXES, &[(&oid, Type::OID)]).await.map_err(explain)? {
        let columns: Vec<String> = get(&row, "columns")?;
        facts.traits.indexed.extend(columns.first().cloned());
        if get(&row, "is_primary")? {
            facts.primary_key = columns.clone();
        }
        if constrained && get(&row, "is_unique")? {
            facts.unique_keys.push(columns);
        }
    }
    Ok(facts)
}
