use std::sync::Arc;

use arrow_schema::SchemaRef;
use tidemark_core::batch::RawFile;
use tidemark_formats::{Conversion, Place};

use crate::run::ingest::ledger::Stamp;

/// The rows of a file from its start up to `end`, written before its survey has ended. None of them is bad.
pub struct Provisional {
    pub file: RawFile,
    pub rows_read: u64,
    pub end: Place,
    pub conversion: Arc<Conversion>,
    pub schema: SchemaRef,
    pub stamp: Stamp,
}

impl Provisional {
    pub fn matches(&self, conversion: &Conversion, schema: &SchemaRef, stamp: Stamp) -> bool {
        self.conversion.gives_the_rows_of(conversion) && self.schema == *schema && self.stamp == stamp
    }
}

/// What the files that have passed their survey, and wait to be loaded, will add to the batch.
#[derive(Clone, Copy, Default)]
pub struct Queued {
    pub files: u64,
    pub rows: u64,
    pub bytes: u64,
}
