//! What the readers of files and of streams share.

pub mod conclusion;
pub mod delivery;
pub mod ledger;
pub mod quarantine;
