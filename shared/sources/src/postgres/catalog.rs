//! What PostgreSQL's catalogs say about a named relation.

use std::collections::BTreeMap;

use tidemark_core::Result;
use tidemark_core::bookmark::Value;
use tidemark_core::fingerprint::{ColumnFacts, TableFacts};
use tidemark_core::inventory::ListedTable;
use tidemark_core::ports::{Sequence, SerialColumn, Traits};
use tidemark_core::schema::Origin;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::errors::{explain, unexpected};
use super::query::{text_column, text_rows};
use crate::columns::no_such_table;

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
pub struct Facts {
    pub quoted_name: String,
    /// None where the facts also rest on other relations or on types.
    pub version: Option<CatalogVersion>,
    pub lockable: bool,
    pub attributes: Vec<Attribute>,
    pub primary_key: Vec<String>,
    pub unique_keys: Vec<Vec<String>>,
    pub traits: Traits,
    /// With every column.
    pub table: TableFacts,
    pub is_utf8: bool,
}

/// What tells cheaply whether a table's facts have changed since they were read.
pub struct CatalogVersion(String);

impl CatalogVersion {
    pub async fn is_current(&self, client: &Client, quoted_name: &str) -> Result<bool> {
        let sql = format!("SELECT {VERSION} FROM pg_class c WHERE c.oid = to_regclass($1)");
        let found = client.query_typed_opt(&sql, &[(&quoted_name, Type::TEXT)]).await.map_err(explain)?;
        Ok(found.is_some_and(|row| row.try_get::<_, &str>(0).is_ok_and(|version| version == self.0)))
    }
}

pub struct Attribute {
    pub name: String,
    pub type_name: String,
    pub origin: Option<Origin>,
    pub declared: (u32, i32),
    pub not_null: bool,
    pub dimensions: i32,
    pub collation: Option<String>,
    pub is_ordered_by_bytes: bool,
    pub sequence: Option<SequenceRef>,
}

/// Leaves out partitions, which are read through their parent, and what extensions own.
pub async fn list_tables(client: &Client) -> Result<Vec<ListedTable>> {
    let sql = "SELECT n.nspname, c.relname, pg_table_is_visible(c.oid),
               has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
          AND NOT EXISTS (SELECT FROM pg_depend d WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')";
    let listed = |row: Vec<Option<String>>| match &row[..] {
        [Some(schema), Some(table), Some(is_visible), Some(is_readable)] => {
            Some(ListedTable { is_forbidden: is_readable != "t", ..ListedTable::new(schema, table, is_visible == "t") })
        }
        // It is being dropped.
        _ => None,
    };
    Ok(text_rows(client, sql).await?.into_iter().filter_map(listed).collect())
}

/// Whether the child in the `pg_inherits` row `i` was a table of its own first, and so may have brought rows. Its row
/// type is then from another transaction, or its columns were written by the same command that attached it.
pub const WAS_ATTACHED: &str = "EXISTS (
    SELECT FROM pg_class child JOIN pg_type t ON t.oid = child.reltype WHERE child.oid = i.inhrelid
      AND (NOT i.xmin = t.xmin OR (NOT i.cmin = t.cmin AND EXISTS (
          SELECT FROM pg_attribute a WHERE a.attrelid = child.oid AND a.xmin = i.xmin AND a.cmin = i.cmin))))";

/// The id of the table `c`, and the transactions that last wrote the catalog's rows for it, its columns and its indexes.
/// If those rows come in another order, the facts are only read again.
const VERSION: &str = "concat(c.oid, ' ', c.xmin, ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = c.oid),
    ARRAY(SELECT xmin FROM pg_index WHERE indrelid = c.oid))";
/// Types from this id on are the user's own.
const FIRST_USER_TYPE: u32 = 16384;

