//! Drives the real jobs, in virtual time, against a database with late commits and a cloud that fails at every call.
//!
//! `TIDEMARK_SEEDS=0..10000` chooses the seeds. A seed that fails does so every time.
#![cfg(test)]

mod audit;
mod cloud;
mod database;
mod faults;
mod scenario;
mod source;

use std::ops::Range;

use scenario::{Fencing, simulate};

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("TIDEMARK_SEEDS") else { return 0..200 };
    let (first, end) = range.split_once("..").expect("TIDEMARK_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_fault_loses_doubles_or_alters_a_row() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let failures: Vec<String> = std::thread::scope(|scope| {
        let share = |thread| {
            let failure = |seed| simulate(seed, Fencing::On).err().map(|failure| format!("seed {seed}: {failure}"));
            scope.spawn(move || seeds().skip(thread).step_by(threads).filter_map(failure).take(5).collect::<Vec<_>>())
        };
        (0..threads).map(share).collect::<Vec<_>>().into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn without_fencing_the_rows_go_wrong() {
    let fails_on_rows = |seed| simulate(seed, Fencing::Off).is_err_and(|failure| failure.contains(audit::WRONG_ROWS));
    assert!((0..300).any(fails_on_rows));
}

#[test]
fn a_seed_replays_identically_and_meets_faults() {
    let summary = simulate(7, Fencing::On).unwrap();
    assert_eq!(simulate(7, Fencing::On).unwrap(), summary);
    assert!(summary.faults > 0 && summary.batches > 1, "{summary:?}");
}
