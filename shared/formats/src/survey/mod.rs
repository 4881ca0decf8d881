//! The first reading of a file: what its columns hold, how they are spelt, and which rows are bad.

mod row_problems;

pub(crate) use self::row_problems::RowProblems;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tidemark_core::error::suggest;
use tidemark_core::ingest::Problem;
use tidemark_core::schema::ColumnType;

use crate::cells::{Cell, Cells, Column};
use crate::expected::{Expected, Target};
use crate::shape::Shape;
use crate::value::Value;
use crate::{MOST_COLUMNS, excerpt, too_many_columns};

/// It is built block by block, and can be stored between them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Survey {
    columns: IndexMap<String, ColumnProfile>,
    good_rows: u64,
    bad_rows: u64,
    first_problem: Option<Problem>,
}

/// Each pair has one entry for each spelling.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct ColumnProfile {
    name: String,
    hint: Option<ColumnType>,
    shapes: [Shape; 2],
    /// The first value that fits the column's type only in the other spelling.
    misfits: [Option<Problem>; 2],
    /// The line and the text of the first value that the two read differently.
    ambiguous: Option<(u64, String)>,
    has_ambiguous_comma: bool,
    /// The line and the text of a value that makes text of what are mostly numbers or times.
    stray: Option<(u64, String)>,
}

/// What a file that has passed its survey holds.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    pub(crate) columns: IndexMap<String, Found>,
    /// The columns that come from its path.
    pub(crate) folders: Vec<String>,
    pub(crate) has_header: bool,
    pub rows: u64,
    pub bad_rows: u64,
    /// Guesses that a person should know of.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Found {
    pub name: String,
    pub hint: Option<ColumnType>,
    pub shape: Shape,
    pub spelling: usize,
}

impl Survey {
    pub fn of(cells: &Cells, expected: &Expected) -> Self {
        let mut problems = cells.unfit_rows(expected);
        let observe =
            |column: &Column| (column.identity.clone(), ColumnProfile::of(cells, column, expected, &mut problems));
        let columns = cells.columns.iter().map(observe).collect();
        let rejected = cells.rejects.iter().map(|reject| &reject.problem);
        let first_problem = rejected.chain(problems.first()).min_by_key(|problem| problem.line).cloned();
        Self {
            columns,
            good_rows: (cells.rows.len() - problems.len()) as u64,
            bad_rows: problems.len() as u64 + cells.rejects.iter().map(|reject| reject.rows).sum::<u64>(),
            first_problem,
        }
    }

    /// Fails as soon as the file is known to be refused.
    pub fn add(&mut self, later: Self, expected: &Expected) -> Result<(), Problem> {
        for (identity, profile) in later.columns {
            match self.columns.get_mut(&identity) {
                Some(known) => known.add(profile),
                None => {
                    self.columns.insert(identity, profile);
                }
            }
        }
        self.good_rows += later.good_rows;
        self.bad_rows += later.bad_rows;
        self.first_problem = self.first_problem.take().or(later.first_problem);
        if self.columns.len() > MOST_COLUMNS {
            return Err(too_many_columns());
        }
        if expected.parsing.bad_rows == 0.0 { self.check_rows(expected) } else { Ok(()) }
    }

    fn check_rows(&self, expected: &Expected) -> Result<(), Problem> {
        let rows = self.good_rows + self.bad_rows;
        let is_tolerable = self.bad_rows as f64 <= expected.parsing.bad_rows * rows as f64 + 1e-9;
        let Some(problem) = self.first_problem.clone().filter(|_| !is_tolerable) else { return Ok(()) };
        if let Some((_, name)) = expected.required.iter().find(|(identity, _)| !self.columns.contains_key(identity))
            && !self.columns.is_empty()
        {
            let remedy = suggest(name, self.columns.values().map(|column| column.name.as_str()));
            return Err(Problem::new(format!(
                "there is no column `{name}`, which `key` or `order_by` names. {remedy}"
            )));
        }
        let share = match expected.parsing.bad_rows {
            0.0 => "To load the other rows, allow a share of bad ones, such as `bad_rows: 1%`".to_owned(),
            _ => format!("{} of {rows} rows are bad, which is more than `bad_rows` allows", self.bad_rows),
        };
        Err(Problem { reason: format!("{}. {share}", problem.reason), ..problem })
    }