/// A name is tried as it is spelt, then without its quotes, then in lower case. Any dot in it may end the schema.
const RELATIONS: &str = "
    SELECT asked.name AS asked, $version AS version, c.oid, format('%I.%I', n.nspname, c.relname) AS quoted_name, c.relkind::text AS kind,
           c.relkind IN ('r', 'p', 'v') AND has_table_privilege(c.oid, 'SELECT') AS lockable,
           c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS inherited,
           current_setting('server_encoding') = 'UTF8' AS is_utf8, tree.*,
           (SELECT md5(ev_action::text) FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '1') AS view_query,
           c.relkind = 'p' AND EXISTS (SELECT FROM pg_foreign_table f, pg_partition_ancestors(f.ftrelid) a
                                       WHERE a.relid = c.oid) AS has_foreign_partition,
           c.reltuples::bigint AS estimated_rows,
           pg_stat_get_tuples_updated(c.oid) AS updates, pg_stat_get_tuples_deleted(c.oid) AS deletes
    FROM unnest($1::text[]) AS asked (name)
    CROSS JOIN LATERAL (
        SELECT c.oid
        FROM unnest(ARRAY[asked.name, replace(asked.name, '\"', ''), lower(asked.name)]) WITH ORDINALITY AS given (name, rank),
             string_to_array(given.name, '.') AS parts, generate_subscripts(parts, 1) AS place,
             LATERAL (SELECT oid, relname, relnamespace FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
                        AND relname = array_to_string(parts[place:], '.')::name OFFSET 0) AS c
        WHERE (c.relname = given.name AND pg_table_is_visible(c.oid))
           OR (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace) || '.' || c.relname = given.name
        ORDER BY given.rank, c.relname = given.name LIMIT 1) AS found
    JOIN pg_class c ON c.oid = found.oid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    CROSS JOIN LATERAL (
        WITH RECURSIVE parts (id, was_attached) AS (
            SELECT c.oid, false
            UNION
            SELECT i.inhrelid, $was_attached FROM parts JOIN pg_inherits i ON i.inhparent = parts.id)
        SELECT string_agg(p.relfilenode::text, ' ' ORDER BY id) AS storage,
               coalesce(string_agg(id::text, ' ' ORDER BY id) FILTER (WHERE was_attached), '') AS attached,
               coalesce(array_agg(id::text ORDER BY id) FILTER (WHERE id <> c.oid), '{}') AS partitions
        FROM parts JOIN pg_class p ON p.oid = parts.id) AS tree";

/// A column's sequence is one that its default calls, or that is its identity. `attnotnull` is set by a constraint
/// that is NOT VALID too, which older rows need not meet. Collations 950 and 951 are C and POSIX, and 100 is the
/// database's. Types from 16384 on are the user's own. A trigger counts only if it runs for every row that changes.
const ATTRIBUTES: &str = "
    SELECT a.attrelid AS relation, a.attname::text AS name, format_type(a.atttypid, a.atttypmod) AS type_name,
           a.attnotnull AND NOT EXISTS (SELECT FROM pg_constraint k WHERE k.conrelid = a.attrelid AND k.contype = 'n'
                                          AND NOT k.convalidated AND a.attnum = ANY (k.conkey)) AS not_null,
           a.atttypid, a.atttypmod, a.attnum,
           a.atthasdef OR a.attnotnull OR a.atthasmissing OR (a.attrelid, a.attname) IN (
                   SELECT parent, attname FROM unnest($2::oid[], $3::oid[]) AS parts (parent, part)
                   JOIN pg_attribute ON attrelid = part AND atthasmissing)
               OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = a.atttypid) AS defaulted,
           a.attndims::int AS dimensions, a.xmin::text AS version, a.atthasmissing, coalesce(f.oid::text, '') AS default_id,
           concat_ws(' ', a.attnum, CASE a.atttypid WHEN 'varchar'::regtype THEN 'text'::regtype::oid ELSE a.atttypid END,
               a.attcollation, CASE WHEN a.attgenerated <> '' THEN pg_get_expr(f.adbin, f.adrelid) END) AS kind,
           a.attcollation IN (950, 951) OR (a.attcollation = 100 AND (SELECT datcollate IN ('C', 'POSIX')
               AND to_jsonb(d) ->> 'datlocprovider' IS DISTINCT FROM 'i'
               FROM pg_database d WHERE datname = current_database())) AS is_ordered_by_bytes,
           CASE WHEN a.atttypid < 16384 THEN '{}' ELSE ARRAY(
               WITH RECURSIVE used (id) AS (
                   SELECT a.atttypid
                   UNION
                   SELECT inner_type FROM used JOIN pg_type t ON t.oid = used.id, unnest(
                       ARRAY[t.typelem, t.typbasetype, (SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid)]
                       || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0)) AS inner_type)
               SELECT label FROM (
                   SELECT e.oid, e.enumlabel::text FROM used JOIN pg_enum e ON e.enumtypid = used.id
                   UNION ALL
                   SELECT t.oid, (SELECT string_agg(atttypid::text, ' ' ORDER BY attnum) FROM pg_attribute
                                  WHERE attrelid = t.typrelid AND attnum > 0)
                   FROM used JOIN pg_type t ON t.oid = used.id AND t.typrelid <> 0) AS labels (id, label)
               WHERE label IS NOT NULL ORDER BY id) END AS labels, (SELECT collname::text FROM pg_collation WHERE oid = a.attcollation) AS collation,
           s.sequence, s.seqincrement AS increment, s.seqcache AS cache, s.readable,
           EXISTS (SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
                   WHERE t.tgrelid = a.attrelid AND t.tgtype & 19 = 19 AND t.tgenabled IN ('O', 'A')
                     AND t.tgattr = ''::int2vector
                     AND (t.tgqual IS NULL OR strpos(pg_get_triggerdef(t.oid), 'WHEN ((old.* IS DISTINCT FROM new.*))') > 0)
                     AND (strpos(regexp_replace(lower(p.prosrc), '[\\s\":]', '', 'g'),
                                 'new.' || regexp_replace(lower(a.attname), '[\\s\":]', '', 'g') || '=') > 0
                          OR (p.proname = 'moddatetime' AND encode(t.tgargs, 'escape') = a.attname || '\\000')))
             AS set_on_update
    FROM pg_attribute a
    LEFT JOIN pg_attrdef f ON f.adrelid = a.attrelid AND f.adnum = a.attnum
    LEFT JOIN LATERAL (
        SELECT format('%I.%I', n.nspname, c.relname) AS sequence, q.seqincrement, q.seqcache,
               has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') AS readable
        FROM pg_sequence q JOIN pg_class c ON c.oid = q.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE q.seqrelid IN (
            SELECT d.refobjid FROM pg_depend d
            WHERE d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid AND pg_get_expr(f.adbin, f.adrelid) ~ '^nextval\\([^()]*\\)$'
            UNION ALL
            SELECT d.objid FROM pg_depend d WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = a.attrelid
              AND d.refobjsubid = a.attnum AND d.deptype = 'i')
        LIMIT 1) s ON true
    WHERE a.attrelid = ANY ($1) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";

