//! How doubt arises in a run, and when it ends. The reconcile itself is a comparison.

use tidemark_core::definition::{OnDoubt, Table};
use tidemark_core::fingerprint::Fingerprint;
use tidemark_core::policy::DoubtEnd;
use tidemark_core::ports::Description;
use tidemark_core::run::{Action, Outcome, Run};
use tidemark_core::state::{DoubtCause, SyncState};
use tidemark_core::{Error, Result};

/// Without a limit, a cause that lasts would keep a chain of runs going for ever, with the table wrong.
const MOST_SETBACKS: u32 = 20;

/// A load that has not begun has no rows to doubt.
pub fn raise(state: &mut SyncState, run: &Run, causes: impl IntoIterator<Item = impl Into<DoubtCause>>) {
    if state.identity().is_some() {
        causes.into_iter().for_each(|cause| state.verify.raise_doubt(cause, run.number));
    }
}

/// `description` must be no younger than the rows that the run reads. A change after it is then noticed by the next.
pub fn compare_fingerprints(
    table: &Table,
    description: &Description,
    retyped: &[String],
    state: &mut SyncState,
    run: &Run,
) {
    let chosen = table.column_choice();
    let chosen = chosen.as_deref();
    if let Some(known) = state.fingerprint.replace(Fingerprint::of(&description.facts, chosen)) {
        raise(state, run, known.doubts(&description.facts, chosen, retyped));
    }
}

/// Stops a table with `on_doubt: stop`, and one whose reconcile gets nowhere, unless an operator has asked for the repair.
pub fn check_accepted(table: &Table, state: &mut SyncState, run: &Run) -> Result<()> {
    let Some(doubt) = &mut state.verify.doubt else { return Ok(()) };
    let id = &table.id;
    if run.action == Action::Repair {
        doubt.is_accepted = true;
        doubt.setbacks = 0;
    }
    if doubt.setbacks > MOST_SETBACKS && run.action.is_sync() {
        let causes = doubt.causes.join("; ");
        return Err(Error::stopped(format!(
            "the reconcile makes no progress, since the source keeps changing in ways that restart it, or each sync fills an invocation: {causes}"
        ))
        .remedy(format!(
            "Remove the cause, and run `tidemark verify {id} --repair`. On a stack, --here gives that more time."
        )));
    }
    if doubt.is_accepted || table.on_doubt == OnDoubt::Reconcile || !run.action.is_sync() {
        return Ok(());
    }
    Err(Error::stopped(format!(
        "the table may differ from its source, and has `on_doubt: stop`: {}",
        doubt.causes.join("; ")
    ))
    .remedy(format!("`tidemark verify {id}` shows what differs, and `tidemark verify {id} --repair` fixes it."))
    .or_reload())
}

/// For a run that is being sealed. `was_loading` says that it has worked on a first load or a reload.
pub fn after_reading(table: &Table, state: &mut SyncState, was_loading: bool, run: &mut Run) {
    let ends_with_sync = table.stored_mode(state.identity()).capabilities().doubt_ends_with == DoubtEnd::Sync;
    let is_change_log = table.selection().is_change_log();
    let Some(doubt) = state.verify.doubt.as_mut().filter(|doubt| !doubt.is_passed) else { return };
    if doubt.noticed_by == run.number {
        run.doubts = doubt.causes.clone();
    }
    // A log's end is marked before the catalog is read, so only a later reading is sure to get past the cause.
    let follows_cause = match table.strategy.reads_log() {
        true => doubt.noticed_by < run.number && !was_loading,
        false => doubt.noticed_by <= run.sync_begun_by && run.action != Action::Backfill,
    };
    doubt.is_passed = follows_cause && run.outcome == Outcome::Ok;
    if doubt.is_passed && (ends_with_sync || is_change_log) {
        let consequence =
            if is_change_log { "Changes that were loaded earlier stay as they are" } else { "Every row was compared" };
        run.warnings.push(format!("{}. {consequence}", doubt.causes.join("; ")));
        state.verify.doubt = None;
    } else {
        run.outcome = Outcome::Partial;
    }
}
