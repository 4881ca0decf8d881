//! Decides what a command or a mishap does to a table, and what its operator must be told or asked first.

use super::command::{Cause, Command};
use super::mode::{Loss, Reread, SyncMode};
use super::strategy::Reader;
use crate::bookmark::{Position, Value};
use crate::ingest::Selection;
use crate::state::{Backfill, Phase, SyncState};
use crate::{Error, Result};

const DROPS_GONE_ROWS: &str = "the reload drops the rows that the source no longer has. `tidemark rollback` to an \
    earlier run undoes it, for as long as `retain` keeps the raw zone or the snapshots";
const DROPS_EVERY_ROW: &str = "a stream cannot be read again, so the next records to arrive replace every row of the \
    table. `tidemark rollback` to an earlier run undoes that, for as long as `retain` keeps the raw zone or the snapshots";
const ROLLS_BACK_FOR_GOOD: &str = "what later runs loaded leaves the table, and what the source no longer has does not \
    come back by itself. `tidemark rollback` to the last of those runs undoes this, for as long as `retain` keeps the raw zone";
const MATCHES_BY_VALUE: &str = "the table has no key, so rows that are read again can be matched only by their values: \
    one that is unchanged is skipped, and one that has changed since it was loaded is added beside its old version";
const DOUBLES_RECORDS: &str = "the table is not merged by a key, so a record that is delivered again is added again";
const ERASES: &str = "the key would be removed permanently, and the table would lose its earlier snapshots";
const MASKS: &str = "the unmasked values would be removed permanently, and the table would lose its earlier snapshots";

