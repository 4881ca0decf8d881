//! Whether a table can be published without harm, and whether it still is as it was.

use serde::Deserialize;
use tidemark_core::bookmark::LogPosition;
use tidemark_core::definition::Table;
use tidemark_core::{Error, Result};
use tokio_postgres::Client;
use xxhash_rust::xxh3::xxh3_64;

use crate::postgres::describe::Layout;
use crate::postgres::dialect::literal;
use crate::postgres::{text_column, unexpected};

/// `$table` and `$name` are replaced by literals. A table that is not partitioned is its own only leaf.
const STANDING: &str = "
    WITH leaves AS (SELECT relid::oid AS oid FROM pg_partition_tree($table::regclass) WHERE isleaf
                    UNION SELECT oid FROM pg_class WHERE oid = $table::regclass AND relkind <> 'p'),
    parts AS (
        SELECT c.oid::bigint AS id, c.oid::regclass::text AS name, c.relfilenode::bigint AS file,
               c.oid IN (SELECT oid FROM leaves) AS is_leaf, c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AS is_logged,
               EXISTS (SELECT FROM pg_inherits i JOIN pg_type t ON t.typrelid = i.inhrelid
                       WHERE i.inhrelid = c.oid AND NOT i.xmin = t.xmin) AS was_attached,
               c.relreplident = 'f' AS logs_whole_rows,
               (SELECT json_agg(json_build_object(
                    'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])),
                    'identifies', CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident ELSE false END))
                FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique AND i.indimmediate AND i.indisvalid
                  AND i.indpred IS NULL AND i.indexprs IS NULL) AS unique_keys
        FROM pg_class c WHERE c.oid = $table::regclass OR c.oid IN (SELECT oid FROM leaves))
    SELECT json_build_object(
        'id', c.oid::bigint, 'is_partition', c.relispartition, 'is_partitioned', c.relkind = 'p',
        'parts', (SELECT json_agg(parts ORDER BY id) FROM parts),
        'generated', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''),
        'is_whole', p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate AND p.pubviaroot
                    AND to_jsonb(r) ->> 'prqual' IS NULL AND to_jsonb(r) ->> 'prattrs' IS NULL,
        'membership', r.oid::bigint, 'system', (SELECT system_identifier::text FROM pg_control_system()))
    FROM pg_class c LEFT JOIN pg_publication p ON p.pubname = $name
    LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid WHERE c.oid = $table::regclass";

#[derive(Deserialize)]
pub struct Standing {
    pub id: u32,
    is_partition: bool,
    pub is_partitioned: bool,
    /// The table and its leaves.
    parts: Vec<Part>,
    pub generated: Vec<String>,
    /// Whether the publication leaves nothing out. None if there is no publication.
    is_whole: Option<bool>,
    /// The id of the table's entry in the publication.
    membership: Option<u32>,
    system: String,
}

#[derive(Deserialize)]
struct Part {
    id: u32,
    name: String,
    /// TRUNCATE gives a table another.
    file: u32,
    is_leaf: bool,
    is_logged: bool,
    /// Whether it was a table of its own first, and so may have brought rows.
    was_attached: bool,
    logs_whole_rows: bool,
    unique_keys: Option<Vec<UniqueKey>>,
}

#[derive(Deserialize)]
struct UniqueKey {
    columns: Vec<String>,
    identifies: bool,
}

impl Standing {
    /// Fails if the table cannot be followed, or if publishing it would make the server refuse its updates.
    pub async fn read(client: &Client, layout: &Layout, publication: &str) -> Result<Self> {
        let sql = STANDING.replace("$name", &literal(publication)).replace("$table", &literal(&layout.from));
        let found = text_column(client, &sql).await?.pop().unwrap_or_default();
        let standing: Self = serde_json::from_str(&found).map_err(|_| unexpected("catalog"))?;
        standing.check(layout, publication).map(|()| standing)
    }

