use arrow_array::RecordBatch;
use iceberg::spec::Schema;
use tidemark_core::Result;
use tidemark_core::batch::Batch;

use crate::hash::{Hash, hash_columns};
use crate::known::stored_hashes;
use crate::raw::ROW_HASH;

/// The hash that a row of a batch shares with the rows of the table that it can remove.
pub enum MatchedBy {
    Key(Vec<String>),
    /// That which a row had in the raw zone, and which its tombstone carries. The table has it, or the columns that give it.
    StoredRowHash,
    RowHash(Vec<String>),
}

impl MatchedBy {
    pub fn row_hash(batch: &Batch, table: &Schema) -> Self {
        match table.field_by_name(ROW_HASH) {
            Some(_) => Self::StoredRowHash,
            None => Self::RowHash(batch.row_match.compared_names(batch.schema())),
        }
    }

    /// Those of the table that [`MatchedBy::of_table`] needs.
    pub fn columns(&self) -> Vec<String> {
        match self {
            Self::Key(columns) | Self::RowHash(columns) => columns.clone(),
            Self::StoredRowHash => vec![ROW_HASH.to_owned()],
        }
    }

    pub fn of_table(&self, rows: &RecordBatch) -> Result<Vec<Hash>> {
        match self {
            Self::Key(columns) | Self::RowHash(columns) => hash_columns(rows, columns),
            Self::StoredRowHash => stored_hashes(rows),
        }
    }

    pub fn of_batch(&self, rows: &RecordBatch) -> Result<Vec<Hash>> {
        match self {
            Self::Key(columns) => hash_columns(rows, columns),
            Self::StoredRowHash | Self::RowHash(_) => stored_hashes(rows),
        }
    }
}