/// A change of a table's state that has been allowed. Only [`decide`] makes one.
#[derive(Debug, Clone)]
pub struct Transition {
    pub(super) mode: SyncMode,
    step: Step,
    notice: Option<&'static str>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// What is read stays as it is.
    Keep,
    Pause,
    Resume,
    AllowDeletes,
    /// Into the table as it is.
    ReadAgain(ReadFrom),
    Backfill(Backfill),
    ReadFilesAgain(Selection),
    ForgetOffsets,
    /// The next run takes a new one, and a reconcile makes up for what lies between.
    ForgetLogPosition,
    /// The next sync replaces the table.
    Reload {
        is_asked_for: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum ReadFrom {
    /// These two also take the definition's cursor, filter and query, which a new bookmark leaves free to change.
    Start,
    After(Position),
    /// From the start, for the same rows.
    StartOfSelection,
    Bookmark,
    EarlierRun,
}

impl Transition {
    pub fn step(&self) -> &Step {
        &self.step
    }

    /// What the operator must be told.
    pub fn notice(&self) -> Option<&'static str> {
        self.notice
    }
}

/// `mode` is the one that the table's rows were loaded in. An error is a refusal, and names a remedy.
pub fn decide(mode: SyncMode, state: &SyncState, cause: Cause) -> Result<Transition> {
    let outcome = choose(mode, state, cause).and_then(|step| permit(mode, state, cause, step));
    match &outcome {
        Ok(Transition { step, notice, .. }) => {
            tracing::debug!(
                cause = cause.name(),
                ?mode,
                phase = state.phase_name(),
                step = step.name(),
                notice,
                "decided"
            );
        }
        Err(error) => tracing::debug!(cause = cause.name(), ?mode, phase = state.phase_name(), %error, "refused"),
    }
    outcome
}

/// Fails for a table that has lost some of its objects already.
pub fn check_not_dropped(state: &SyncState) -> Result<()> {
    if !state.requests.drop {
        return Ok(());
    }
    Err(Error::stopped("the table is being dropped").remedy("If that was cut short, give `tidemark drop` again."))
}

fn choose(mode: SyncMode, state: &SyncState, cause: Cause) -> Result<Step> {
    check_not_dropped(state)?;
    match cause {
        Cause::Operator { command, .. } => obey(mode, state, command),
        Cause::Erase { .. } => {
            if mode.strategy().traits().is_written_by_source {
                return refuse(
                    "Redshift writes this table's files, so a key cannot be kept out of them",
                    "Leave it out with `filter`, and load the table again; or use `strategy: cursor`.",
                );
            }
            if state.identity().is_none() || !mode.has_key() {
                return refuse("the table has no key, or has not been loaded", "Give it a `key`, and run it.");
            }
            require_idle(state).map(|()| Step::Keep)
        }
        Cause::Mask { .. } => require_idle(state).map(|()| after_masking(mode)),

        // Where the index was the only record of the keys, deletes can be found only by replacing the rows.
        Cause::HashIndexLost | Cause::OrderChanged if mode.capabilities().diffs_deletes || state.is_loading() => {
            Ok(UNASKED_RELOAD)
        }
        Cause::HashIndexLost => Ok(read_again(mode, ReadFrom::Bookmark)),
        Cause::OrderChanged if mode.strategy().reads_log() => Ok(Step::Keep),
        Cause::OrderChanged => Ok(read_again(mode, ReadFrom::StartOfSelection)),
        Cause::LogGap if !mode.strategy().reads_log() => Ok(Step::Keep),
        Cause::LogGap => Ok(if state.is_loading() { UNASKED_RELOAD } else { Step::ForgetLogPosition }),
        Cause::CatalogChanged => Ok(UNASKED_RELOAD),
    }
}

const UNASKED_RELOAD: Step = Step::Reload { is_asked_for: false };

fn refuse<T>(cause: &str, remedy: &str) -> Result<T> {
    Err(Error::invalid(cause).remedy(remedy))
}

fn require_idle(state: &SyncState) -> Result<()> {
    if state.resume().is_none() {
        return Ok(());
    }
    Err(Error::stopped("a sync is under way").remedy("Finish it with `tidemark run`, and give the command again."))
}

fn read_again(mode: SyncMode, from: ReadFrom) -> Step {
    match mode.capabilities().reread {
        Reread::FromBookmark | Reread::All => Step::ReadAgain(from),
        Reread::ByReplacing => UNASKED_RELOAD,
        Reread::Files | Reread::Never => Step::Keep,
    }
}

/// The stored hashes of rows are those of the unmasked values, so they must go.
fn after_masking(mode: SyncMode) -> Step {
    let traits = mode.strategy().traits();
    if traits.has_overlap_window || traits.replaces_on_change {
        read_again(mode, ReadFrom::Bookmark)
    } else {
        Step::Keep
    }
}

fn obey(mode: SyncMode, state: &SyncState, command: &Command) -> Result<Step> {
    let reader = mode.strategy().reader();
    let no_replay = || {
        refuse(
            "a stream's records come only when Lambda brings them",
            "To read some again, run `bookmark reset`, and then recreate the event source mapping with a starting position.",
        )
    };
    match command {
        Command::Pause => Ok(Step::Pause),
        Command::Resume => Ok(Step::Resume),
        Command::AllowDeletes => Ok(Step::AllowDeletes),
        Command::Release(_) | Command::Skip(_) | Command::RebuildCurated => Ok(Step::Keep),
        Command::Reload => Ok(Step::Reload { is_asked_for: true }),
        Command::Rollback(_) => roll_back(mode, state),
        Command::Reset => Ok(match reader {
            Reader::Query | Reader::Log if state.is_loading() || mode.capabilities().reread == Reread::ByReplacing => {
                Step::Reload { is_asked_for: true }
            }
            Reader::Query | Reader::Log => Step::ReadAgain(ReadFrom::Start),
            Reader::Files => Step::ReadFilesAgain(Selection::ALL),
            Reader::Stream => Step::ForgetOffsets,
        }),
        Command::Set(position) => match (reader, &position[..]) {
            (Reader::Query | Reader::Log, _) => {
                require_cursor(mode)?;
                require_whole_table(state)?;
                Ok(Step::ReadAgain(ReadFrom::After(position.clone())))
            }
            (Reader::Files, [name]) => Ok(Step::ReadFilesAgain(Selection::After(name.to_string()))),
            (Reader::Files, _) => refuse("the bookmark of files is one name", "Give the last that counts as loaded."),
            (Reader::Stream, _) => no_replay(),
        },
        Command::Rewind(run) => match reader {
            Reader::Query => require_whole_table(state).map(|()| read_again(mode, ReadFrom::EarlierRun)),
            Reader::Log => refuse("a log is not kept once it has been read", "Use `bookmark reset`."),
            Reader::Files => Ok(Step::ReadFilesAgain(Selection::Since(*run))),
            Reader::Stream => no_replay(),
        },
        Command::Backfill(range) => match reader {
            Reader::Query | Reader::Log => backfill(mode, state, range),
            Reader::Files => Ok(Step::ReadFilesAgain(file_range(range))),
            Reader::Stream => no_replay(),
        },
        Command::Retry(names) => match reader {
            Reader::Query | Reader::Log => refuse("the table is not fed by files", "Name one that is."),
            Reader::Files => Ok(Step::ReadFilesAgain(Selection::Quarantined(names.clone()))),
            Reader::Stream => no_replay(),
        },
    }
}

fn require_cursor(mode: SyncMode) -> Result<()> {
    if mode.strategy().has_cursor() { Ok(()) } else { refuse("the table has no cursor", "Use `bookmark reset`.") }
}

fn under_way<T>() -> Result<T> {
    refuse("a full load is under way", "Finish it with `tidemark run`.")
}

/// Moving the bookmark in the middle of a reload would replace the table with only a part of its rows.
fn require_whole_table(state: &SyncState) -> Result<()> {
    match &state.phase {
        Phase::ReloadDue => under_way(),
        Phase::Syncing(_, resume) if resume.replaces() => under_way(),
        Phase::New | Phase::Idle(_) | Phase::Syncing(..) => Ok(()),
    }
}

fn backfill(mode: SyncMode, state: &SyncState, range: &Backfill) -> Result<Step> {
    require_cursor(mode)?;
    if state.is_loading() {
        return refuse("the table has not been loaded yet", "Run `tidemark run` first.");
    }
    if state.requests.backfill.is_some() {
        return refuse("a backfill is under way", "Finish it with `tidemark run`.");
    }
    if state.identity().is_some_and(|identity| identity.selection.is_change_log()) {
        return refuse("old changes would overwrite newer ones", "Use `bookmark rewind`, which replays them all.");
    }
    Ok(Step::Backfill(range.clone()))
}

/// The two ends may be given in either order.
fn file_range(range: &Backfill) -> Selection {
    let from = range.from.as_ref().and_then(Value::text).map(str::to_owned);
    let to = range.to.as_ref().and_then(Value::text).map(str::to_owned);
    let is_reversed = from.as_ref().zip(to.as_ref()).is_some_and(|(from, to)| from > to && !from.starts_with(to));
    if is_reversed { Selection::Range { from: to, to: from } } else { Selection::Range { from, to } }
}

fn roll_back(mode: SyncMode, state: &SyncState) -> Result<Step> {
    match &state.phase {
        Phase::New => return refuse("the table has not been loaded yet", "Run `tidemark run` first."),
        Phase::Syncing(_, resume) if resume.replaces() => return under_way(),
        Phase::ReloadDue | Phase::Idle(_) | Phase::Syncing(..) => {}
    }
    // Rows that come back with the rollback and are gone from the source can be found only by replacing the table.
    let mirrors = mode.strategy().traits().sees_deletes && mode.capabilities().row_match.merges();
    Ok(if mirrors { UNASKED_RELOAD } else { read_again(mode, ReadFrom::EarlierRun) })
}

/// The one rule about destruction: what only the lake has goes only if an operator asked for that and was told.
fn permit(mode: SyncMode, state: &SyncState, cause: Cause, step: Step) -> Result<Transition> {
    let loss = mode.capabilities().replacing_loses;
    let is_loaded = !matches!(state.phase, Phase::New);
    let is_keyless_append = state.identity().is_some() && !mode.has_key() && mode.capabilities().row_match.appends();
    let harm = match (cause, &step) {
        (Cause::Erase { .. }, _) => Harm::NeedsConsent(ERASES),
        (Cause::Mask { .. }, _) => Harm::NeedsConsent(MASKS),
        (_, Step::Reload { .. }) if !is_loaded => Harm::None,
        (_, Step::Reload { is_asked_for: true }) => match loss {
            Loss::Nothing => Harm::None,
            Loss::UnseenDeletes | Loss::RowsGoneFromSource => Harm::NeedsNotice(DROPS_GONE_ROWS),
            Loss::EveryRow => Harm::NeedsConsent(DROPS_EVERY_ROW),
        },
        (Cause::Operator { command: Command::Rollback(_), .. }, _) if !is_mirror(mode) => {
            Harm::NeedsNotice(ROLLS_BACK_FOR_GOOD)
        }
        (Cause::Operator { .. }, Step::ReadAgain(_) | Step::Backfill(_)) if is_keyless_append => {
            Harm::NeedsConsent(MATCHES_BY_VALUE)
        }
        (_, Step::ForgetOffsets) if state.identity().is_some() && mode.capabilities().row_match.appends() => {
            Harm::NeedsConsent(DOUBLES_RECORDS)
        }
        _ => Harm::None,
    };
    // A load that is under way was asked for, and may start again.
    if step == UNASKED_RELOAD && loss != Loss::Nothing && !state.is_loading() {
        return Err(
            Error::stopped("the table would have to be replaced, which drops rows that only the lake has").or_reload()
        );
    }
    let notice = match harm {
        Harm::None => None,
        Harm::NeedsNotice(notice) => Some(notice),
        Harm::NeedsConsent(notice) if cause.is_confirmed() => Some(notice),
        Harm::NeedsConsent(notice) => return refuse(notice, "Add --yes to go ahead."),
    };
    Ok(Transition { mode, step, notice })
}

enum Harm {
    None,
    NeedsNotice(&'static str),
    NeedsConsent(&'static str),
}

/// Whether the source has all that the table should hold.
fn is_mirror(mode: SyncMode) -> bool {
    match mode.capabilities().replacing_loses {
        Loss::Nothing | Loss::UnseenDeletes => !mode.has_history(),
        Loss::RowsGoneFromSource | Loss::EveryRow => false,
    }
}

impl Step {
    /// For logs, so it holds no value.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Keep => "keep the bookmark",
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::AllowDeletes => "allow deletes",
            Self::ReadAgain(ReadFrom::Start | ReadFrom::StartOfSelection) => "read again from the start",
            Self::ReadAgain(ReadFrom::After(_)) => "read from the value",
            Self::ReadAgain(ReadFrom::Bookmark) => "read again from the bookmark",
            Self::ReadAgain(ReadFrom::EarlierRun) => "read again from the run",
            Self::Backfill(_) => "backfill",
            Self::ReadFilesAgain(_) => "read files again",
            Self::ForgetOffsets => "forget the offsets",
            Self::ForgetLogPosition => "take a new position, and reconcile",
            Self::Reload { is_asked_for: true } => "reload",
            Self::Reload { is_asked_for: false } => "reload, under the mass-delete guard",
        }
    }
}
