//! Operators' requests.

pub mod adopt;
mod check;
mod check_files;
pub mod checkup;
pub mod control;
pub mod discover;
pub mod drive;
pub mod drop;
pub mod erase;
pub mod follow;
pub mod mask;
mod operations;
mod overrides;
mod personal_data;
pub mod plan;
mod poller;
pub mod quarantine;
pub mod recover;
mod recover_ledger;
pub mod remote;
pub mod report;
mod rewrite;
mod rollback;
pub mod selftest;
pub mod status;
pub mod survey;
mod traces;
