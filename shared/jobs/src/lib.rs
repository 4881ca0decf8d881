//! Tidemark's jobs, written once against the ports. The Lambda functions and the command both call these.
//!
//! From the top: `commands`, `curate`, `sync`, `read`, `run`. Each imports only those below it.

pub mod commands;
pub mod curate;
mod read;
mod run;
pub mod sync;
#[cfg(test)]
mod tests;

pub use read::query::spark::TABLE_ARGUMENT;
pub use run::curated::CuratedTables;
pub use run::log::log_name;
pub use tidemark_runtime::{Budget, Context, Limits, Meter};
