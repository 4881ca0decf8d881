//! `check`: whether the next run would load a table, and what its strategy cannot see.

use futures::TryStreamExt;
use tidemark_core::batch::Batch;
use tidemark_core::definition::{Engine, Overlap, Table};
use tidemark_core::policy::DoubtEnd;
use tidemark_core::ports::{Connector, CursorKind, Description, Inspection, Read, Source};
use tidemark_core::query::{Order, Predicate, Term};
use tidemark_core::run::{Action, Run};
use tidemark_core::schema::{ColumnType, TableSchema};
use tidemark_core::state::{Phase, SyncState};
use tidemark_core::{Error, Result};
use tidemark_runtime::Context;

use super::check_files::check_files;
use super::checkup::Checkup;
use super::personal_data::personal_columns;
use super::survey::SMALL_TABLE_ROWS;
use crate::read::query::watermark::guarantee;
use crate::run::draft::Draft;
use crate::run::evolution::{SchemaChange, follow_source};
use crate::run::log::open_log;
use crate::run::redaction::source::open_redacted;
use crate::run::transition::with_reload_advice;

/// Fails if the table cannot be read as it is defined.
pub async fn check(context: &Context, connector: &dyn Connector, table: &Table) -> Result<Checkup> {
    let records = context.records(&table.id);
    let stored = records.state().await?.unwrap_or_default();
    let last_batch = if stored.sequence > 0 { Some(records.batch(stored.sequence).await?) } else { None };
    let state = &stored.sync_state;
    let checkup = match &table.ingest {
        Some(spec) => check_files(context, table, spec, state, last_batch.as_ref()).await,
        None => check_database(context, connector, table, state.clone(), last_batch.as_ref()).await,
    };
    checkup.map_err(|error| with_reload_advice(error, table, state))
}

async fn check_database(
    context: &Context,
    connector: &dyn Connector,
    table: &Table,
    mut state: SyncState,
    last_batch: Option<&Batch>,
) -> Result<Checkup> {
    let inspection = match table.strategy.reads_log() {
        true => open_log(context, connector, &table.connection).await?.inspect(table).await?,
        false => Inspection::default(),
    };
    let source = open_redacted(context, connector, table).await?;
    let sees_sequence = source.sequence().await?.is_some();
    try_reading(source.as_ref(), table).await?;
    let description = source.description();
    let mut run = Run::begin(0, Action::Extract, context.clock.now(), &state.bookmark);
    let identity = follow_source(context, table, &description, &mut state, last_batch, &mut run).await?;
    let schema = SchemaChange::of(table, &description, &identity, &state)?.schema;
    let Inspection { setup, cannot_see, advice } = inspection;
    let mut checkup = Checkup {
        guarantee: guarantee(table, &description),
        cannot_see,
        advice,
        setup,
        personal_data: personal_columns(&description),
        ..Checkup::default()
    };
    if let Some(failure) = run.failed_members.first() {
        return Err(Error::stopped(failure));
    }
    if table.keeps_every_change() && table.strategy.reads_log() {
        checkup.cannot_see.extend(check_whole_rows(table));
    }

    checkup.advice.extend(description.warnings.iter().cloned());
    let polls = !table.strategy.traits().sees_deletes;
    if polls
        && identity.row_match.merges()
        && table.find_deletes.is_none()
        && !table.repair
        && table.delete_marker.is_none()
    {
        checkup
            .cannot_see
            .push("deleted rows. Add `find_deletes: rate(1 day)` or `soft_delete`, or use `strategy: hash`".into());
    }
    if identity.row_match.appends() {
        checkup.cannot_see.push("deleted rows; and a row that changes is added beside its old version".into());
    }
    if !identity.key.is_empty() && !description.key_is_enforced && identity.row_match.merges() && polls {
        checkup
            .advice
            .push("the source does not keep the key unique. Of rows that share one, only the last is kept".into());
    }
    let key = schema.lake_names(&identity.key);
    let loaded = SyncState { phase: Phase::Idle(identity), schema, ..SyncState::default() };
    checkup.sample =
        Some(Batch { key, ..Draft::new(&context.objects, &table.id, 1).batch(context, table, 0, &loaded) });
    let is_large = description.traits.estimated_rows.is_some_and(|rows| rows > SMALL_TABLE_ROWS);
    if table.strategy.has_cursor() {
        check_cursor(table, &description, sees_sequence, &mut checkup);
    }
    if table.stored_mode(loaded.identity()).capabilities().doubt_ends_with == DoubtEnd::Reconcile {
        check_blind_spots(table, source.has_silent_cascades().await?, &mut checkup);
    }
    if is_large && table.strategy.traits().scans_table {
        checkup.advice.push("every run scans this large table. An indexed cursor would not".into());
    }
    Ok(checkup)
}

