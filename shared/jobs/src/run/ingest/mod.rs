//! What the readers of files and of streams share.

mod conclusion;
pub mod delivery;
mod gaps;
pub mod ledger;
pub mod quarantine;
mod unchanged;
