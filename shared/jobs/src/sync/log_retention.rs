//! How much of its log the server must keep. Too much fills its disk; too little would lose changes.

use tidemark_core::batch::Batch;
use tidemark_core::bookmark::LogPosition;
use tidemark_core::definition::{Definition, Table};
use tidemark_core::ports::{Connector, Log};
use tidemark_core::run::{Action, Outcome, Run};
use tidemark_core::state::{ReaderState, SyncState, TableState};
use tidemark_core::{Result, TableId};
use tidemark_runtime::lease::{Claim, is_held};
use tidemark_runtime::{Budget, Context, manifest};

use crate::run::leased::LeasedRun;
use crate::run::log::{give_up_position, open_log, published_by, unpublish};
use crate::run::transition::take_over;

/// Confirms the log as far as every table's stored state allows, and returns how many bytes the server still keeps.
///
/// The states are read after the log's end was marked, so a table that joins later starts past all that is confirmed.
pub async fn confirm(context: &Context, log: &mut dyn Log, tables: &[&Table]) -> Result<Option<u64>> {
    let mut needed = Vec::new();
    // One that is gone has nothing more in the log.
    let tables: Vec<&Table> = tables.iter().copied().filter(|table| !table.is_gone()).collect();
    let claims = Claim::read_all(context, &Vec::from_iter(tables.iter().map(|table| &table.id))).await;
    for (table, claim) in tables.into_iter().zip(claims) {
        let claim = claim.map_err(|error| error.at(&table.id))?;
        let Some(position) = claim.state.sync_state.log_position().cloned() else {
            if is_held(context, claim.state.lease.as_ref()).await? {
                // A first load has taken a position, and has not stored it yet.
                needed.push(None);
            } else if claim.state.lease.is_some() {
                // One that has stalled past its lease could still store it, unless it is fenced.
                // The fence must be over the very state that was read, which has no position.
                let until = Some(context.clock.now());
                if async { claim.with_pending_lease(context, until).await?.with_lease_taken().await }.await.is_err() {
                    needed.push(None);
                }
            }
            continue;
        };
        let is_given_up =
            holds_too_much(log, table, &position).await? && is_stalled(context, table, &claim.state).await?;
        if is_given_up {
            release_log(context, table, claim).await?;
        } else {
            needed.push(Some(position));
        }
    }
    let retained = log.confirm(needed.into_iter().collect::<Option<Vec<_>>>().as_deref()).await?;
    tracing::debug!(retained, "confirmed the log");
    Ok(retained)
}

async fn holds_too_much(log: &mut dyn Log, table: &Table, position: &LogPosition) -> Result<bool> {
    Ok(log.bytes_held_by(position).await?.is_some_and(|bytes| bytes > table.connection.hold_log))
}

async fn is_stalled(context: &Context, table: &Table, state: &TableState) -> Result<bool> {
    let last_run = context.records(&table.id).runs(1).await?.pop();
    Ok(state.sync_state.requests.paused || last_run.is_some_and(|run| run.outcome == Outcome::Failed))
}

async fn release_log(context: &Context, table: &Table, claim: Claim<'_>) -> Result<()> {
    tracing::warn!(table = %table.id, "the table holds more of the log than `hold_log`, and gives up its position");
    let TableState { epoch, sequence, sync_state, .. } = &claim.state;
    manifest::reconcile(context, &table.id, *sequence).await?;
    let run = Run::begin(epoch + 1, Action::Reset, context.clock.now(), &sync_state.bookmark);
    let cause = "the table held more of the log than `hold_log`, and gave up its position".to_owned();
    let state = give_up_position(table, sync_state.clone(), cause, &run)?;
    take_over(context, claim, state, None, run).await.map(|_| ())
}

/// Ends the log's own run.
pub async fn record(own: LeasedRun<'_>, retained: Result<Option<u64>>) -> Result<Run> {
    match retained {
        Ok(log_bytes_retained) => {
            let reader = ReaderState { log_bytes_retained, ..ReaderState::default() };
            own.commit(SyncState { reader, ..SyncState::default() }, None).await
        }
        Err(error) => Err(own.fail(error).await),
    }
}

/// What `cdc` has left in a source, as a table with another strategy finds it.
pub struct Leftovers<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    pub definition: &'a Definition,
    pub table: &'a Table,
    pub budget: &'a Budget,
}

impl Leftovers<'_> {
    /// Takes away what no table needs any more. Returns what the run must say of that; it never fails the run.
    pub async fn remove(&self, stored: &SyncState, last_batch: Option<&Batch>) -> Option<String> {
        if self.table.strategy.reads_log() || !self.table.connection.has_slot() {
            return None;
        }
        let published = last_batch.and_then(|batch| published_by(&batch.sync_state));
        let source = &self.table.connection.source;
        let captured = self.definition.captured(self.table.id.source());
        if captured.is_empty() {
            return self.drop_slot(published.is_some()).await.unwrap_or_else(|error| {
                Some(format!(
                    "no table reads the log, and its replication slot could not be dropped: {error}. \
                     Run `tidemark log drop {source}` before it fills the server's disk"
                ))
            });
        }
        let published = published.filter(|_| stored.identity().is_none())?;
        let leaving = unpublish(self.context, self.connector, self.definition, source, &self.table.id, &published);
        leaving.await.err().map(|error| format!("the table could not be taken out of the publication: {error}"))
    }

    async fn drop_slot(&self, has_left_log: bool) -> Result<Option<String>> {
        let Self { context, connector, table, .. } = *self;
        let id = TableId::of_log(table.id.source());
        if !has_left_log {
            let known = context.records(&id).state().await.ok().flatten();
            if known.is_none_or(|known| known.sync_state.reader.log_bytes_retained.is_none()) {
                return Ok(None);
            }
        }
        let mut log = open_log(context, connector, &table.connection).await?;
        if self.may_return_to(log.as_mut()).await? {
            let warning = "no table reads the log. Its replication slot is dropped once those that did are reloaded, or at `hold_log`";
            return Ok(Some(warning.to_owned()));
        }
        let dropped = log.remove().await?;
        record(LeasedRun::start(context, &id, Action::Extract, self.budget).await?, Ok(None)).await?;
        Ok((!dropped.is_empty())
            .then(|| format!("no table reads the log any more, so this run dropped {}", dropped.join(" and "))))
    }

    /// Whether a table that has stopped for its new strategy could still go back to `cdc` with no reload.
    async fn may_return_to(&self, log: &mut dyn Log) -> Result<bool> {
        for table in self.definition.tables.iter().filter(|other| other.id.source() == self.table.id.source()) {
            let state = self.context.records(&table.id).state().await?.unwrap_or_default();
            let Some(position) = state.sync_state.log_position() else { continue };
            log.mark_end().await?;
            if !holds_too_much(log, table, position).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
