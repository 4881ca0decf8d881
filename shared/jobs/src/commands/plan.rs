//! `plan`: what the next run would do. It takes each table through the start of a run, and commits nothing.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tidemark_core::definition::{Connection, Definition, Table};
use tidemark_core::policy::{Forecast, PlannedAction, check_not_dropped, forecast};
use tidemark_core::ports::{Connector, Description, Following};
use tidemark_core::run::{Action, Run};
use tidemark_core::state::{DoubtCause, SyncState};
use tidemark_core::{Error, Result, TableId, layout};
use tidemark_lake::hash_index::HashIndex;
use tidemark_runtime::Context;
use tidemark_runtime::lease::Claim;

use super::check::try_reading;
use super::discover::preview_definition;
use crate::curate::migration::{self, Migration};
use crate::curate::position::ApplyPosition;
use crate::read::query::overlap::needs_redelivery;
use crate::read::query::start::cursor;
use crate::run::evolution::{SchemaChange, follow_source};
use crate::run::log::{give_up_position, open_log};
use crate::run::redaction::redactor::Redactor;
use crate::run::redaction::source::open_redacted;
use crate::run::transition::with_reload_advice;
use crate::run::{doubt, identity};

const TABLES_AT_ONCE: usize = 4;

#[derive(Debug, Serialize, Deserialize)]
pub struct Planned {
    pub name: String,
    #[serde(flatten)]
    pub forecast: Forecast,
}

/// What a source's log has in store for a table.
enum LogFinding {
    Gap(String),
    Doubts(Vec<DoubtCause>),
}

#[derive(Clone, Copy)]
struct Planner<'a> {
    context: &'a Context,
    connector: &'a dyn Connector,
}

/// For the tables that `names` select. With none it is of all, and of those that only the lake has.
pub async fn plan(
    context: &Context,
    connector: &dyn Connector,
    definition: &Definition,
    names: &[String],
) -> Result<Vec<Planned>> {
    let planner = Planner { context, connector };
    let (definition, errors) = preview_definition(context, connector, definition).await?;
    let tables = definition.select(names)?;
    let stop = |(name, error): (String, String)| Planned { name, forecast: Forecast::new(PlannedAction::Stop, error) };
    let mut planned: Vec<Planned> =
        errors.into_iter().filter(|(source, _)| names.is_empty() || names.contains(source)).map(stop).collect();
    for connection in &definition.connections {
        let own: Vec<&Table> =
            tables.iter().copied().filter(|table| table.connection.source == connection.source).collect();
        planned.extend(planner.plan_source(connection, &own).await);
    }
    if names.is_empty() {
        let orphan = |id: TableId| {
            let reason = format!("it is not defined, and keeps its rows. `tidemark drop {id}` removes it");
            Planned { name: id.to_string(), forecast: Forecast::new(PlannedAction::Orphan, reason) }
        };
        planned.extend(orphans(context, &definition).await?.into_iter().map(orphan));
    }
    Ok(planned)
}

pub async fn orphans(context: &Context, definition: &Definition) -> Result<Vec<TableId>> {
    let defined: HashSet<&TableId> = definition.tables.iter().map(|table| &table.id).collect();
    let mut orphans = Vec::new();
    for source in context.objects.list_folders(layout::MANIFESTS).await? {
        let tables = context.objects.list_folders(&format!("{}/{source}", layout::MANIFESTS)).await?;
        orphans.extend(tables.iter().map(|table| TableId::new(&source, table)).filter(|id| !defined.contains(id)));
    }
    Ok(orphans)
}

