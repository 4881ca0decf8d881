//! Tidemark's jobs, written once against the ports. The Lambda functions and the command both call these.

pub mod advice;
mod announce;
mod context;
pub mod control;
mod draft;
pub mod drive;
pub mod extract;
pub mod ingest;
mod lease;
pub mod maintain;
mod manifest;
pub mod privacy;
pub mod process;
pub mod rebuild;
pub mod records;
pub mod register;
mod running;
pub mod schedule;
pub mod status;
mod verdicts;

pub use context::{Budget, Context, Limits};
