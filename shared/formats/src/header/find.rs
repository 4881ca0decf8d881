//! Finds the header among the first lines of a CSV file or a sheet, below whatever titles stand above it.

use std::collections::BTreeMap;

use tidemark_core::ingest::Problem;
use tidemark_core::names::identity;

use super::{Header, Line, numbered_name};
use crate::cells::Kind;
use crate::expected::Expected;
use crate::{excerpt, no_column_in_common};

const MOST_TITLE_LINES: usize = 30;

/// Returns the header and the index of the first line after it, or none if every line is blank.
pub fn find_header(lines: &[Line], expected: &Expected) -> Result<Option<(Header, usize)>, Problem> {
    let parsing = &expected.parsing;
    let Some(first) = lines.iter().position(|line| !line.is_blank()) else { return Ok(None) };
    let is_headerless = expected.is_headerless();
    if is_headerless && !lists_the_names(&lines[first], expected) {
        return given_header(&lines[first..], expected).map(|header| Some((header, first)));
    }
    let marked = lines.iter().position(|line| line.is_header);
    let told = marked.or((is_headerless || parsing.skip_rows.is_some()).then_some(first));
    let (index, is_guess) = match told.or_else(|| by_known_names(lines, expected)) {
        Some(index) => (index, false),
        None if expected.has_columns() => return Err(no_column_in_common()),
        None => (below_titles(lines, first), parsing.has_header.is_none()),
    };
    let line = &lines[index];
    let below = &lines[index + 1..];
    if line.is_broken {
        return Err(Problem::at(line.number, "the header has a broken quote. Fix it, or set `quoting` or `skip_rows`"));
    }
    if let Some(value) = line.telling_value(below).filter(|_| is_guess) {
        return Err(Problem::at(
            line.number,
            format!(
                "{} looks like a value and not like a column's name. If there is no header, give `names` or \
                 `header: false`; otherwise say with `skip_rows` how many lines are above it",
                excerpt(value)
            ),
        ));
    }
    let mut header = Header::new(&line.values).map_err(|problem| Problem { line: Some(line.number), ..problem })?;
    header.title_lines = lines[..index].iter().filter(|line| !line.is_blank()).count();
    header.is_doubtful = is_guess && !line.has_data() && !line.heads_data(below);
    let number = line.number;
    if header.title_lines > 0 {
        let note =
            format!("line {number} is taken for the header, and what is above it is skipped. `skip_rows` settles that");
        header.notes.push(note);
    } else if header.is_doubtful {
        let note = format!("line {number} is taken for the header, though it could be a row. `header` settles that");
        header.notes.push(note);
    }
    Ok(Some((header, index + 1)))
}

/// Whether a file that should have no header has one, with all of `names` in any order.
fn lists_the_names(line: &Line, expected: &Expected) -> bool {
    let listed: Vec<String> = line.filled().map(identity).collect();
    expected.parsing.names.as_ref().is_some_and(|names| names.iter().all(|name| listed.contains(&identity(name))))
}

/// `lines` start with one that is not blank.
fn given_header(lines: &[Line], expected: &Expected) -> Result<Header, Problem> {
    let first = &lines[0];
    let has_null = first.filled().any(|value| expected.is_null(value, Kind::Loose));
    if expected.parsing.skip_rows.is_none() && !first.has_data() && !has_null && first.heads_data(&lines[1..]) {
        return Err(Problem::at(
            first.number,
            "the first line looks like a header, and the definition says that there is none. Set `skip_rows: 1` \
             to pass over it, or `skip_rows: 0` if it is a row",
        ));
    }
    let numbered = || (1..=expected.contract.width.unwrap_or(usual_width(lines))).map(numbered_name).collect();
    let header = Header::new(&expected.parsing.names.clone().unwrap_or_else(numbered))?;
    Ok(Header { is_given: true, ..header })
}

fn usual_width(lines: &[Line]) -> usize {
    let mut widths = BTreeMap::new();
    lines.iter().filter(|line| !line.is_blank()).for_each(|line| *widths.entry(line.values.len()).or_insert(0) += 1);
    widths.into_iter().max_by_key(|(_, count)| *count).map_or(0, |(width, _)| width)
}

/// The line with the most names that the table knows.
fn by_known_names(lines: &[Line], expected: &Expected) -> Option<usize> {
    let known = |line: &Line| line.filled().filter(|value| expected.has_heard_of(value)).count();
    let counts = lines.iter().take(MOST_TITLE_LINES).map(known).enumerate().rev();
    counts.max_by_key(|(_, count)| *count).filter(|(_, count)| *count > 0).map(|(index, _)| index)
}

fn below_titles(lines: &[Line], first: usize) -> usize {
    let width = usual_width(lines);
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
        let filled = line.filled().count();
        let reaches_the_edge = line.values.get(width.wrapping_sub(1)).is_some_and(|value| !value.trim().is_empty());
        let is_comment = line.values.first().is_some_and(|value| value.starts_with('#')) && line.values.len() != width;
        filled == 0
            || is_comment
            || (!reaches_the_edge && filled * 2 <= fullest)
            || ((line.has_data() || (!reaches_the_edge && filled < fullest)) && is_preamble(*index))
    };
    (first..lines.len()).take(MOST_TITLE_LINES).find(|index| !is_title(index)).unwrap_or(first)
}
