//! Every rule that depends on the strategy, the write mode, the key or the command.
//!
//! Each match here names all of its variants, so a new one does not compile until each of its meetings is decided.
//! `decisions.txt`, which a test prints, shows them all.
#![deny(clippy::wildcard_enum_match_arm)]

mod apply;
mod command;
mod decide;
mod forecast;
mod guard;
mod mode;
mod strategy;
#[cfg(test)]
mod tests;
mod write;

pub use apply::{Facts, apply};
pub use command::{Cause, Command};
pub use decide::{ReadFrom, Step, Transition, check_not_dropped, decide};
pub use forecast::{Forecast, PlannedAction, forecast};
pub use guard::DeleteCount;
pub use mode::{Capabilities, DoubtEnd, Loss, Reread, SyncMode};
pub(crate) use mode::{allows_union, check_pair};
pub use strategy::{BulkRead, Databases, Reader, StrategyTraits, WatermarkKind};
pub use write::WriteTraits;
