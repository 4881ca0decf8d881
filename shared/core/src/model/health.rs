//! How a table's recent runs have gone. It guides alarms and back-off, and no row depends on it.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::run::{Action, Outcome, Run};
use crate::schedule::Schedule;

/// After this many syncs in a row that brought rows, one that brings none is a surprise.
const SYNCS_WITH_ROWS: u32 = 10;
const FAILURES_BEFORE_A_PAUSE: u32 = 3;
/// For a tick, a wait in the queue and a run.
const TIME_FOR_A_RUN: TimeDelta = TimeDelta::minutes(20);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunHealth {
    /// When a run last got on with a sync, and when the last to complete one began.
    pub advanced_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    /// When the bookmark last moved.
    pub moved_at: Option<Timestamp>,
    #[serde(rename = "fruitful_passes")]
    pub syncs_with_rows: u32,
    pub failures: Failures,
    /// Whether the last run over files or records failed or left work. A stream then has records in its backlog.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub has_unfinished_arrival: bool,
}

/// Those in a row, and the time of the last.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Failures {
    pub count: u32,
    pub last: Option<Timestamp>,
}

impl Failures {
    pub fn and_one_at(self, now: Timestamp) -> Self {
        Self { count: self.count.saturating_add(1), last: Some(now) }
    }

    /// When the work may be tried again. The pause starts at a minute, and doubles up to `longest`.
    pub fn pause_end(self, longest: TimeDelta) -> Option<Timestamp> {
        let doublings = self.count.checked_sub(FAILURES_BEFORE_A_PAUSE)?.min(20);
        Some(self.last? + TimeDelta::minutes(1 << doublings).min(longest))
    }
}

impl RunHealth {
    pub fn after(&self, run: &Run) -> Self {
        let mut next = self.clone();
        if matches!(run.action, Action::Arrival | Action::Sweep) {
            next.has_unfinished_arrival = run.outcome != Outcome::Ok;
        }
        if run.outcome == Outcome::Failed {
            if run.action.is_sync() {
                next.failures = self.failures.and_one_at(run.finished_at);
            }
            return next;
        }
        // An operator's command ends a pause too.
        next.failures = Failures::default();
        if run.batch.is_some() || run.bookmark_after != run.bookmark_before {
            next.moved_at = Some(run.finished_at);
        }
        if run.action.is_sync() {
            next.advanced_at = Some(run.finished_at);
            next.completed_at = (run.outcome == Outcome::Ok).then_some(run.started_at).or(self.completed_at);
        }
        if is_whole_sync(run) {
            next.syncs_with_rows = if run.rows_extracted() > 0 { self.syncs_with_rows.saturating_add(1) } else { 0 };
        }
        next
    }

    pub fn is_surprised_by(&self, run: &Run) -> bool {
        is_whole_sync(run) && run.rows_extracted() == 0 && self.syncs_with_rows >= SYNCS_WITH_ROWS
    }

    /// Whether the schedule has come round twice with no run getting anywhere.
    pub fn is_stale(&self, schedule: &Schedule, now: Timestamp) -> bool {
        let missed_twice = self.advanced_at.and_then(|last| schedule.next_after(schedule.next_after(last)?));
        missed_twice.is_some_and(|due| due + TIME_FOR_A_RUN < now)
    }
}

fn is_whole_sync(run: &Run) -> bool {
    run.action == Action::Extract && run.outcome == Outcome::Ok && run.sync_begun_by == run.number
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(number: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + TimeDelta::minutes(number)
    }

    #[test]
    fn the_pause_starts_with_the_third_failure_and_doubles_up_to_its_limit() {
        let pause = |count| Failures { count, last: Some(minute(0)) }.pause_end(TimeDelta::hours(1));
        assert_eq!([2, 3, 5, u32::MAX].map(pause), [None, Some(minute(1)), Some(minute(4)), Some(minute(60))]);
    }

    #[test]
    fn a_table_is_stale_by_its_own_schedule() {
        let health = RunHealth { advanced_at: Some(minute(1)), ..RunHealth::default() };
        for (schedule, last_fresh) in [("rate(5 minutes)", 30), ("cron(0 6 * * ? *)", 30 * 60 + 20)] {
            let schedule = Schedule::parse(schedule, chrono_tz::UTC).unwrap();
            assert_eq!([0, 1].map(|late| health.is_stale(&schedule, minute(last_fresh + late))), [false, true]);
        }
    }
}