/// A row that is read again by its key has only its latest values.
fn check_whole_rows(table: &Table) -> Option<String> {
    let merged = "each of several changes to one row between two runs";
    match (&table.filter, table.connection.has_slot()) {
        (Some(_), _) => Some(format!("{merged}, since `filter` has rows read again. `transform.where` does not")),
        (None, true) => {
            Some(format!("{merged}, if they leave a large value as it is, unless the table has REPLICA IDENTITY FULL"))
        }
        (None, false) => None,
    }
}

/// For a strategy that does not compare every row on every run.
fn check_blind_spots(table: &Table, has_silent_cascades: bool, checkup: &mut Checkup) {
    if has_silent_cascades {
        checkup
            .cannot_see
            .push("what a foreign key's cascade does to this table, which InnoDB neither logs nor stamps".into());
    }
    if table.verify.is_none() && !table.selection().is_change_log() {
        checkup.advice.push("nothing compares the table with its source, so a change that its strategy cannot see would stay. Add `verify: rate(1 day)` and `repair: true`".into());
    }
}

/// Runs the statements of a sync, for no rows, which tries the grants, the filter, the cursor and the key.
pub async fn try_reading(source: &dyn Source, table: &Table) -> Result<()> {
    source.open_transactions().await?;
    source.freeze().await?;
    let description = source.description();
    let schema = TableSchema::default().follow(&description.columns, true)?;
    let terms: Vec<Term> =
        description.cursor.iter().cloned().chain(description.key.iter().cloned().map(Term::Column)).collect();
    let order = (!terms.is_empty()).then_some(Order { terms, direction: table.direction });
    let read = Read {
        limit: None,
        columns: (0..schema.columns.len()).collect(),
        schema: schema.arrow(),
        rows: Predicate::FALSE,
        order,
        flag: None,
    };
    source.read(&read).await?.try_next().await.map(|_| ())
}

fn check_cursor(table: &Table, description: &Description, sees_sequence: bool, checkup: &mut Checkup) {
    let traits = &description.traits;
    let Checkup { cannot_see, advice, .. } = checkup;
    let instead = if traits.supports_xmin { "`strategy: xmin` or `hash`" } else { "`strategy: hash`" };
    if table.overlap == Overlap::None {
        cannot_see.push("rows that commit late or tie with the bookmark. Remove `overlap: none`".into());
    } else if let Some(reason) = description.unseen_writers {
        cannot_see.push(format!("transactions that outlast `lookback`, as {reason}"));
    }
    if matches!(description.cursor_kind, CursorKind::LocalTime | CursorKind::Date) && table.timezone.is_none() {
        advice.push("the cursor has no time zone, so each run reads up to a day again. Set `timezone`".into());
    }
    let Some(Term::Column(name)) = description.cursor.first() else {
        cannot_see.push(format!("changes that do not move the cursor. If there are any, use {instead}"));
        return;
    };
    let column = description.leading_column();
    if column.is_some_and(|column| column.source_type == "uuid") {
        cannot_see.push(format!(
            "most new rows, unless each `{name}` sorts after all before it, as random ones do not. Use {instead}"
        ));
    }
    if description.cursor_kind != CursorKind::Other
        && column.is_some_and(|column| column.column_type == ColumnType::String)
    {
        cannot_see.push(format!("times spelt in another way, since `{name}` is compared as text. If there are any, use `cursor: datetime({name})`"));
    }
    if traits.unordered.contains(name) {
        cannot_see.push(format!(
            "new rows whose `{name}` is lower than an older row's, as an IDENTITY's can be. Use a time, or {instead}"
        ));
    }
    if !traits.indexed.contains(name) && !matches!(table.connection.engine, Engine::Redshift(_)) {
        advice.push(format!("no index is known to start with `{name}`, so every run may scan the table. Create one"));
    }
    let serial = traits.serial.iter().find(|serial| serial.name == *name);
    if serial.is_some() || (description.cursor_kind == CursorKind::Other && !traits.set_on_update.contains(name)) {
        let seen = if traits.updates_seen > 0 {
            format!(" (the table has had {})", traits.updates_seen)
        } else {
            String::new()
        };
        cannot_see
            .push(format!("updates{seen}, and inserts that fill a gap behind `{name}`. For those, use {instead}"));
    } else if !traits.set_on_update.contains(name) {
        cannot_see
            .push(format!("updates that leave `{name}` as it is, since no trigger sets it. For those, use {instead}"));
    }
    if let Some((serial, sequence)) = serial.and_then(|serial| Some((serial, serial.sequence.as_ref()?))) {
        if serial.cache > 1 {
            cannot_see.push(format!(
                "ids that a connection holds for longer than `lookback`: {sequence} is cached, {} at a time. \
                 Set CACHE 1, or `lookback` to the life of a connection",
                serial.cache
            ));
        }
        if !sees_sequence {
            cannot_see.push(format!(
                "a restart of {sequence}, or ids given by hand ahead of it. Grant SELECT on the sequence"
            ));
        }
    }
    if column.is_some_and(|column| column.nullable) {
        advice.push(format!("rows whose `{name}` is NULL are read again on every run"));
    }
}
