//! Which rows of a block are bad.

use tidemark_core::ingest::Problem;
use tidemark_core::names::identity;

use crate::cells::Cells;
use crate::expected::Expected;

/// The first problem of each bad row.
#[derive(Default)]
pub(crate) struct RowProblems(pub std::collections::BTreeMap<u32, Problem>);

impl RowProblems {
    pub fn note(&mut self, row: u32, problem: impl FnOnce() -> Problem) {
        self.0.entry(row).or_insert_with(problem);
    }
}

impl Cells {
    /// How many rows are not deletes.
    pub(crate) fn count_upserts(&self, expected: &Expected) -> u64 {
        let marker = expected.delete_marker.as_ref();
        let marked = marker.and_then(|marker| Some((marker, self.column(&identity(marker.column()))?)));
        let is_marked = |row: usize| {
            marked.is_some_and(|(marker, column)| {
                column
                    .cell_at(row)
                    .is_some_and(|it| marker.marks(self.value(it)) && !expected.is_null(self.value(it), it.kind))
            })
        };
        (0..self.rows.len()).filter(|row| !self.rows[*row].is_delete && !is_marked(*row)).count() as u64
    }

    /// The rows that are bad whatever the types, such as those with no key.
    pub(crate) fn unfit_rows(&self, expected: &Expected) -> RowProblems {
        let mut problems = RowProblems::default();
        problems.0.extend(self.rows.iter().zip(0..).filter_map(|(row, index)| Some((index, *row.problem.clone()?))));
        for (identity, name) in &expected.required {
            let mut has_value = vec![false; self.rows.len()];
            for cell in self.column(identity).iter().flat_map(|column| &column.cells) {
                let text = self.value(cell);
                has_value[cell.row as usize] = !text.trim().is_empty() && !expected.is_null(text, cell.kind);
            }
            let is_unranked = |row: usize| {
                name.starts_with("source.") && self.rows[row].change.as_ref().is_some_and(|it| it.is_unranked)
            };
            for row in (0..self.rows.len()).filter(|row| !has_value[*row] && !is_unranked(*row)) {
                let reason = || format!("the row has no `{name}`, which `key` or `order_by` needs. Give it one");
                problems.note(row as u32, || Problem::at(self.rows[row].line, reason()));
            }
        }
        problems
    }
}
