//! A table's state, for people and for programs.

use serde::Serialize;
use tidemark_core::bookmark::{Bookmark, Value, Watermark};
use tidemark_core::comparison::Reconciled;
use tidemark_core::definition::{SyncStrategy, Table};
use tidemark_core::policy::Reader;
use tidemark_core::run::Outcome;
use tidemark_core::{Error, Result, TableId, Timestamp};
use tidemark_runtime::Context;
use tidemark_runtime::lease::{Claim, is_held};

use crate::curate::position::ApplyPosition;
use crate::run::curated::CuratedTables;
use crate::run::transition::advised;

/// Enough to look past an operator's commands to the last sync.
const RUNS_CONSULTED: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// Never loaded.
    New,
    Ok,
    Busy,
    /// A sync or a comparison is unfinished, or batches are waiting to be applied.
    Behind,
    /// On a stack: the schedule has come round twice, and no run has got anywhere.
    Stale,
    Paused,
    /// The last verification found rows that differ.
    Drifted,
    /// Some files are refused, or have bad rows.
    Quarantined,
    /// The source no longer has it. It keeps its rows.
    Gone,
    Failed,
}

/// Values are text, so that no reader of JSON can round them.
#[derive(Debug, Clone, Serialize)]
pub struct BookmarkView {
    pub position: Option<Vec<Option<String>>>,
    #[serde(rename = "settled")]
    pub low_watermark: Option<String>,
}

