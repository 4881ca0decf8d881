//! Tidemark's jobs, written once against the ports. The Lambda functions and the command both call these.

pub mod advice;
mod announce;
mod athena;
mod budget;
mod context;
pub mod control;
mod draft;
pub mod drive;
pub mod errands;
pub mod extract;
pub mod ingest;
mod keys;
pub mod launch;
mod lease;
pub mod lineage;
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
pub mod survey;
mod ticket;
mod verdicts;

pub use budget::Budget;
pub use context::{Context, Limits, Meter};
