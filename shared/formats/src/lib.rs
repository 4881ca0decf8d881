//! Readers for dropped files and stream records.
//!
//! Every format is first cut into [`Cells`]: values as text, by column. The [`Survey`] sees all of a file, and finds its
//! columns, their spellings and its bad rows. Rows that are converted to Arrow meanwhile count only if the whole survey bears
//! their types out. So no type is decided by a sample, and no file fails half loaded.

mod blocking;
mod cells;
mod changes;
mod column_check;
mod contract;
mod convert;
mod csv;
mod csv_records;
mod dialect;
mod expected;
mod footer;
mod header;
mod json;
mod json_record;
mod manifest;
mod object;
mod parquet_pages;
mod parquet_rows;
mod parquet_widths;
mod pass;
mod place;
mod reader;
mod select;
mod shape;
mod signature;
mod source_table;
mod splitter;
mod survey;
mod syntax;
mod target;
#[cfg(test)]
mod tests;
mod text;
mod typing;
mod value;
mod xlsx;

pub use cells::{Cells, Reject};
pub use changes::Subject;
pub use column_check::Effect;
pub use contract::Contract;
pub use convert::{Conversion, Converted, Incomplete};
pub use dialect::FileDialect;
pub use expected::Expected;
pub use json::{StreamParser, subjects};
pub use object::{Fingerprint, Object};
pub use pass::Pass;
pub use place::Place;
pub use reader::Reader;
pub use signature::is_data_file;
pub use source_table::SourceTable;
pub use survey::{Findings, Survey};
use tidemark_core::Error;
use tidemark_core::ingest::Problem;
pub use typing::{Typed, Typing};

/// The most that one row may take up, and so one field.
const LONGEST_RECORD: usize = 32 << 20;
const MOST_COLUMNS: usize = 2_000;
const DEEPEST_NESTING: usize = 100;
/// A compressed file may expand to this much, or else by the ratio, up to the most.
const FREE_EXPANSION: u64 = 128 << 20;
const EXPANSION_RATIO: u64 = 1_000;
const MOST_EXPANDED: u64 = 256 << 30;
/// A workbook is read whole, and these are its limits as stored and as expanded.
const LARGEST_WORKBOOK: u64 = 128 << 20;
const LARGEST_EXPANDED_WORKBOOK: u64 = 1 << 30;

/// Why a file was not read to its end.
#[derive(Debug)]
pub enum Failure {
    /// The file itself is at fault.
    Bad(Problem),
    /// It was replaced or deleted meanwhile.
    Changed,
    /// It cannot be read until another file has come, for this reason.
    Waiting(String),
    Store(Error),
}

pub type Outcome<T> = Result<T, Failure>;

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Bad(problem)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

// So that a failure can pass through a decompressor, or the Parquet library, and be recovered.
impl std::error::Error for Failure {}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the file could not be read")
    }
}

fn too_many_columns() -> Problem {
    Problem::new(format!("there are more than {MOST_COLUMNS} columns, which is the limit. Name fewer in `columns`"))
}

fn too_deep(what: &str) -> String {
    format!("{what} is nested more than {DEEPEST_NESTING} deep, which is the limit. Flatten it")
}

fn no_column_in_common() -> Problem {
    Problem::new(
        "it has none of the table's columns. If it is a failed export, upload it again; if it has no header, give \
         `names`; if it belongs elsewhere, narrow `match`",
    )
}

fn too_long(line: u64) -> Problem {
    let limit = LONGEST_RECORD >> 20;
    Problem::at(
        line,
        format!("a row is longer than {limit} MiB, which is the limit. Look for an unclosed quote or bracket"),
    )
}

/// The start of a value, for a message.
fn excerpt(value: &str) -> String {
    const LETTERS: usize = 40;
    value.char_indices().nth(LETTERS).map_or_else(|| format!("{value:?}"), |(end, _)| format!("{:?}…", &value[..end]))
}
