//! Bounds how many invocations race to do one thing. Each batch brings an event, so without a bound the cost of a
//! backlog is its square.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Semaphore, SemaphorePermit};

pub struct Throttle {
    permits: Semaphore,
    has_waiter: AtomicBool,
}

impl Throttle {
    pub fn new(at_once: usize) -> Self {
        Self { permits: Semaphore::new(at_once), has_waiter: false.into() }
    }

    /// None if another is waiting already, which will start later than this call and so do its work too.
    pub async fn admit(&self) -> Option<SemaphorePermit<'_>> {
        let has_waiter = self.has_waiter.swap(true, Ordering::Relaxed);
        if has_waiter {
            return None;
        }
        let permit = self.permits.acquire().await.unwrap();
        self.has_waiter.store(false, Ordering::Relaxed);
        Some(permit)
    }
}
