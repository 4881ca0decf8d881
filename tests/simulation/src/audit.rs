//! What must hold of a curated table's rows.

use std::collections::{HashMap, HashSet};

use crate::product::View;
use crate::row::{History, ID, Row, without_added};
use crate::verdict::{Verdict, WRONG_ROWS, ensure};

/// At any moment: no row that the source never committed, none more often than it did, and no key twice.
pub fn nothing_doubled(view: &View, history: &History, keyed: bool) -> Verdict {
    let mut copies = HashMap::new();
    let mut keys = HashSet::new();
    for row in &view.rows {
        let copies = copies.entry(without_added(*row)).or_insert(0);
        *copies += 1;
        let is_new_key = keys.insert(row[ID]);
        let is_possible = history.has(row) && *copies <= history.commits_of(*row) && (is_new_key || !keyed);
        ensure(is_possible, || format!("{WRONG_ROWS}: {row:?} is doubled or made up"))?;
    }
    for row in &view.past {
        ensure(history.has(row), || format!("{WRONG_ROWS}: the past version {row:?} is made up"))?;
    }
    Ok(())
}

pub fn are_equal(mut rows: Vec<Row>, mut expected: Vec<Row>) -> Verdict {
    rows.sort();
    expected.sort();
    ensure(rows == expected, || {
        let missing = only_in(&expected, &rows);
        let extra = only_in(&rows, &expected);
        format!("{WRONG_ROWS}: {} for {}; missing {missing:?}, extra {extra:?}", rows.len(), expected.len())
    })
}

/// `whose` says where the expected rows are from.
pub fn include(rows: &[Row], expected: &[Row], whose: &str) -> Verdict {
    let missing = only_in(expected, rows);
    ensure(missing.is_empty(), || format!("{WRONG_ROWS}: of {whose}, missing {missing:?}"))
}

fn only_in(these: &[Row], those: &[Row]) -> Vec<Row> {
    these.iter().filter(|row| !those.contains(row)).copied().collect()
}
