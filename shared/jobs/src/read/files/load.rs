//! Reads files into a batch. All are surveyed first, so that the batch has one schema that suits them all.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tidemark_core::definition::{OnChange, Table};
use tidemark_core::ingest::Problem;
use tidemark_core::ports::{FileInfo, Inbox};
use tidemark_core::{ErrorKind, Result};
use tidemark_formats::{
    Effect, Expected, Failure, FileDialect, Findings, Fingerprint, Object, Outcome, Place, Reader, Survey, Typing,
};
use tidemark_runtime::Budget;

use super::gather::{REQUESTS_AT_ONCE, Wanted};
use super::provisional::{Provisional, Queued};
use super::table_format::TableFormats;
use crate::run::ingest::delivery::Delivery;
use crate::run::ingest::ledger::{Entry, PartialFile, Refusal, Stage};

/// Small files are held in memory between their two readings, up to this much.
const HELD_BYTES: u64 = 48 << 20;
/// Surveys take less time than loads, and leave most of the run to them.
const SURVEY_PERCENT: i32 = 20;

pub struct Loader<'a, 'd> {
    pub delivery: &'a mut Delivery<'d>,
    pub inbox: &'a Arc<dyn Inbox>,
    pub budget: &'a Budget,
}

/// A file that is being read.
pub struct OpenFile {
    pub reader: Reader,
    pub is_reread: bool,
    pub place: Place,
}

/// One that has passed its survey.
pub struct Passed {
    pub reading: OpenFile,
    pub findings: Findings,
    /// Whether an earlier run has loaded a part of it.
    pub is_begun: bool,
    /// With the contract as this file leaves it.
    pub expected: Arc<Expected>,
    pub provisional: Option<Provisional>,
}

enum Surveyed {
    Passed(Box<Passed>),
    /// Refused, or found to need no loading.
    Settled,
    Unfinished(Box<PartialFile>),
}

impl Surveyed {
    fn passed(reading: OpenFile, findings: Findings, is_begun: bool, typing: &Typing) -> Self {
        let expected = typing.expected().clone();
        Self::Passed(Box::new(Passed { reading, findings, is_begun, expected, provisional: None }))
    }
}

impl Loader<'_, '_> {
    /// Returns how many of the files, from the first on, are dealt with or partly read. That is at least one.
    pub async fn load(&mut self, wanted: Vec<Wanted>) -> Result<usize> {
        let inbox = self.inbox.clone();
        let small = self.delivery.context.limits.small_file_bytes;
        let fetch = move |Wanted { file, is_reread }| {
            let mut object = Object::new(&inbox, file, Fingerprint::default());
            async move {
                let held = if object.file.bytes <= small { object.hold().await } else { Ok(()) };
                (object, held, is_reread)
            }
        };
        let mut objects = stream::iter(wanted).map(fetch).buffered(REQUESTS_AT_ONCE);
        let mut typing = Typing::new(&self.delivery.expected);
        let mut table_formats = TableFormats::default();
        let mut passed = Vec::new();
        let mut done = 0;
        let mut held_bytes = 0;
        let mut queued = Queued::default();
        while let Some((object, held, is_reread)) = objects.next().await {
            held_bytes += if object.is_held() { object.file.bytes } else { 0 };
            let file = object.file.clone();
            let mut provisional = None;
            let begin = async {
                held?;
                let layout = FileDialect::detect(&object, typing.expected()).await?;
                if layout.is_parquet() {
                    table_formats.check(self.inbox.as_ref(), &file.name).await?;
                }
                let mut reading =
                    OpenFile { place: layout.start, reader: self.reader(object, layout, &typing), is_reread };
                let mut survey = Survey::default();
                provisional = self.write_provisionally(&mut reading, &mut survey, &typing, queued).await?;
                self.survey(reading, survey, &mut typing).await
            };
            let mut outcome = begin.await;
            match &mut outcome {
                Ok(Surveyed::Passed(file)) => file.provisional = provisional,
                _ => self.discard(provisional).await?,
            }
            match self.unless_failed(&file, outcome).await? {
                Some(Surveyed::Passed(file)) => {
                    queued.files += 1;
                    queued.rows += file.findings.rows;
                    queued.bytes += file.provisional.as_ref().map_or(0, |provisional| provisional.file.bytes);
                    passed.push((done, *file));
                }
                // Only one file is partly read at a time, and those before it come first.
                Some(Surveyed::Unfinished(_)) if !passed.is_empty() => break,
                Some(Surveyed::Unfinished(partial_file)) => {
                    self.delivery.ledger.keep_partial_file(*partial_file);
                    done += 1;
                    break;
                }
                Some(Surveyed::Settled) | None => {}
            }
            done += 1;
            if held_bytes >= HELD_BYTES
                || self.delivery.would_be_full(queued.rows, queued.bytes)
                || self.budget.has_spent_percent(SURVEY_PERCENT)
            {
                break;
            }
        }
        drop(objects);

        self.delivery.settle_schema(&typing)?;
        let mut stopped_at = None;
        for (loaded, (index, file)) in passed.into_iter().enumerate() {
            // Rows that have been written take no more time.
            let is_full = if file.provisional.is_some() { self.delivery.is_batch_full() } else { self.is_full() };
            stopped_at = stopped_at.or((loaded > 0 && is_full).then_some(index));
            if stopped_at.is_some() {
                self.discard(file.provisional).await?;
                continue;
            }
            self.load_file(file).await?;
            stopped_at = self.delivery.ledger.has_partial_file().then_some(index + 1);
        }
        Ok(stopped_at.unwrap_or(done))
    }

