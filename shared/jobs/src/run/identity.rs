//! Works out a table's identity from its definition and its source, and notices when that no longer fits its state.

use tidemark_core::batch::Batch;
use tidemark_core::bookmark::Value;
use tidemark_core::definition::{Direction, Presence, Table};
use tidemark_core::mode::KeyKind;
use tidemark_core::names::identity as column_identity;
use tidemark_core::policy::{SyncMode, WatermarkKind};
use tidemark_core::ports::{CursorKind, Description};
use tidemark_core::state::{SyncIdentity, SyncState};
use tidemark_core::{Error, Result};

use super::redaction::ingested::check_no_new_pattern;
use super::redaction::redactor::Redactor;

pub fn of_database(table: &Table, description: &Description) -> Result<SyncIdentity> {
    let key = match (description.key.is_empty(), description.key_is_enforced) {
        (true, _) => KeyKind::None,
        (false, false) => KeyKind::Declared,
        (false, true) => KeyKind::Enforced,
    };
    let mode = SyncMode::resolve(table.strategy, table.write, key)?;
    let traits = table.strategy.traits();
    // A table that is replaced just leaves the marked rows out.
    if table.delete_marker.is_some() && !traits.replaces_on_change {
        mode.require_key("soft_delete")?;
    }
    if table.find_deletes.is_some() {
        mode.require_key("find_deletes")?;
    }
    if traits.watermark == WatermarkKind::TransactionId && !description.traits.supports_xmin {
        return Err(Error::stopped("only a table has `xmin`, and this is a view").remedy("Use `cursor` or `hash`."));
    }
    if traits.is_written_by_source {
        check_unloadable(table, description)?;
    }
    if let Some(start) = &table.start {
        Value::typed(start).check_fits(&description.leading_type()).map_err(|error| error.at("`start`"))?;
    }
    Ok(SyncIdentity {
        strategy: table.strategy,
        row_match: mode.capabilities().row_match,
        key: if mode.has_key() { description.key.clone() } else { Vec::new() },
        selection: table.selection(),
        collations: description.collations.clone(),
        masks: description.masks.clone(),
    })
}

/// For files and streams.
pub fn of_ingested(table: &Table, redactor: &Redactor) -> Result<SyncIdentity> {
    let identity = SyncIdentity {
        strategy: table.strategy,
        row_match: table.defined_mode().capabilities().row_match,
        key: table.key.clone().unwrap_or_default(),
        selection: table.selection(),
        collations: Default::default(),
        masks: redactor.settings(),
    };
    if let Some(name) =
        identity.needed_columns().find(|name| table.masks.keys().any(|it| is_same_column(table, it, name)))
    {
        let cause = format!("`{name}` is masked, and the key, `order_by` or the delete marker needs it");
        return Err(Error::stopped(cause).remedy("Choose another."));
    }
    Ok(identity)
}

/// A file may spell a column's name in another case, or with other spacing.
pub fn is_same_column(table: &Table, one: &str, other: &str) -> bool {
    if table.strategy.is_ingested() { column_identity(one) == column_identity(other) } else { one == other }
}

/// An unload never looks at a value again, which is safe only for a clock's.
fn check_unloadable(table: &Table, description: &Description) -> Result<()> {
    match (description.cursor_kind, table.direction, table.timezone) {
        (CursorKind::Instant, Direction::Asc, _) | (CursorKind::LocalTime, Direction::Asc, Some(_)) => Ok(()),
        (CursorKind::LocalTime, Direction::Asc, None) => {
            Err(Error::stopped("`unload` must know the zone of its cursor").remedy("Set `timezone`, such as UTC."))
        }
        _ => Err(Error::stopped("`unload` needs a cursor that is a rising timestamp")
            .remedy("Choose one, or use `strategy: cursor`.")),
    }
}

/// Stops a table whose rows were loaded under other settings. Every run and `check` pass through this.
pub fn check_fits(table: &Table, state: &SyncState, last_batch: Option<&Batch>, now: &SyncIdentity) -> Result<()> {
    let Some(stored) = state.identity() else {
        // A reload replaces the curated table, and leaves the raw zone and the earlier snapshots as they are.
        let Some(before) = last_batch.and_then(|batch| batch.sync_state.identity()) else { return Ok(()) };
        check_no_new_pattern(table, before, &state.schema)?;
        let is_loaded = |name: &str| state.schema.columns.iter().any(|it| is_same_column(table, &it.source_name, name));
        return check_no_new_mask(table, before, now, is_loaded);
    };
    check_strategy(table, stored)?;

    check_no_new_pattern(table, stored, &state.schema)?;
    check_no_new_mask(table, stored, now, |_| true)?;
    let needing_reload = [
        (stored.key != now.key, "key"),
        (stored.row_match != now.row_match, "write mode"),
        (stored.masks != now.masks, "`mask` or its key"),
    ];
    if let Some((_, what)) = needing_reload.iter().find(|(differs, _)| *differs) {
        return Err(changed(what).remedy("Change it back.").or_reload());
    }
    let was = &stored.selection;
    let is = &now.selection;
    let is_ingested = table.strategy.is_ingested();
    let has_gained_schema = table.presence == Presence::Matched && is.relation.ends_with(&format!(".{}", was.relation));
    let needing_reset = [
        (was.cursor != is.cursor, if is_ingested { "`order_by`" } else { "cursor" }),
        (was.direction != is.direction, "order"),
        (
            was.relation != is.relation && !has_gained_schema,
            if is_ingested { "`files` or `stream`" } else { "table or query" },
        ),
        (was.filter != is.filter, "filter"),
        (was.delete_marker != is.delete_marker, "`soft_delete` or `operation`"),
    ];
    match needing_reset.iter().find(|(differs, _)| *differs) {
        Some((_, what)) => Err(changed(what)
            .remedy(format!("Change it back, or run `tidemark bookmark reset {}` to read every row again.", table.id))
            .or_reload()),
        None => Ok(()),
    }
}

pub fn check_strategy(table: &Table, stored: &SyncIdentity) -> Result<()> {
    if stored.strategy.name() == table.strategy.name() {
        return Ok(());
    }
    let remedy = match stored.strategy.reads_log() && table.connection.has_slot() {
        true => "Change it back: the replication slot keeps the table's log, up to `hold_log`, until it is reloaded.",
        false => "Change it back.",
    };
    Err(changed("strategy").remedy(remedy).or_reload())
}

fn changed(what: &str) -> Error {
    Error::stopped(format!("the {what} has changed since the bookmark was made"))
}

fn check_no_new_mask(
    table: &Table,
    before: &SyncIdentity,
    now: &SyncIdentity,
    matters: impl Fn(&str) -> bool,
) -> Result<()> {
    let Some(name) = now.masks.keys().find(|name| !before.masks.contains_key(*name) && matters(name)) else {
        return Ok(());
    };
    let remedy =
        format!("Run `tidemark mask {} --yes` to mask them permanently in every zone, or remove the mask.", table.id);
    Err(Error::stopped(format!("`{name}` has a new `mask`, and its stored values are still readable")).remedy(remedy))
}
