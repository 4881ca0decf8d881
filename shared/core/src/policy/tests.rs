use std::fmt::Write;

use super::*;
use crate::bookmark::{Bookmark, Value};
use crate::mode::{KeyKind, OnDelete, SyncStrategy, ValidFrom, WriteMode};
use crate::settings::Direction;
use crate::state::{
    Backfill, Checksum, HashIndexRef, Phase, Resume, RowSelection, Stage, SyncIdentity, SyncKind, SyncState,
};

const RANGE: Backfill = Backfill { from: Some(Value::Null), to: None };

/// Lists every variant. The match makes a list that lacks a new one fail to compile.
macro_rules! every {
    ($of:ty: $($variant:pat => $sample:expr),* $(,)?) => {{
        let _ = |it: $of| match it { $($variant => {})* };
        [$($sample),*]
    }};
}

fn combinations() -> Vec<(SyncStrategy, WriteMode, KeyKind)> {
    use SyncStrategy::*;
    use WriteMode::*;
    let strategies = every!(SyncStrategy:
        Cursor => Cursor, Xmin => Xmin, Hash => Hash, Full => Full, Cdc => Cdc, Unload => Unload, Files => Files, Stream => Stream);
    let writes = every!(WriteMode:
        Append => Append,
        Merge(OnDelete::Remove) => Merge(OnDelete::Remove),
        Merge(OnDelete::Flag) => Merge(OnDelete::Flag),
        History(ValidFrom::Load) => History(ValidFrom::Load), History(ValidFrom::Source) => History(ValidFrom::Source), Changes => Changes,
        ReplacePartitions => ReplacePartitions);
    let keys = every!(KeyKind:
        KeyKind::None => KeyKind::None, KeyKind::Declared => KeyKind::Declared, KeyKind::Enforced => KeyKind::Enforced);
    let pairs = strategies.into_iter().flat_map(|strategy| writes.map(|write| (strategy, write)));
    pairs.flat_map(|(strategy, write)| keys.map(|key| (strategy, write, key))).collect()
}

fn modes() -> impl Iterator<Item = SyncMode> {
    combinations().into_iter().filter_map(|(strategy, write, key)| SyncMode::resolve(strategy, Some(write), key).ok())
}

fn commands() -> Vec<Command> {
    use Command as C;
    every!(Command:
        C::Pause => C::Pause,
        C::Resume => C::Resume,
        C::Set(_) => C::Set(vec![Value::Number("7".into())]),
        C::Rewind(_) => C::Rewind(1),
        C::Reset => C::Reset,
        C::Reload => C::Reload,
        C::Backfill(_) => C::Backfill(Backfill { from: Some(Value::Text("a".into())), to: None }),
        C::AllowDeletes => C::AllowDeletes,
        C::Retry(_) => C::Retry(Vec::new()),
        C::Release(_) => C::Release(1),
        C::Skip(_) => C::Skip(1),
        C::Rollback(_) => C::Rollback(1),
        C::RebuildCurated => C::RebuildCurated)
    .into()
}

fn causes(commands: &[Command], is_confirmed: bool) -> Vec<Cause<'_>> {
    every!(Cause:
        Cause::Operator { .. } => commands.iter().map(|command| Cause::Operator { command, is_confirmed }).collect(),
        Cause::Erase { .. } => vec![Cause::Erase { is_confirmed }],
        Cause::Mask { .. } => vec![Cause::Mask { is_confirmed }],
        Cause::OrderChanged => vec![Cause::OrderChanged],
        Cause::HashIndexLost => vec![Cause::HashIndexLost],
        Cause::LogGap => vec![Cause::LogGap],
        Cause::CatalogChanged => vec![Cause::CatalogChanged])
    .concat()
}

fn selection() -> RowSelection {
    RowSelection {
        relation: "t".into(),
        cursor: Vec::new(),
        direction: Direction::Asc,
        filter: None,
        delete_marker: None,
    }
}

fn facts() -> Facts {
    Facts { run: 9, selection: selection(), earlier_bookmark: Bookmark::default() }
}

