//! Reads a source's log once for several tables, each into the draft of its own run.

use std::time::Duration;

use tidemark_core::batch::{BatchOp, Replacement};
use tidemark_core::bookmark::Bookmark;
use tidemark_core::ports::{Connector, Log, Share};
use tidemark_core::run::Outcome;
use tidemark_core::state::{SyncIdentity, SyncState};
use tidemark_core::{Error, Result};
use tidemark_runtime::{Budget, Context};

use super::change_writer::ChangeWriter;
use crate::run::begin::{OpenRun, RunParts};
use crate::run::evolution::{SchemaChange, follow_source};
use crate::run::identity;
use crate::run::outcome::{ReadOutcome, RowsRead};
use crate::run::redaction::source::RedactedLog;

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
    /// None for a table that is paused.
    following: Result<Option<Following<'a>>>,
    /// Its place among the log's shares.
    place: Option<usize>,
}

struct Following<'a> {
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
        let mut followed = 0;
        for member in members.iter_mut().filter(|member| !member.open.stored().sync_state.requests.paused) {
            member.following = self.follow(log, member, &mut followed).await.map(Some);
        }
        let mut has_advanced = false;
        loop {
            let active = members.iter().filter(|member| matches!(member.following, Ok(Some(_))));
            let room = active.map(|it| it.open.table.batch_rows.saturating_sub(it.open.lease.run.rows_read)).min();
            let Some(room) = room else { return Ok(true) };
            let bytes: u64 = members.iter().map(|member| member.open.draft.bytes()).sum();
            let is_full = room == 0 || bytes >= self.context.limits.batch_bytes || self.budget.is_half_spent();
            if has_advanced && is_full {
                return Ok(false);
            }
            let pull = self.budget.step(log.pull(room, patience(self.budget))).await?.ok_or_else(log_too_slow)?;
            for (place, share) in pull.shares.into_iter().enumerate() {
                if let Some(member) = members.iter_mut().find(|member| member.place == Some(place)) {
                    has_advanced |= member.absorb(share).await;
                }
            }
            if pull.has_ended {
                return Ok(true);
            }
            bound_memory(members).await?;
        }
    }

    async fn follow(&self, log: &mut dyn Log, member: &mut Member<'a>, count: &mut usize) -> Result<Following<'a>> {
        let table = member.open.table;
        let RunParts { stored, last_batch, run, .. } = member.open.parts();
        let mut state = stored.sync_state.clone();
        let loaded = state.identity().filter(|_| !state.is_loading());
        identity::check_strategy(
            table,
            loaded.ok_or_else(|| Error::transient("a reload was ordered as the run began"))?,
        )?;
        let from = state.log_position().cloned().ok_or_else(|| Error::stopped("the table has no place in the log"))?;
        let followed = log.follow(table, &from).await?;
        member.place = Some(*count);
        *count += 1;

        let redacted = RedactedLog::new(self.context, table, &followed.description).await?;
        let description = &redacted.description;
        let identity = follow_source(table, description, &mut state, last_batch, &mut run.warnings)?;
        let change = SchemaChange::of(table, description, &identity, &state)?;
        run.warnings.extend(change.fill(table, description, &identity, None, &mut state).await?);
        run.warnings.extend(followed.warnings.into_iter().chain(change.warnings(&state.schema)));
        let writer = ChangeWriter::new(self.context, self.connector, table, redacted, change.schema, &from);
        Ok(Following { writer, identity, state })
    }
}

impl<'a> Member<'a> {
    pub fn new(open: OpenRun<'a>) -> Self {
        Self { open, following: Ok(None), place: None }
    }

    /// Returns whether the table has got any further. A failure is kept for its seal.
    async fn absorb(&mut self, share: Result<Share>) -> bool {
        let Ok(Some(Following { writer, .. })) = &mut self.following else { return false };
        let RunParts { run, draft, .. } = self.open.parts();
        let absorbed = async { writer.absorb(share?, run, draft).await }.await;
        absorbed.unwrap_or_else(|error| {
            self.following = Err(error);
            false
        })
    }

    /// `ending` says whether the log was read to its end, unless reading it failed.
    pub async fn conclude(&mut self, ending: Result<bool>) -> Result<ReadOutcome> {
        let following = std::mem::replace(&mut self.following, Ok(None))?;
        let has_ended = ending?;
        let guarantee = self.open.table.strategy.traits().guarantee;
        let RunParts { stored, run, draft, .. } = self.open.parts();
        let Some(Following { mut writer, identity, mut state }) = following else {
            run.warnings.push("the table is paused, so its changes are left in the log".to_owned());
            return Ok(ReadOutcome::without_rows(stored.sync_state.clone()));
        };
        writer.end_file(draft).await?;
        run.outcome = if has_ended { Outcome::Ok } else { Outcome::Partial };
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
async fn bound_memory(members: &mut [Member<'_>]) -> Result<()> {
    let mut files: Vec<_> = members
        .iter_mut()
        .filter_map(|it| Some((&mut it.following.as_mut().ok()?.as_mut()?.writer, &mut it.open.draft)))
        .collect();
    files.sort_by_key(|(writer, _)| std::cmp::Reverse(writer.buffered_bytes()));
    let mut buffered: usize = files.iter().map(|(writer, _)| writer.buffered_bytes()).sum();
    for (writer, draft) in files {
        if buffered <= BUFFERED_BYTES {
            break;
        }
        buffered -= writer.buffered_bytes();
        writer.end_file(draft).await?;
    }
    Ok(())
}
