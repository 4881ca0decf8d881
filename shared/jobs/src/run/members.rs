//! What follows when a union's members come, change, fail or go. Each is mended by a reconcile of that member alone.

use std::collections::BTreeMap;

use tidemark_core::Result;
use tidemark_core::bookmark::{Value, Watermark};
use tidemark_core::definition::Table;
use tidemark_core::ports::{Description, Member};
use tidemark_core::run::Run;
use tidemark_core::state::{DoubtCause, Phase, Resume, SyncIdentity, SyncState};

use super::doubt;

pub fn follow_members(
    table: &Table,
    description: &Description,
    identity: &SyncIdentity,
    state: &mut SyncState,
    run: &mut Run,
) -> Result<()> {
    let capabilities = table.stored_mode(Some(identity)).capabilities();
    let is_reloading = matches!(state.phase, Phase::ReloadDue)
        || (state.resume().is_some_and(Resume::replaces) && state.base_sequence > 1);
    let mut known = std::mem::take(&mut state.members);
    let is_loaded = state.identity().is_some();
    let mut now = BTreeMap::new();
    for Member { name, digest, .. } in &description.members {
        now.insert(name.clone(), digest.clone().ok());
        let cause = match (digest, known.remove(name)) {
            (Err(error), _) if is_reloading || !capabilities.can_leave_member_out => {
                return Err(error.clone().at(name));
            }
            (Err(error), _) => {
                run.note_failed_member(name, error);
                None
            }
            _ if !is_loaded => None,
            (Ok(_), None) => {
                run.warnings.push(format!("{name} is a new member"));
                rewind(table, state, name);
                // Only a watermark that all members share would pass over its rows. A log reports that itself.
                let is_passed_over = table.strategy.tracks_writes() && !table.strategy.reads_log();
                is_passed_over.then(|| DoubtCause { is_accepted: true, ..DoubtCause::of_member(name, "it is new") })
            }
            (Ok(_), Some(None)) => {
                expect_known_rows(table, state);
                Some(DoubtCause::of_member(name, "it can be read again"))
            }
            (Ok(digest), Some(Some(was))) => {
                (*digest != was).then(|| DoubtCause::of_member(name, "it was altered, truncated or recreated"))
            }
        };
        doubt::raise(state, run, cause);
    }
    doubt::raise(state, run, known.keys().map(|name| DoubtCause::of_member(name, "it is no longer a member")));
    state.members = now;
    Ok(())
}

/// Has a member's rows read from `start`, or from the beginning.
pub fn rewind(table: &Table, state: &mut SyncState, member: &str) {
    state.rewind_member(member, table.start.as_ref().map(|start| Watermark::From(Value::typed(start))).as_ref());
    expect_known_rows(table, state);
}

/// A merge takes a row twice with no harm. A table that appends must look for it first.
fn expect_known_rows(table: &Table, state: &mut SyncState) {
    if table.stored_mode(state.identity()).capabilities().row_match.appends() {
        state.requests.redelivery = true;
        state.resume_mut().into_iter().for_each(|resume| resume.is_redelivery = true);
    }
}
