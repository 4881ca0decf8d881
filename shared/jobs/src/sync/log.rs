//! One run of a source's log, for all of its `cdc` tables.
//!
//! Each table has its own lease, position and batch, so one that fails stops no other. The log is confirmed only
//! after they have committed, and only up to the lowest of their positions.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::TimeDelta;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use tidemark_core::definition::Table;
use tidemark_core::health::Failures;
use tidemark_core::metric::Metric;
use tidemark_core::ports::{Connector, Log};
use tidemark_core::run::{Action, Run};
use tidemark_core::state::TableState;
use tidemark_core::{Error, Result, TableId};
use tidemark_runtime::lease::{Claim, when_free};
use tidemark_runtime::{Budget, Context};

use super::{audit, log_retention};
use crate::read::log::reader::{LogReader, Member, log_too_slow};
use crate::run::begin::OpenRun;
use crate::run::leased::LeasedRun;
use crate::run::liveness::while_answering;
use crate::run::log::open_log;

/// Another reading that has committed its tables ends within this time.
const LEASE_PATIENCE: Duration = Duration::from_secs(5);

/// How many tables take their leases, or commit, at the same time.
const TABLES_AT_ONCE: usize = 32;

/// Under frequent readings, how long a table's position may lag for want of changes, and how long one that keeps failing rests.
pub const LONGEST_IDLE: TimeDelta = TimeDelta::seconds(30);

/// Each reading starts at the oldest position, so those of idle tables are moved up once a reading takes this long.
const QUICK_READING: TimeDelta = TimeDelta::seconds(1);

/// A load and a comparison each need a snapshot of the table, and so a run of their own.
pub fn needs_own_run(context: &Context, table: &Table, table_state: &TableState) -> bool {
    let state = &table_state.sync_state;
    !state.requests.paused
        && !table.is_gone()
        && (state.is_loading()
            || state.verify.plan.is_some()
            || !audit::due(table, state, context.clock.now()).is_empty())
}

#[derive(Clone, Copy)]
pub struct Capture<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    /// At least one.
    pub tables: &'a [&'a Table],
    pub budget: &'a Budget,
    /// Whether readings come every few seconds. They then leave no run for a table that has nothing to show.
    pub is_frequent: bool,
}

#[derive(Default)]
pub struct Captured {
    /// The log's own run is among them.
    pub runs: BTreeMap<TableId, Result<Run>>,
    /// Tables that need a run of their own.
    pub left_out: Vec<TableId>,
    pub has_more: bool,
}

