//! Whether a table can be published without harm, and whether it still is as it was.

use serde::Deserialize;
use tidemark_core::bookmark::LogPosition;
use tidemark_core::{Error, Result};
use tokio_postgres::Client;
use xxhash_rust::xxh3::xxh3_64;

use super::publication::{self, HAZARD, Hazard};
use crate::postgres::catalog::WAS_ATTACHED;
use crate::postgres::describe::TableInfo;
use crate::postgres::dialect::literal;
use crate::postgres::errors::unexpected;
use crate::postgres::query::text_rows;

/// One row for each of `$tables`. A table that is not partitioned is its own only leaf.
const STATUS: &str = "SELECT (
    WITH leaves AS (SELECT relid::oid AS oid FROM pg_partition_tree(asked.oid) WHERE isleaf
                    UNION SELECT oid FROM pg_class WHERE oid = asked.oid AND relkind <> 'p'),
    parts AS (
        SELECT c.oid::bigint AS id, c.oid::regclass::text AS name, c.relfilenode::bigint AS file,
               c.oid IN (SELECT oid FROM leaves) AS is_leaf, c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AS is_logged,
               EXISTS (SELECT FROM pg_inherits i WHERE i.inhrelid = c.oid AND $was_attached) AS was_attached,
               c.relreplident = 'f' AS logs_whole_rows, $hazard AS hazard,
               (SELECT json_agg(json_build_object(
                    'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])),
                    'identifies', CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident ELSE false END))
                FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique AND i.indimmediate AND i.indisvalid
                  AND i.indpred IS NULL AND i.indexprs IS NULL) AS unique_keys
        FROM pg_class c WHERE c.oid = ANY (ARRAY(SELECT oid FROM leaves) || asked.oid::oid))
    SELECT json_build_object(
        'id', c.oid::bigint, 'is_partition', c.relispartition, 'is_partitioned', c.relkind = 'p',
        'parts', (SELECT json_agg(parts ORDER BY id) FROM parts),
        'has_primary_key', EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate),
        'can_publish_generated', server.can_publish_generated,
        'omits_generated', coalesce(to_jsonb(p) ->> 'pubgencols' = 'n', false),
        'unlogged_columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''
                                    AND NOT (attgenerated = 's' AND server.can_publish_generated)),
        'is_whole', p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate AND p.pubviaroot
                    AND to_jsonb(r) ->> 'prqual' IS NULL AND to_jsonb(r) ->> 'prattrs' IS NULL,
        'membership', r.oid::bigint, 'publication_version', p.xmin::text,
        'has_children', c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
        'timeline', ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int, 'system', (SELECT system_identifier::text FROM pg_control_system()))
    FROM (SELECT current_setting('server_version_num')::int >= 180000 AS can_publish_generated) AS server
    CROSS JOIN pg_class c LEFT JOIN pg_publication p ON p.pubname = $name
    LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid WHERE c.oid = asked.oid)
    FROM unnest(ARRAY[$tables]::regclass[]) WITH ORDINALITY AS asked (oid, place) ORDER BY place";

#[derive(Deserialize)]
pub struct ReplicationStatus {
    pub id: u32,
    is_partition: bool,
    is_partitioned: bool,
    /// The table and its leaves.
    parts: Vec<Part>,
    has_primary_key: bool,
    /// Whether the server can publish stored generated columns, and whether the publication leaves them out even so.
    can_publish_generated: bool,
    omits_generated: bool,
    /// The generated columns that this server cannot publish.
    pub unlogged_columns: Vec<String>,
    /// Whether the publication leaves nothing out. None if there is no publication.
    is_whole: Option<bool>,
    /// The id of the table's entry in the publication.
    membership: Option<u32>,
    /// It changes with the publication's options.
    publication_version: Option<String>,
    has_children: bool,
    system: String,
    pub timeline: u32,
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
    hazard: Option<Hazard>,
    unique_keys: Option<Vec<UniqueKey>>,
}

#[derive(Deserialize)]
struct UniqueKey {
    columns: Vec<String>,
    identifies: bool,
}

impl ReplicationStatus {
    pub async fn read(client: &Client, info: &TableInfo, publication: &str) -> Result<Self> {
        Self::read_all(client, &[info], publication).await?.pop().ok_or_else(|| unexpected("catalog"))
    }

    /// In the order of `tables`.
    pub async fn read_all(client: &Client, tables: &[&TableInfo], publication: &str) -> Result<Vec<Self>> {
        let names: Vec<String> = tables.iter().map(|info| literal(&info.from)).collect();
        let sql = STATUS
            .replace("$hazard", HAZARD)
            .replace("$was_attached", WAS_ATTACHED)
            .replace("$name", &literal(publication))
            .replace("$tables", &names.join(", "));
        let parse = |row: Vec<Option<String>>| serde_json::from_str(row.first()?.as_deref()?).ok();
        text_rows(client, &sql).await?.into_iter().map(|row| parse(row).ok_or_else(|| unexpected("catalog"))).collect()
    }

    /// The leaves whose updates and deletes the server refuses, or would, in the publication as it is.
    fn hazards(&self) -> impl Iterator<Item = (&str, Hazard)> {
        let hazards = self.parts.iter().filter_map(|part| Some((part.name.as_str(), part.hazard?)));
        hazards.filter(|(_, hazard)| *hazard != Hazard::StoredColumn || self.omits_generated)
    }

    /// A hazard that no option of the publication removes.
    fn lasting_hazard(&self) -> Option<(&str, Hazard)> {
        self.hazards().find(|(_, hazard)| *hazard != Hazard::StoredColumn)
    }

