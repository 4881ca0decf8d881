//! Curated tables: Iceberg format v2, merged with position deletes.
//!
//! The `iceberg` crate models the metadata. It cannot commit deletes, so the commit itself is ours.

mod alerts;
mod apply;
mod attempt;
mod carry_over;
mod change_log;
mod changes;
mod checkpoint;
mod commit;
mod delegated;
mod deletes;
mod evolve;
mod excerpts;
mod files;
mod history;
mod interest;
mod locate;
mod maintenance;
mod partition;
mod partition_buffer;
mod quality;
mod read;
mod receipts;
mod request;
mod scan;
mod snapshot;
mod spill;
mod steps;
mod table;
mod timeline;
mod tombstone_index;
mod transformer;
mod undo;
mod version;
mod write_schema;
mod writer;

pub use checkpoint::{Checkpoint, Delegation};
pub use deletes::NewRows;
pub use excerpts::Excerpts;
pub use maintenance::{MaintenanceCounts, MaintenanceSettings};
pub use request::ApplyRequest;
pub use steps::Step;
pub use table::Curated;
pub use transformer::Transformer;
pub use version::Version;
