//! The bulk stage of `strategy: unload`: Redshift writes each split itself, and its files are adopted as a batch.

use std::time::Duration;

use serde::Deserialize;
use tidemark_core::batch::RawFile;
use tidemark_core::ports::Unloader;
use tidemark_core::query::Predicate;
use tidemark_core::state::Unload;
use tidemark_core::{Error, Result};
use tidemark_lake::raw;
use tokio::time::{Instant, sleep};

use super::bulk;
use super::reader::QueryReader;
use crate::run::draft::Draft;

const PREFIX: &str = "unload-";
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// After this the statement is left to a later run.
const PATIENCE: Duration = Duration::from_secs(20);

/// What `MANIFEST VERBOSE` writes.
#[derive(Deserialize)]
struct Manifest {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    url: String,
    meta: Size,
}

#[derive(Deserialize)]
struct Size {
    content_length: u64,
    record_count: u64,
}

/// Returns whether the stage is complete. A run deals with one split.
pub async fn read(reader: &mut QueryReader<'_>, draft: &mut Draft) -> Result<bool> {
    let source = reader.snapshot.source.clone();
    let unloader = source.unloader().ok_or_else(|| Error::stopped("the source cannot unload"))?;
    let unload = match reader.resume.unload.take() {
        Some(unload) => unload,
        None => match start(reader, unloader, draft).await? {
            Some(unload) => unload,
            None => return Ok(true),
        },
    };
    let give_up_at = Instant::now() + PATIENCE;
    while !unloader.has_finished(&unload.statement).await? {
        if Instant::now() >= give_up_at || reader.budget.is_half_spent() {
            reader.resume.unload = Some(unload);
            return Ok(false);
        }
        sleep(POLL_INTERVAL).await;
    }
    adopt(reader, unload, draft).await
}

/// What the URLs of a split's files and of its manifest begin with.
pub fn prefix(reader: &QueryReader, folder: &str) -> String {
    reader.context.objects.url(&format!("{folder}/{PREFIX}"))
}

/// Makes the split's files the draft's, and returns whether the stage is complete.
pub async fn adopt(reader: &mut QueryReader<'_>, unload: Unload, draft: &mut Draft) -> Result<bool> {
    let Some(files) = checked_files(reader, &unload).await? else { return Ok(false) };
    reader.run.rows_read += files.iter().map(|file| file.rows).sum::<u64>();
    draft.folder = unload.folder;
    draft.files = files;
    reader.resume.resume_at = unload.end;
    Ok(reader.resume.resume_at.is_none())
}

/// None if there are no rows. A statement that is started and never recorded writes to a folder that no batch names.
async fn start(reader: &QueryReader<'_>, unloader: &dyn Unloader, draft: &Draft) -> Result<Option<Unload>> {
    let snapshot = &reader.snapshot;
    let start = reader.resume.resume_at.as_ref();
    let Draft { id, folder, .. } = Draft::ahead(&reader.context.objects, &reader.table.id, draft.sequence);
    let prefix = prefix(reader, &folder);
    if !prefix.starts_with("s3://") {
        return Err(Error::stopped("Redshift can unload only to S3")
            .remedy("Run this table on a stack, or use `strategy: cursor`."));
    }
    let unknown = Predicate::Any(snapshot.cursor.leading().terms.into_iter().map(Predicate::IsNull).collect());
    if start.is_none() && snapshot.source.nth(&snapshot.cursor, &unknown, 0).await?.is_some() {
        let cause =
            format!("`{}` is NULL in some rows, which `unload` would never deliver", reader.table.cursor.join(", "));
        return Err(Error::stopped(cause).remedy("Use `strategy: cursor`, or leave them out with `filter`."));
    }
    if !bulk::has_rows(reader, None).await? {
        return Ok(None);
    }
    let end = snapshot.split_end(&snapshot.cursor, bulk::rows(reader), start, reader.table.batch_rows).await?;
    let rows = bulk::rows(reader).and(snapshot.cursor.between(start, end.as_ref()));
    let statement = unloader
        .start(&snapshot.all_columns(rows, None), &prefix, reader.context.services.bucket_uses_kms, &id)
        .await?;
    Ok(Some(Unload { statement, folder, end, ordered_at: None }))
}

/// None if the split must be unloaded again.
async fn checked_files(reader: &QueryReader<'_>, unload: &Unload) -> Result<Option<Vec<RawFile>>> {
    let objects = &reader.context.objects;
    let key = format!("{}/{PREFIX}manifest", unload.folder);
    let broken = |cause: &str| {
        Error::stopped(format!("the unload to {} {cause}", objects.url(&unload.folder)))
            .remedy("The next run starts another. If that fails too, check the writer's role and the bucket's policy.")
    };
    let manifest = objects.get(&key).await?;
    let mut present = objects.list(&unload.folder).await?;
    present.retain(|found| *found != key);
    let Some(manifest) = manifest else {
        // With no rows Redshift may write nothing at all. With files, a run has removed the manifest and then died.
        return match present.is_empty() {
            true if bulk::has_rows(reader, unload.end.as_ref()).await? => {
                Err(broken("wrote nothing, though there are rows"))
            }
            true => Ok(Some(Vec::new())),
            false => Ok(None),
        };
    };
    let Manifest { entries } = serde_json::from_slice(&manifest).map_err(|_| broken("has an unreadable manifest"))?;
    let mut files = Vec::new();
    for Entry { url, meta } in entries {
        let key = objects.key_of(&url)?.to_owned();
        files.push(RawFile {
            key,
            rows: meta.record_count,
            deletes: 0,
            bytes: meta.content_length,
            checksum: String::new(),
        });
    }
    // Redshift numbers the files of an ordered unload in their order.
    files.sort_by(|a, b| a.key.cmp(&b.key));
    if !files.iter().map(|file| &file.key).eq(&present) {
        return Err(broken("has other files than its manifest lists"));
    }
    let columns = reader.snapshot.identity.row_match.compared_names(&reader.snapshot.schema);
    for file in &files {
        if !raw::is_as_described(objects, file, &columns).await? {
            return Err(broken("has a file with other rows or columns than were expected"));
        }
    }
    // Queries of the raw zone would take it for Parquet.
    objects.delete(&key).await?;
    Ok(Some(files))
}
