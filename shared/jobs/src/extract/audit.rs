//! Decides which comparisons follow a pass: the one that was asked for, and those that are due by their schedules.

use tidemark_core::definition::DeleteMarker;
use tidemark_core::schedule::Schedule;
use tidemark_core::state::TableState;
use tidemark_core::{Error, Result, Timestamp};
use tidemark_lake::curated::Version;

use super::Goal;
use super::compare::{Comparison, Purpose, compare};
use super::draft::Draft;
use super::pass::Pass;

pub async fn after_pass(
    pass: &mut Pass<'_>,
    goal: Goal,
    state: &TableState,
    is_complete: bool,
    draft: &mut Draft,
) -> Result<Option<Comparison>> {
    let now = pass.context.clock.now();
    if goal != Goal::Extract {
        let version = comparable(pass, state, is_complete, draft)
            .await?
            .map_err(|obstacle| Error::stopped(format!("the table cannot be verified: {obstacle}")))?;
        let purpose = if goal == Goal::Repair { Purpose::Repair } else { Purpose::Report };
        return audit(pass, &version, purpose, draft).await?.ok_or_else(too_long).map(Some);
    }
    if pass.plan.replaces && state.progress.shape.is_none() {
        // A load of everything leaves nothing to find.
        (pass.progress.deletes_sought_at, pass.progress.drift) = (Some(now), 0);
    }
    let is_due = |schedule: &Option<Schedule>, last: Option<Timestamp>| {
        schedule.as_ref().is_some_and(|schedule| last.is_none_or(|last| schedule.is_due(last, now)))
    };
    // Confirming a mass delete must not have to wait for the schedule.
    let is_confirmed = pass.table.find_deletes.is_some() && pass.progress.orders.allow_deletes;
    let find_deletes = is_confirmed || is_due(&pass.table.find_deletes, pass.progress.deletes_sought_at);
    let verify = is_due(&pass.table.verify, pass.progress.verified_at);
    // A comparison that cannot be made now stays due.
    if !(find_deletes || verify) || pass.budget.is_half_spent() {
        return Ok(None);
    }
    let Ok(version) = comparable(pass, state, is_complete, draft).await? else { return Ok(None) };
    let mut comparison = None;
    for (purpose, _) in
        [(Purpose::FindDeletes, find_deletes), (Purpose::Report, verify)].into_iter().filter(|(_, due)| *due)
    {
        comparison = audit(pass, &version, purpose, draft).await?;
        if comparison.is_none() {
            // The pass is still worth committing.
            pass.run.warnings.push(too_long().to_string());
            break;
        }
    }
    if pass.progress.drift > 0 && verify {
        let (drift, id) = (pass.progress.drift, &pass.table.id);
        tracing::warn!(table = %id, drift, "rows differ from the source");
        pass.run
            .warnings
            .push(format!("{drift} rows differ from the source. `tidemark verify {id} --repair` mends them"));
    }
    Ok(comparison)
}

fn too_long() -> Error {
    Error::stopped("comparing the table with its source takes longer than one invocation")
        .remedy("Run `tidemark verify --repair` from a machine that reaches the source.")
}

/// The curated table, or else why it cannot be compared now.
async fn comparable(
    pass: &Pass<'_>,
    state: &TableState,
    is_complete: bool,
    draft: &Draft,
) -> Result<Result<Version, &'static str>> {
    if matches!(pass.table.delete_marker, Some(DeleteMarker::Operation(_))) {
        return Ok(Err("its source is a log of changes, not the rows themselves"));
    }
    let is_busy = state.progress.shape.is_none() || state.progress.plan.is_some() || pass.plan.replay;
    if is_busy || !is_complete || (!pass.plan.replaces && draft.rows() > pass.context.limits.compared_rows) {
        return Ok(Err("too much of it is waiting to be loaded. Run `tidemark run` first"));
    }
    let version = pass.context.curated(&pass.table.id).load().await?;
    let current = version.filter(|version| version.checkpoint.sequence == state.sequence);
    Ok(current.ok_or("not every batch has reached the curated table. Run `tidemark run` first"))
}

/// Returns none if the comparison ran out of time.
async fn audit(
    pass: &mut Pass<'_>,
    version: &Version,
    purpose: Purpose,
    draft: &mut Draft,
) -> Result<Option<Comparison>> {
    let now = Some(pass.context.clock.now());
    match purpose {
        Purpose::FindDeletes => pass.progress.deletes_sought_at = now,
        Purpose::Report | Purpose::Repair => pass.progress.verified_at = now,
    }
    let Some((mut found, writer)) = pass.budget.step(compare(pass, version, purpose, draft)).await? else {
        return Ok(None);
    };
    if pass.plan.replaces {
        // The pass replaces every row, so whatever differs is on its way.
        let Comparison { source_rows, curated_rows, .. } = found;
        found = Comparison { source_rows, curated_rows, pending: found.drift(), ..Comparison::default() };
    } else if purpose != Purpose::Report {
        pass.guard_deletes(found.extra, found.curated_rows)?;
        draft.add(writer).await?;
    }
    match purpose {
        Purpose::Report => pass.progress.drift = found.drift(),
        Purpose::Repair => pass.progress.drift = 0,
        Purpose::FindDeletes => {}
    }
    Ok(Some(found))
}
