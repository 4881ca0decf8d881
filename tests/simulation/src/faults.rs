//! One seeded source of chance, and the ways in which a call can go wrong.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tidemark_core::ports::Clock;
use tidemark_core::{Error, Result, Timestamp};
use tokio::time::{Instant, sleep};

/// How long an invocation, and so a lease, lasts.
pub const LEASE: Duration = Duration::from_secs(60);
/// How often the scheduler runs.
pub const TICK: Duration = Duration::from_secs(30);
/// How long the faults last.
pub const STORM: Duration = Duration::from_secs(480);

pub struct Faults {
    random: Mutex<StdRng>,
    /// Of every thousand calls, how many go wrong.
    per_mille: u64,
    pub active: AtomicBool,
    pub calls: AtomicU64,
    pub injected: AtomicU64,
    started: Instant,
    /// What the actors did, for the report of a seed that fails.
    journal: Mutex<Vec<String>>,
}

impl Faults {
    pub fn new(seed: u64) -> Arc<Self> {
        let mut random = StdRng::seed_from_u64(seed);
        let per_mille = [10, 25, 50][random.random_range(0..3)];
        Arc::new(Self {
            random: Mutex::new(random),
            per_mille,
            active: true.into(),
            calls: 0.into(),
            injected: 0.into(),
            journal: Mutex::default(),
            started: Instant::now(),
        })
    }

    pub fn note(&self, deed: String) {
        self.journal.lock().unwrap().push(format!("{} s: {deed}", self.started.elapsed().as_secs()));
    }

    pub fn journal(&self) -> String {
        self.journal.lock().unwrap().join("; ")
    }

    pub fn below(&self, limit: u64) -> u64 {
        self.random.lock().unwrap().random_range(0..limit)
    }

    pub fn one_in(&self, chances: u64) -> bool {
        self.below(chances) == 0
    }

    pub fn is_active(&self) -> bool {
        self.active.load(Ordering::Relaxed)
    }

    pub fn pause(&self, longest: Duration) -> tokio::time::Sleep {
        sleep(Duration::from_millis(self.below(longest.as_millis() as u64)))
    }

    /// Makes a call to a service. Once sent, it takes effect whether or not its caller is still waiting.
    pub async fn call<T: Send + 'static>(&self, effect: impl Fn() -> T + Send + Sync + 'static) -> Result<T> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        let fault = (self.is_active() && self.below(1_000) < self.per_mille).then(|| self.below(6));
        self.injected.fetch_add(fault.is_some().into(), Ordering::Relaxed);
        let brief = self.pause(Duration::from_millis(150));
        let past_the_lease = LEASE + Duration::from_secs(self.below(90));
        let failure = Err(Error::transient("injected"));
        let after = |delay: tokio::time::Sleep, retried: bool| {
            tokio::spawn(async move {
                delay.await;
                let reply = effect();
                if retried { effect() } else { reply }
            })
        };
        match fault {
            None => Ok(after(brief, false).await.unwrap()),
            // Refused.
            Some(0) => failure,
            // Applied, and reported as failed.
            Some(1) => {
                after(brief, false).await.unwrap();
                failure
            }
            // Applied, and then retried by the SDK, which gets the second answer.
            Some(2) => Ok(after(brief, true).await.unwrap()),
            // Reported as failed, and applied later.
            Some(3) => {
                after(self.pause(LEASE * 2), false);
                failure
            }
            // Delayed past the lease.
            Some(4) => Ok(after(sleep(past_the_lease), false).await.unwrap()),
            // Answered in time, to a caller that stalls past its lease.
            _ => {
                let reply = after(brief, false).await.unwrap();
                sleep(past_the_lease).await;
                Ok(reply)
            }
        }
    }
}

impl Clock for Faults {
    fn now(&self) -> Timestamp {
        Timestamp::from_timestamp(1_750_000_000, 0).unwrap() + self.started.elapsed()
    }
}
