//! Reads a source's log once for several tables, each into the draft of its own run.

use std::time::Duration;

use tidemark_core::batch::{BatchOp, Replacement};
use tidemark_core::bookmark::Bookmark;
use tidemark_core::ports::{Connector, Following, Log, Share};
use tidemark_core::run::Outcome;
use tidemark_core::state::{SyncIdentity, SyncState};
use tidemark_core::{Error, Result};
use tidemark_runtime::{Budget, Context};

use super::change_writer::ChangeWriter;
use crate::run::begin::{OpenRun, RunParts};
use crate::run::evolution::{SchemaChange, follow_source};
use crate::run::log::give_up_position;
use crate::run::outcome::{ReadOutcome, RowsRead};
use crate::run::redaction::source::RedactedLog;
use crate::run::{doubt, identity};

/// What the unfinished files of all tables together may hold in memory.
const BUFFERED_BYTES: usize = 96 << 20;

pub struct LogReader<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    pub budget: &'a Budget,
}

/// A table that takes part in the reading.
pub struct Member<'a> {
    pub open: OpenRun<'a>,
    part: Result<Part<'a>>,
    /// The log's shares come in the order of the members that have one.
    has_share: bool,
}

enum Part<'a> {
    /// It is paused, or gone from the source.
    Resting,
    /// Why the log does not go on from the table's position.
    Gap(String),
    Follows(Box<Follower<'a>>),
}

struct Follower<'a> {
    writer: ChangeWriter<'a>,
    identity: SyncIdentity,
    /// Once it follows the source's columns.
    state: SyncState,
}

pub fn log_too_slow() -> Error {
    Error::stopped("the log's next transaction cannot be reached, or resumed, within one invocation")
        .remedy("Raise the stack's TimeoutSeconds.")
        .or_reload()
}

pub fn patience(budget: &Budget) -> Duration {
    (budget.slice() / 8).to_std().unwrap_or_default().min(Duration::from_secs(2))
}

