//! Tidemark's jobs, written once against the ports. The Lambda functions and the command both call these.

pub mod advice;
mod context;
pub mod control;
mod draft;
pub mod drive;
pub mod extract;
pub mod ingest;
mod lease;
mod manifest;
pub mod process;
pub mod rebuild;
pub mod records;
pub mod register;
mod running;
pub mod schedule;
pub mod status;

pub use context::{Budget, Context, Limits};
