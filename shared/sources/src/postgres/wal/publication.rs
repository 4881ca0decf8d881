//! Keeps our publication from making the server refuse the application's updates and deletes.

use serde::Deserialize;
use tidemark_core::Result;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use crate::postgres::dialect::literal;
use crate::postgres::errors::{explain, unexpected};
use crate::postgres::query::text_column;

/// The [`Hazard`] of the `pg_class` row `c`, or NULL. It follows the server's `CheckCmdReplicaIdentity`.
pub const HAZARD: &str = "(
    SELECT CASE WHEN c.relkind <> 'r' OR c.relpersistence <> 'p' THEN NULL
                WHEN c.relreplident <> 'f' AND identity.columns IS NULL THEN 'no_identity'
                WHEN current_setting('server_version_num')::int >= 180000 THEN (
                    SELECT CASE WHEN bool_or(attgenerated = 'v') THEN 'virtual_column'
                                WHEN bool_or(attgenerated = 's') THEN 'stored_column' END
                    FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped
                      AND (c.relreplident = 'f' OR attnum = ANY (identity.columns))) END
    FROM (SELECT (SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index i
                  WHERE i.indrelid = c.oid AND i.indimmediate AND i.indisvalid
                    AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
                  LIMIT 1) AS columns) AS identity)";

/// `$name` is replaced by a literal. It locks no table, as `pg_partition_tree` would.
const PUBLICATION: &str = "
    WITH RECURSIVE tree (root, oid) AS (
        SELECT r.prrelid, r.prrelid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
        WHERE p.pubname = $name AND (p.pubupdate OR p.pubdelete)
        UNION ALL
        SELECT tree.root, c.oid FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid
        JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition),
    leaves AS (SELECT tree.root::regclass::text AS table, c.oid::regclass::text AS leaf, $hazard AS hazard
               FROM tree JOIN pg_class c ON c.oid = tree.oid)
    SELECT json_build_object(
        'is_ours_to_alter', pg_has_role(p.pubowner, 'USAGE'),
        'omits_generated', coalesce(to_jsonb(p) ->> 'pubgencols' = 'n', false),
        'at_risk', ARRAY(SELECT to_json(leaves) FROM leaves WHERE hazard IS NOT NULL))
    FROM pg_publication p WHERE p.pubname = $name";

/// Why the server would refuse a published table's updates and deletes.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hazard {
    NoIdentity,
    /// In the replica identity. No publication can carry it.
    VirtualColumn,
    /// In the replica identity. It is harmless in a publication that carries generated columns.
    StoredColumn,
}

impl Hazard {
    pub fn cause(self, leaf: &str) -> String {
        match self {
            Self::NoIdentity => format!("{leaf} has no replica identity"),
            Self::VirtualColumn => format!("the replica identity of {leaf} has a virtual generated column"),
            Self::StoredColumn => {
                format!("the replica identity of {leaf} has a generated column that is not published")
            }
        }
    }

    pub fn remedy(self, leaf: &str, publication: &str) -> String {
        match self {
            Self::NoIdentity | Self::VirtualColumn => format!(
                "With a primary key in place, run `ALTER TABLE {leaf} REPLICA IDENTITY DEFAULT`, or use `strategy: hash`."
            ),
            Self::StoredColumn => format!("Have the publication's owner run `{}`.", publish_generated(publication)),
        }
    }
}

#[derive(Deserialize)]
struct Publication {
    is_ours_to_alter: bool,
    /// False before PostgreSQL 18, which has no such option and needs none.
    omits_generated: bool,
    at_risk: Vec<AtRisk>,
}

#[derive(Deserialize)]
struct AtRisk {
    /// As it is published. `leaf` is the same table, or a partition of it.
    table: String,
    leaf: String,
    hazard: Hazard,
}

pub fn create(name: &str, can_publish_generated: bool) -> String {
    let generated = if can_publish_generated { ", publish_generated_columns = stored" } else { "" };
    format!("CREATE PUBLICATION {name} WITH (publish_via_partition_root = true{generated})")
}

pub fn publish_generated(name: &str) -> String {
    format!("ALTER PUBLICATION {name} SET (publish_generated_columns = stored)")
}

pub fn drop_table(name: &str, table: &str) -> String {
    format!("ALTER PUBLICATION {name} DROP TABLE ONLY {table}")
}

/// Whether our role owns the table, and owns the publication or may create it.
pub async fn may_add(client: &Client, name: &str, table: &str) -> Result<bool> {
    let sql = format!(
        "SELECT 1 FROM pg_class WHERE oid = {}::regclass AND pg_has_role(relowner, 'USAGE')
         AND coalesce((SELECT pg_has_role(pubowner, 'USAGE') FROM pg_publication WHERE pubname = {}),
                      has_database_privilege(current_database(), 'CREATE'))",
        literal(table),
        literal(name)
    );
    Ok(!text_column(client, &sql).await?.is_empty())
}

/// Succeeds if the publication or the table is gone, or the one is not in the other.
pub async fn take_out(client: &Client, name: &str, table: &str) -> Result<()> {
    let statement = drop_table(name, table);
    let Err(error) = client.batch_execute(&statement).await else { return Ok(()) };
    match error.code() {
        Some(&SqlState::UNDEFINED_OBJECT | &SqlState::UNDEFINED_TABLE) => Ok(()),
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            Err(explain(error).remedy(format!("Have the publication's owner run: {statement}")))
        }
        _ => Err(explain(error)),
    }
}

/// Mends the publication, and takes out each table that it would still harm. Returns what it did, or could not do.
///
/// It goes by the publication and not by the definition, so it reaches tables that are paused or no longer loaded.
pub async fn make_harmless(client: &Client, name: &str) -> Result<Vec<String>> {
    let sql = PUBLICATION.replace("$hazard", HAZARD).replace("$name", &literal(name));
    let Some(found) = text_column(client, &sql).await?.pop() else { return Ok(Vec::new()) };
    let publication: Publication = serde_json::from_str(&found).map_err(|_| unexpected("catalog"))?;
    let (mendable, mut unmendable): (Vec<_>, Vec<_>) =
        publication.at_risk.into_iter().partition(|it| it.hazard == Hazard::StoredColumn);

    let mut warnings = Vec::new();
    // Where we may, this is done before any table needs it.
    if publication.omits_generated && (publication.is_ours_to_alter || !mendable.is_empty()) {
        let statement = publish_generated(name);
        let outcome = client.batch_execute(&statement).await.map_err(explain);
        warnings.push(match outcome {
            Ok(()) => format!(
                "the publication {name} now carries generated columns, without which the server can refuse updates"
            ),
            Err(error) => format!(
                "the publication {name} leaves out generated columns, so the server can refuse updates: {}",
                error.remedy(format!("Have its owner run: {statement}"))
            ),
        });
    }
    unmendable.sort_by(|a, b| a.table.cmp(&b.table));
    unmendable.dedup_by(|a, b| a.table == b.table);
    for AtRisk { table, leaf, hazard } in unmendable {
        let harm = format!("{}, so the server refuses its updates and deletes", hazard.cause(&leaf));
        warnings.push(match take_out(client, name, &table).await {
            Ok(()) => format!("{table} was taken out of the publication {name}: {harm} while it is published"),
            Err(error) => format!("{harm}, and {table} could not be taken out of the publication {name}: {error}"),
        });
    }
    Ok(warnings)
}
