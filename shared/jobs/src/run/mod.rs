//! What every run shares: its one beginning, its one seal, and the guards between them.

pub mod adoption;
pub mod begin;
pub mod curated;
pub mod delete_marker;
pub mod doubt;
pub mod draft;
pub mod evolution;
mod guard;
pub mod identity;
pub mod ingest;
pub mod leased;
pub mod liveness;
pub mod log;
pub mod members;
pub mod outcome;
pub mod redaction;
mod retype;
mod seal;
pub mod transition;
