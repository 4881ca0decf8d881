//! Operators' requests.

mod check;
mod check_files;
pub mod checkup;
pub mod control;
pub mod drive;
pub mod erase;
pub mod mask;
mod overrides;
mod poller;
pub mod quarantine;
pub mod recover;
mod recover_ledger;
pub mod remote;
pub mod report;
mod rewrite;
mod rollback;
pub mod status;
pub mod survey;
mod traces;
