//! A table's `checks`, on a batch that is about to be published. They see its rows after `transform`.

mod rules;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use tidemark_core::batch::Batch;
use tidemark_core::definition::{Check, OnFailure, Rule};
use tidemark_core::receipt::{Finding, Receipt};
use tidemark_core::schema::Column;
use tidemark_core::{Error, Result, TableId, layout};

use self::rules::condition;
use super::changes::Changes;
use super::checkpoint::Checkpoint;
use super::locate::{Held, Located, is_merged_by_key, locate};
use super::request::ApplyRequest;
use super::scan::visit_file;
use super::transformer::{Formula, place_of};
use super::{Curated, history};
use crate::hash::{Hash, Round, hash_columns, hash_text};
use crate::parquet_file::ParquetWriter;
use crate::schema;

/// In the quarantine, the check that a row failed.
const CHECK: &str = "_tm_check";
const BATCHES_REMEMBERED: usize = 20;
const FEWEST_BATCHES_TO_JUDGE_BY: usize = 5;

pub struct Validator<'a> {
    curated: &'a Curated,
    request: &'a ApplyRequest<'a>,
    /// For each check, the rows that failed it.
    failed: Vec<RoaringTreemap>,
    /// The number of rows, for each check of it that failed.
    miscounts: HashMap<usize, u64>,
}

impl<'a> Validator<'a> {
    pub fn new(curated: &'a Curated, request: &'a ApplyRequest<'a>) -> Self {
        Self {
            curated,
            request,
            failed: vec![RoaringTreemap::new(); request.curation.checks.len()],
            miscounts: HashMap::new(),
        }
    }

