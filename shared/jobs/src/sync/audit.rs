//! Decides which comparisons follow a sync: the one that was asked for, and those that are due by their schedules.

use tidemark_core::definition::{DeleteMarker, Table};
use tidemark_core::metric::Metric;
use tidemark_core::policy::DeleteCount;
use tidemark_core::schedule::Schedule;
use tidemark_core::state::{SyncState, TableState};
use tidemark_core::{Error, Result, Timestamp};
use tidemark_lake::curated::Version;

use super::compare::{Purpose, compare};
use super::comparison::Comparison;
use crate::read::query::reader::QueryReader;
use crate::run::curated::CuratedTables;
use crate::run::draft::Draft;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Goal {
    Extract,
    /// Compares the source with the curated table, and delivers nothing.
    Verify,
    /// Compares them, and delivers what differs along with what has changed.
    Repair,
}

/// The comparisons to make. A scheduled one that cannot be made now stays due.
pub fn purposes(reader: &mut QueryReader<'_>, goal: Goal, stored: &TableState) -> Vec<Purpose> {
    let now = reader.context.clock.now();
    if stored.sync_state.identity().is_none() {
        // A load of everything leaves nothing to find.
        reader.state.verify.deletes_sought_at = Some(now);
        reader.state.verify.drift = 0;
    }
    match goal {
        _ if stored.sync_state.identity().is_none()
            || stored.sync_state.resume().is_some()
            || reader.resume.is_redelivery =>
        {
            Vec::new()
        }
        Goal::Extract => due(reader.table, &reader.state, now),
        Goal::Verify => vec![Purpose::Report],
        Goal::Repair => vec![Purpose::Repair],
    }
}

pub fn due(table: &Table, state: &SyncState, now: Timestamp) -> Vec<Purpose> {
    let is_due = |schedule: &Option<Schedule>, last: Option<Timestamp>| {
        schedule.as_ref().is_some_and(|schedule| last.is_none_or(|last| schedule.is_due(last, now)))
    };
    // Confirming a mass delete must not have to wait for the schedule.
    let is_confirmed = table.find_deletes.is_some() && state.requests.allow_deletes;
    let verification = if table.repair { Purpose::Repair } else { Purpose::Report };
    let scheduled = [
        (is_confirmed || is_due(&table.find_deletes, state.verify.deletes_sought_at)).then_some(Purpose::FindDeletes),
        is_due(&table.verify, state.verify.verified_at).then_some(verification),
    ];
    scheduled.into_iter().flatten().collect()
}

pub async fn after_sync(
    reader: &mut QueryReader<'_>,
    goal: Goal,
    purposes: &[Purpose],
    stored: &TableState,
    is_complete: bool,
    draft: &mut Draft,
) -> Result<Option<Comparison>> {
    if goal == Goal::Extract && purposes.is_empty() {
        return Ok(None);
    }
    let version = match comparable(reader, stored, is_complete && !purposes.is_empty(), draft).await? {
        Ok(version) => version,
        Err(obstacle) if goal == Goal::Extract => {
            reader.run.warnings.push(format!("a scheduled comparison is put off: {obstacle}"));
            return Ok(None);
        }
        Err(obstacle) => {
            return Err(
                Error::stopped(format!("the table cannot be verified: {obstacle}")).remedy("Run `tidemark run` first.")
            );
        }
    };
    let mut comparison = None;
    for purpose in purposes {
        comparison = audit(reader, &version, *purpose, draft).await?;
        if comparison.is_none() {
            // The sync is still worth committing.
            reader.run.warnings.push(too_long().to_string());
            return Ok(None);
        }
    }
    if let Some(found) = comparison.as_ref().filter(|_| purposes.last() != Some(&Purpose::FindDeletes)) {
        reader.context.measure(Some(&reader.table.id), &[(Metric::DriftFound, found.drift() as f64)]);
    }
    if let (Some(drift @ 1..), Some(purpose @ (Purpose::Report | Purpose::Repair))) =
        (comparison.as_ref().map(Comparison::drift), purposes.last())
    {
        let id = &reader.table.id;
        let is_repaired = *purpose == Purpose::Repair;
        tracing::warn!(table = %id, drift, is_repaired, "rows differ from the source");
        reader.run.warnings.push(match is_repaired {
            true => format!("{drift} rows differed from the source, and were repaired"),
            false => format!("{drift} rows differ from the source. `tidemark verify {id} --repair` mends them"),
        });
    }
    Ok(comparison)
}

fn too_long() -> Error {
    Error::stopped("comparing the table with its source takes longer than one invocation")
        .remedy("Run `tidemark verify --repair --here` from a machine that reaches the source.")
}

/// The curated table, or else why it cannot be compared now.
async fn comparable(
    reader: &QueryReader<'_>,
    stored: &TableState,
    is_complete: bool,
    draft: &Draft,
) -> Result<Result<Version, &'static str>> {
    if matches!(reader.table.delete_marker, Some(DeleteMarker::Operation(_))) {
        return Err(Error::stopped("a log of changes cannot be compared with the rows that it describes"));
    }
    if !is_complete || (!reader.resume.replaces() && draft.rows() > reader.context.limits.compared_rows) {
        return Ok(Err("more is waiting to be loaded than one run can read"));
    }
    let version = reader.context.curated(&reader.table.id).load().await?;
    let current = version.filter(|version| version.checkpoint.sequence == stored.sequence);
    Ok(current.ok_or("not every batch has reached the curated table"))
}

/// Returns none if the comparison ran out of time.
async fn audit(
    reader: &mut QueryReader<'_>,
    version: &Version,
    purpose: Purpose,
    draft: &mut Draft,
) -> Result<Option<Comparison>> {
    let now = Some(reader.context.clock.now());
    match purpose {
        Purpose::FindDeletes => reader.state.verify.deletes_sought_at = now,
        Purpose::Report | Purpose::Repair => reader.state.verify.verified_at = now,
    }
    let (mut found, writer) = match reader.budget.step(compare(reader, version, purpose, draft)).await {
        Ok(Some(compared)) => compared,
        Ok(None) => return Ok(None),
        Err(error) => return Err(reader.context.curated(&reader.table.id).unless_moved_on(version, error).await),
    };
    if reader.resume.replaces() {
        // The sync replaces every row, so whatever differs is on its way.
        let Comparison { source_rows, curated_rows, .. } = found;
        found = Comparison { source_rows, curated_rows, pending: found.drift(), ..Comparison::default() };
    } else if purpose != Purpose::Report {
        reader.deletes.push(DeleteCount { deleted: found.extra, held: found.curated_rows });
        draft.add(writer).await?;
    }
    match purpose {
        Purpose::Report => reader.state.verify.drift = found.drift(),
        Purpose::Repair => reader.state.verify.drift = 0,
        Purpose::FindDeletes => {}
    }
    Ok(Some(found))
}