/// An expression in an index shows as an empty name.
const INDEXES: &str = "
    SELECT i.indrelid AS relation, i.indisprimary AS is_primary, i.indisunique AS is_unique,
           ARRAY(SELECT coalesce(a.attname::text, '') FROM unnest(i.indkey::int2[]) WITH ORDINALITY AS k (number, place)
                 LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.number
                 WHERE k.place <= i.indnkeyatts ORDER BY k.place) AS columns
    FROM pg_index i WHERE i.indrelid = ANY ($1) AND i.indisvalid AND i.indpred IS NULL ORDER BY i.indexrelid";

fn get<'a, T: tokio_postgres::types::FromSql<'a>>(row: &'a Row, name: &str) -> Result<T> {
    row.try_get(name).map_err(|_| unexpected("catalog"))
}

async fn relations(client: &Client, names: &[&str]) -> Result<Vec<Row>> {
    let sql = RELATIONS.replace("$was_attached", WAS_ATTACHED).replace("$version", VERSION);
    client.query_typed(&sql, &[(&names, Type::TEXT_ARRAY)]).await.map_err(explain)
}

/// The id and the quoted name of a relation, if there is one.
pub async fn find_relation(client: &Client, name: &str) -> Result<Option<(u32, String)>> {
    let found = relations(client, &[name]).await?.pop();
    found.map(|relation| Ok((get(&relation, "oid")?, get(&relation, "quoted_name")?))).transpose()
}

pub async fn facts(client: &Client, name: &str) -> Result<Facts> {
    match facts_by_name(client, &[name]).await?.remove(name) {
        Some(facts) => Ok(facts),
        None => Err(no_such_table(name, &list_tables(client).await?)),
    }
}

/// Planning these queries costs more than running them, so many tables take little longer than one.
/// A name that means no relation is left out.
pub async fn facts_by_name(client: &Client, names: &[&str]) -> Result<BTreeMap<String, Facts>> {
    let relations = relations(client, names).await?;
    let mut ids = Vec::<u32>::new();
    let mut parents = Vec::<u32>::new();
    let mut parts = Vec::<u32>::new();
    for relation in &relations {
        let id = get(relation, "oid")?;
        ids.push(id);
        parts.extend(get::<Vec<&str>>(relation, "partitions")?.iter().filter_map(|part| part.parse::<u32>().ok()));
        parents.resize(parts.len(), id);
    }
    let attributes = by_relation(client, ATTRIBUTES, &[&ids, &parents, &parts]).await?;
    let indexes = by_relation(client, INDEXES, &[&ids]).await?;
    let facts = relations.iter().zip(&ids).map(|(relation, id)| {
        let [attributes, indexes] = [&attributes, &indexes].map(|rows| rows.get(id).map_or(&[][..], Vec::as_slice));
        Ok((get(relation, "asked")?, assemble(relation, attributes, indexes)?))
    });
    facts.collect()
}

