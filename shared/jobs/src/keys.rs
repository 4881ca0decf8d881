use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::Schema;
use tidemark_core::definition::Table;
use tidemark_core::state::Progress;
use tidemark_core::{Error, Result};
use tidemark_lake::{Match, conform};

/// A key that a person typed, as one row with the raw zone's names and types.
pub fn typed_key(table: &Table, progress: &Progress, values: &[String]) -> Result<RecordBatch> {
    let key = progress.shape.as_ref().map(|shape| &shape.key[..]).unwrap_or_default();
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
    let is_named = |column: &&tidemark_core::schema::Column, name: &str| match table.strategy.is_fed() {
        true => tidemark_formats::identity(&column.source_name) == tidemark_formats::identity(name),
        false => column.source_name == name,
    };
    let fields: Vec<_> = key
        .iter()
        .filter_map(|name| Some(progress.schema.columns.iter().find(|it| is_named(it, name))?.field()))
        .collect();
    let texts = fields
        .iter()
        .zip(values)
        .map(|(field, value)| (field.name(), Arc::new(StringArray::from(vec![value.as_str()])) as ArrayRef));
    conform(&RecordBatch::try_from_iter(texts)?, &Arc::new(Schema::new(fields.clone())), Match::ByName).map_err(|_| {
        Error::invalid("a value does not fit the type of its column").remedy("Write it as `tidemark show` does.")
    })
}
