//! Applies batches to the curated tables, and looks after all that is stored.

pub(crate) mod announce;
pub(crate) mod athena;
mod joining;
pub(crate) mod keys;
pub mod lineage;
pub mod maintain;
mod merge;
pub(crate) mod migration;
pub mod open_lineage;
pub(crate) mod orphans;
pub mod position;
pub mod process;
pub(crate) mod rebuild;
pub mod register;
pub mod retention;
