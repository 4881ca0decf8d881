//! The four readers. None imports another, and each gives a `ReadOutcome`.

pub mod files;
pub mod log;
pub mod query;
pub mod stream;
