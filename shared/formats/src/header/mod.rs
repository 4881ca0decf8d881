//! The names of a file's columns.

mod find;
mod line;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use tidemark_core::ingest::Problem;
use tidemark_core::names::{identity, tidy};

pub use self::find::find_header;
pub use self::line::Line;
use crate::cells::Cells;
use crate::{MOST_COLUMNS, too_many_columns};

pub const SAMPLE_ROWS: usize = 100;

/// Glue holds the name as a column's parameter.
const LONGEST_NAME: usize = 1_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Header {
    /// One for each field, and no two the same.
    pub names: Vec<String>,
    /// The header as it was written. Empty if the file has none.
    written: Vec<String>,
    /// The fields that a row must have: those up to the last that has a name.
    pub least_width: usize,
    pub title_lines: usize,
    pub notes: Vec<String>,
    /// Whether the names come from elsewhere than the file.
    #[serde(skip)]
    pub is_given: bool,
    /// Whether its line was guessed at, and nothing tells it from a row.
    #[serde(skip)]
    pub is_doubtful: bool,
}

impl Header {
    pub fn new(written: &[String]) -> Result<Self, Problem> {
        if written.len() > MOST_COLUMNS {
            return Err(too_many_columns());
        }
        let mut header = Self { written: written.to_vec(), ..Self::default() };
        let own: HashSet<String> = written.iter().map(|name| identity(name)).collect();
        let mut taken = HashSet::new();
        for (name, place) in written.iter().zip(1..) {
            if name.len() > LONGEST_NAME {
                return Err(Problem::new(format!(
                    "the name of column {place} is longer than {LONGEST_NAME} bytes, which is the limit. Check \
                     `delimiter` and `format`, or narrow `match`"
                )));
            }
            if let Some(letter) = name.chars().find(|letter| letter.is_control() && !letter.is_whitespace()) {
                return Err(Problem::new(format!(
                    "the name of column {place} holds the control character U+{:04X}, as it does when the file is \
                     not text, or was decoded wrongly. Check `format` and `encoding`, or give `names` and `skip_rows: 1`",
                    u32::from(letter)
                )));
            }
            let base = Some(tidy(name)).filter(|name| !name.is_empty());
            header.least_width = if base.is_some() { place } else { header.least_width };
            let base = base.unwrap_or_else(|| numbered_name(place));
            let numbered = (2..).map(|number| format!("{base}_{number}")).filter(|name| !own.contains(&identity(name)));
            let free = [base.clone()]
                .into_iter()
                .chain(numbered)
                .find(|name| taken.insert(identity(name)))
                .unwrap_or_default();
            if free != base {
                header.notes.push(format!("two columns are called `{base}`, so the later is loaded as `{free}`"));
            }
            header.names.push(free);
        }
        Ok(header)
    }

    pub fn empty_cells(&self) -> Cells {
        let mut cells = Cells::default();
        for name in &self.names {
            cells.add_column(name, None);
        }
        cells
    }

    /// As where files were joined end to end.
    #[inline]
    pub fn is_repeated_by<'a>(&self, values: impl Iterator<Item = &'a str>) -> bool {
        self.written.len() > 1 && values.eq(self.written.iter().map(String::as_str))
    }

    /// A column with neither a name nor values comes of a delimiter too many.
    pub fn drop_unused(&self, cells: &mut Cells) {
        let is_unused = |(index, column): (usize, &crate::cells::Column)| {
            self.written.get(index).is_some_and(|name| name.trim().is_empty())
                && column.cells.iter().all(|cell| cells.value(cell).trim().is_empty())
        };
        let mut unused = cells.columns.iter().enumerate().map(is_unused).collect::<Vec<_>>().into_iter();
        cells.columns.retain(|_| unused.next() == Some(false));
    }
}

/// For a column that has none. `place` counts from 1.
pub fn numbered_name(place: usize) -> String {
    format!("column_{place}")
}
