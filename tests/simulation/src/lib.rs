//! Drives the real jobs, in virtual time, against a database with late commits, dropped files, a stream, and a cloud
//! that fails at every call.
//!
//! `TIDEMARK_SEEDS=0..10000` chooses the seeds. A seed that fails does so every time.
#![cfg(test)]

mod audit;
mod cloud;
mod database;
mod faults;
mod feeds;
mod polling;
mod source;
mod stack;

use std::ops::Range;

use audit::Verdict;
use stack::{Fencing, Summary};

type Story = fn(u64, Fencing) -> Verdict<Summary>;

fn seeds(usual: u64) -> Range<u64> {
    let Ok(range) = std::env::var("TIDEMARK_SEEDS") else { return 0..usual };
    let (first, end) = range.split_once("..").expect("TIDEMARK_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn tell_each(story: Story, seeds: Range<u64>) {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let failures: Vec<String> = std::thread::scope(|scope| {
        let share = |thread| {
            let failure = move |seed| story(seed, Fencing::On).err().map(|failure| format!("seed {seed}: {failure}"));
            let seeds = seeds.clone().skip(thread).step_by(threads);
            scope.spawn(move || seeds.filter_map(failure).take(5).collect::<Vec<_>>())
        };
        (0..threads).map(share).collect::<Vec<_>>().into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn no_fault_loses_doubles_or_alters_a_row_of_a_database() {
    tell_each(polling::simulate, seeds(164));
}

#[test]
fn no_fault_loses_doubles_or_alters_a_row_of_a_file_or_a_stream() {
    tell_each(feeds::simulate, seeds(36));
}

#[test]
fn without_fencing_the_rows_go_wrong() {
    let fails_on_rows =
        |seed| polling::simulate(seed, Fencing::Off).is_err_and(|failure| failure.contains(audit::WRONG_ROWS));
    assert!((0..300).any(fails_on_rows));
}

#[test]
fn a_seed_replays_identically_and_meets_faults() {
    for story in [polling::simulate, feeds::simulate] {
        let summary = story(7, Fencing::On).unwrap();
        assert_eq!(story(7, Fencing::On).unwrap(), summary);
        assert!(summary.faults > 0 && summary.batches > 1, "{summary:?}");
    }
}
