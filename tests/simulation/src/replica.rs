//! Judges what became of a database's table, and says which cases that shows to have happened.

use std::collections::HashSet;

use crate::audit;
use crate::coverage::{Case, Coverage};
use crate::database::table::{Alteration, Table};
use crate::operator::Record;
use crate::product::View;
use crate::row::{ADDED, DEFAULT, ID, NAMES, NEW_NAME, Row, VALUE, VERSION, without_added};
use crate::verdict::{Verdict, WRONG_ROWS, ensure};
use crate::weather::Outcome;

pub struct Replica<'a> {
    pub source: &'a Table,
    pub outcome: &'a Outcome,
    /// None if there was no operator.
    pub commands: Option<Record>,
}

pub fn has_caught_up(source: &Table, view: &View) -> Verdict {
    let rows = comparable(source, &view.rows);
    if source.kind.is_archive() {
        return audit::include(&rows, &source.rows(), "the source's rows");
    }
    audit::are_equal(rows, source.rows())
}

/// An `append` table is not read again for a new column, so its earlier rows may lack the default.
fn comparable(source: &Table, rows: &[Row]) -> Vec<Row> {
    let mut rows = rows.to_vec();
    if source.kind.appends() && source.has_had(Alteration::AddColumn) {
        if !source.kind.keyed {
            stand_in_for_twins(source, &mut rows);
        }
        for row in &mut rows {
            row[ADDED].get_or_insert(DEFAULT);
        }
    }
    rows
}

/// With no key, two rows may differ only in the new column, and nothing says which of them was loaded without it.
/// Where the one with the default was loaded again, the earlier row stands for the other.
fn stand_in_for_twins(source: &Table, rows: &mut [Row]) {
    let expected = source.rows();
    let copies = |rows: &[Row], row: &Row| rows.iter().filter(|other| *other == row).count();
    for index in 0..rows.len() {
        let row = rows[index];
        let mut with_default = row;
        with_default[ADDED] = Some(DEFAULT);
        let defaults = copies(&expected, &with_default);
        if row[ADDED].is_some() || defaults == 0 || copies(rows, &with_default) + copies(rows, &row) <= defaults {
            continue;
        }
        let is_lacking = |twin: &&Row| copies(rows, twin) < copies(&expected, twin);
        let mut twins = expected.iter().filter(|twin| without_added(**twin) == row && **twin != with_default);
        rows[index] = twins.find(is_lacking).copied().unwrap_or(row);
    }
}

impl Replica<'_> {
    pub fn check(&self) -> Verdict {
        if self.source.kind.is_archive() {
            self.check_nothing_destroyed(&comparable(self.source, &self.outcome.view.rows))?;
        }
        self.check_nothing_extracted_twice()?;
        self.check_names()
    }

    /// What a reader once saw in an archive goes only if its batch is rolled back, or the operator reloads the table.
    fn check_nothing_destroyed(&self, rows: &[Row]) -> Verdict {
        if self.commands.as_ref().is_some_and(|commands| commands.may_be_reloaded) {
            return Ok(());
        }
        let last_kept = self.outcome.loads.iter().filter_map(|load| load.restores).min().unwrap_or(u64::MAX);
        for view in self.outcome.earlier_views.iter().filter(|view| view.batch <= last_kept) {
            audit::include(rows, &comparable(self.source, &view.rows), "the rows that were archived")?;
        }
        Ok(())
    }

    fn check_nothing_extracted_twice(&self) -> Verdict {
        let kind = self.source.kind;
        // Without a key, rows are read in the order of a hash of their columns, which a new type changes.
        let is_reordered = !kind.keyed && [ID, VALUE].iter().any(|it| self.source.has_had(Alteration::Widen(*it)));
        let may_repeat = self.commands.is_some() || kind.updates || is_reordered;
        let extracted: u64 = self.outcome.loads.iter().map(|load| load.rows).sum();
        let is_exact = extracted == self.outcome.view.rows.len() as u64;
        ensure(may_repeat || is_exact, || format!("{WRONG_ROWS}: {extracted} in the raw zone"))
    }

    /// Whether an added column is there is judged by its values.
    fn check_names(&self) -> Verdict {
        let names = self.outcome.view.names.iter().filter(|name| *name != NAMES[ADDED]);
        let expected = self.source.columns[..ADDED].iter().map(|column| &column.name);
        ensure(names.eq(expected), || format!("the columns are called {:?}", self.outcome.view.names))
    }

    pub fn coverage(&self, now: i64) -> Coverage {
        let kind = self.source.kind;
        let Outcome { view, loads, .. } = self.outcome;
        let times: Vec<i64> = view.rows.iter().filter_map(|row| row[VERSION]).collect();
        let has_ties = times.iter().collect::<HashSet<_>>().len() < times.len();
        let first_columns = loads.first().map_or(&[][..], |load| &load.columns);
        let had = |name: &str| first_columns.iter().any(|(first, _)| first == name);
        let has_default = view.rows.iter().any(|row| row[ADDED] == Some(DEFAULT));
        let last_columns = loads.last().map_or(&[][..], |load| &load.columns);
        let is_widened = first_columns.iter().zip(last_columns).any(|(first, last)| first.1 != last.1);
        let is_rolled_back = loads.iter().any(|load| load.restores.is_some());
        let is_replaced_after = |run: &u64| loads.iter().any(|load| load.ends_replacement && load.run > *run);
        let is_replaced_before = |run: &&u64| loads.iter().any(|load| load.ends_replacement && load.run < **run);
        let reloads = self.commands.iter().flat_map(|commands| &commands.reloads);
        let cases = [
            (Case::TiedTimes, kind.is_timed() && has_ties),
            (Case::NullTime, kind.is_timed() && times.len() < view.rows.len()),
            (Case::FutureTime, kind.is_timed() && times.iter().any(|time| *time > now)),
            (Case::DefaultFilled, !kind.appends() && !had(NAMES[ADDED]) && has_default),
            (Case::ColumnRenamed, had(NAMES[VALUE]) && view.names.iter().any(|name| name == NEW_NAME)),
            (Case::TypeWidened, is_widened),
            (Case::MergeRolledBack, is_rolled_back && !kind.appends() && !kind.keeps_history()),
            (Case::AppendRolledBack, is_rolled_back && kind.appends()),
            (Case::HistoryRolledBack, is_rolled_back && kind.keeps_history()),
            (Case::Reloaded, reloads.filter(is_replaced_before).any(is_replaced_after)),
        ];
        cases.into_iter().filter(|(_, has_happened)| *has_happened).map(|(case, _)| case).collect()
    }
}
