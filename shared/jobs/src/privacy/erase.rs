//! Erases one key. It is first put on the table's list, so that no run brings it back, and then looked for in all that is
//! stored. Every step can be done again, so an erasure that was cut short is finished by repeating it.

use arrow_array::RecordBatch;
use arrow_select::filter::filter_record_batch;
use serde::Serialize;
use serde_json::json;
use tidemark_core::batch::{Batch, RawFile};
use tidemark_core::definition::{Strategy, Table};
use tidemark_core::ports::{Expect, unique_id};
use tidemark_core::run::Action;
use tidemark_core::state::{Progress, RegisteredState};
use tidemark_core::{Error, Result, layout, stored};
use tidemark_lake::digest::{Digest, Part};
use tidemark_lake::erased::Erased;
use tidemark_lake::{Match, conform, delete_all};

use super::scrub::{Traces, unquoted};
use crate::keys::typed_key;
use crate::lease::{Claim, when_free};
use crate::maintain::{batch_of, unused_digests};
use crate::process::Standing;
use crate::records::{BATCHES, CURATED, REGISTERED, RUNS, numbered, record};
use crate::running::{Running, Work};
use crate::{Budget, Context, announce, ingest, manifest, register};

const LEASE_PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);
const MOST_CONFLICTS: u32 = 5;

#[derive(Debug, Default, Serialize)]
pub struct Erasure {
    /// With the versions in its history.
    pub curated_rows: u64,
    pub raw_rows: u64,
}

struct Eraser<'a> {
    context: &'a Context,
    table: &'a Table,
    erased: Erased,
    traces: Traces<'a>,
    lease: Option<chrono::Duration>,
    erasure: Erasure,
}

/// `lease` is how long the table stays taken if this process dies.
pub async fn erase(
    context: &Context,
    table: &Table,
    values: &[String],
    lease: Option<chrono::Duration>,
) -> Result<Erasure> {
    let id = &table.id;
    let progress = Claim::read(context, &table.id).await?.state.progress;
    if table.strategy == Strategy::Unload {
        return Err(Error::invalid("Redshift writes this table's files, so a key cannot be kept out of them")
            .remedy("Leave it out with `filter`, and reload; or use `strategy: cursor`."));
    }
    let key = typed_key(table, &progress, values)?;
    let leads_the_cursor =
        progress.shape.as_ref().is_some_and(|it| it.cursor.first().is_some_and(|name| it.key.contains(name)));
    let budget = Budget::new(context, None).with_lease_until(lease.map(|lease| context.clock.now() + lease));
    let mut running = when_free(LEASE_PATIENCE, || Running::start(context, id, Action::Erase, &budget)).await?;
    let traces = Traces { values, leads_the_cursor };
    let mut eraser = Eraser { context, table, erased: Erased::default(), traces, lease, erasure: Erasure::default() };
    let work = eraser.under_lease(&mut running.claim, &key).await;
    running.finish(work.map(|work| (work, ()))).await?;
    eraser.scrub_runs().await?;
    eraser.erase_curated().await?;
    eraser.erase_quarantine().await?;
    register::register_batches(context, id).await?;
    announce::emit(context, "Key Erased", id, json!({"rows": eraser.erasure.curated_rows})).await?;
    Ok(eraser.erasure)
}