/// One in each phase.
fn states(mode: SyncMode) -> Vec<SyncState> {
    let identity = SyncIdentity {
        strategy: mode.strategy(),
        row_match: mode.capabilities().row_match,
        key: mode.has_key().then(|| "id".to_owned()).into_iter().collect(),
        selection: selection(),
        collations: Default::default(),
        masks: Default::default(),
    };
    let syncing = |kind| {
        let resume = Resume {
            begun_by: 1,
            candidate: Bookmark::default(),
            kind,
            has_batch: true,
            is_redelivery: false,
            stage: Stage::Bulk,
            by_key: false,
            resume_at: None,
            split_rows: 1,
            rows_known: 0,
            rows_deleted: 0,
            checksum: Checksum::default(),
            unload: None,
            fan_out: None,
        };
        Phase::Syncing(identity.clone(), Box::new(resume))
    };
    let phases = every!(Phase:
        Phase::New => vec![Phase::New],
        Phase::ReloadDue => vec![Phase::ReloadDue],
        Phase::Idle(_) => vec![Phase::Idle(identity.clone())],
        Phase::Syncing(..) => [SyncKind::Replace, SyncKind::Incremental, SyncKind::Backfill(RANGE)].map(syncing).into());
    let state = |phase| {
        let mut state =
            SyncState { base_sequence: u64::from(!matches!(phase, Phase::New)), phase, ..SyncState::default() };
        state.requests.backfill = state.resume().and_then(Resume::backfill).cloned();
        state
    };
    phases.concat().into_iter().map(state).collect()
}

fn idle(strategy: SyncStrategy, write: Option<WriteMode>) -> (SyncMode, SyncState) {
    let mode = SyncMode::resolve(strategy, write, KeyKind::Enforced).unwrap();
    (mode, states(mode).into_iter().find(|state| state.phase_name() == "idle").unwrap())
}

/// The first clause.
fn gist(sentence: &str) -> &str {
    sentence.split([',', '.']).next().unwrap()
}

fn describe(mode: SyncMode, state: &SyncState, unconfirmed: Cause, confirmed: Cause) -> String {
    match (decide(mode, state, unconfirmed), decide(mode, state, confirmed)) {
        (Ok(it), _) => {
            let notice = it.notice().map(|notice| format!("; says: {}", gist(notice)));
            format!("{}{}", it.step().name(), notice.unwrap_or_default())
        }
        (Err(_), Ok(it)) => format!("{}; needs --yes: {}", it.step().name(), gist(it.notice().unwrap())),
        (Err(_), Err(error)) => format!("refused: {}", gist(&error.to_string())),
    }
}

/// The labels that share each text, in the order of their first appearance.
fn grouped(items: impl IntoIterator<Item = (String, String)>) -> indexmap::IndexMap<String, Vec<String>> {
    let mut groups = indexmap::IndexMap::<String, Vec<String>>::new();
    for (label, text) in items {
        groups.entry(text).or_default().push(label);
    }
    groups
}

fn section(mode: SyncMode) -> String {
    let commands = commands();
    let states = states(mode);
    let mut text = format!("  {:?}\n  While paused: {}\n", mode.capabilities(), mode.while_paused());
    for (unconfirmed, confirmed) in causes(&commands, false).into_iter().zip(causes(&commands, true)) {
        let decide = |state: &SyncState| (state.phase_name().to_owned(), describe(mode, state, unconfirmed, confirmed));
        for (decision, phases) in grouped(states.iter().map(decide)) {
            let phases = if phases.len() == states.len() { "any phase".to_owned() } else { phases.join(", ") };
            writeln!(text, "  {:14} | {phases:49} | {decision}", confirmed.name()).unwrap();
        }
    }
    text
}