    fn check(&self, layout: &Layout, publication: &str) -> Result<()> {
        let (description, instead) = (&layout.description, "Use `strategy: hash`.");
        let refuse = |cause: String, remedy: &str| Err(Error::stopped(cause).remedy(remedy));
        if self.is_partition {
            return refuse(
                "the table is a partition, whose changes are logged as its parent's".into(),
                "Name the parent.",
            );
        }
        if let Some(part) = self.parts.iter().find(|part| !part.is_logged) {
            return refuse(format!("{} is a view, or a table whose changes are not logged", part.name), instead);
        }
        if description.key.is_empty() || !description.key_is_enforced {
            let remedy = format!("Run `ALTER TABLE {} ADD PRIMARY KEY (…)`, or use `strategy: hash`.", layout.from);
            return refuse("`strategy: cdc` needs a key that the table keeps unique and not null".into(), &remedy);
        }
        let cast = description
            .columns
            .iter()
            .zip(&layout.transfers)
            .find(|(it, by)| !by.is_logged_alike && description.key.contains(&it.name));
        if let Some((column, _)) = cast {
            return refuse(
                format!("the log does not spell the key's column `{}` as a query does", column.name),
                instead,
            );
        }
        for part in &self.parts {
            let keys = || part.unique_keys.iter().flatten();
            let is_within_ours = |key: &UniqueKey| key.columns.iter().all(|column| description.key.contains(column));
            let holds_ours = |key: &UniqueKey| description.key.iter().all(|column| key.columns.contains(column));
            if !keys().any(is_within_ours) {
                return refuse(
                    format!("the key of {} is deferrable, so two rows can share it for a while", part.name),
                    instead,
                );
            }
            if !part.logs_whole_rows && !keys().any(|key| key.identifies && holds_ours(key)) {
                let remedy = format!(
                    "Run `ALTER TABLE {} REPLICA IDENTITY USING INDEX …` with the key's index, or `… FULL`.",
                    part.name
                );
                return refuse(format!("the replica identity of {} does not hold the key", part.name), &remedy);
            }
        }
        if self.is_whole == Some(false) {
            let cause =
                format!("the publication {publication} leaves changes out, or does not publish through the root");
            return refuse(cause, "Drop it with `tidemark log drop`, and reload its tables.");
        }
        Ok(())
    }

    /// What must be run before the log carries the table.
    pub fn setup(&self, layout: &Layout, publication: &str) -> Vec<String> {
        let create = format!("CREATE PUBLICATION {publication} WITH (publish_via_partition_root = true)");
        let add = format!("ALTER PUBLICATION {publication} ADD TABLE ONLY {}", layout.from);
        self.is_whole.is_none().then_some(create).into_iter().chain(self.membership.is_none().then_some(add)).collect()
    }

    pub fn part_ids(&self) -> Vec<String> {
        self.parts.iter().map(|part| part.id.to_string()).collect()
    }

    pub fn position(&self, passed: String) -> LogPosition {
        let lineage = format!("{}/{}/{}", self.system, self.id, self.membership.unwrap_or(0));
        let newest = self.parts.last().map_or(0, |part| part.id);
        LogPosition {
            passed,
            partial: None,
            lineage,
            partitions: self.is_partitioned.then(|| self.leaves_up_to(newest)),
        }
    }

    fn leaves_up_to(&self, newest: u32) -> String {
        let leaves = self.parts.iter().filter(|part| part.is_leaf && part.id <= newest);
        let files: Vec<u8> = leaves.flat_map(|part| [part.id, part.file]).flat_map(u32::to_le_bytes).collect();
        format!("{newest}:{:016x}", xxh3_64(&files))
    }

    /// The position as it should be kept from now on, and a warning if partitions have come or gone.
    pub fn resume(&self, table: &Table, from: &LogPosition) -> Result<(LogPosition, Option<String>)> {
        let now = LogPosition { partial: from.partial.clone(), ..self.position(from.passed.clone()) };
        if now.lineage != from.lineage {
            let cause = match from.lineage.split('/').next() == Some(&self.system) {
                true => {
                    "the table was made anew, or was taken out of the publication, so changes are missing from the log"
                }
                false => "the bookmark is a position in another server's log",
            };
            return Err(Error::stopped(cause).remedy(table.reload_remedy()));
        }
        let is_disturbed = from.partitions.as_ref().is_some_and(|known| {
            let newest = known.split(':').next().and_then(|id| id.parse().ok()).unwrap_or(0);
            self.leaves_up_to(newest) != *known || self.parts.iter().any(|part| part.id > newest && part.was_attached)
        });
        let warning = is_disturbed.then(|| {
            format!(
                "a partition was attached, detached, dropped, truncated or rewritten, which the log does not show. \
                 `tidemark verify {} --repair` mends the table",
                table.id
            )
        });
        Ok((now, warning))
    }
}
