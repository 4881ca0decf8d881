//! Loads a file that has passed its survey: its rows go to the batch, and its entry to the ledger.

use std::collections::BTreeMap;

use chrono::{NaiveDateTime, SubsecRound};
use futures::TryStreamExt;
use tidemark_core::bookmark::Value;
use tidemark_core::definition::{Changes, OnChange};
use tidemark_core::ports::FileInfo;
use tidemark_core::{Error, Result, Timestamp};
use tidemark_formats::{Conversion, Failure, Findings, Outcome, Reject};

use super::load::{Loader, Passed};
use super::provisional::Provisional;
use crate::run::ingest::ledger::{BadRows, Entry, Loaded, Stage, Stamp};

impl Loader<'_, '_> {
    pub async fn load_file(&mut self, mut passed: Passed) -> Result<()> {
        let file = passed.reading.reader.object.file.clone();
        let is_held = passed.reading.reader.object.is_held();
        if !is_held {
            self.delivery.end_raw_file().await?;
        }
        let mut provisional = passed.provisional.take();
        let outcome = self.write_rows(passed, &mut provisional).await;
        self.discard(provisional).await?;
        match &outcome {
            Ok(()) => {}
            Err(_) if !is_held => self.delivery.abandon_raw_file(),
            // Its rows are among those of other files, so none of them can be kept.
            Err(Failure::Store(error)) => return Err(error.clone()),
            Err(_) => {
                return Err(Error::stopped(format!("{} passed its survey, and then could not be read", file.name)));
            }
        }
        self.unless_failed(&file, outcome).await.map(|_| ())
    }

    /// Takes `provisional` if its rows have joined the batch.
    async fn write_rows(
        &mut self,
        Passed { mut reading, findings, is_begun, expected, .. }: Passed,
        provisional: &mut Option<Provisional>,
    ) -> Outcome<()> {
        let file = reading.reader.object.file.clone();
        let fingerprint = reading.reader.object.fingerprint();
        let known = self.delivery.ledger.get(&file.name).await?;
        let before = known.as_ref().and_then(|entry| entry.loaded.clone());
        let mut loaded = match before {
            Some(loaded) if is_begun => loaded,
            before => {
                let same = before.as_ref().filter(|before| before.fingerprint == Some(fingerprint));
                let stamp = same.map(|same| same.stamp).unwrap_or_else(|| self.stamp(&file, known.as_ref()));
                if let Some(before) = before.filter(|before| self.must_retract(before, stamp)) {
                    self.delivery.retract(&file.name, before.stamp).await?;
                }
                Loaded { stamp, fingerprint: None, rows: 0, bad_rows: None }
            }
        };

        let conversion = Conversion::new(&reading.reader.expected, &self.delivery.schema, &findings);
        let schema = self.delivery.schema.arrow();
        let kept = provisional.as_ref().filter(|it| it.matches(&conversion, &schema, loaded.stamp));
        let is_kept = kept.is_some();
        let (kept_rows, kept_bytes) = kept.map_or((0, 0), |kept| (kept.rows_read, kept.file.bytes));
        loaded.rows += kept_rows;
        reading.place = kept.map_or(reading.place, |kept| kept.end);
        let mut is_complete = !is_kept || reading.place.is_end() || !self.is_full_with(kept_rows, kept_bytes);
        let mut blocks = reading.reader.convert(conversion, reading.place);
        while is_complete && let Some((converted, end)) = blocks.try_next().await? {
            loaded.rows += converted.rows.num_rows() as u64;
            self.reject_rows(&file.name, &mut loaded, &converted.rejects).await?;
            self.delivery.write(converted, Some((&file.name, loaded.stamp))).await?;
            reading.place = end;
            is_complete = end.is_end() || reading.reader.object.is_held() || !self.is_full_with(kept_rows, kept_bytes);
        }

        if let Some(kept) = provisional.take_if(|_| is_kept) {
            self.delivery.adopt_raw_file(kept.file, kept.rows_read);
        }
        self.delivery.adopt_contract(&expected);
        if is_complete {
            loaded.fingerprint = Some(fingerprint);
            self.report_loaded(&file.name, &loaded, &findings);
        } else {
            self.delivery.ledger.keep_partial_file(reading.partial_file(Stage::Loading(findings)));
        }
        let version = file.version.clone();
        let run = self.delivery.run.number;
        let stamp = loaded.stamp;
        self.delivery.ledger.set(
            &file.name,
            Some(Entry { version, run, stamp, loaded: Some(loaded), refusal: None, is_recovered: false }),
        );
        Ok(())
    }