    /// `may_be_european` is whether the file's form hints at decimal commas, as semicolons do.
    pub fn conclude(self, expected: &Expected, may_be_european: bool) -> Result<Findings, Problem> {
        self.check_rows(expected)?;
        let Self { columns, good_rows: rows, bad_rows, .. } = &self;
        let mut findings = Findings { rows: *rows, bad_rows: *bad_rows, ..Findings::default() };
        for (identity, profile) in columns {
            let target = expected.targets.get(identity);
            let spelling = self.spelling(profile, target, may_be_european)?;
            if let Some(problem) = profile.misfits[spelling].clone() {
                return Err(problem);
            }
            let shape = profile.shapes[spelling];
            let is_text = target.is_none() && shape != Shape::Empty && shape.column_type() == ColumnType::String;
            if matches!(shape, Shape::Times(times) if times.has_short_year && !is_text) {
                findings.notes.push(format!("years of two digits in `{}` are read as 1950 to 2049", profile.name));
            }
            if let Some((line, text)) = profile.stray.as_ref().filter(|_| is_text && profile.hint.is_none()) {
                findings.notes.push(format!(
                    "`{}` is loaded as text, since line {line} holds {}. `nulls` or `types` settles that",
                    profile.name,
                    excerpt(text)
                ));
            }
            let name = profile.name.clone();
            let hint = profile.hint.clone();
            let found = Found { name, hint, shape: if is_text { Shape::Text } else { shape }, spelling };
            findings.columns.insert(identity.clone(), found);
        }
        Ok(findings)
    }

    fn spelling(
        &self,
        profile: &ColumnProfile,
        target: Option<&Target>,
        may_be_european: bool,
    ) -> Result<usize, Problem> {
        let is_text = target.is_none() && profile.shapes.iter().all(|shape| shape.column_type() == ColumnType::String);
        let (None, Some((line, text)), false) = (profile.only_spelling(), &profile.ambiguous, is_text) else {
            return Ok(profile.only_spelling().unwrap_or(0));
        };
        // The file's other columns settle it, if they agree.
        let is_number = matches!(profile.shapes[0], Shape::Numbers(_));
        let shown = |other: &ColumnProfile| {
            let spelling = other.only_spelling()?;
            (matches!(other.shapes[spelling], Shape::Numbers(_)) == is_number).then_some(spelling)
        };
        let votes = [0, 1].map(|spelling| self.columns.values().any(|other| shown(other) == Some(spelling)));
        // As in 1.234, which is a fraction unless something says otherwise.
        let is_usual = is_number && !profile.has_ambiguous_comma && !may_be_european;
        let name = &profile.name;
        let text = excerpt(text);
        match votes {
            _ if profile.shapes[0] == Shape::Text => Ok(0),
            [true, false] => Ok(0),
            [false, true] if !is_usual => Ok(1),
            [false, false] if is_usual => Ok(0),
            _ if is_number => Err(Problem::at(
                *line,
                format!(
                    "`{name}` holds {text}, whose mark may stand for decimals or for thousands. Set `decimal: point` or `decimal: comma`"
                ),
            )),
            _ => Err(Problem::at(
                *line,
                format!(
                    "`{name}` holds {text}, which may have the day or the month first. Set `date_order: dmy` or `date_order: mdy`"
                ),
            )),
        }
    }
}