#[test]
fn the_table_of_decisions_is_current() {
    let mut table = "Every decision of `policy`. After a change, print it anew with TIDEMARK_BLESS=1 tests/run.\n\
        The phases are: new, reload due, idle, replacing, syncing, backfilling.\n"
        .to_owned();
    let sections = combinations().into_iter().map(|(strategy, write, key)| {
        let label = format!("strategy: {}, {}, key: {key:?}", strategy.name(), write.traits().setting);
        let refusal = |error: crate::Error| format!("  refused: {error}\n");
        (label, SyncMode::resolve(strategy, Some(write), key).map_or_else(refusal, section))
    });
    for (section, labels) in grouped(sections) {
        write!(table, "\n{}\n{section}", labels.join("\n")).unwrap();
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/policy/decisions.txt");
    if std::env::var_os("TIDEMARK_BLESS").is_some() {
        std::fs::write(path, &table).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == table, "decisions.txt is stale. The decisions are now:\n{table}");
}

#[test]
fn nothing_replaces_rows_that_only_the_lake_has_unless_an_operator_is_told() {
    let commands = commands();
    for mode in modes().filter(|mode| mode.capabilities().replacing_loses != Loss::Nothing) {
        for state in states(mode).into_iter().filter(|state| !state.is_loading()) {
            for cause in causes(&commands, true) {
                let Ok(transition) = decide(mode, &state, cause) else { continue };
                if apply(state.clone(), &transition, facts()).is_loading() {
                    assert_eq!(cause.name(), "Reload", "{mode:?}");
                    assert!(transition.notice().unwrap().contains("rollback"), "{mode:?}");
                }
            }
        }
    }
}

#[test]
fn no_mishap_leaves_a_table_without_a_way_on() {
    for mode in modes() {
        for state in states(mode) {
            for cause in [Cause::OrderChanged, Cause::HashIndexLost, Cause::LogGap] {
                assert!(decide(mode, &state, cause).is_ok(), "{mode:?} {} {cause:?}", state.phase_name());
            }
        }
    }
}

#[test]
fn no_remedy_recommends_reloading_an_archive() {
    for mode in modes() {
        let is_archive = mode.capabilities().row_match.appends() || mode.strategy().is_ingested();
        let advice = mode.reload_advice(&"s.t".parse().unwrap());
        assert!(!is_archive || !advice.contains("reload"), "{mode:?}");
    }
}

#[test]
fn the_default_write_mode_merges_wherever_that_can_be_done() {
    let merges = |strategy, key| SyncMode::resolve(strategy, None, key).unwrap().capabilities().row_match.merges();
    assert!(merges(SyncStrategy::Cursor, KeyKind::Declared) && merges(SyncStrategy::Hash, KeyKind::None));
    assert!(!merges(SyncStrategy::Cursor, KeyKind::None) && !merges(SyncStrategy::Files, KeyKind::None));
    assert!(!SyncMode::resolve(SyncStrategy::Full, None, KeyKind::Declared).unwrap().has_key());
}

#[test]
fn a_table_that_was_loaded_by_appending_is_an_archive_whatever_the_definition_now_says() {
    let (_, state) = idle(SyncStrategy::Hash, Some(WriteMode::Append));
    let stored = SyncMode::of_identity(state.identity().unwrap(), Some(WriteMode::History(ValidFrom::Load)));
    assert_eq!(stored.capabilities().replacing_loses, Loss::RowsGoneFromSource);
}

#[test]
fn a_snapshot_diff_keeps_its_keys_when_it_reads_again_and_a_cursor_forgets_them() {
    for (strategy, is_stale) in [(SyncStrategy::Hash, Some(true)), (SyncStrategy::Cursor, None)] {
        let (mode, mut state) = idle(strategy, None);
        state.reader.hash_index = Some(HashIndexRef { index: "i".into(), rows: 1, stale: false, inline: None });
        let transition =
            decide(mode, &state, Cause::Operator { command: &Command::Reset, is_confirmed: false }).unwrap();
        let state = apply(state, &transition, facts());
        assert_eq!(state.reader.hash_index.map(|index| index.stale), is_stale);
        assert!(state.requests.redelivery);
    }
}

#[test]
fn a_reload_that_no_one_asked_for_stays_guarded_until_an_operator_asks() {
    let (mode, mut state) = idle(SyncStrategy::Hash, None);
    let asked = Cause::Operator { command: &Command::Reload, is_confirmed: false };
    for (cause, is_guarded) in
        [(Cause::HashIndexLost, true), (Cause::HashIndexLost, true), (asked, false), (Cause::HashIndexLost, false)]
    {
        let transition = decide(mode, &state, cause).unwrap();
        state = apply(state, &transition, facts());
        assert_eq!(state.requests.guard_reload, is_guarded);
    }
}

#[test]
fn a_mass_delete_is_more_than_half_of_a_table_and_not_just_a_few_rows() {
    let counts = [(999, 999), (1_000, 2_000), (1_000, 1_999), (3_000, 3_000)];
    assert_eq!(
        counts.map(|(deleted, held)| DeleteCount { deleted, held }.is_mass_delete(1_000)),
        [false, false, true, true]
    );
}