    /// Fails if the table was published at `from`, and has been taken out for the application's sake.
    pub fn check_not_taken_out(&self, from: &LogPosition, publication: &str) -> Result<()> {
        let was_published = from.lineage.starts_with(&format!("{}/{}/", self.system, self.id));
        match self.lasting_hazard() {
            Some((leaf, hazard)) if was_published && self.membership.is_none() => Err(Error::stopped(format!(
                "{}, so the table was taken out of the publication {publication}, in which the server would refuse its \
                 updates and deletes",
                hazard.cause(leaf)
            ))
            .remedy(hazard.remedy(leaf, publication))),
            _ => Ok(()),
        }
    }

    /// A new partition inherits a primary key, but no other replica identity.
    pub fn partition_risk(&self) -> Option<&'static str> {
        (self.is_partitioned && !self.has_primary_key).then_some(
            "the table has no primary key, so a new partition has no replica identity, and once that is published the \
             server refuses its updates and deletes",
        )
    }

    /// Fails if the table cannot be followed, or if publishing it would make the server refuse its updates.
    pub fn check(&self, info: &TableInfo, publication: &str) -> Result<()> {
        let description = &info.description;
        let instead = "Use `strategy: hash`.";
        let refuse = |cause: String, remedy: &str| Err(Error::stopped(cause).remedy(remedy));
        let add_key = format!("Run `ALTER TABLE {} ADD PRIMARY KEY (…)`, or use `strategy: hash`.", info.from);
        if self.membership.is_some()
            && let Some((leaf, hazard)) = self.hazards().next()
        {
            let cause = format!(
                "{}, so the server refuses its updates and deletes while it is in the publication {publication}",
                hazard.cause(leaf)
            );
            let take_out = publication::drop_table(publication, &info.from);
            let remedy = format!("{} To take the table out instead: {take_out}", hazard.remedy(leaf, publication));
            return refuse(cause, &remedy);
        }
        if self.is_partition {
            return refuse(
                "the table is a partition, whose changes are logged as its parent's".into(),
                "Name the parent.",
            );
        }
        if self.has_children {
            return refuse(
                "other tables inherit from this one, and their changes are logged as their own".into(),
                instead,
            );
        }
        if let Some(part) = self.parts.iter().find(|part| !part.is_logged) {
            return refuse(format!("{} is a view, or a table whose changes are not logged", part.name), instead);
        }
        if description.key.is_empty() || !description.key_is_enforced {
            return refuse("`strategy: cdc` needs a key that the table keeps unique and not null".into(), &add_key);
        }
        if let Some(column) = description.key.iter().find(|column| self.unlogged_columns.contains(column)) {
            return refuse(format!("the key's column `{column}` is generated, and the log leaves it out"), instead);
        }
        let cast = description
            .columns
            .iter()
            .zip(&info.transfers)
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
        if let Some((leaf, hazard)) = self.lasting_hazard() {
            let cause =
                format!("{}, so the server would refuse its updates and deletes once published", hazard.cause(leaf));
            return refuse(cause, &hazard.remedy(leaf, publication));
        }
        if let Some(risk) = self.partition_risk().filter(|_| self.membership.is_none()) {
            return refuse(risk.to_owned(), &add_key);
        }
        if self.is_whole == Some(false) {
            let cause =
                format!("the publication {publication} leaves changes out, or does not publish through the root");
            return refuse(
                cause,
                "Undo that, or drop it with `tidemark log drop`. The next run then reconciles its tables.",
            );
        }
        Ok(())
    }

    /// What must be run before the log carries the table.
    pub fn setup(&self, info: &TableInfo, publication: &str) -> Vec<String> {
        let mut statements = Vec::new();
        if self.is_whole.is_none() {
            statements.push(publication::create(publication, self.can_publish_generated));
        }
        if self.hazards().any(|(_, hazard)| hazard == Hazard::StoredColumn) {
            statements.push(publication::publish_generated(publication));
        }
        if self.membership.is_none() {
            statements.push(format!("ALTER PUBLICATION {publication} ADD TABLE ONLY {}", info.from));
        }
        statements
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
            settings: self.publication_version.clone(),
            timeline: Some(self.timeline),
            members: Default::default(),
        }
    }

    fn leaves_up_to(&self, newest: u32) -> String {
        let leaves = self.parts.iter().filter(|part| part.is_leaf && part.id <= newest);
        let files: Vec<u8> = leaves.flat_map(|part| [part.id, part.file]).flat_map(u32::to_le_bytes).collect();
        format!("{newest}:{:016x}", xxh3_64(&files))
    }

    pub fn is_of_server(&self, position: &LogPosition) -> bool {
        position.lineage.split('/').next() == Some(&self.system)
    }

    /// Why rows may have changed since `from` without a change in the log.
    pub fn doubts(&self, from: &LogPosition) -> Vec<String> {
        let is_disturbed = from.partitions.as_ref().is_some_and(|known| {
            let newest = known.split(':').next().and_then(|id| id.parse().ok()).unwrap_or(0);
            self.leaves_up_to(newest) != *known || self.parts.iter().any(|part| part.id > newest && part.was_attached)
        });
        let is_altered = from.settings.is_some() && from.settings != self.publication_version;
        let causes = [
            (is_disturbed, "a partition was attached, detached, dropped, truncated or rewritten"),
            (is_altered, "the publication was altered"),
        ];
        causes.into_iter().filter(|(holds, _)| *holds).map(|(_, cause)| cause.to_owned()).collect()
    }
}
