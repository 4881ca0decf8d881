//! Where things lie in a lake. Keys hold only `[a-z0-9_./-]`, so they read the same in every kind of S3 event.

use crate::TableId;
use crate::names::lake_name;

pub const DEFINITION: &str = "config/tidemark.yaml";

/// Every definition that was applied, by its number.
pub const EARLIER_DEFINITIONS: &str = "config/history";

/// In a lake that a stack has adopted.
pub const HANDED_OVER: &str = "config/handed-over.json";

/// In which each source has a folder, and each table one below that.
pub const MANIFESTS: &str = "manifests";
/// Where files are dropped in a stack's own bucket.
pub const INBOX: &str = "inbox/";
pub const SCRATCH: &str = "scratch";
/// The template names this key too.
pub const SPARK_SCRIPT: &str = "scratch/spark_extract.py";
pub const AHEAD: &str = "-ahead";

fn folder(zone: &str, table: &TableId) -> String {
    format!("{zone}/{}/{}", table.source(), table.table())
}

/// The latest versions of a source's inventory, by their numbers.
pub fn inventories(source: &str) -> String {
    format!("config/tables/{}", lake_name(source))
}

/// All that can hold a table's objects. The manifests come last, since a table is found by them.
pub fn folders(table: &TableId) -> [String; 7] {
    [curated, raw, hash_indexes, quarantine, backlog, scratch, manifests].map(|folder| folder(table))
}

pub fn raw(table: &TableId) -> String {
    folder("raw", table)
}

/// Unique to one attempt, so that an abandoned file never lies in a committed batch's folder.
pub fn raw_batch(table: &TableId, sequence: u64, attempt: &str) -> String {
    format!("{}/{sequence:012}-{attempt}", raw(table))
}

/// For files that are written before it is known which batch they will be: this one, or a later one.
pub fn raw_batch_ahead(table: &TableId, earliest: u64, attempt: &str) -> String {
    raw_batch(table, earliest, attempt) + AHEAD
}

/// Orders for other engines, and other things that last only as long as some work does.
pub fn scratch(table: &TableId) -> String {
    folder(SCRATCH, table)
}

/// What the steps of an unfinished merge have found in the curated table.
pub fn excerpts(table: &TableId) -> String {
    format!("{}/excerpts", scratch(table))
}

pub fn excerpts_for(table: &TableId, batch: u64) -> String {
    format!("{}/{batch:012}", excerpts(table))
}

pub fn remote_request(id: &str, part: &str) -> String {
    format!("scratch/errands/{id}.{part}.json")
}

pub fn curated(table: &TableId) -> String {
    folder("curated", table)
}

pub fn hash_indexes(table: &TableId) -> String {
    folder("digests", table)
}

pub fn quarantine(table: &TableId) -> String {
    folder("quarantine", table)
}

/// A stream's records that wait for a table which has stopped.
pub fn backlog(table: &TableId) -> String {
    folder("backlog", table)
}

/// The rows of a batch that failed a check.
pub fn rejected_rows(table: &TableId, sequence: u64) -> String {
    format!("{}/batches/{sequence:012}.parquet", quarantine(table))
}

pub fn tombstone_index(table: &TableId) -> String {
    format!("{}/deleted", hash_indexes(table))
}

pub fn erased(table: &TableId) -> String {
    format!("{}.json", folder("erased", table))
}

pub fn manifests(table: &TableId) -> String {
    folder(MANIFESTS, table)
}

pub fn manifest(table: &TableId, sequence: u64) -> String {
    format!("{}/{sequence:012}.json", manifests(table))
}

/// The table and the batch that a key is the manifest of, if it is one.
pub fn parse_manifest(key: &str) -> Option<(TableId, u64)> {
    let ["manifests", source, table, file] = key.split('/').collect::<Vec<_>>()[..] else { return None };
    let table = TableId::new(source, table);
    let sequence = file.strip_suffix(".json")?.parse().ok()?;
    (manifest(&table, sequence) == key).then_some((table, sequence))
}
