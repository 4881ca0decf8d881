//! The idle connections of a source whose connections cannot share a snapshot.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tidemark_core::Result;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It hands out the oldest, so that queries which follow one another all see the first snapshot.
pub struct Pool<T> {
    idle: Mutex<Vec<Pooled<T>>>,
    made: AtomicUsize,
}

pub struct Pooled<T> {
    age: usize,
    pub connection: T,
}

impl<T> Pool<T> {
    pub fn new(first: T) -> Self {
        Self { idle: Mutex::new(vec![Pooled { age: 0, connection: first }]), made: 1.into() }
    }

    pub async fn take(&self, another: impl Future<Output = Result<T>>) -> Result<Pooled<T>> {
        let idle = lock(&self.idle).pop();
        match idle {
            Some(pooled) => Ok(pooled),
            None => Ok(Pooled { age: self.made.fetch_add(1, Ordering::Relaxed), connection: another.await? }),
        }
    }

    pub fn take_idle(&self) -> Option<T> {
        lock(&self.idle).pop().map(|pooled| pooled.connection)
    }

    /// Only for one whose work has ended well.
    pub fn put_back(&self, pooled: Pooled<T>) {
        let mut idle = lock(&self.idle);
        idle.push(pooled);
        idle.sort_by_key(|pooled| std::cmp::Reverse(pooled.age));
    }
}
