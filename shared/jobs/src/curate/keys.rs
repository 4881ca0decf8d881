use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::Schema;
use tidemark_core::definition::Table;
use tidemark_core::schema::Column;
use tidemark_core::state::SyncState;
use tidemark_core::{Error, Result};
use tidemark_lake::{Match, conform};

use crate::run::identity::is_same_column;

/// A key that a person typed, as one row with the raw zone's names and types.
pub fn typed_key(table: &Table, sync_state: &SyncState, values: &[String]) -> Result<RecordBatch> {
    let key = sync_state.identity().map(|identity| &identity.key[..]).unwrap_or_default();
    if key.is_empty() {
        return Err(
            Error::invalid("the table has no key, or has not been loaded").remedy("Give it a `key`, and run it.")
        );
    }
    if values.len() != key.len() {
        return Err(
            Error::invalid("the values do not fit the key").remedy(format!("Give one for each of {}.", key.join(", ")))
        );
    }
    let is_named = |column: &Column, name: &str| is_same_column(table, &column.source_name, name);
    let fields: Vec<_> = key
        .iter()
        .filter_map(|name| Some(sync_state.schema.columns.iter().find(|it| is_named(it, name))?.field()))
        .collect();
    let texts = fields
        .iter()
        .zip(values)
        .map(|(field, value)| (field.name(), Arc::new(StringArray::from(vec![value.as_str()])) as ArrayRef));
    conform(&RecordBatch::try_from_iter(texts)?, &Arc::new(Schema::new(fields.clone())), Match::ByName).map_err(|_| {
        Error::invalid("a value does not fit the type of its column").remedy("Write it as `tidemark show` does.")
    })
}
