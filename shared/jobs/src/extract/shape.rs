//! Settles a table's key and write mode, and notices when they no longer match its bookmark.

use tidemark_core::bookmark::Value;
use tidemark_core::definition::{Direction, Keeps, Strategy, Table, WriteMode};
use tidemark_core::ports::{CursorKind, Description};
use tidemark_core::state::Shape;
use tidemark_core::{Error, Result};

pub fn resolve(table: &Table, description: &Description) -> Result<Shape> {
    // `full` has no use for a key but to name rows, and merging by one that repeats would drop some.
    let is_usable = description.key_is_enforced || table.strategy != Strategy::Full;
    let key = if is_usable { description.key.clone() } else { Vec::new() };
    let is_cursor = table.strategy.has_cursor();
    let needs_key = [
        (table.strategy == Strategy::Xmin, "strategy: xmin"),
        (table.strategy == Strategy::Cdc, "strategy: cdc"),
        (is_cursor && table.write == Some(WriteMode::Merge), "write: merge"),
        (table.strategy != Strategy::Full && table.delete_marker.is_some(), "soft_delete"),
        (table.find_deletes.is_some(), "find_deletes"),
        (table.curation.recipe.keeps == Keeps::History, "write: history"),
        (table.curation.recipe.keeps == Keeps::Deleted, "deletes: flag"),
    ];
    if let Some((_, setting)) = needs_key.iter().find(|(applies, _)| *applies && key.is_empty()) {
        return Err(Error::stopped(format!("`{setting}` needs a key, and the table has no primary key"))
            .remedy("Name the columns that identify a row as `key`."));
    }
    if table.strategy == Strategy::Xmin && !description.traits.supports_xmin {
        return Err(Error::stopped("only a table has `xmin`, and this is a view").remedy("Use `cursor` or `hash`."));
    }
    if table.strategy == Strategy::Unload {
        check_unloadable(table, description)?;
    }
    if let Some(start) = &table.start {
        Value::typed(start).check_fits(&description.leading_type()).map_err(|error| error.at("`start`"))?;
    }
    Ok(Shape {
        relation: table.relation.text().to_owned(),
        strategy: table.strategy,
        cursor: table.cursor.clone(),
        direction: table.direction,
        write: table.write.unwrap_or(if is_cursor && key.is_empty() { WriteMode::Append } else { WriteMode::Merge }),
        key,
        filter: table.filter.clone(),
        delete_marker: table.delete_marker.clone(),
        collations: description.collations.clone(),
        masks: description.masks.clone(),
    })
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

pub fn check_unchanged(table: &Table, stored: &Shape, now: &Shape) -> Result<()> {
    let reset = format!("tidemark bookmark reset {}", table.id);
    let changed = |changes: &[(bool, &str)], remedy: String| match changes.iter().find(|(differs, _)| *differs) {
        Some((_, what)) => {
            Err(Error::stopped(format!("the {what} has changed since the bookmark was made")).remedy(remedy))
        }
        None => Ok(()),
    };
    let recollated =
        stored.collations.iter().any(|(column, was)| now.collations.get(column).is_some_and(|is| is != was));
    changed(
        &[
            (stored.strategy != now.strategy, "strategy"),
            (stored.key != now.key, "key"),
            (stored.write != now.write, "write mode"),
            (recollated, "collation of the cursor or key"),
            (stored.masks != now.masks, "`mask` or its key"),
        ],
        format!("Change it back, or run `{reset} --reload` to replace the curated table."),
    )?;
    changed(
        &[
            (stored.cursor != now.cursor, if now.strategy.is_fed() { "`order_by`" } else { "cursor" }),
            (stored.direction != now.direction, "order"),
            (
                stored.relation != now.relation,
                if now.strategy.is_fed() { "`files` or `stream`" } else { "table or query" },
            ),
            (stored.filter != now.filter, "filter"),
            (stored.delete_marker != now.delete_marker, "`soft_delete` or `operation`"),
        ],
        format!("Change it back, or run `{reset}` to read every row again; with --reload they replace the table."),
    )
}