impl BookmarkView {
    pub fn of(bookmark: &Bookmark) -> Option<Self> {
        let text = |value: &Value| value.text().map(str::to_owned);
        let low_watermark = bookmark.low_watermark.as_ref().and_then(|mark| match mark {
            Watermark::Transaction(id) => Some(id.to_string()),
            Watermark::Log(position) => Some(position.passed.clone()),
            mark => text(mark.leading_value()?),
        });
        let position = bookmark.position.as_ref().map(|position| position.iter().map(text).collect());
        (*bookmark != Bookmark::default()).then_some(Self { position, low_watermark })
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct TableStatus {
    pub name: String,
    pub status: Health,
    pub strategy: SyncStrategy,
    pub guarantee: Option<String>,
    pub bookmark: Option<BookmarkView>,
    pub paused: bool,
    /// Rows in the overlap window, which every run reads again.
    pub open_rows: u64,
    /// Files that have been met, and those of them that are in quarantine.
    pub files: u64,
    pub files_quarantined: u64,
    /// How much of its log the source keeps for all of its `cdc` tables.
    pub log_bytes_retained: Option<u64>,
    pub batches: u64,
    pub batches_waiting: u64,
    pub metadata_location: Option<String>,
    pub last_run_at: Option<Timestamp>,
    pub last_rows_extracted: Option<u64>,
    /// When the last complete sync began. The raw zone has all that the source had by then.
    pub read_at: Option<Timestamp>,
    pub verified_at: Option<Timestamp>,
    pub drift: u64,
    /// When the last comparison began that left the table equal to its source.
    pub proved_equal_at: Option<Timestamp>,
    /// Why the table awaits a reconcile, and the last one that was finished.
    pub doubts: Vec<String>,
    pub reconciled: Option<Reconciled>,
    /// Runs in a row that have failed, and when the schedule tries again.
    pub failures: u32,
    pub next_try_at: Option<Timestamp>,
    /// What to do about the status, unless the error says.
    pub advice: Option<String>,
    pub warnings: Vec<String>,
    pub error: Option<String>,
}

/// Whatever goes wrong is a part of the status.
pub async fn status(context: &Context, table: &Table) -> TableStatus {
    let mut status = TableStatus {
        name: table.name.clone(),
        status: Health::New,
        strategy: table.strategy,
        guarantee: None,
        bookmark: None,
        paused: false,
        open_rows: 0,
        files: 0,
        files_quarantined: 0,
        log_bytes_retained: None,
        batches: 0,
        batches_waiting: 0,
        metadata_location: None,
        last_run_at: None,
        last_rows_extracted: None,
        read_at: None,
        verified_at: None,
        drift: 0,
        proved_equal_at: None,
        doubts: Vec::new(),
        reconciled: None,
        failures: 0,
        next_try_at: None,
        advice: None,
        warnings: Vec::new(),
        error: None,
    };
    if let Err(error) = fill(context, table, &mut status).await {
        status.status = Health::Failed;
        let error = advised::<()>(context, table, Err(error)).await.err();
        status.error = error.as_ref().map(Error::for_operator);
    }
    status
}

async fn fill(context: &Context, table: &Table, status: &mut TableStatus) -> Result<()> {
    let records = context.records(&table.id);
    status.metadata_location = context.curated(table).metadata_location().await?;
    let state = Claim::read(context, &table.id).await?.state;
    let sync_state = &state.sync_state;
    status.guarantee = sync_state.guarantee.clone();
    status.bookmark = BookmarkView::of(&sync_state.bookmark);
    status.paused = sync_state.requests.paused;
    status.batches = state.sequence;
    status.verified_at = sync_state.verify.verified_at;
    status.drift = sync_state.verify.drift;
    status.proved_equal_at = sync_state.verify.proved_equal_at;
    status.doubts = sync_state.verify.doubt.iter().flat_map(|doubt| doubt.causes.clone()).collect();
    status.reconciled = sync_state.verify.last_reconcile.clone();
    status.open_rows = sync_state.reader.hash_index.as_ref().map_or(0, |hash_index| hash_index.rows);
    (status.files, status.files_quarantined) =
        sync_state.reader.ingest.as_ref().map_or((0, 0), |it| (it.files, it.quarantined));
    if let Some(run) = records.runs(RUNS_CONSULTED).await?.into_iter().find(|run| run.action.is_sync()) {
        status.last_run_at = Some(run.finished_at);
        status.last_rows_extracted = Some(run.rows_extracted());
        status.error = run
            .error
            .clone()
            .filter(|_| run.outcome == Outcome::Failed)
            .or(run.error_of_members())
            .filter(|_| !table.is_gone());
        status.warnings = run.warnings;
    }
    let position = ApplyPosition::read(context, table).await?;
    let curated = records.curated().await?;
    status.batches_waiting = position.batches_waiting();
    if let Some(version) = position.version {
        status.warnings.extend(version.checkpoint.receipt.warnings());
        if status.batches_waiting == 0 && !sync_state.is_loading() {
            version.check_recipe(&table.curation.recipe, &table.id)?;
        }
    }
    status.warnings.extend(curated.upkeep_error.map(|error| format!("upkeep failed: {error}")));
    if status.error.is_none() && status.batches_waiting > 0 {
        status.error = curated.error;
    }
    if table.strategy.reads_log() {
        let log = TableId::of_log(table.id.source());
        status.log_bytes_retained =
            context.records(&log).state().await?.and_then(|log| log.sync_state.reader.log_bytes_retained);
        let failure =
            context.records(&log).runs(1).await?.pop().and_then(|run| run.error).filter(|_| status.error.is_none());
        status.warnings.extend(
            failure.map(|error| format!("the source's log was not confirmed, so the server keeps it: {error}")),
        );
    }
    let health = &state.health;
    let is_deployed = context.services.is_deployed;
    status.failures = health.failures.count;
    status.read_at = health.completed_at;
    status.next_try_at = health.failures.pause_end(context.limits.longest_pause).filter(|_| is_deployed);
    let is_stale = table.schedule.as_ref().is_some_and(|it| is_deployed && health.is_stale(it, context.clock.now()));
    let is_behind = status.batches_waiting > 0 || sync_state.is_unfinished() || sync_state.identity().is_none();
    let by_urgency = [
        (is_held(context, state.lease.as_ref()).await?, Health::Busy),
        (status.error.is_some(), Health::Failed),
        (table.is_gone(), Health::Gone),
        (status.files_quarantined > 0, Health::Quarantined),
        (is_stale, Health::Stale),
        (state.sequence == 0, Health::New),
        (is_behind, Health::Behind),
        (sync_state.verify.drift > 0, Health::Drifted),
        (sync_state.requests.paused, Health::Paused),
    ];
    status.status = by_urgency.into_iter().find(|(holds, _)| *holds).map_or(Health::Ok, |(_, health)| health);
    status.advice = advice(status.status, table, is_deployed);
    Ok(())
}

fn advice(health: Health, table: &Table, is_deployed: bool) -> Option<String> {
    let id = &table.id;
    Some(match health {
        Health::New if table.strategy.reader() == Reader::Stream => return None,
        Health::Behind if is_deployed => return None,
        Health::New | Health::Behind => format!("`tidemark run {id}` loads it now"),
        Health::Stale => {
            format!("its schedule is not being kept. Try `tidemark run {id}`, and `tidemark dead-letters list`")
        }
        Health::Paused => format!("`tidemark bookmark resume {id}` lets its bookmark advance"),
        Health::Drifted => format!("`tidemark verify {id} --repair` fixes the rows that differ"),
        Health::Gone => format!("the source no longer has it. It keeps its rows until `tidemark drop {id}`"),
        Health::Quarantined => format!("`tidemark quarantine list {id}` shows what was refused"),
        Health::Ok | Health::Busy | Health::Failed => return None,
    })
}
