//! The commands that a [`Driver`] carries out besides a run.

use serde::de::DeserializeOwned;
use tidemark_core::comparison::Comparison;
use tidemark_core::policy::Command;
use tidemark_core::ports::{Job, Task};
use tidemark_core::run::Run;
use tidemark_core::{Error, Result};
use tidemark_lake::erased::Erased;
use tidemark_runtime::lease::Claim;

use super::check;
use super::checkup::Checkup;
use super::control::execute;
use super::drive::{Driver, Request, Venue};
use super::erase::{Erasure, erase};
use super::mask::{self, Masking};
use super::remote::RemoteRequest;
use super::report::Report;
use super::rewrite::{erase_curated, erasure_warnings};
use crate::curate::position::ApplyPosition;
use crate::run::curated::CuratedTables;
use crate::run::transition::advised;
use crate::sync::audit::Verification;

/// New doubt starts a comparison again, so a source that never stops giving cause would hold a command for ever.
const MOST_RESTARTS: u32 = 10;

impl Driver<'_> {
    async fn remote_request<T: DeserializeOwned>(self, remote_request: RemoteRequest) -> Result<T> {
        remote_request.carry_out(self.context, self.reaches_sources.then_some((self.connector, self.definition))).await
    }

    /// Fails if the table cannot be read, or made, as it is defined.
    pub async fn check(self) -> Result<Checkup> {
        let Self { context, connector, table, .. } = self;
        let checkup: Checkup = match table.strategy.is_ingested() {
            true => check::check(context, connector, table).await?,
            false => {
                let _turn = self.turns.runs.acquire().await;
                self.remote_request(RemoteRequest::Check { table: table.name.clone() }).await?
            }
        };
        if let Some((engine, sample)) = context.expressions.as_ref().zip(checkup.sample.as_ref()) {
            context.curated(table).rehearse(&table.curation, engine.as_ref(), sample)?;
        }
        let position = ApplyPosition::read(context, table).await;
        advised(context, table, position.and_then(|position| position.check_recipe(table))).await?;
        Ok(checkup)
    }

    pub async fn verify(self, repair: bool) -> Result<Comparison> {
        let mut plan = None;
        let mut differences = Vec::new();
        let mut begun_by = None;
        let mut restarts = 0;
        self.catch_up().await?;
        while restarts <= MOST_RESTARTS {
            let request = RemoteRequest::Verify {
                table: self.table.name.clone(),
                repair,
                resumes: true,
                plan: plan.map(Box::new),
            };
            let Verification { mut found, is_unfinished, plan: rest } = self.remote_request(request).await?;
            self.catch_up().await?;

            let is_new_plan = rest.as_ref().is_some_and(|rest| begun_by.replace(rest.begun_by) != Some(rest.begun_by));
            let state = Claim::read(self.context, &self.table.id).await?.state.sync_state;
            let has_only_synced = rest.is_none() && state.resume().is_none();
            restarts += u32::from(is_new_plan || has_only_synced);
            if is_new_plan {
                differences.clear();
            }
            differences.append(&mut found.differences);
            if !is_unfinished {
                found.name(differences);
                return Ok(found);
            }
            plan = rest;
            if !repair && self.venue == Venue::Stack && self.table.schedule.is_some() && found.pending > 0 {
                // The schedule's own runs would find the table busy, and the changes on their way would outgrow an invocation.
                self.run(self.start().await, Request::SYNC).await;
            }
        }
        Err(Error::stopped("the comparison makes no progress, since the source keeps changing in ways that restart it, or each sync fills an invocation")
            .remedy(format!(
                "`tidemark status {}` names any such change. On a stack, --here gives it more time.",
                self.table.id
            )))
    }

    /// Takes a key out of all that is stored. It runs in this process.
    pub async fn erase(self, values: &[String], is_confirmed: bool) -> Result<Erasure> {
        advised(self.context, self.table, erase(self.context, self.table, values, is_confirmed).await).await
    }

    /// Applies new masks to all that is stored: to the raw zone in this process, and then to what is made of it.
    pub async fn mask(self, is_confirmed: bool) -> Result<Masking> {
        let Self { context, table, .. } = self;
        let masking = advised(context, table, mask::mask_raw_zone(context, table, is_confirmed).await).await?;
        self.apply_now().await?;
        if masking.needs_sync {
            self.drive(self.start().await?, Request::SYNC, &mut Report::default()).await?;
        }
        erase_curated(context, table, &Erased::default()).await?;
        Ok(Masking { warnings: erasure_warnings(context, table).await?, ..masking })
    }

    /// Gives a command about the curated table, and waits until that has been carried out.
    pub async fn order(self, command: &Command) -> Result<Run> {
        let run = execute(self.context, self.table, command, false).await?;
        self.apply_now().await.map(|()| run)
    }

    async fn apply_now(self) -> Result<()> {
        if self.venue == Venue::Stack {
            self.context.queue.send(Job::Process, &Task::new(&self.table.id)).await?;
        }
        self.catch_up().await
    }
}
