//! Which columns of files and records the masks apply to. They go by name, and a pattern would mask nothing.

use tidemark_core::definition::{Mask, Table};
use tidemark_core::names::identity;
use tidemark_core::schema::{Column, TableSchema};
use tidemark_core::state::SyncIdentity;
use tidemark_core::{Error, Result};

use super::redactor::Redactor;

pub fn mask_of(redactor: &Redactor, column: &Column) -> Option<Mask> {
    redactor.masks().iter().find(|(name, _)| is_called(column, name)).map(|(_, mask)| *mask)
}

/// Takes the columns that `mask` drops out of `schema`. Fails if a pattern was meant for one that `known` lacks.
pub fn apply_masks(table: &Table, redactor: &Redactor, known: &TableSchema, schema: &mut TableSchema) -> Result<()> {
    check_no_pattern(table, schema, |_, column| !has_column(known, &column.source_name))?;
    schema.columns.retain(|column| mask_of(redactor, column) != Some(Mask::Drop));
    Ok(())
}

/// Fails if a mask that the loaded rows lack is a pattern for one of their columns.
pub fn check_no_new_pattern(table: &Table, loaded: &SyncIdentity, schema: &TableSchema) -> Result<()> {
    check_no_pattern(table, schema, |key, _| table.strategy.is_ingested() && !loaded.masks.contains_key(key))
}

fn check_no_pattern(table: &Table, schema: &TableSchema, matters: impl Fn(&str, &Column) -> bool) -> Result<()> {
    // A header can be `Email*`, so only a key that names no column is taken for a pattern.
    for key in table.masks.keys().filter(|key| !has_column(schema, key)) {
        let is_missed = |column: &&Column| {
            (table.is_mask_pattern_for(key, &column.source_name) || table.is_mask_pattern_for(key, &column.name))
                && !table.masks.keys().any(|name| is_called(column, name))
                && matters(key, column)
        };
        if let Some(Column { name, .. }) = schema.columns.iter().find(is_missed) {
            return Err(Error::stopped(format!(
                "a pattern in `mask` is only for a database, so `{key}` would leave the column `{name}` unmasked"
            ))
            .remedy("Name each column."));
        }
    }
    Ok(())
}

fn has_column(schema: &TableSchema, name: &str) -> bool {
    schema.columns.iter().any(|column| is_called(column, name))
}

fn is_called(column: &Column, name: &str) -> bool {
    identity(name) == identity(&column.source_name)
}