impl<'a> Capture<'a> {
    pub fn run<'f>(self, id: &'a TableId) -> BoxFuture<'f, Result<Captured>>
    where
        Self: 'f,
    {
        Box::pin(async move {
            let Self { context, budget, .. } = self;
            let own = when_free(LEASE_PATIENCE, || LeasedRun::start(context, id, Action::Extract, budget)).await?;
            let mut captured = Captured::default();
            let mut members = self.enlist(&mut captured).await;
            let reading = self.read(&mut members).boxed();
            let reading = while_answering(context, self.connector, &self.tables[0].connection, reading).boxed();
            let read = budget.job(reading).await.and_then(|read| read.ok_or_else(log_too_slow));
            let ending = read.as_ref().map(|(_, has_ended)| *has_ended).map_err(Error::clone);
            captured.has_more = matches!(ending, Ok(false));
            let spares_idle = self.is_frequent && context.clock.now() - own.run.started_at < QUICK_READING;
            let sealing = members.into_iter().map(|member| seal(member, ending.clone(), spares_idle));
            captured.runs.extend(side_by_side(sealing).await.into_iter().flatten());

            let retained = match read {
                Ok((mut log, _)) => log_retention::confirm(context, log.as_mut(), self.tables).await,
                Err(error) => {
                    // The log must not grow without bound just because it cannot be read.
                    if let Ok(Some(bytes)) = self.confirm_unread().await {
                        context.measure(Some(id), &[(Metric::RetainedLogBytes, bytes as f64)]);
                    }
                    Err(error)
                }
            };
            captured.runs.insert(id.clone(), log_retention::record(own, retained).await);
            Ok(captured)
        })
    }

    /// Only confirms the log. It follows a table's own run, since a load that keeps failing reads none of it.
    pub async fn confirm(self, id: &'a TableId) -> Result<Run> {
        let own = LeasedRun::start(self.context, id, Action::Extract, self.budget).await?;
        log_retention::record(own, self.confirm_unread().await).await
    }

    async fn confirm_unread(self) -> Result<Option<u64>> {
        if !self.tables[0].connection.has_slot() {
            return Ok(None);
        }
        let confirming = async { log_retention::confirm(self.context, self.open().await?.as_mut(), self.tables).await };
        Ok(self.budget.until_percent(97, confirming.boxed()).await?.flatten())
    }

    async fn open(self) -> Result<Box<dyn Log>> {
        let mut log = open_log(self.context, self.connector, &self.tables[0].connection).await?;
        log.mark_end().await?;
        Ok(log)
    }

    async fn enlist(self, captured: &mut Captured) -> Vec<Member<'a>> {
        let Self { context, budget, .. } = self;
        // The log's own lease keeps other readings away, so a table needs none until it has changes.
        let begin = async |table: &'a Table, claim: Result<Claim<'a>>| {
            let claim = claim?;
            let Failures { count, last } = claim.state.health.failures;
            if self.is_frequent && count > 1 && last.is_some_and(|last| context.clock.now() - last < LONGEST_IDLE) {
                return Err(Error::busy("the table keeps failing, and waits before its next try"));
            }
            if needs_own_run(context, table, &claim.state) {
                return Ok(None);
            }
            OpenRun::begin_sync(context, table, claim, budget).await.map(Some)
        };
        let claims = Claim::read_all(context, &Vec::from_iter(self.tables.iter().map(|table| &table.id))).await;
        let beginnings: Vec<_> =
            self.tables.iter().zip(claims).map(|(table, claim)| begin(table, claim).boxed()).collect();
        let mut members = Vec::new();
        for (table, begun) in self.tables.iter().zip(side_by_side(beginnings.into_iter()).await) {
            match begun {
                Ok(Some(open)) => members.push(Member::new(open)),
                Ok(None) => captured.left_out.push(table.id.clone()),
                Err(error) => {
                    captured.runs.insert(table.id.clone(), Err(error));
                }
            }
        }
        members
    }

    /// Also returns whether the log was read to its end.
    async fn read(self, members: &mut [Member<'a>]) -> Result<(Box<dyn Log>, bool)> {
        let Self { context, connector, budget, .. } = self;
        let mut log = self.open().await?;
        let has_ended = LogReader { context, connector, budget }.read(log.as_mut(), members).await?;
        Ok((log, has_ended))
    }
}

/// None if the table is spared a run.
async fn seal(mut member: Member<'_>, ending: Result<bool>, spares_idle: bool) -> Option<(TableId, Result<Run>)> {
    let outcome = member.conclude(ending).await;
    let open = member.open;
    let is_recent = open.stored().health.completed_at.is_some_and(|at| open.lease.run.started_at - at < LONGEST_IDLE);
    if spares_idle && is_recent && open.began_without_lease() && outcome.as_ref().is_ok_and(|it| open.is_idle(it)) {
        return None;
    }
    Some((open.table.id.clone(), open.seal(outcome).boxed().await))
}

/// The results are in the order of `work`. A future takes its memory only once its turn has come.
fn side_by_side<'a, T: Send + 'a>(
    work: impl Iterator<Item = impl Future<Output = T> + Send> + Send + 'a,
) -> impl Future<Output = Vec<T>> + Send + 'a {
    stream::iter(work).buffered(TABLES_AT_ONCE).collect()
}