impl Eraser<'_> {
    async fn under_lease(&mut self, claim: &mut Claim<'_>, key: &RecordBatch) -> Result<Work> {
        let context = self.context;
        let id = &self.table.id;
        let mut progress = claim.state.progress.clone();
        if progress.plan.is_some() {
            return Err(Error::stopped("a pass is under way").remedy("Finish it with `tidemark run`, and erase again."));
        }
        manifest::reconcile(context, id, claim.state.sequence).await?;
        self.erased = Erased::load(&context.objects, id).await?;
        self.erased.add(key)?;
        self.erased.save(&context.objects, id).await?;

        let expiry = context.records(id).expiry().await?;
        let mut folders = std::collections::HashSet::new();
        for sequence in expiry.batch_records + 1..=claim.state.sequence {
            let has_files = sequence > expiry.batches;
            folders.extend(Some(self.erase_batch(claim, sequence, has_files).await?).filter(|_| has_files));
        }
        let mut unused = context.objects.list(&layout::raw(id)).await?;
        unused.retain(|key| batch_of(key).is_some_and(|(_, folder)| !folders.contains(folder)));
        self.erase_digest(&mut progress).await?;
        progress.bookmark.position.take_if(|position| self.traces.is_in(position));
        let superseded =
            unused_digests(context, id, &progress, context.objects.list(&layout::digests(id)).await?).await?;
        // Only while the lease is ours can no run be writing what was listed.
        claim.amend(Vec::new(), self.lease_end()).await?;
        delete_all(&context.objects, &unused).await?;
        Ok(Work { progress, batch: None, superseded })
    }

    fn lease_end(&self) -> Option<tidemark_core::Timestamp> {
        self.lease.map(|lease| self.context.clock.now() + lease)
    }

    /// A batch that has the key moves to a new folder, so that no reader sees it twice or in part. Returns its folder.
    async fn erase_batch(&mut self, claim: &mut Claim<'_>, sequence: u64, has_files: bool) -> Result<String> {
        let context = self.context;
        let id = &self.table.id;
        let records = self.context.records(&self.table.id);
        let found = records.batch(sequence).await?;
        let mut batch = found.clone();
        let mut writes = Vec::new();
        let mut is_tainted = false;
        for file in found.files.iter().filter(|_| has_files) {
            is_tainted = is_tainted || self.erased.is_in(&context.objects, &file.key, file.bytes).await?;
        }
        if is_tainted {
            batch.folder = layout::raw_batch(id, sequence, &unique_id());
            batch.files = Vec::new();
            for (number, file) in found.files.iter().enumerate() {
                let key = format!("{}/part-{number:05}.parquet", batch.folder);
                batch.files.extend(self.erased.copy_without(&context.objects, file, key).await?);
            }
            self.erasure.raw_rows += found.rows() - batch.rows();
            let registered = RegisteredState { sequence: records.registered().await?.sequence.min(sequence - 1) };
            records.overwrite(REGISTERED, &registered).await?;
            context.catalog.remove_partition(&id.catalog_name(), &sequence.to_string()).await?;
            writes.push((record(REGISTERED, &registered)?, Expect::Anything));
        }
        self.scrub_progress(&mut batch, sequence == claim.state.sequence);
        if batch != found {
            writes.push((record(numbered(BATCHES, sequence), &batch)?, Expect::Anything));
            claim.amend(writes, self.lease_end()).await?;
        }
        if manifest::read(context, id, sequence).await?.as_ref() != Some(&batch) {
            context.objects.put(&layout::manifest(id, sequence), stored::encode(&batch)?.into()).await?;
        }
        Ok(batch.folder)
    }

    /// Lost state is rebuilt from the last batch, which must therefore keep its place.
    fn scrub_progress(&self, Batch { progress, .. }: &mut Batch, is_last: bool) {
        progress.bookmark.position.take_if(|position| self.traces.is_in(position));
        if !is_last {
            self.traces.scrub_bookmark(&mut progress.bookmark);
            progress.plan.take_if(|plan| {
                let ranges = plan.spread.iter().flat_map(|spread| &spread.ranges).flat_map(|it| [&it.start, &it.end]);
                let others =
                    [&plan.resume_at, &plan.candidate.position].into_iter().chain(plan.unload.iter().map(|it| &it.end));
                ranges.chain(others).flatten().any(|position| self.traces.is_in(position))
            });
            progress.sightings.retain(|it| !self.traces.leads_the_cursor || !self.traces.is_in(&vec![it.top.clone()]));
        }
    }

    /// A part that ends at the key is joined with the next.
    async fn erase_digest(&self, progress: &mut Progress) -> Result<()> {
        let objects = &self.context.objects;
        let id = &self.table.id;
        let found = Digest::load(objects, progress.digest.as_ref()).await?;
        let mut digest = Digest::default();
        let mut joined = Vec::<&Part>::new();
        for (index, part) in found.parts.iter().enumerate() {
            joined.push(part);
            let until = part.until.clone().filter(|until| !self.traces.is_in(until));
            if until != part.until && index + 1 < found.parts.len() {
                continue;
            }
            let parts = std::mem::take(&mut joined);
            if parts.len() == 1 && until == part.until && !self.erased.is_in(objects, &part.key, part.bytes).await? {
                digest.parts.push(part.clone());
                continue;
            }
            let mut entries = Vec::<RecordBatch>::new();
            for part in parts.iter().rev() {
                for some in part.entries(objects).await? {
                    let some = conform(&some, &entries.first().unwrap_or(&some).schema(), Match::ByName)?;
                    entries.push(filter_record_batch(&some, &self.erased.others(&some)?)?);
                }
            }
            let columns =
                if parts.iter().all(|it| it.columns == part.columns) { part.columns.clone() } else { Vec::new() };
            digest.parts.extend(Part::write(objects, id, until, columns, &entries).await?);
        }
        if digest != found {
            progress.digest = digest.save(objects, id).await?;
        }
        Ok(())
    }

    async fn scrub_runs(&self) -> Result<()> {
        let records = self.context.records(&self.table.id);
        for found in records.runs(usize::MAX).await? {
            let mut run = found.clone();
            self.traces.scrub_run(&mut run);
            if run != found {
                records.overwrite(&numbered(RUNS, run.number), &run).await?;
            }
        }
        let mut curated = records.curated().await?;
        match curated.error.take_if(|error| self.traces.is_quoted_in(error)) {
            Some(_) => records.overwrite(CURATED, &curated).await,
            None => Ok(()),
        }
    }

    async fn erase_curated(&mut self) -> Result<()> {
        let context = self.context;
        let id = &self.table.id;
        for _ in 0..MOST_CONFLICTS {
            let Some(version) = Standing::read(context, id).await?.version else { return Ok(()) };
            if let Some(rows) = context.curated(id).erase(&version, &self.erased, context.clock.now()).await? {
                self.erasure.curated_rows = rows;
                return Ok(());
            }
        }
        Err(Error::busy("others keep committing to the curated table first").remedy("Erase again."))
    }

    async fn erase_quarantine(&self) -> Result<()> {
        let objects = &self.context.objects;
        for key in objects.list(&layout::quarantine(&self.table.id)).await? {
            let Some(bytes) = objects.get(&key).await? else { continue };
            if !key.ends_with(".parquet") {
                let is_tainted = |text: &str| self.traces.is_quoted_in(text);
                if let Some(report) = ingest::quarantine::without_records(&key, &bytes, is_tainted, unquoted)? {
                    objects.put(&key, report.into()).await?;
                }
            } else if self.erased.is_in(objects, &key, bytes.len() as u64).await? {
                let file = RawFile {
                    key: key.clone(),
                    bytes: bytes.len() as u64,
                    rows: 0,
                    deletes: 0,
                    checksum: String::new(),
                };
                if self.erased.copy_without(objects, &file, key.clone()).await?.is_none() {
                    objects.delete(&key).await?;
                }
            }
        }
        Ok(())
    }
}
