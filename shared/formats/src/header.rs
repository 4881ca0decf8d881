//! Finds the header among the first lines of a CSV file or a sheet, below whatever titles stand above it.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use tidemark_core::ingest::Problem;

use crate::cells::{Cells, identity, tidy};
use crate::expected::Expected;
use crate::value::Value;
use crate::{MOST_COLUMNS, excerpt, too_many_columns};

pub const SAMPLE_ROWS: usize = 100;
const MOST_TITLE_LINES: usize = 30;
/// Glue holds the name as a column's parameter.
const LONGEST_NAME: usize = 1_000;

pub struct Line {
    pub number: u64,
    pub values: Vec<String>,
    pub is_broken: bool,
}

impl Line {
    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.values.iter().map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn is_blank(&self) -> bool {
        self.filled().next().is_none()
    }

    fn has_data(&self) -> bool {
        self.filled().any(Value::is_datum)
    }

    /// Years and dates can head columns, as in a pivot table, but not the first.
    fn datum_that_heads_nothing(&self) -> Option<&str> {
        let is_label = |value: &str| match value.parse::<u32>() {
            Ok(number) => (1900..2100).contains(&number),
            Err(_) => value.contains(['-', '/']) && !value.starts_with('-'),
        };
        let counts_up =
            self.filled().skip(1).zip(1..).all(|(value, number)| value.parse() == Ok(number)) && self.values.len() > 3;
        self.filled()
            .enumerate()
            .find(|(index, value)| Value::is_datum(value) && (*index == 0 || !(is_label(value) || counts_up)))
            .map(|(_, value)| value)
    }
}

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
            if name.len() > LONGEST_NAME || name.chars().any(|letter| letter.is_control() && !letter.is_whitespace()) {
                return Err(Problem::new("its header is not text. Check `format` and `encoding`, or narrow `match`"));
            }
            let base = Some(tidy(name)).filter(|name| !name.is_empty());
            header.least_width = if base.is_some() { place } else { header.least_width };
            let base = base.unwrap_or_else(|| format!("column_{place}"));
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

/// Returns the header and the index of the first line after it, or none if every line is blank.
pub fn find_header(lines: &[Line], expected: &Expected) -> Result<Option<(Header, usize)>, Problem> {
    let Some(first) = lines.iter().position(|line| !line.is_blank()) else { return Ok(None) };
    if let Some(names) = &expected.parsing.names {
        return Ok(Some((Header::new(names)?, first)));
    }
    let is_told = expected.parsing.skip_rows.is_some();
    let index = if is_told { Some(first) } else { by_known_names(lines, expected) };
    let (index, is_guess) = index.map_or_else(|| (below_titles(lines, first), true), |index| (index, false));
    let line = &lines[index];
    if line.is_broken {
        return Err(Problem::at(
            line.number,
            "the header has a broken quote. Mend it, or set `quoting` or `skip_rows`",
        ));
    }
    if let Some(datum) = line.datum_that_heads_nothing().filter(|_| is_guess) {
        return Err(Problem::at(
            line.number,
            format!(
                "{} looks like a value and not like a column's name. If there is no header, give `names`; otherwise say with `skip_rows` how many lines are above it",
                excerpt(datum)
            ),
        ));
    }
    let mut header = Header::new(&line.values).map_err(|problem| Problem { line: Some(line.number), ..problem })?;
    header.title_lines = lines[..index].iter().filter(|line| !line.is_blank()).count();
    if header.title_lines > 0 {
        let note = format!(
            "line {} is taken for the header, and what is above it is skipped. `skip_rows` settles that",
            line.number
        );
        header.notes.push(note);
    }
    Ok(Some((header, index + 1)))
}

/// The line with the most names that the table knows.
fn by_known_names(lines: &[Line], expected: &Expected) -> Option<usize> {
    let known = |line: &Line| line.filled().filter(|value| expected.has_heard_of(value)).count();
    let counts = lines.iter().take(MOST_TITLE_LINES).map(known).enumerate().rev();
    counts.max_by_key(|(_, count)| *count).filter(|(_, count)| *count > 0).map(|(index, _)| index)
}

fn below_titles(lines: &[Line], first: usize) -> usize {
    let mut widths = BTreeMap::new();
    lines.iter().filter(|line| !line.is_blank()).for_each(|line| *widths.entry(line.values.len()).or_insert(0) += 1);
    let width = widths.into_iter().max_by_key(|(_, count)| *count).map_or(0, |(width, _)| width);
    let fullest =
        lines.iter().filter(|line| line.values.len() == width).map(|line| line.filled().count()).max().unwrap_or(0);
    // A blank line and then a full line of names end a block such as "Exported on, 2025-03-01".
    let is_preamble = |index: usize| {
        let mut pairs =
            lines[index..].windows(2).take(MOST_TITLE_LINES).take_while(|pair| pair[0].filled().count() <= fullest);
        pairs.any(|pair| pair[0].is_blank() && pair[1].filled().count() >= fullest && !pair[1].has_data())
    };
    let is_title = |index: &usize| {
        let line = &lines[*index];
        let filled = lines[*index].filled().count();
        let reaches_the_edge = line.values.get(width.wrapping_sub(1)).is_some_and(|value| !value.trim().is_empty());
        let is_comment = line.values.first().is_some_and(|value| value.starts_with('#')) && line.values.len() != width;
        filled == 0
            || is_comment
            || (!reaches_the_edge && filled * 2 <= fullest)
            || ((line.has_data() || (!reaches_the_edge && filled < fullest)) && is_preamble(*index))
    };
    (first..lines.len()).take(MOST_TITLE_LINES).find(|index| !is_title(index)).unwrap_or(first)
}