    fn checks(&self) -> impl Iterator<Item = (usize, &'a Check)> + use<'a> {
        self.request.curation.checks.iter().enumerate()
    }

    /// For each check that a row decides by itself.
    pub fn conditions(&self, columns: &[Column]) -> Result<Vec<(usize, Formula)>> {
        let mut conditions = Vec::new();
        for (index, check) in self.checks() {
            if let Some(sql) = condition(&check.rule, columns)? {
                conditions.push((
                    index,
                    Formula::condition(self.request.engine, format!("the check `{}`", check.name), &sql, columns)?,
                ));
            }
        }
        Ok(conditions)
    }

    /// Blocks the batch, or locates it without the rows that go to the quarantine. Only rows that a reader would see
    /// are judged, and not those that a later version of their key supersedes.
    pub async fn locate_valid_rows(&mut self, changes: &mut Changes<'_>, held: &Held<'_>) -> Result<Located> {
        let mut located = locate(changes, held).await?;
        let hides_versions = is_merged_by_key(changes.batch) && !self.request.curation.recipe.keeps.has_every_change();
        let mut unjudged = if hides_versions { located.skipped.clone() } else { RoaringTreemap::new() };
        self.failed = self.failures(changes, &unjudged).await?;
        let mut earlier_failures = Vec::new();
        loop {
            let mut has_rejected_more = self.enforce(changes)?;
            if !has_rejected_more {
                self.check_uniqueness(changes, held, &located).await?;
                has_rejected_more = self.enforce(changes)?;
            }
            if !has_rejected_more {
                return Ok(located);
            }
            if !unjudged.is_empty() {
                // An earlier version may now take a rejected row's place.
                let mut judged = RoaringTreemap::new();
                judged.insert_range(0..changes.batch.rows());
                judged -= std::mem::take(&mut unjudged);
                earlier_failures = self.failures(changes, &judged).await?;
                for (index, _) in self.checks().filter(|(_, check)| check.action == OnFailure::Quarantine) {
                    changes.ignored |= &earlier_failures[index];
                }
            }
            located = locate(changes, held).await?;
            for (failed, earlier) in self.failed.iter_mut().zip(&earlier_failures) {
                *failed |= earlier - &located.skipped;
            }
        }
    }

    /// For each check but those of uniqueness and of the count: the rows that fail it, of those that are not `skipped`.
    async fn failures(&self, changes: &Changes<'_>, skipped: &RoaringTreemap) -> Result<Vec<RoaringTreemap>> {
        let mut failed = vec![RoaringTreemap::new(); self.request.curation.checks.len()];
        let columns = &changes.transformer.outputs;
        let conditions = self.conditions(columns)?;
        for (index, check) in self.checks() {
            if let Rule::References { column, table, theirs } = &check.rule {
                let ours = &columns[place_of(columns, column, "checks")?].name;
                let unmatched = self.unmatched(changes, ours, table, theirs).await;
                failed[index] = unmatched.map_err(|error| error.at(format!("the check `{}`", check.name)))? - skipped;
            }
        }
        if conditions.is_empty() {
            return Ok(failed);
        }
        let mut all = changes.transformed(skipped);
        while let Some((rows, positions)) = all.try_next().await? {
            for (index, condition) in &conditions {
                let holds = condition.evaluate(rows.columns(), &rows, &changes.batch.key)?;
                let failing = holds.as_boolean().iter().zip(&positions).filter(|(holds, _)| *holds == Some(false));
                failed[*index].extend(failing.map(|(_, position)| *position));
            }
        }
        Ok(failed)
    }

    /// A replacement counts as one batch. First loads and redeliveries say nothing of what is usual.
    pub fn count_rows(&mut self, checkpoint: &mut Checkpoint) {
        let batch = self.request.batch;
        let goes_on = batch.replacement().is_some_and(|replacement| !replacement.first);
        let rows = batch.rows() + if goes_on { checkpoint.replacement_rows } else { 0 };
        checkpoint.replacement_rows = rows;
        let is_full = batch.sync_state.identity().is_some_and(|identity| identity.strategy.traits().replaces_on_change);
        if batch.replacement().map_or(rows == 0, |replacement| !replacement.last) {
            return;
        }
        let is_ordinary = is_full || (batch.replacement().is_none() && !batch.is_redelivery);
        let mut recent = checkpoint.recent_rows.clone();
        recent.sort_unstable();
        let usual = recent.get(recent.len() / 2).filter(|_| is_ordinary && recent.len() >= FEWEST_BATCHES_TO_JUDGE_BY);
        for (index, check) in self.checks() {
            let fails = match check.rule {
                Rule::Rows { min, max } => rows < min || (is_ordinary && rows > max),
                Rule::UsualRows(factor) => {
                    usual.is_some_and(|usual| rows.max(*usual) > rows.min(*usual).saturating_mul(factor))
                }
                _ => false,
            };
            self.miscounts.extend(fails.then_some((index, rows)));
        }
        checkpoint.recent_rows.extend(is_ordinary.then_some(rows));
        checkpoint.recent_rows.drain(..checkpoint.recent_rows.len().saturating_sub(BATCHES_REMEMBERED));
    }

    /// The rows whose value is not in the other table, as it is now.
    async fn unmatched(
        &self,
        changes: &Changes<'_>,
        ours: &str,
        table: &TableId,
        theirs: &str,
    ) -> Result<RoaringTreemap> {
        let other = Curated { table: table.clone(), ..self.curated.clone() };
        let mut unmatched = RoaringTreemap::new();
        let version = other.load().await?;
        let ours = [ours.to_owned()];
        let theirs = [theirs.to_owned()];
        let is_own = *table == self.curated.table;
        if !is_own && version.as_ref().is_none_or(|version| version.table.metadata.current_snapshot().is_none()) {
            return Err(Error::stopped(format!("{table} has not been loaded yet")).remedy("Run it first."));
        }
        for round in Round::all(changes.batch.rows(), Round::ROWS) {
            let mut sought = HashMap::<Hash, Vec<u64>>::new();
            let mut arriving = HashSet::new();
            let mut all = changes.transformed(&RoaringTreemap::new());
            while let Some((rows, positions)) = all.try_next().await? {
                for (hash, position) in hashes_of_present(&rows, &ours, hash_text)?.into_iter().zip(positions) {
                    if let Some(hash) = hash.filter(|hash| round.has(*hash)) {
                        sought.entry(hash).or_default().push(position);
                    }
                }
                if is_own {
                    let outputs = &changes.transformer.outputs;
                    let name = [outputs[place_of(outputs, &theirs[0], "references")?].name.clone()];
                    arriving.extend(hash_text(&rows, &name)?.into_iter().filter(|hash| round.has(*hash)));
                }
            }
            sought.retain(|hash, _| !arriving.contains(hash));
            if let Some(version) = version.as_ref().filter(|_| !sought.is_empty()) {
                let mut all =
                    other.read_open(version, &version.table.metadata.current_schema().clone(), &theirs, None).await?;
                while let Some(rows) = all.try_next().await? {
                    if rows.column_by_name(&theirs[0]).is_none() {
                        return Err(Error::stopped(format!("{table} has no column `{}`", theirs[0]))
                            .remedy("Name one that it has."));
                    }
                    hash_text(&rows, &theirs)?.iter().for_each(|hash| _ = sought.remove(hash));
                }
            }
            unmatched.extend(sought.into_values().flatten());
        }
        Ok(unmatched)
    }

    /// Whether a check compares the batch with rows of the table that it does not replace.
    pub fn reads_all_rows(&self, columns: &[Column]) -> Result<bool> {
        for (_, check) in self.checks() {
            if let Rule::Unique(labels) = &check.rule
                && !has_the_merged_key(&unique_names(labels, columns)?, self.request.batch)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Of rows that share a value, the table's or else the first one passes.
    async fn check_uniqueness(&mut self, changes: &Changes<'_>, held: &Held<'_>, located: &Located) -> Result<()> {
        for (index, check) in self.checks() {
            let Rule::Unique(labels) = &check.rule else { continue };
            let batch = changes.batch;
            let columns = &changes.transformer.outputs;
            let keeps = self.request.curation.recipe.keeps;
            let names = unique_names(labels, columns)?;
            // A merge hides a key that comes twice. In a log, those are its versions.
            let is_key = has_the_merged_key(&names, batch);
            let is_log = batch.sync_state.identity().is_some_and(|it| it.strategy.reads_log()) || batch.deletes() > 0;
            let skipped = if is_key && !is_log { &RoaringTreemap::new() } else { &located.skipped };
            let wanted: Vec<String> = names.iter().cloned().chain(history::end_column(keeps)).collect();
            let wanted = schema::arrow(&held.layout.inner, Some(&wanted));
            let failed = &mut self.failed[index];
            for round in Round::all(batch.rows(), Round::ROWS) {
                let mut first = HashMap::<Hash, u64>::new();
                let mut all = changes.transformed(skipped);
                while let Some((rows, positions)) = all.try_next().await? {
                    for (hash, position) in hashes_of_present(&rows, &names, hash_columns)?.into_iter().zip(positions) {
                        let earliest =
                            hash.filter(|hash| round.has(*hash)).map(|hash| *first.entry(hash).or_insert(position));
                        failed.extend(earliest.is_some_and(|earliest| earliest != position).then_some(position));
                    }
                }
                for live in held.files.iter().filter(|_| !is_key && !first.is_empty()) {
                    let removed = located.removed.get(live.path());
                    visit_file(changes.objects, live, &wanted, None, |rows, start| {
                        for ((row, hash), position) in hash_columns(rows, &names)?.iter().enumerate().zip(start..) {
                            let is_gone =
                                || live.deleted.contains(position) || removed.is_some_and(|it| it.contains(position));
                            failed.extend(first.get(hash).filter(|_| !is_gone() && history::is_open(rows, keeps, row)));
                        }
                        Ok(())
                    })
                    .await?;
                }
            }
        }
        Ok(())
    }

    fn findings(&self) -> Vec<Finding> {
        let finding = |(index, check): (usize, &Check)| {
            let rows =
                self.miscounts.get(&index).copied().or(Some(self.failed[index].len()).filter(|rows| *rows > 0))?;
            Some(Finding { check: check.name.clone(), action: check.action, rows })
        };
        self.checks().filter_map(finding).collect()
    }

    /// Blocks the batch, or returns whether more rows are rejected.
    fn enforce(&self, changes: &mut Changes<'_>) -> Result<bool> {
        let table = &self.curated.table;
        let batch = self.request.batch.sequence;
        let blocking = self.findings().into_iter().find(|finding| finding.action == OnFailure::Block);
        if let Some(Finding { check, rows, .. }) =
            blocking.filter(|_| !self.request.overrides.released.contains(&batch))
        {
            return Err(Error::stopped(format!("batch {batch} is blocked: the check `{check}` failed for {rows} rows")).remedy(format!(
                "Publish it with `tidemark batch release {table} {batch}`, leave it out with `batch skip`, or change the check."
            )));
        }
        let before = changes.rejected.len();
        self.quarantining().for_each(|(failed, _)| changes.rejected |= failed);
        Ok(changes.rejected.len() > before)
    }

    fn quarantining(&self) -> impl Iterator<Item = (&RoaringTreemap, &Check)> {
        self.failed.iter().zip(&self.request.curation.checks).filter(|(_, check)| check.action == OnFailure::Quarantine)
    }

    /// Writes the rejected rows, as the raw zone has them. Every attempt at the batch writes the same object.
    pub async fn conclude(self, changes: &Changes<'_>, receipt: &mut Receipt) -> Result<()> {
        receipt.findings = self.findings();
        let mut file = None;
        let mut all = changes.raw(|position, _| changes.rejected.contains(position));
        while !changes.rejected.is_empty()
            && let Some((rows, positions)) = all.try_next().await?
        {
            let check =
                |position: &u64| self.quarantining().find(|(it, _)| it.contains(*position)).map(|(_, it)| &it.name);
            let checks: ArrayRef = Arc::new(positions.iter().map(check).collect::<StringArray>());
            let names = changes.batch.schema().names().into_iter().zip(rows.columns().iter().cloned());
            let rows = RecordBatch::try_from_iter_with_nullable(
                names.chain([(CHECK.to_owned(), checks)]).map(|(name, it)| (name, it, true)),
            )?;
            let key = layout::rejected_rows(&self.curated.table, changes.batch.sequence);
            let file = match &mut file {
                Some(file) => file,
                none => none.insert(ParquetWriter::create(changes.objects, key, rows.schema()).await?),
            };
            file.write(&rows).await?;
        }
        match file {
            Some(file) => file.finish().await.map(|_| ()),
            None => Ok(()),
        }
    }
}

fn unique_names(labels: &[String], columns: &[Column]) -> Result<Vec<String>> {
    labels.iter().map(|label| Ok(columns[place_of(columns, label, "unique")?].name.clone())).collect()
}

fn has_the_merged_key(names: &[String], batch: &Batch) -> bool {
    is_merged_by_key(batch) && batch.key.iter().all(|it| names.contains(it))
}

/// None for a row with a NULL among the columns.
fn hashes_of_present(
    rows: &RecordBatch,
    names: &[String],
    hash: fn(&RecordBatch, &[String]) -> Result<Vec<Hash>>,
) -> Result<Vec<Option<Hash>>> {
    let columns: Vec<&ArrayRef> = names.iter().filter_map(|name| rows.column_by_name(name)).collect();
    let present = |(row, hash)| columns.iter().all(|column| column.is_valid(row)).then_some(hash);
    Ok(hash(rows, names)?.into_iter().enumerate().map(present).collect())
}