async fn by_relation(client: &Client, sql: &str, ids: &[&Vec<u32>]) -> Result<BTreeMap<u32, Vec<Row>>> {
    let parameters: Vec<_> = ids.iter().map(|ids| (ids as &(dyn ToSql + Sync), Type::OID_ARRAY)).collect();
    let mut rows = BTreeMap::<u32, Vec<Row>>::new();
    for row in client.query_typed(sql, &parameters).await.map_err(explain)? {
        rows.entry(get(&row, "relation")?).or_default().push(row);
    }
    Ok(rows)
}

fn assemble(relation: &Row, attributes: &[Row], indexes: &[Row]) -> Result<Facts> {
    let oid: u32 = get(relation, "oid")?;
    let kind: &str = get(relation, "kind")?;
    let count = |name| get::<i64>(relation, name).map(|count| u64::try_from(count).ok());
    let is_table = matches!(kind, "r" | "p");
    // Constraints do not reach into foreign tables, nor across tables that inherit from this one.
    let is_foreign = kind == "f" || get(relation, "has_foreign_partition")?;
    let constrained = !is_foreign && !get::<bool>(relation, "inherited")?;
    let mut facts = Facts {
        quoted_name: get(relation, "quoted_name")?,
        lockable: get(relation, "lockable")?,
        is_utf8: get(relation, "is_utf8")?,
        table: TableFacts {
            identity: oid.to_string(),
            storage: get(relation, "storage")?,
            members: get::<Option<String>>(relation, "view_query")?.unwrap_or(get(relation, "attached")?),
            partitions: get(relation, "partitions")?,
            columns: BTreeMap::new(),
        },
        traits: Traits {
            estimated_rows: count("estimated_rows")?,
            updates_seen: count("updates")?.unwrap_or(0),
            deletes_seen: count("deletes")?.unwrap_or(0),
            supports_xmin: is_table,
            ..Traits::default()
        },
        ..Facts::default()
    };
    for row in attributes {
        let name: String = get(row, "name")?;
        let sequence: Option<String> = get(row, "sequence")?;
        if get(row, "set_on_update")? {
            facts.traits.set_on_update.push(name.clone());
        }
        facts.traits.defaulted.extend(get::<bool>(row, "defaulted")?.then(|| name.clone()));
        let mut readable = None;
        if let Some(quoted_name) = sequence {
            let increment = get(row, "increment")?;
            let cache = get(row, "cache")?;
            facts.traits.serial.push(SerialColumn { name: name.clone(), sequence: Some(quoted_name.clone()), cache });
            readable = get::<bool>(row, "readable")?.then_some(SequenceRef { quoted_name, increment });
        }
        let column = ColumnFacts {
            kind: get(row, "kind")?,
            labels: get(row, "labels")?,
            version: get(row, "version")?,
            default: get(row, "default_id")?,
            is_filled_by_catalog: get(row, "atthasmissing")?,
            ..ColumnFacts::default()
        };
        facts.table.columns.insert(name.clone(), column);
        facts.attributes.push(Attribute {
            name,
            is_ordered_by_bytes: get(row, "is_ordered_by_bytes")?,
            type_name: get(row, "type_name")?,
            origin: is_table.then_some((oid, get(row, "attnum")?)),
            declared: (get(row, "atttypid")?, get(row, "atttypmod")?),
            not_null: constrained && get(row, "not_null")?,
            dimensions: get(row, "dimensions")?,
            collation: get(row, "collation")?,
            sequence: readable,
        });
    }
    for row in indexes {
        let columns: Vec<String> = get(row, "columns")?;
        facts.traits.indexed.extend(columns.first().cloned());
        if get(row, "is_primary")? {
            facts.primary_key = columns.clone();
        }
        if constrained && get(row, "is_unique")? {
            facts.unique_keys.push(columns);
        }
    }
    let has_own_types = facts.attributes.iter().any(|attribute| attribute.declared.0 >= FIRST_USER_TYPE);
    if kind == "r" && constrained && !has_own_types {
        facts.version = Some(CatalogVersion(get(relation, "version")?));
    }
    Ok(facts)
}