impl<'a> LogReader<'a> {
    /// Returns whether the log was read to its end.
    pub async fn read(&self, log: &mut dyn Log, members: &mut [Member<'a>]) -> Result<bool> {
        let is_read =
            |member: &Member| !member.open.stored().sync_state.requests.paused && !member.open.table.is_gone();
        log.expect(&Vec::from_iter(members.iter().filter(|member| is_read(member)).map(|it| it.open.table))).await;
        for member in members.iter_mut().filter(|member| is_read(member)) {
            member.part = self.follow(log, member).await;
        }
        let mut has_advanced = false;
        loop {
            let active = members.iter().filter(|member| matches!(member.part, Ok(Part::Follows(_))));
            let room = active.map(|it| it.open.table.batch_rows.saturating_sub(it.open.lease.run.rows_read)).min();
            let Some(room) = room else { return Ok(true) };
            let bytes: u64 = members.iter().map(|member| member.open.draft.bytes()).sum();
            let is_full = room == 0 || bytes >= self.context.limits.batch_bytes || self.budget.is_half_spent();
            if has_advanced && is_full {
                return Ok(false);
            }
            let pull = self.budget.step(log.pull(room, patience(self.budget))).await?.ok_or_else(log_too_slow)?;
            for (member, share) in members.iter_mut().filter(|member| member.has_share).zip(pull.shares) {
                has_advanced |= member.absorb(share).await;
            }
            if pull.has_ended {
                return Ok(true);
            }
            bound_memory(members).await;
        }
    }

    async fn follow(&self, log: &mut dyn Log, member: &mut Member<'a>) -> Result<Part<'a>> {
        let table = member.open.table;
        let RunParts { stored, last_batch, run, .. } = member.open.parts();
        let mut state = stored.sync_state.clone();
        let loaded = state.identity().filter(|_| !state.is_loading());
        identity::check_strategy(
            table,
            loaded.ok_or_else(|| Error::transient("a reload was ordered as the run began"))?,
        )?;
        let from = state
            .log_position()
            .cloned()
            .ok_or_else(|| Error::transient("the table lost its place in the log as the run began"))?;
        let followed = match log.follow(table, &from).await? {
            Following::Continues(followed) => followed,
            Following::Gap(cause) => return Ok(Part::Gap(cause)),
        };
        member.has_share = true;

        let redacted = RedactedLog::new(self.context, table, &followed.description).await?;
        let description = &redacted.description;
        followed.failed_members.iter().for_each(|(member, error)| run.note_failed_member(member, error));
        doubt::raise(&mut state, run, followed.doubts);
        let identity = follow_source(self.context, table, description, &mut state, last_batch, run).await?;
        let change = SchemaChange::of(table, description, &identity, &state)?;
        change.fill(table, description, &identity, None, &mut state, run).await?;
        run.warnings.extend(followed.warnings.into_iter().chain(change.warnings(&state.schema)));
        let writer = ChangeWriter::new(self.context, self.connector, table, redacted, change.schema, &from);
        Ok(Part::Follows(Box::new(Follower { writer, identity, state })))
    }
}

impl<'a> Member<'a> {
    pub fn new(open: OpenRun<'a>) -> Self {
        Self { open, part: Ok(Part::Resting), has_share: false }
    }

    /// Returns whether the table has got any further. A failure is kept for its seal.
    async fn absorb(&mut self, share: Result<Share>) -> bool {
        let Ok(Part::Follows(follower)) = &mut self.part else { return false };
        let RunParts { run, draft, .. } = self.open.parts();
        let absorbed = async { follower.writer.absorb(share?, run, draft).await }.await;
        absorbed.unwrap_or_else(|error| {
            self.part = Err(error);
            false
        })
    }

    fn buffered_bytes(&self) -> usize {
        match &self.part {
            Ok(Part::Follows(follower)) => follower.writer.buffered_bytes(),
            _ => 0,
        }
    }

    /// A failure is kept for its seal.
    async fn end_file(&mut self) {
        if let Ok(Part::Follows(follower)) = &mut self.part
            && let Err(error) = follower.writer.end_file(&mut self.open.draft).await
        {
            self.part = Err(error);
        }
    }

    /// `ending` says whether the log was read to its end, unless reading it failed.
    pub async fn conclude(&mut self, ending: Result<bool>) -> Result<ReadOutcome> {
        let part = std::mem::replace(&mut self.part, Ok(Part::Resting))?;
        let table = self.open.table;
        let has_ended = ending?;
        let guarantee = self.open.table.strategy.traits().guarantee;
        let RunParts { stored, run, draft, .. } = self.open.parts();
        let Follower { mut writer, identity, mut state } = match part {
            Part::Follows(follower) => *follower,
            Part::Resting => {
                run.warnings.extend(
                    (!table.is_gone()).then(|| "the table is paused, so its changes are left in the log".to_owned()),
                );
                return Ok(ReadOutcome::without_rows(stored.sync_state.clone()));
            }
            Part::Gap(cause) => {
                let state = give_up_position(table, stored.sync_state.clone(), cause, run)?;
                let rows = state.identity().map(|identity| RowsRead::new(identity.clone(), state.schema.clone()));
                return Ok(ReadOutcome { state, rows, superseded: Vec::new() });
            }
        };
        doubt::raise(&mut state, run, std::mem::take(&mut writer.doubts));
        writer.end_file(draft).await?;
        run.outcome = if has_ended && !writer.is_cut_short { Outcome::Ok } else { Outcome::Partial };
        state.guarantee = guarantee.map(str::to_owned);
        state.bookmark = Bookmark::in_log(writer.position);
        let mut rows = RowsRead::new(identity, writer.schema);
        if writer.is_truncated {
            rows.op = BatchOp::Replace(Replacement { first: true, last: true });
            rows.truncates = true;
        }
        Ok(ReadOutcome { state, rows: Some(rows), superseded: Vec::new() })
    }
}

/// Ends the largest files until the rest fit.
async fn bound_memory(members: &mut [Member<'_>]) {
    let mut members: Vec<&mut Member> = members.iter_mut().collect();
    members.sort_by_key(|member| std::cmp::Reverse(member.buffered_bytes()));
    let mut buffered: usize = members.iter().map(|member| member.buffered_bytes()).sum();
    for member in members {
        if buffered <= BUFFERED_BYTES {
            break;
        }
        buffered -= member.buffered_bytes();
        member.end_file().await;
    }
}