    async fn reject_rows(&mut self, name: &str, loaded: &mut Loaded, rejects: &[Reject]) -> Result<()> {
        let Some(first) = rejects.first() else { return Ok(()) };
        let first = self.delivery.redact_problem(&first.problem);
        let bad_rows = loaded.bad_rows.get_or_insert(BadRows { count: 0, first, reports: Vec::new() });
        bad_rows.count += rejects.iter().map(|reject| reject.rows).sum::<u64>();
        let report = self.delivery.quarantine.key();
        bad_rows.reports.extend((!bad_rows.reports.contains(&report)).then_some(report));
        self.delivery.reject_rows(name, rejects).await
    }

    /// That a row's values are nowhere to be had shows only when its file is loaded, so the row alone is refused.
    pub async fn fill_unchanged_values(&mut self) -> Result<()> {
        let mut by_file = BTreeMap::<String, Vec<Reject>>::new();
        for (file, reject) in self.delivery.fill_unchanged_values().await? {
            by_file.entry(file.unwrap_or_default()).or_default().push(reject);
        }
        for (name, rejects) in by_file {
            let Some(mut entry) = self.delivery.ledger.get(&name).await? else { continue };
            if let Some(loaded) = &mut entry.loaded {
                self.reject_rows(&name, loaded, &rejects).await?;
            }
            self.delivery.ledger.set(&name, Some(entry));
            self.delivery.run.inflow.files_quarantined += u64::from(self.delivery.spec.parsing.bad_rows == 0.0);
            self.delivery.warn(format!(
                "{name}: {} of its rows are in quarantine; the first, {}",
                rejects.len(),
                rejects[0].problem
            ));
        }
        Ok(())
    }

    /// An `append` table has no other way to take a file's rows once.
    fn must_retract(&self, before: &Loaded, now: Stamp) -> bool {
        let is_superseded =
            self.delivery.spec.on_change == OnChange::Replace || before.stamp == now || before.fingerprint.is_none();
        self.delivery.identity.row_match.appends() && before.rows > 0 && is_superseded
    }

    fn report_loaded(&mut self, name: &str, loaded: &Loaded, findings: &Findings) {
        let delivery = &mut *self.delivery;
        delivery.run.inflow.files_loaded += 1;
        if !delivery.sync_state.requests.paused {
            delivery.sync_state.bookmark.position = Some(vec![Value::Text(name.to_owned())]);
        }
        findings.notes.iter().for_each(|note| delivery.warn(format!("{name}: {note}")));
        if let Some(BadRows { count, first, .. }) = &loaded.bad_rows {
            delivery.warn(format!("{name}: {count} of its rows are in quarantine; the first, {first}"));
        }
    }

    /// The stamp of a new file, if so many others get theirs first.
    pub fn new_stamp(&self, file: &FileInfo, others: u64) -> Stamp {
        let is_dms = self.delivery.spec.parsing.changes == Some(Changes::Dms);
        let time = dms_time(&file.name).filter(|_| is_dms).unwrap_or(arrival_time(file));
        Stamp { time, number: self.delivery.ingest.last_number + others + 1 }
    }

    /// A version keeps the stamp that it was first given. A new one never ranks below the one before it.
    pub fn stamp(&mut self, file: &FileInfo, known: Option<&Entry>) -> Stamp {
        let new = self.new_stamp(file, 0);
        let time = match known {
            Some(known) if known.version == file.version => return known.stamp,
            Some(known) if known.is_recovered && new.time <= known.stamp.time => return known.stamp,
            Some(known) => arrival_time(file).max(known.stamp.time),
            None => new.time,
        };
        self.delivery.ingest.last_number = new.number;
        Stamp { time, ..new }
    }
}

/// Whole seconds, as S3 has them, so that files copied together rank by their names.
fn arrival_time(file: &FileInfo) -> Timestamp {
    file.arrived_at.trunc_subsecs(0)
}

/// DMS names a file of changes after its time. Those of the full load come before them all, whenever they are copied.
fn dms_time(name: &str) -> Option<Timestamp> {
    let name = name.rsplit('/').next()?;
    if name.starts_with("LOAD") {
        return Some(Timestamp::UNIX_EPOCH);
    }
    NaiveDateTime::parse_and_remainder(name, "%Y%m%d-%H%M%S%3f").ok().map(|(time, _)| time.and_utc())
}
