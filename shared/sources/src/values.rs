//! Gathers a source's rows into chunks, and decides what becomes of a value that does not fit.

use std::collections::BTreeMap;

use arrow_array::builder::BooleanBuilder;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_cast::display::array_value_to_string;
use arrow_schema::SchemaRef;
use tidemark_core::definition::OutOfRange;
use tidemark_core::ports::{CHUNK_BYTES, Chunk, Description, Read};
use tidemark_core::{Error, Result};

/// Why a value was not stored. Its builder holds a NULL in its place.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ValueError {
    OutOfRange,
    NotText,
    /// The value is not what the column's type promises. The text completes "column x holds …".
    Refused(&'static str),
}

pub struct ChunkBuilder {
    schema: SchemaRef,
    source_names: Vec<String>,
    key: Vec<usize>,
    policy: OutOfRange,
    flags: Option<BooleanBuilder>,
    bytes: usize,
    values_nulled: BTreeMap<String, u64>,
    failure: Option<(usize, ValueError)>,
}

impl ChunkBuilder {
    pub fn new(read: &Read, description: &Description, policy: OutOfRange) -> Self {
        let source_names: Vec<String> = read.columns.iter().map(|i| description.columns[*i].name.clone()).collect();
        Self {
            schema: read.schema.clone(),
            key: description.key.iter().filter_map(|key| source_names.iter().position(|name| name == key)).collect(),
            source_names,
            policy,
            flags: read.flag.is_some().then(BooleanBuilder::new),
            bytes: 0,
            values_nulled: BTreeMap::new(),
            failure: None,
        }
    }

    pub fn flags(&mut self) -> Option<&mut BooleanBuilder> {
        self.flags.as_mut()
    }

    #[cold]
    pub fn note(&mut self, column: usize, error: ValueError) {
        if error == ValueError::OutOfRange && self.policy == OutOfRange::Nullify && !self.key.contains(&column) {
            *self.values_nulled.entry(self.source_names[column].clone()).or_default() += 1;
        } else {
            self.failure.get_or_insert((column, error));
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// For a row that will be read again in another way. Returns whether it had failed.
    pub fn clear_failure(&mut self) -> bool {
        self.failure.take().is_some()
    }

    /// Returns whether the chunk must be taken now.
    pub fn end_row(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        self.bytes >= CHUNK_BYTES || self.failure.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn take(&mut self, arrays: Vec<ArrayRef>) -> Result<Chunk> {
        let rows = RecordBatch::try_new(self.schema.clone(), arrays)?;
        if let Some((column, error)) = self.failure {
            let name = &self.source_names[column];
            let as_text = format!("keep the column's exact text with `types: {{{name}: text}}`");
            let (what, instead) = match error {
                ValueError::OutOfRange => ("a value that its type in the lake cannot hold", as_text),
                ValueError::NotText => {
                    ("bytes that are not UTF-8 text", "select them as hexadecimal in a `query`".to_owned())
                }
                ValueError::Refused(what) => (what, as_text),
            };
            let error = Error::stopped(format!("column `{name}` holds {what}")).private_detail(self.last_key(&rows));
            return Err(error.remedy(format!("Fix the row, or {instead}.")));
        }
        self.bytes = 0;
        let flags = self.flags.as_mut().map(BooleanBuilder::finish);
        Ok(Chunk { rows, flags, values_nulled: std::mem::take(&mut self.values_nulled), rows_withheld: 0 })
    }

    fn last_key(&self, rows: &RecordBatch) -> String {
        let part = |column: &usize| {
            let value = array_value_to_string(rows.column(*column), rows.num_rows() - 1).unwrap_or_default();
            format!("{} = {value}", self.source_names[*column])
        };
        let parts: Vec<String> = self.key.iter().map(part).collect();
        if parts.is_empty() { "the table has no key".to_owned() } else { format!("key {}", parts.join(", ")) }
    }
}
