//! What one column of a file holds, in each spelling.

use serde::{Deserialize, Serialize};
use tidemark_core::ingest::Problem;
use tidemark_core::schema::ColumnType;

use super::RowProblems;
use crate::cells::{Cell, Cells, Column, Kind};
use crate::expected::Expected;
use crate::shape::Shape;
use crate::target::Target;
use crate::value::{Value, not_text, text_of_bytes};

/// Each pair has one entry for each spelling.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct ColumnProfile {
    pub name: String,
    pub hint: Option<ColumnType>,
    pub shapes: [Shape; 2],
    /// The first value that fits the column's type only in the other spelling.
    pub misfits: [Option<Problem>; 2],
    /// The line and the text of the first value that the two read differently.
    pub ambiguous: Option<(u64, String)>,
    pub has_ambiguous_comma: bool,
    /// The line and the text of a value that makes text of what are mostly numbers or times.
    pub stray: Option<(u64, String)>,
    /// The line and the text of the first date that could start with its year.
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    pub short_date: Option<(u64, String)>,
    /// How many rows name it, if each row names its own columns.
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    pub named_by: Option<u64>,
}

impl ColumnProfile {
    pub fn of(cells: &Cells, column: &Column, expected: &Expected, problems: &mut RowProblems) -> Self {
        let mut profile =
            Self { name: column.name.clone(), hint: column.hint.clone(), named_by: column.named_by, ..Self::default() };
        let target = expected.targets.get(&column.identity);
        let is_text = match target.map(|target| &target.column_type) {
            Some(column_type) => matches!(column_type, ColumnType::String | ColumnType::Binary),
            // Hexadecimal digits must not pass for numbers.
            None if column.hint == Some(ColumnType::Binary) => !column.cells.is_empty(),
            None => expected.parsing.all_text && column.hint.is_none(),
        };
        if is_text {
            if target.is_some_and(|it| it.column_type == ColumnType::String) && expected.decodes_bytes(column) {
                for cell in column.cells.iter().filter(|cell| text_of_bytes(cells.value(cell)).is_none()) {
                    problems.note(cell.row, || not_text(cells.rows[cell.row as usize].line, &column.name));
                }
            }
            profile.shapes = [Shape::Text; 2];
            return profile;
        }
        for cell in &column.cells {
            let text = cells.value(cell);
            let row = &cells.rows[cell.row as usize];
            if expected.is_null(text, cell.kind) || row.problem.is_some() {
                continue;
            }
            // A spelling that has failed once need not be tried again, unless a type depends on it.
            if let (None, Some(failed)) = (target, profile.shapes.iter().position(Shape::is_text)) {
                let shape = &mut profile.shapes[1 - failed];
                if shape.is_text() {
                    break;
                }
                Value::read_then(
                    text,
                    cell.kind,
                    expected.spellings[1 - failed],
                    #[inline(always)]
                    |value, _| shape.add(&Shape::of(&value, cell.kind)),
                );
                continue;
            }
            let is_settled = Value::read_then(
                text,
                cell.kind,
                expected.spellings[0],
                #[inline(always)]
                |value, may_differ| {
                    let is_plain = !may_differ
                        && !may_start_with_year(&value)
                        && target.is_none_or(|it| it.admits(&value, text, expected.zone));
                    if is_plain {
                        let shape = Shape::of(&value, cell.kind);
                        profile.shapes[0].add(&shape);
                        profile.shapes[1].add(&shape);
                    }
                    is_plain
                },
            );
            if !is_settled
                && let Err(problem) = profile.add_in_both_spellings(text, cell.kind, row.line, target, expected)
            {
                problems.note(cell.row, problem);
            }
        }
        if target.is_none() && profile.shapes == [Shape::Text; 2] {
            profile.stray = stray(cells, column, expected);
        }
        profile
    }

    /// Fails if the value fits the column's type in neither.
    fn add_in_both_spellings<'a>(
        &'a mut self,
        text: &'a str,
        kind: Kind,
        line: u64,
        target: Option<&'a Target>,
        expected: &Expected,
    ) -> Result<(), impl FnOnce() -> Problem + use<'a>> {
        let (first, may_differ) = Value::read(text, kind, expected.spellings[0]);
        let second = if may_differ { Value::read(text, kind, expected.spellings[1]).0 } else { first };
        if let Some(target) = target {
            match [first, second].map(|value| target.admits(&value, text, expected.zone)) {
                [true, true] => {}
                [false, false] => return Err(move || Problem::at(line, target.misfit(&self.name, text))),
                [fits_first, _] => {
                    self.misfits[usize::from(fits_first)]
                        .get_or_insert_with(|| Problem::at(line, target.misfit(&self.name, text)));
                }
            }
        }
        if may_start_with_year(&first) || may_start_with_year(&second) {
            self.short_date.get_or_insert_with(|| (line, text.to_owned()));
        }
        let shapes = [first, second].map(|value| Shape::of(&value, kind));
        self.shapes = [0, 1].map(|spelling| self.shapes[spelling].join(shapes[spelling]));
        if may_differ && first != second && !shapes.contains(&Shape::Text) {
            self.ambiguous.get_or_insert_with(|| (line, text.to_owned()));
            self.has_ambiguous_comma |= text.contains(',');
        }
        Ok(())
    }

    pub fn add(&mut self, later: Self) {
        for (spelling, misfit) in later.misfits.into_iter().enumerate() {
            self.shapes[spelling] = self.shapes[spelling].join(later.shapes[spelling]);
            self.misfits[spelling] = self.misfits[spelling].take().or(misfit);
        }
        self.hint = self.hint.take().filter(|hint| later.hint.as_ref() == Some(hint));
        self.ambiguous = self.ambiguous.take().or(later.ambiguous);
        self.has_ambiguous_comma |= later.has_ambiguous_comma;
        self.stray = self.stray.take().or(later.stray);
        self.short_date = self.short_date.take().or(later.short_date);
        self.named_by = self.named_by.zip(later.named_by).map(|(ours, theirs)| ours + theirs);
    }

    pub fn only_spelling(&self) -> Option<usize> {
        match self.shapes.map(|shape| shape == Shape::Text) {
            [false, true] => Some(0),
            [true, false] => Some(1),
            _ => None,
        }
    }
}

#[inline(always)]
fn may_start_with_year(value: &Value) -> bool {
    matches!(value, Value::Time(moment) if moment.may_start_with_year)
}

/// Such as `n/a`, or `$5`.
fn stray(cells: &Cells, column: &Column, expected: &Expected) -> Option<(u64, String)> {
    const SAMPLED: usize = 16;
    let values = || column.cells.iter().map(|cell| (cell, cells.value(cell)));
    let sample = values().step_by(column.cells.len().div_ceil(SAMPLED).max(1));
    if sample.clone().filter(|(_, text)| is_figure(text)).count() * 2 <= sample.count() {
        return None;
    }
    let is_stray = |(cell, text): &(&Cell, &str)| {
        !Value::is_datum(text) && !text.trim().is_empty() && !expected.is_null(text, cell.kind)
    };
    values().find(is_stray).map(|(cell, text)| (cells.rows[cell.row as usize].line, text.to_owned()))
}

/// Whether a person would take it for a number or a time.
fn is_figure(text: &str) -> bool {
    let bare = text.trim_matches(|letter: char| "$€£¥%()- ".contains(letter));
    let is_full_width = |letter: char| ('０'..='９').contains(&letter) || "．，－.,".contains(letter);
    Value::is_datum(bare) || (!bare.is_ascii() && bare.chars().all(is_full_width))
}
