//! One budget for the unfinished row groups of a process, however many connections, partitions and tables it writes for.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const BUDGET_BYTES: usize = 128 << 20;

static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);
static HOLDERS: AtomicUsize = AtomicUsize::new(0);

/// What one writer holds.
#[derive(Default)]
pub struct Reservation {
    bytes: usize,
}

impl Reservation {
    pub fn resize(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        HELD_BYTES.fetch_add(bytes, Relaxed);
        HELD_BYTES.fetch_sub(before, Relaxed);
        HOLDERS.fetch_add(usize::from(bytes > 0), Relaxed);
        HOLDERS.fetch_sub(usize::from(before > 0), Relaxed);
    }

    /// Whether the budget is spent, and this writer has more than an even share of it.
    pub fn is_too_large(&self) -> bool {
        HELD_BYTES.load(Relaxed) > BUDGET_BYTES && self.bytes * HOLDERS.load(Relaxed) > BUDGET_BYTES
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
