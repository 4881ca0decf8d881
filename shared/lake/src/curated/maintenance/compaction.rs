//! Chooses the files that are worth rewriting, and rewrites them.

use std::collections::{HashMap, HashSet};

use futures::TryStreamExt;
use indexmap::IndexMap;
use tidemark_core::Result;

use crate::Objects;
use crate::curated::attempt::Attempt;
use crate::curated::files::{self, File, LiveFile, SnapshotFiles};
use crate::curated::scan;
use crate::curated::write_schema::WriteSchema;
use crate::curated::writer::{DataWriter, TARGET_FILE_BYTES};

/// Files up to this size are always joined.
const TINY_BYTES: u64 = 1 << 20;
/// A file is rewritten once one row in this many is deleted.
const DELETED_SHARE: u64 = 5;

pub struct Compaction {
    pub added: Vec<File>,
    /// By path.
    pub removed: HashSet<String>,
    /// Whether more files were worth rewriting than `most_bytes` allowed.
    pub is_cut_short: bool,
}

pub async fn compact(
    objects: &Objects,
    layout: &WriteSchema,
    held_files: &SnapshotFiles,
    most_bytes: u64,
    attempt: &mut Attempt,
) -> Result<Compaction> {
    let mut added = Vec::new();
    let mut rewritten = HashSet::new();
    let mut bytes = 0;
    let mut is_cut_short = false;
    let mut partitions: IndexMap<_, Vec<&LiveFile>> = IndexMap::new();
    held_files.data.iter().for_each(|it| partitions.entry((it.spec_id, it.file.partition())).or_default().push(it));
    for files in partitions.into_values().filter(|_| layout.whole_schema().is_ok()) {
        let mut chosen = choose(files);
        let mut taken = 0;
        // A small file that is rewritten alone would be chosen again.
        while taken < chosen.len() && (bytes < most_bytes || (taken == 1 && !is_sparse(chosen[0]))) {
            bytes += chosen[taken].file.file_size_in_bytes();
            taken += 1;
        }
        is_cut_short |= taken < chosen.len();
        chosen.truncate(taken);
        if chosen.is_empty() {
            continue;
        }
        rewritten.extend(chosen.iter().map(|live| live.path().to_owned()));
        added.extend(rewrite(objects, objects, layout, chosen.into_iter().cloned().collect(), attempt).await?);
    }

    // A file that stays gets all its deletes in one. Another engine's can name several, and are left to it.
    let mut removed = held_files.with_their_deletes(rewritten);
    let mut own_deletes: HashMap<&str, Vec<&String>> = HashMap::new();
    for (path, targets) in held_files.deletes.iter().filter(|(path, _)| !removed.contains(path)) {
        if let [target] = &targets[..] {
            own_deletes.entry(target).or_default().push(path);
        }
    }
    for live in &held_files.data {
        if let Some(several) = own_deletes.remove(live.path()).filter(|paths| paths.len() > 1) {
            added.push(
                files::write_deletes(objects, attempt.new_key("data", "deletes.parquet"), live, &live.deleted).await?,
            );
            removed.extend(several.into_iter().cloned());
        }
    }
    Ok(Compaction { added, removed, is_cut_short })
}

pub async fn rewrite(
    from: &Objects,
    to: &Objects,
    layout: &WriteSchema,
    files: Vec<LiveFile>,
    attempt: &mut Attempt,
) -> Result<Vec<File>> {
    let mut writer = DataWriter::new(to, layout)?;
    let mut all = scan::rows(from, files, layout.whole_schema()?);
    while let Some(rows) = all.try_next().await? {
        writer.write(&rows, attempt).await?;
    }
    writer.finish(attempt).await
}

/// Of one partition's files. A small one takes in those that together are half its size, so that a row is rewritten
/// only each time that its file has grown by half.
fn choose(files: Vec<&LiveFile>) -> Vec<&LiveFile> {
    let size = |live: &&LiveFile| live.file.file_size_in_bytes();
    let mut sizes: Vec<u64> = files.iter().map(size).filter(|size| *size < TARGET_FILE_BYTES / 2).collect();
    sizes.sort_unstable();
    let mut smaller = 0;
    let mut largest_joined = 0;
    for size in sizes {
        if smaller > 0 && size <= TINY_BYTES.max(2 * smaller) {
            largest_joined = size;
        }
        smaller += size;
    }
    files.into_iter().filter(|live| size(live) <= largest_joined || is_sparse(live)).collect()
}

fn is_sparse(live: &LiveFile) -> bool {
    live.deleted.len() * DELETED_SHARE >= live.file.record_count()
}
