//! What the state store holds for a table.

mod identity;
mod records;
mod requests;
mod resume;
mod sync;
mod verify;

use serde::{Deserialize, Serialize};

pub use identity::{RowSelection, SyncIdentity};
pub use records::{CuratedState, Expiry, FormerTable, LongMerges, RegisteredState, ScheduleState};
pub use requests::{Backfill, BatchOverrides, Requests};
pub use resume::{Checksum, FanOut, KeyRange, Resume, Stage, SyncKind, Unload};
pub use sync::{HashIndexRef, InlineHashes, Phase, ReaderState, SyncState};
pub use verify::{Doubt, DoubtCause, VerifyState};

use crate::Timestamp;
use crate::health::RunHealth;

#[derive(Debug, Clone, Default)]
pub struct TableState {
    /// Raised by whoever takes the lease, and by operators' commands. It numbers the runs.
    pub epoch: u64,
    pub lease: Option<Lease>,
    /// The last committed batch; 0 before the first.
    pub sequence: u64,
    pub sync_state: SyncState,
    pub health: RunHealth,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub holder: String,
    /// With none, the lease ends with its holder's process.
    pub expires_at: Option<Timestamp>,
}
