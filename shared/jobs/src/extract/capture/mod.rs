//! Reads a source's log once for all of its `cdc` tables.
//!
//! Each table has its own lease, position and batch, so one that fails stops no other. The log is confirmed only
//! after they have committed, and only up to the lowest of their positions.

mod beside_snapshot;
mod follower;
mod holding;

use std::collections::BTreeMap;
use std::time::Duration;

pub(super) use beside_snapshot::read as read_beside_snapshot;
use follower::Follower;
use futures::FutureExt;
use futures::future::join_all;
use tidemark_core::batch::{Batch, Replacement};
use tidemark_core::bookmark::Bookmark;
use tidemark_core::definition::{Connection, Table};
use tidemark_core::names::lake_name;
use tidemark_core::ports::{Connector, Log};
use tidemark_core::run::{Action, Outcome, Run};
use tidemark_core::state::{Progress, Shape, TableState};
use tidemark_core::{Error, Result, TableId};
use xxhash_rust::xxh3::xxh3_64;

use super::evolution::{SchemaChange, begin_refill, follow_renames};
use super::{audit, guarantee_of, shape};
use crate::lease::{Claim, when_free};
use crate::privacy::VeiledLog;
use crate::running::{Running, Work};
use crate::{Budget, Context, manifest};

/// Another reading that has committed its tables ends within this time.
const LEASE_PATIENCE: Duration = Duration::from_secs(5);
/// What the unfinished files of all tables together may hold in memory.
const BUFFERED_BYTES: usize = 96 << 20;

/// What is created in the database is named after the source and the lake, so that two lakes never share a slot.
pub async fn open_log(context: &Context, connector: &dyn Connector, connection: &Connection) -> Result<Box<dyn Log>> {
    connector.open_log(connection, &log_name(context, connection)).await
}

pub fn log_name(context: &Context, connection: &Connection) -> String {
    let source = lake_name(&connection.source);
    format!(
        "tidemark_{source:.40}_{:08x}",
        xxh3_64(format!("{}/{source}", context.objects.root_url()).as_bytes()) as u32
    )
}

/// A load and a comparison each need a snapshot of the table, and so a run of their own.
pub(super) fn needs_own_run(context: &Context, table: &Table, state: &TableState) -> bool {
    let progress = &state.progress;
    !progress.orders.paused && (progress.is_loading() || !audit::due(table, progress, context.clock.now()).is_empty())
}

fn too_slow() -> Error {
    Error::stopped("the log's next transaction cannot be reached, or resumed, within one invocation")
        .remedy("Raise the stack's TimeoutSeconds, or pass over it with `tidemark bookmark reset TABLE --reload`.")
}

fn patience(budget: &Budget) -> Duration {
    (budget.slice() / 8).to_std().unwrap_or_default().min(Duration::from_secs(2))
}

#[derive(Clone, Copy)]
pub(super) struct Capture<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    /// At least one.
    pub tables: &'a [&'a Table],
    pub budget: &'a Budget,
}

#[derive(Default)]
pub(super) struct Reading {
    /// The log's own run is among them.
    pub runs: BTreeMap<TableId, Result<Run>>,
    /// Tables that need a run of their own.
    pub left_out: Vec<TableId>,
    pub has_more: bool,
}

/// A table whose lease is held.
struct Member<'a> {
    table: &'a Table,
    running: Running<'a>,
    /// None for a table that is paused.
    follower: Result<Option<Follower<'a>>>,
    /// Its place among the log's shares.
    place: Option<usize>,
    /// Its progress, once that follows the source's columns.
    adapted: Option<Progress>,
}

impl<'a> Capture<'a> {
    pub async fn run(self, id: &'a TableId) -> Result<Reading> {
        let Self { context, budget, .. } = self;
        let own = when_free(LEASE_PATIENCE, || Running::start(context, id, Action::Extract, budget)).await?;
        let mut reading = Reading::default();
        let mut members = self.enlist(&mut reading).await;
        let read = budget.job(self.read(&mut members).boxed()).await.and_then(|read| read.ok_or_else(too_slow));
        let ending = read.as_ref().map(|(_, has_ended)| *has_ended).map_err(Error::clone);
        reading.runs.extend(join_all(members.into_iter().map(|member| self.commit(member, ending.clone()))).await);

        let release = async {
            let (mut log, has_ended) = read?;
            reading.has_more = !has_ended;
            let log_bytes_retained = holding::release(context, log.as_mut(), self.tables).await?;
            let progress = Progress { log_bytes_retained, ..Progress::default() };
            Ok((Work { progress, batch: None, superseded: Vec::new() }, ()))
        };
        let run = own.finish(release.await).await.map(|(run, ())| run);
        reading.runs.insert(id.clone(), run);
        Ok(reading)
    }