impl Planner<'_> {
    async fn plan_source(self, connection: &Connection, tables: &[&Table]) -> Vec<Planned> {
        // Asked once, since each table would wait for its own timeout.
        let is_unreachable = !tables.is_empty() && !self.connector.is_answering(connection).await;
        let mut findings = if is_unreachable { BTreeMap::new() } else { self.read_log(connection, tables).await };
        self.connector.expect(tables);
        let plans = tables.iter().map(|table| {
            let log_finding = findings.remove(&table.id);
            async move {
                let forecast = match is_unreachable {
                    true => Err(Error::transient(format!("{} does not answer", connection.public_url()))),
                    false => self.forecast_table(table, log_finding).await,
                };
                let forecast =
                    forecast.unwrap_or_else(|error| Forecast::new(PlannedAction::Stop, error.for_operator()));
                Planned { name: table.name.clone(), forecast }
            }
            .boxed()
        });
        stream::iter(Vec::from_iter(plans))
            .buffered(connection.permits.unwrap_or(TABLES_AT_ONCE).min(TABLES_AT_ONCE))
            .collect()
            .await
    }

    async fn read_log(self, connection: &Connection, tables: &[&Table]) -> BTreeMap<TableId, Result<LogFinding>> {
        let captured: Vec<&Table> =
            tables.iter().copied().filter(|table| table.strategy.reads_log() && !table.is_gone()).collect();
        let mut found = BTreeMap::new();
        if !captured.is_empty()
            && let Err(error) = self.follow(connection, &captured, &mut found).await
        {
            found.extend(captured.iter().map(|table| (table.id.clone(), Err(error.clone()))));
        }
        found
    }

    async fn follow(
        self,
        connection: &Connection,
        tables: &[&Table],
        found: &mut BTreeMap<TableId, Result<LogFinding>>,
    ) -> Result<()> {
        let mut log = open_log(self.context, self.connector, connection).await?;
        log.find_end().await?;
        log.expect(tables).await;
        let mut followed = Vec::new();
        for table in tables {
            let state = self.context.records(&table.id).state().await.ok().flatten().unwrap_or_default().sync_state;
            let outcome = match state.log_position() {
                None => log.inspect(table).await.map(|_| LogFinding::Doubts(Vec::new())),
                // Its run reads no log.
                Some(_) if state.is_loading() || state.requests.paused => continue,
                Some(from) => match log.follow(&without_past(table), from).await {
                    Ok(Following::Continues(its)) => {
                        followed.push(&table.id);
                        let failure = its.failed_members.into_iter().next();
                        failure.map_or(Ok(LogFinding::Doubts(its.doubts)), |(member, error)| Err(error.at(member)))
                    }
                    Ok(Following::Gap(cause)) => Ok(LogFinding::Gap(cause)),
                    Err(error) => Err(error),
                },
            };
            found.insert(table.id.clone(), outcome);
        }
        // PostgreSQL's catalog shows what has happened to a table. MySQL shows it only in the log.
        let mut has_ended = connection.has_slot() || followed.is_empty();
        while !has_ended {
            let pull = log.pull(u64::MAX, Duration::from_secs(2)).await?;
            for (id, share) in followed.iter().zip(pull.shares) {
                match (found.get_mut(*id), share) {
                    (Some(Ok(LogFinding::Doubts(doubts))), Ok(share)) => doubts.extend(share.doubts),
                    (Some(outcome), Err(error)) => *outcome = Err(error),
                    _ => {}
                }
            }
            has_ended = pull.has_ended;
        }
        Ok(())
    }

    async fn forecast_table(self, table: &Table, log_finding: Option<Result<LogFinding>>) -> Result<Forecast> {
        let stored = Claim::read(self.context, &table.id).await?.state;
        let forecasting = async {
            check_not_dropped(&stored.sync_state)?;
            let reading = self.forecast_reading(table, stored.sync_state.clone(), stored.sequence, log_finding).await?;
            let curating = self.forecast_curating(table).await?;
            Ok(curating.filter(|_| reading.action == PlannedAction::None).unwrap_or(reading))
        };
        forecasting.await.map_err(|error| with_reload_advice(error, table, &stored.sync_state))
    }

    async fn forecast_reading(
        self,
        table: &Table,
        mut state: SyncState,
        sequence: u64,
        log_finding: Option<Result<LogFinding>>,
    ) -> Result<Forecast> {
        let Self { context, connector } = self;
        if table.is_gone() {
            return Ok(Forecast::new(PlannedAction::None, "it is gone from the source, and keeps its rows"));
        }
        let last_batch = if sequence > 0 { Some(context.records(&table.id).batch(sequence).await?) } else { None };
        if table.strategy.is_ingested() {
            let identity = identity::of_ingested(table, &Redactor::load(context, table).await?)?;
            identity::check_fits(table, &state, last_batch.as_ref(), &identity)?;
            return Ok(forecast(table.stored_mode(state.identity()), &state, false));
        }
        if state.requests.paused && table.strategy.reads_log() {
            return Ok(Forecast::new(PlannedAction::None, "it is paused"));
        }
        let mut run = Run::begin(u64::MAX, Action::Extract, context.clock.now(), &state.bookmark);
        match log_finding.transpose()? {
            Some(LogFinding::Gap(cause)) => state = give_up_position(table, state, cause, &run)?,
            Some(LogFinding::Doubts(doubts)) => doubt::raise(&mut state, &run, doubts),
            None => {}
        }
        let source = open_redacted(context, connector, table).await?;
        let identity =
            follow_source(context, table, &source.description(), &mut state, last_batch.as_ref(), &mut run).await?;
        try_reading(source.as_ref(), table).await?;
        let description = source.description();
        let change = SchemaChange::of(table, &description, &identity, &state)?;
        let order = cursor(table, &description);
        let low_watermark = state.bookmark.low_watermark.clone();
        let probe = (!table.strategy.reads_log()).then_some((source.as_ref(), &order, low_watermark.as_ref()));
        change.fill(table, &description, &identity, probe, &mut state, &mut run).await?;
        doubt::check_accepted(table, &mut state, &run)?;
        check_members(&description)?;
        if table.curation.is_frozen && last_batch.is_some_and(|last| !last.schema().looks_like(&change.schema)) {
            return Err(Error::stopped(
                "the source's columns have changed, and the table has `schema_changes: freeze`",
            ));
        }
        let forecast = forecast(table.stored_mode(Some(&identity)), &state, change.replaces);
        if forecast.action == PlannedAction::None && !change.replaces {
            let index = HashIndex::load(&context.objects, state.reader.hash_index.as_ref()).await?;
            if needs_redelivery(&index, &change.schema, &identity) {
                let reason = "its columns have changed, so the source's rows are matched with those that it has";
                return Ok(Forecast::new(PlannedAction::Reread, reason));
            }
        }
        Ok(forecast)
    }

    /// None if the curated table only takes its batches.
    async fn forecast_curating(self, table: &Table) -> Result<Option<Forecast>> {
        let position = ApplyPosition::read(self.context, table).await?;
        if position.must_move {
            let mut state = position.state.sync_state.clone();
            let place = table.catalog_place().unwrap_or_else(|| "the lake's own catalog".to_owned());
            let (action, origin) = match migration::request(self.context, table, &mut state, u64::MAX).await? {
                Migration::FromRawZone => (PlannedAction::Rebuild, "the raw zone"),
                Migration::FromSource => (PlannedAction::Reread, "the source"),
            };
            let reason = format!("it is rebuilt from {origin} in {place}, and the old table is left alone");
            return Ok(Some(Forecast::new(action, reason)));
        }
        if position.starts_rebuild {
            return Ok(Some(Forecast::new(PlannedAction::Rebuild, "a rebuild from the raw zone was asked for")));
        }
        position.check_recipe(table)?;
        let last_error = self.context.records(&table.id).curated().await?.error;
        let sync_state = &position.state.sync_state;
        let is_overridden =
            sync_state.overrides.released.contains(&position.next) || sync_state.overrides.is_undone(position.next);
        // Only its rows would show whether a batch that has failed passes now, so the last attempt stands for the next.
        match last_error.filter(|_| position.batches_waiting() > 0 && !sync_state.is_loading() && !is_overridden) {
            Some(error) if !table.curation.checks.is_empty() => Err(Error::stopped(error)),
            _ => Ok(None),
        }
    }
}

/// A table that keeps every change ends its reading at a TRUNCATE, and a plan must also see what comes after that.
fn without_past(table: &Table) -> Table {
    let mut table = table.clone();
    table.curation.recipe.keeps = Default::default();
    table
}

/// A run that leaves a member out ends as failed.
fn check_members(description: &Description) -> Result<()> {
    description
        .members
        .iter()
        .try_for_each(|member| member.digest.clone().map(drop).map_err(|error| error.at(&member.name)))
}
