//! An operator's commands. Each is one fenced write, which also stops any run that is under way from committing.

use tidemark_core::batch::Batch;
use tidemark_core::bookmark::{Bookmark, Mark, Position, Value};
use tidemark_core::definition::{DeleteMarker, Strategy, Table, WriteMode};
use tidemark_core::run::{Action, Run};
use tidemark_core::state::{Backfill, Progress, TableState, Tally};
use tidemark_core::{Error, ErrorKind, Result, TableId};
use tidemark_lake::digest::Digest;
use tidemark_lake::discard;

use crate::draft::Draft;
use crate::lease::Claim;
use crate::{Context, ingest, manifest, verdicts};

const MOST_CONFLICTS: u32 = 5;

#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// Runs go on delivering changes, but the bookmark stays.
    Pause,
    Resume,
    /// The last value that counts as loaded, for each term of the cursor or for the first few.
    Set(Position),
    /// Back to where a run left the bookmark.
    Rewind(u64),
    /// Reads every row again, into the table as it is.
    Reset,
    /// Reads every row again, and replaces the table with them.
    Reload,
    Backfill(Backfill),
    AllowDeletes,
    /// Reads files that are in quarantine again: those named, or else all.
    Retry(Vec<String>),
    /// Publishes a batch that a check has blocked.
    Release(u64),
    /// Leaves such a batch out.
    Skip(u64),
    /// Takes the curated table back to how a run left it.
    Rollback(u64),
    /// Makes the curated table anew from the raw zone.
    Replay,
}

impl Command {
    fn action(&self) -> Action {
        match self {
            Self::Pause => Action::Pause,
            Self::Resume => Action::Resume,
            Self::Set(_) => Action::Set,
            Self::Rewind(_) => Action::Rewind,
            Self::Reset => Action::Reset,
            Self::Reload => Action::Reload,
            Self::Backfill(_) => Action::OrderBackfill,
            Self::AllowDeletes => Action::AllowDeletes,
            Self::Retry(_) => Action::Retry,
            Self::Release(_) => Action::Release,
            Self::Skip(_) => Action::Skip,
            Self::Rollback(_) => Action::Rollback,
            Self::Replay => Action::Replay,
        }
    }

    /// What an operator must agree to first, if anything.
    pub fn consequence(&self, state: &TableState) -> Option<&'static str> {
        let shape = state.progress.shape.as_ref()?;
        let replays = matches!(self, Self::Set(_) | Self::Rewind(_) | Self::Reset | Self::Backfill(_));
        match shape.strategy {
            Strategy::Files => return None,
            Strategy::Stream => {
                let doubles = *self == Self::Reset && shape.write == WriteMode::Append;
                return doubles
                    .then_some("the table is not merged by a key, so a record that is delivered again is added again");
            }
            _ => {}
        }
        (replays && shape.key.is_empty() && shape.write == WriteMode::Append).then_some(
            "the table has no key, so rows that are read again can be matched only by their values: one that is \
             unchanged is skipped, and one that has changed since it was loaded is added beside its old version",
        )
    }
}

pub async fn execute(context: &Context, table: &Table, command: &Command) -> Result<Run> {
    let mut conflicts = 0;
    loop {
        match try_once(context, table, command).await {
            Err(error) if error.kind() == ErrorKind::Busy && conflicts < MOST_CONFLICTS => conflicts += 1,
            outcome => return outcome,
        }
    }
}

async fn try_once(context: &Context, table: &Table, command: &Command) -> Result<Run> {
    let claim = Claim::read(context, &table.id).await?;
    let before = &claim.state.progress;
    let mut run = Run::begin(claim.state.epoch + 1, command.action(), context.clock.now(), &before.bookmark);
    let obeying = async {
        manifest::reconcile(context, &table.id, claim.state.sequence).await?;
        let state = &claim.state;
        let mut progress = before.clone();
        let Command::Rollback(to) = command else {
            return Ok((obey(context, table, state, command, run.number).await?, None));
        };
        let kept = verdicts::roll_back(context, table, state, &mut progress, (*to, run.number)).await?;
        let batch = Draft::new(&context.objects, &table.id, state.sequence + 1)
            .batch(context, &table.id, run.number, &progress);
        Ok((progress, Some(Batch { restores: Some(kept), ..batch })))
    };
    let (progress, batch) = match obeying.await {
        Ok(obeyed) => obeyed,
        // A run adds manifests and removes ledgers, which makes the state that was read look damaged.
        Err(_) if Claim::read(context, &table.id).await?.state != claim.state => {
            return Err(Error::busy("a run committed meanwhile"));
        }
        Err(error) => return Err(error),
    };
    run.bookmark_after = progress.bookmark.clone();
    let dropped_digest = before.digest.clone().filter(|_| progress.digest.is_none());
    run.batch = batch.as_ref().map(|batch| batch.sequence);
    claim.commit(progress, batch.as_ref(), &run).await?;
    if let Ok(digest) = Digest::load(&context.objects, dropped_digest.as_ref()).await {
        discard(&context.objects, digest.keys(dropped_digest.as_ref())).await;
    }
    Ok(run)
}