    pub async fn resume(
        &mut self,
        PartialFile { file, is_reread, layout, fingerprint, place, stage }: PartialFile,
    ) -> Result<()> {
        let mut typing = Typing::new(&self.delivery.expected);
        let reader = self.reader(Object::new(self.inbox, file.clone(), fingerprint), layout, &typing);
        let reading = OpenFile { reader, is_reread, place };
        let outcome = match stage {
            Stage::Surveying(survey) => self.survey(reading, survey, &mut typing).await,
            Stage::Loading(mut findings) => match typing.admit(&mut findings, Effect::Unchecked) {
                Ok(()) => Ok(Surveyed::passed(reading, findings, true, &typing)),
                Err(problem) => Err(Failure::Bad(problem)),
            },
        };
        match self.unless_failed(&file, outcome).await? {
            Some(Surveyed::Passed(file)) => {
                self.delivery.settle_schema(&typing)?;
                self.load_file(*file).await?;
            }
            Some(Surveyed::Unfinished(partial_file)) => self.delivery.ledger.keep_partial_file(*partial_file),
            Some(Surveyed::Settled) | None => {}
        }
        Ok(())
    }

    fn reader(&self, object: Object, layout: FileDialect, typing: &Typing) -> Reader {
        let expected = typing.expected().clone();
        let block_bytes = self.delivery.context.limits.block_bytes;
        Reader { object, layout, expected, block_bytes }
    }

    pub fn is_full(&self) -> bool {
        self.is_full_with(0, 0)
    }

    pub fn is_full_with(&self, more_rows: u64, more_bytes: u64) -> bool {
        self.delivery.would_be_full(more_rows, more_bytes) || self.budget.is_half_spent()
    }

