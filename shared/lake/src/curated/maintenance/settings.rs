use std::time::Duration;

use tidemark_core::Timestamp;

#[derive(Clone, Copy)]
pub struct MaintenanceSettings {
    pub now: Timestamp,
    /// How long a snapshot is kept once another has followed it, and how many are.
    pub snapshot_life: Option<Duration>,
    pub most_snapshots: usize,
    /// The most that is rewritten at a time.
    pub compacted_bytes: u64,
    /// Whether orphans are looked for now, and not only once enough snapshots have expired.
    pub is_thorough: bool,
}