    async fn enlist(self, reading: &mut Reading) -> Vec<Member<'a>> {
        let Self { context, budget, .. } = self;
        let start = async |table: &'a Table| {
            if needs_own_run(context, table, &Claim::read(context, &table.id).await?.state) {
                return Ok(None);
            }
            Running::start(context, &table.id, Action::Extract, budget).await.map(Some)
        };
        let mut members = Vec::new();
        for (table, started) in self.tables.iter().zip(join_all(self.tables.iter().map(|table| start(table))).await) {
            match started {
                Ok(Some(running)) => {
                    members.push(Member { table, running, follower: Ok(None), place: None, adapted: None })
                }
                Ok(None) => reading.left_out.push(table.id.clone()),
                Err(error) => _ = reading.runs.insert(table.id.clone(), Err(error)),
            }
        }
        members
    }

    /// Also returns whether the log was read to its end.
    async fn read(self, members: &mut [Member<'a>]) -> Result<(Box<dyn Log>, bool)> {
        let mut log = open_log(self.context, self.connector, &self.tables[0].connection).await?;
        log.mark_end().await?;
        let mut places = 0..;
        for member in members.iter_mut().filter(|member| !member.running.claim.state.progress.orders.paused) {
            member.follower = self.follow(log.as_mut(), member, &mut places).await.map(Some);
        }
        let mut has_advanced = false;
        loop {
            let active = members.iter().filter(|member| matches!(member.follower, Ok(Some(_))));
            let room = active.map(|member| member.table.batch_rows.saturating_sub(member.running.run.rows_read)).min();
            let bytes: u64 = members.iter().map(|member| member.running.draft.bytes()).sum();
            let is_full = room == Some(0) || bytes >= self.context.limits.batch_bytes || self.budget.is_half_spent();
            let Some(room) = room.filter(|_| !(has_advanced && is_full)) else { return Ok((log, room.is_none())) };

            let pull = self.budget.step(log.pull(room, patience(self.budget))).await?.ok_or_else(too_slow)?;
            for (place, share) in pull.shares.into_iter().enumerate() {
                let Some(member) = members.iter_mut().find(|member| member.place == Some(place)) else { continue };
                let (Ok(Some(follower)), Running { run, draft, .. }) = (&mut member.follower, &mut member.running)
                else {
                    continue;
                };
                match async { follower.absorb(share?, run, draft).await }.await {
                    Ok(has_moved) => has_advanced |= has_moved,
                    Err(error) => member.follower = Err(error),
                }
            }
            if pull.has_ended {
                return Ok((log, true));
            }
            bound_memory(members).await?;
        }
    }

    async fn follow(
        self,
        log: &mut dyn Log,
        Member { table, running, place, adapted, .. }: &mut Member<'a>,
        places: &mut impl Iterator<Item = usize>,
    ) -> Result<Follower<'a>> {
        let table = *table;
        let sequence = running.claim.state.sequence;
        let mut progress = running.claim.state.progress.clone();
        manifest::reconcile(self.context, &table.id, sequence).await?;
        let stored = progress.shape.as_ref().filter(|_| !progress.is_loading());
        let stored = stored.ok_or_else(|| Error::transient("a reload was ordered as the run began"))?;
        shape::check_unchanged(table, stored, &Shape { strategy: table.strategy, ..stored.clone() })?;
        let from =
            progress.log_position().cloned().ok_or_else(|| Error::stopped("the table has no place in the log"))?;
        let followed = log.follow(table, &from).await?;
        *place = places.next();

        let veiled = VeiledLog::new(self.context, table, &followed.description).await?;
        let description = &veiled.description;
        let run = &mut running.run;
        follow_renames(table, description, &mut progress, run);
        let shape = shape::resolve(table, description)?;
        progress.shape.iter().try_for_each(|stored| shape::check_unchanged(table, stored, &shape))?;
        let change = SchemaChange::of(table, description, &shape, &progress, false)?;
        run.warnings.extend(change.fill(table, description, None, &mut progress).await?);
        run.warnings.extend(followed.warnings.into_iter().chain(change.warnings(&progress.schema)));
        *adapted = Some(progress);
        Ok(Follower::new(self.context, self.connector, table, veiled, change.schema, &from))
    }

    /// `ending` says whether the log was read to its end, unless reading it failed.
    async fn commit(
        self,
        Member { table, mut running, follower, adapted, .. }: Member<'a>,
        ending: Result<bool>,
    ) -> (TableId, Result<Run>) {
        let Running { claim, run, draft, .. } = &mut running;
        let work = async {
            let follower = follower?;
            let has_ended = ending?;
            let mut progress = adapted.unwrap_or_else(|| claim.state.progress.clone());
            let Some(mut follower) = follower else {
                run.warnings.push("the table is paused, so its changes are left in the log".to_owned());
                return Ok((Work { progress, batch: None, superseded: Vec::new() }, ()));
            };
            follower.end_file(draft).await?;
            run.outcome = if has_ended { Outcome::Ok } else { Outcome::Partial };
            progress.guarantee = guarantee_of(table.strategy).map(str::to_owned);
            progress.bookmark = Bookmark::in_log(follower.position);
            progress.schema = follower.schema;
            if follower.is_truncated {
                progress.base_sequence = draft.sequence;
            }
            let batch = (follower.is_truncated || !draft.files.is_empty()).then(|| Batch {
                write: tidemark_core::definition::WriteMode::Merge,
                key: follower.key,
                replacement: follower.is_truncated.then_some(Replacement { first: true, last: true }),
                ..draft.batch(self.context, &table.id, run.number, &progress)
            });
            begin_refill(table, &mut progress, run);
            Ok((Work { progress, batch, superseded: Vec::new() }, ()))
        };
        let work = work.await;
        (table.id.clone(), running.finish(work).await.map(|(run, ())| run))
    }
}

/// Ends the largest files until the rest fit.
async fn bound_memory(members: &mut [Member<'_>]) -> Result<()> {
    let mut open: Vec<_> = members
        .iter_mut()
        .filter_map(|it| Some((it.follower.as_mut().ok()?.as_mut()?, &mut it.running.draft)))
        .collect();
    open.sort_by_key(|(follower, _)| follower.buffered_bytes());
    while open.iter().map(|(follower, _)| follower.buffered_bytes()).sum::<usize>() > BUFFERED_BYTES
        && let Some((largest, draft)) = open.pop()
    {
        largest.end_file(draft).await?;
    }
    Ok(())
}