    async fn survey(&mut self, mut reading: OpenFile, mut survey: Survey, typing: &mut Typing) -> Outcome<Surveyed> {
        let OpenFile { reader, place, .. } = &mut reading;
        let budget = self.budget;
        let is_held = reader.object.is_held();
        if !reader.survey(&mut survey, place, || !is_held && budget.is_half_spent()).await? {
            return Ok(Surveyed::Unfinished(Box::new(reading.partial_file(Stage::Surveying(survey)))));
        }
        let object = &reading.reader.object;
        let name = &reading.reader.object.file.name;
        let known = self.delivery.ledger.get(name).await?;
        let effect = effect(self.delivery.table, known.as_ref(), object.fingerprint());
        if let Some(entry) = known.filter(|entry| !reading.is_reread && holds_the_same(entry, object.fingerprint())) {
            let stamp = entry.loaded.as_ref().map_or(entry.stamp, |loaded| loaded.stamp);
            self.delivery
                .ledger
                .set(name, Some(Entry { version: object.file.version.clone(), stamp, refusal: None, ..entry }));
            return Ok(Surveyed::Settled);
        }
        let mut findings = reading.reader.conclude(survey)?;
        typing.admit(&mut findings, effect)?;
        reading.place = reading.reader.layout.start;
        Ok(Surveyed::passed(reading, findings, false, typing))
    }

    /// Deals with a failure that is the file's own, and returns none for it.
    pub async fn unless_failed<T>(&mut self, file: &FileInfo, outcome: Outcome<T>) -> Result<Option<T>> {
        let Err(failure) = outcome else { return Ok(outcome.ok()) };
        let known = self.delivery.ledger.get(&file.name).await?;
        let loaded = known.as_ref().and_then(|entry| entry.loaded.clone());
        let refusal = match failure {
            Failure::Bad(problem) => Refusal {
                problem: self.delivery.redact_problem(&problem),
                settings: Some(self.delivery.settings.clone()),
            },
            Failure::Store(error) if error.kind() != ErrorKind::Stopped => return Err(error),
            Failure::Store(error) => Refusal { problem: Problem::new(error.for_operator()), settings: None },
            Failure::Changed if loaded.as_ref().is_some_and(|loaded| loaded.fingerprint.is_none()) => {
                let reason = "it was replaced or deleted when only a part of it was loaded. Upload it again";
                Refusal { problem: Problem::new(reason), settings: None }
            }
            Failure::Waiting(reason) => {
                self.delivery.warn(format!("{}: {reason}", file.name));
                return Ok(None);
            }
            Failure::Changed => {
                self.delivery
                    .warn(format!("{}: it changed while it was being read, and is left for the next run", file.name));
                return Ok(None);
            }
        };
        self.delivery.refuse_file(&file.name, &refusal.problem).await?;
        let version = file.version.clone();
        let run = self.delivery.run.number;
        let stamp = self.stamp(file, known.as_ref());
        self.delivery
            .ledger
            .set(&file.name, Some(Entry { version, run, stamp, loaded, refusal: Some(refusal), is_recovered: false }));
        Ok(None)
    }
}

impl OpenFile {
    pub fn partial_file(&self, stage: Stage) -> PartialFile {
        let Reader { object, layout, .. } = &self.reader;
        let file = FileInfo::clone(&object.file);
        let fingerprint = object.fingerprint();
        PartialFile { file, is_reread: self.is_reread, layout: layout.clone(), fingerprint, place: self.place, stage }
    }
}

fn holds_the_same(entry: &Entry, fingerprint: Fingerprint) -> bool {
    !entry.is_recovered && entry.loaded.as_ref().is_some_and(|loaded| loaded.fingerprint == Some(fingerprint))
}

/// `known` is the file's entry in the ledger.
pub fn effect(table: &Table, known: Option<&Entry>, fingerprint: Fingerprint) -> Effect {
    let has_given_rows = known.and_then(|entry| entry.loaded.as_ref()).is_some_and(|loaded| loaded.rows > 0);
    let replaces = table.ingest.as_ref().is_some_and(|spec| spec.on_change == OnChange::Replace);
    let merges = table.defined_mode().capabilities().row_match.merges();
    match known {
        Some(entry) if holds_the_same(entry, fingerprint) => Effect::Unchecked,
        _ if !merges && has_given_rows && replaces => Effect::ReplacesFile,
        _ if merges || table.replaces_partitions() => Effect::Overwrites,
        _ => Effect::Adds,
    }
}