async fn obey(
    context: &Context,
    table: &Table,
    state: &TableState,
    command: &Command,
    number: u64,
) -> Result<Progress> {
    let mut progress = state.progress.clone();
    let is_replacing = progress.is_loading();
    let refuse_if = |refused: bool, cause: &str, remedy: &str| {
        if refused { Err(Error::invalid(cause).remedy(remedy)) } else { Ok(()) }
    };
    let needs_cursor = || refuse_if(!table.strategy.has_cursor(), "the table has no cursor", "Use `bookmark reset`.");
    // Moving the mark in the middle of a reload would replace the table with only a part of its rows.
    let needs_whole_table =
        || refuse_if(is_replacing && state.sequence > 0, "a full load is under way", "Finish it with `tidemark run`.");
    let leading = table.cursor.first().and_then(|name| state.progress.schema.by_source_name(name));
    let check_fits = |value: &Value| leading.map_or(Ok(()), |column| value.check_fits(&column.column_type));
    match (command, &table.feed) {
        (Command::Pause | Command::Resume, _) => progress.orders.paused = *command == Command::Pause,
        (Command::AllowDeletes, _) => progress.orders.allow_deletes = true,
        (Command::Reload, _) => {
            start_over(&mut progress);
            progress.verdicts.rebuilt_by = 0;
        }
        (Command::Release(batch) | Command::Skip(batch), _) => {
            verdicts::judge(context, table, &mut progress, *batch, matches!(command, Command::Release(_))).await?;
        }
        (Command::Replay, _) => verdicts::order_rebuild(context, table, &mut progress, number).await?,
        (Command::Rollback(_), _) => {}
        (_, Some(feed)) => ingest::obey(context, table, feed, &mut progress, command, number).await?,
        (Command::Retry(_), _) => refuse_if(true, "the table is not fed by files", "Name one that is.")?,
        (Command::Reset, _) if table.strategy == Strategy::Cdc => start_over(&mut progress),
        (Command::Rewind(_), _) if table.strategy == Strategy::Cdc => {
            refuse_if(true, "a log is not kept once it has been read", "Use `bookmark reset`.")?;
        }
        (Command::Set(position), _) => {
            needs_cursor().and(needs_whole_table())?;
            let remedy = format!("Give one value for each of {}, or for the first few.", table.cursor.join(", "));
            refuse_if(
                position.is_empty() || position.len() > table.cursor.len(),
                "the values do not fit the cursor",
                &remedy,
            )?;
            check_fits(&position[0])?;
            adopt_definition(&mut progress, table, number);
            move_to(
                &mut progress,
                Bookmark { position: Some(position.clone()), settled: Some(Mark::After(position.clone())) },
            );
        }
        (Command::Rewind(to), _) => {
            needs_whole_table()?;
            let run = earlier_run(context, &table.id, &progress, *to).await?;
            move_to(&mut progress, run.bookmark_after);
        }
        (Command::Reset, _) if !is_replacing => {
            adopt_definition(&mut progress, table, number);
            move_to(&mut progress, Bookmark::default());
        }
        (Command::Reset, _) => start_over(&mut progress),
        (Command::Backfill(range), _) => {
            needs_cursor()?;
            refuse_if(is_replacing, "the table has not been loaded yet", "Run `tidemark run` first.")?;
            refuse_if(progress.orders.backfill.is_some(), "a backfill is under way", "Finish it with `tidemark run`.")?;
            let is_log = matches!(table.delete_marker, Some(DeleteMarker::Operation(_)));
            refuse_if(
                is_log,
                "old changes would overwrite newer ones",
                "Use `bookmark rewind`, which replays them all.",
            )?;
            range.from.iter().chain(&range.to).try_for_each(check_fits)?;
            progress.orders.backfill = Some(range.clone());
        }
    }
    Ok(progress)
}

/// A run whose bookmark still has a meaning.
pub(crate) async fn earlier_run(context: &Context, table: &TableId, progress: &Progress, number: u64) -> Result<Run> {
    let missing =
        || Error::invalid(format!("there is no run {number}")).remedy(format!("See `tidemark runs {table}`."));
    let run = context.records(table).run(number).await?.ok_or_else(missing)?;
    if run.number < progress.shaped_by {
        let cause = format!("run {number} was before the table was last reloaded or its cursor changed");
        return Err(Error::invalid(cause).remedy("Choose a later run, or use `bookmark set`."));
    }
    Ok(run)
}

/// Keeps only what must outlive a reload: the names that columns were given, and the orders that still apply.
pub(crate) fn start_over(progress: &mut Progress) {
    let Progress { schema, base_sequence, orders, verdicts, .. } = std::mem::take(progress);
    *progress = Progress { schema, base_sequence, verdicts, ..Progress::default() };
    progress.orders.paused = orders.paused;
}

/// A bookmark that is given anew can be one for a new cursor, filter or query.
fn adopt_definition(progress: &mut Progress, table: &Table, number: u64) {
    let Some(stored) = &mut progress.shape else { return };
    if (&stored.cursor, stored.direction) != (&table.cursor, table.direction) {
        progress.shaped_by = number;
    }
    stored.relation = table.relation.text().to_owned();
    stored.filter = table.filter.clone();
    stored.cursor = table.cursor.clone();
    stored.direction = table.direction;
    stored.delete_marker = table.delete_marker.clone();
}

pub(crate) fn move_to(progress: &mut Progress, bookmark: Bookmark) {
    progress.bookmark = bookmark;
    progress.sightings.clear();
    progress.orders.replay = true;
    progress.tally = progress.tally.map(Tally::void);
    match progress.shape.as_ref().filter(|shape| shape.finds_deletes()) {
        // With no key, a row that is delivered again cannot replace its earlier copy.
        Some(shape) if shape.key.is_empty() => start_over(progress),
        // The keys are kept, so that deletes are still found. So is the plan: a part that a run left half read is
        // right only from the plan's position on.
        Some(_) => progress.digest.iter_mut().for_each(|digest| digest.stale = true),
        None => (progress.digest, progress.plan) = (None, None),
    }
}
