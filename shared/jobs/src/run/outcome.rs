//! What every reader hands to the seal.

use tidemark_core::batch::BatchOp;
use tidemark_core::policy::DeleteCount;
use tidemark_core::schema::TableSchema;
use tidemark_core::state::{Resume, SyncIdentity, SyncState};

pub struct ReadOutcome {
    /// With the new bookmark. The seal sets its phase and its schema from `rows`.
    pub state: SyncState,
    /// With none, whatever the draft holds is not committed as a batch.
    pub rows: Option<RowsRead>,
    /// Objects that nothing will refer to after the commit.
    pub superseded: Vec<String>,
}

/// Describes the rows in the draft's files, of which there may be none.
pub struct RowsRead {
    pub identity: SyncIdentity,
    pub schema: TableSchema,
    /// What is left of the sync for the next run.
    pub resume: Option<Resume>,
    pub op: BatchOp,
    /// Lake names of the key's columns.
    pub key: Vec<String>,
    /// These five go into the batch as they are.
    pub unique_keys: bool,
    pub is_redelivery: bool,
    pub ordering: Vec<String>,
    pub retyped: Vec<String>,
    pub is_held_back: bool,
    /// Whether a batch is needed even with no rows, to publish those that were held back.
    pub publishes: bool,
    /// Whether they replace the table because the log has a TRUNCATE.
    pub truncates: bool,
    /// Deletes that the reader has counted itself, in this run and in earlier ones of the sync.
    pub deletes: Vec<DeleteCount>,
}

impl ReadOutcome {
    pub fn without_rows(state: SyncState) -> Self {
        Self { state, rows: None, superseded: Vec::new() }
    }
}

impl RowsRead {
    /// A plain increment that ends its sync.
    pub fn new(identity: SyncIdentity, schema: TableSchema) -> Self {
        Self {
            key: schema.lake_names(&identity.key),
            identity,
            schema,
            resume: None,
            op: BatchOp::Increment,
            unique_keys: false,
            is_redelivery: false,
            ordering: Vec::new(),
            retyped: Vec::new(),
            is_held_back: false,
            publishes: false,
            truncates: false,
            deletes: Vec::new(),
        }
    }

    /// `has_new_columns` says that readers of the curated table would see other columns after this batch.
    pub fn needs_batch(&self, has_files: bool, has_new_columns: bool) -> bool {
        // A replacement's first and last batches are what replaces the table.
        let bounds_replacement = matches!(self.op, BatchOp::Replace(part) if part.first || part.last);
        has_files || has_new_columns || bounds_replacement || self.publishes
    }
}
