//! An operator's commands. Each is one fenced write of what `policy` has decided.

use tidemark_core::batch::{Batch, BatchOp};
use tidemark_core::bookmark::{Bookmark, Value};
use tidemark_core::definition::Table;
use tidemark_core::policy::{Cause, Command, ReadFrom, Step, apply, decide};
use tidemark_core::run::Run;
use tidemark_core::state::{SyncState, TableState};
use tidemark_core::{Error, ErrorKind, Result};
use tidemark_runtime::lease::Claim;
use tidemark_runtime::{Context, manifest};

use super::{overrides, rollback};
use crate::curate::rebuild::request_rebuild;
use crate::run::curated::CuratedTables;
use crate::run::draft::Draft;
use crate::run::ingest::ledger::Ledger;
use crate::run::transition::{advised, facts, take_over};

const MOST_CONFLICTS: u32 = 5;

/// The run's warnings say what the operator must know. `is_confirmed` is their `--yes`.
pub async fn execute(context: &Context, table: &Table, command: &Command, is_confirmed: bool) -> Result<Run> {
    let mut conflicts = 0;
    loop {
        match try_once(context, table, command, is_confirmed).await {
            Err(error) if error.kind() == ErrorKind::Busy && conflicts < MOST_CONFLICTS => conflicts += 1,
            outcome => return advised(context, table, outcome).await,
        }
    }
}

async fn try_once(context: &Context, table: &Table, command: &Command, is_confirmed: bool) -> Result<Run> {
    let claim = Claim::read(context, &table.id).await?;
    let stored = &claim.state;
    let mut run = Run::begin(stored.epoch + 1, command.action(), context.clock.now(), &stored.sync_state.bookmark);
    let mut draft = Draft::new(&context.objects, &table.id, stored.sequence + 1);
    match next_state(context, table, stored, Cause::Operator { command, is_confirmed }, &mut run, &mut draft).await {
        Ok((state, batch)) => take_over(context, claim, state, batch, run).await,
        // A run adds manifests and removes ledgers, which makes the state that was read look damaged.
        Err(_) if claim.is_outdated().await? => Err(Error::busy("a run committed meanwhile")),
        Err(error) => Err(error),
    }
}

async fn next_state(
    context: &Context,
    table: &Table,
    stored: &TableState,
    cause: Cause<'_>,
    run: &mut Run,
    draft: &mut Draft,
) -> Result<(SyncState, Option<Batch>)> {
    manifest::reconcile(context, &table.id, stored.sequence).await?;
    let mut state = stored.sync_state.clone();
    let mut transition = decide(table.stored_mode(state.identity()), &state, cause)?;
    let mut earlier_bookmark = Bookmark::default();
    let mut restores = None;
    if let Cause::Operator { command, .. } = cause {
        match command {
            Command::Pause | Command::Resume | Command::AllowDeletes | Command::Reset => {}
            Command::Set(_) | Command::Backfill(_) => check_values(table, &state, transition.step())?,
            Command::Retry(names) => check_quarantined(context, table, &state, names).await?,
            Command::Rewind(to) => {
                earlier_bookmark = rollback::bookmark_to_rewind_to(context, table, stored, *to).await?
            }
            Command::Reload => {
                state.overrides.rebuilt_by = 0;
                run.warnings.extend(history_notice(context, table).await);
            }
            Command::Release(batch) => overrides::release(context, table, &mut state, *batch, run.number).await?,
            Command::Skip(batch) => {
                state.verify.proved_equal_at = None;
                overrides::skip(context, table, &mut state, *batch).await?
            }
            Command::RebuildCurated => request_rebuild(context, table, &mut state, run.number).await?,
            Command::Rollback(to) => {
                let rolled_back = rollback::roll_back(context, table, stored, *to, run.number, draft).await?;
                state = rolled_back.state;
                earlier_bookmark = rolled_back.bookmark;
                restores = Some(BatchOp::Restore { to: rolled_back.batch });
                // The table may have been loaded in another mode then.
                transition = decide(table.stored_mode(state.identity()), &state, cause)?;
            }
        }
    }
    run.warnings.extend(transition.notice().map(str::to_owned));
    let state = apply(state, &transition, facts(table, run.number, earlier_bookmark));
    let batch = restores.map(|op| Batch { op, ..draft.batch(context, table, run.number, &state) });
    Ok((state, batch))
}

fn check_values(table: &Table, state: &SyncState, step: &Step) -> Result<()> {
    let values: Vec<&Value> = match step {
        Step::ReadAgain(ReadFrom::After(position)) if position.is_empty() || position.len() > table.cursor.len() => {
            let remedy = format!("Give one value for each of {}, or for the first few.", table.cursor.join(", "));
            return Err(Error::invalid("the values do not fit the cursor").remedy(remedy));
        }
        Step::ReadAgain(ReadFrom::After(position)) => vec![&position[0]],
        Step::Backfill(range) => range.from.iter().chain(&range.to).collect(),
        _ => Vec::new(),
    };
    let Some(leading) = table.cursor.first().and_then(|name| state.schema.by_source_name(name)) else { return Ok(()) };
    values.into_iter().try_for_each(|value| value.check_fits(&leading.column_type))
}

async fn check_quarantined(context: &Context, table: &Table, state: &SyncState, names: &[String]) -> Result<()> {
    let index = state.reader.ingest.as_ref().and_then(|ingest| ingest.ledger.as_ref());
    let mut ledger = Ledger::load(&context.objects, index).await?;
    for name in names {
        let entry = ledger.get(name).await?;
        if !entry.is_some_and(|entry| entry.is_quarantined()) {
            let remedy = format!("`tidemark quarantine list {}` names those that are.", table.id);
            return Err(Error::invalid(format!("{name} is not in quarantine")).remedy(remedy));
        }
    }
    Ok(())
}

/// Only the curated table knows what it keeps. One that cannot be read may be the reason for the reload.
async fn history_notice(context: &Context, table: &Table) -> Option<String> {
    let version = context.curated(table).load().await.ok()??;
    version.checkpoint.recipe.keeps.notice_of_reload_as(table.curation.recipe.keeps).map(str::to_owned)
}