impl ColumnProfile {
    fn of(cells: &Cells, column: &Column, expected: &Expected, problems: &mut RowProblems) -> Self {
        let mut profile = Self { name: column.name.clone(), hint: column.hint.clone(), ..Self::default() };
        let target = expected.targets.get(&column.identity);
        let is_text = match target.map(|target| &target.column_type) {
            Some(column_type) => matches!(column_type, ColumnType::String | ColumnType::Binary),
            None => expected.parsing.all_text && column.hint.is_none(),
        };
        if is_text {
            profile.shapes = [Shape::Text; 2];
            return profile;
        }
        for cell in &column.cells {
            let text = cells.value(cell);
            let line = || cells.rows[cell.row as usize].line;
            if expected.is_null(text, cell.kind) {
                continue;
            }
            // A spelling that has failed once need not be tried again, unless a type depends on it.
            if let (None, Some(only)) = (target, profile.shapes.iter().position(|shape| *shape == Shape::Text)) {
                let shape = &mut profile.shapes[1 - only];
                if *shape == Shape::Text {
                    break;
                }
                *shape =
                    shape.join(Shape::of(&Value::read(text, cell.kind, expected.spellings[1 - only]).0, cell.kind));
                continue;
            }
            let (first, may_differ) = Value::read(text, cell.kind, expected.spellings[0]);
            let second = if may_differ { Value::read(text, cell.kind, expected.spellings[1]).0 } else { first };
            if let Some(target) = target {
                let fits = target.admits(&first, text, expected.zone);
                let fits = [fits, if may_differ { target.admits(&second, text, expected.zone) } else { fits }];
                let problem = || Problem::at(line(), target.misfit(&column.name, text));
                match fits {
                    [true, true] => {}
                    [false, false] => {
                        problems.note(cell.row, problem);
                        continue;
                    }
                    [fits_first, _] => {
                        profile.misfits[usize::from(fits_first)].get_or_insert_with(problem);
                    }
                }
            }
            let shape = Shape::of(&first, cell.kind);
            let shapes = [shape, if may_differ { Shape::of(&second, cell.kind) } else { shape }];
            profile.shapes = [0, 1].map(|spelling| profile.shapes[spelling].join(shapes[spelling]));
            if may_differ && first != second && !shapes.contains(&Shape::Text) {
                profile.ambiguous.get_or_insert_with(|| (line(), text.to_owned()));
                profile.has_ambiguous_comma |= text.contains(',');
            }
        }
        if target.is_none() && profile.shapes == [Shape::Text; 2] {
            profile.stray = stray(cells, column, expected);
        }
        profile
    }

    fn add(&mut self, later: Self) {
        for (spelling, misfit) in later.misfits.into_iter().enumerate() {
            self.shapes[spelling] = self.shapes[spelling].join(later.shapes[spelling]);
            self.misfits[spelling] = self.misfits[spelling].take().or(misfit);
        }
        self.hint = self.hint.take().filter(|hint| later.hint.as_ref() == Some(hint));
        self.ambiguous = self.ambiguous.take().or(later.ambiguous);
        self.has_ambiguous_comma |= later.has_ambiguous_comma;
        self.stray = self.stray.take().or(later.stray);
    }

    fn only_spelling(&self) -> Option<usize> {
        match self.shapes.map(|shape| shape == Shape::Text) {
            [false, true] => Some(0),
            [true, false] => Some(1),
            _ => None,
        }
    }
}

/// Such as `n/a`, or the label of a row of totals.
fn stray(cells: &Cells, column: &Column, expected: &Expected) -> Option<(u64, String)> {
    const SAMPLED: usize = 16;
    let values = || column.cells.iter().map(|cell| (cell, cells.value(cell)));
    let sample = values().step_by(column.cells.len().div_ceil(SAMPLED).max(1));
    if sample.clone().filter(|(_, text)| Value::is_datum(text)).count() * 2 <= sample.count() {
        return None;
    }
    let is_stray = |(cell, text): &(&Cell, &str)| {
        !Value::is_datum(text) && !text.trim().is_empty() && !expected.is_null(text, cell.kind)
    };
    values().find(is_stray).map(|(cell, text)| (cells.rows[cell.row as usize].line, text.to_owned()))
}
