//! Works out a CSV file's dialect, and where its rows start. The table's contract comes before any guess.

use tidemark_core::definition::Quoting;
use tidemark_core::ingest::Problem;

use crate::csv_records::{Dialect, Field, Flaw, Records};
use crate::expected::Expected;
use crate::header::{Header, Line, SAMPLE_ROWS, find_header};
use crate::place::Place;

/// Where several fit equally, the first is taken: commas are common inside the fields of any other.
const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];

struct Trial {
    dialect: Dialect,
    lines: Vec<Line>,
    /// Where each record starts, and then where the last one ends.
    places: Vec<Place>,
    flaws: usize,
}

/// `sample` is whole lines from `start` on. Returns none if there is nothing but blank lines.
pub fn sniff(sample: &[u8], start: Place, expected: &Expected) -> Result<Option<(Dialect, Header, Place)>, Problem> {
    let parsing = &expected.parsing;
    // Excel's way of naming the delimiter.
    let (named, skipped) = match sample {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter @ ..=0x7f, b'\r' | b'\n', ..]
            if !b"\r\n".contains(delimiter) =>
        {
            (Some(*delimiter), 1)
        }
        _ => (None, 0),
    };
    let sampler = Sampler { sample, start, expected, first_line: 1 + parsing.skip_rows.unwrap_or(0).max(skipped) };
    let mut trial = match parsing.delimiter.or(named) {
        Some(delimiter) => sampler.best_trial(delimiter),
        None => sampler.choose_delimiter()?,
    };
    if trial.pads_its_delimiters(expected) {
        trial = sampler.trial(Dialect { skips_spaces: true, ..trial.dialect });
    }
    if parsing.preset.is_some() && trial.seems_quoted() {
        return Err(Problem::new(
            "every row has a field in quotes, as with the ADDQUOTES of Redshift's UNLOAD. Set `quoting: doubled`",
        ));
    }
    let Some((header, first_row)) = find_header(&trial.lines, expected)? else { return Ok(None) };
    Ok(Some((Dialect { lacks_header: header.is_given, ..trial.dialect }, header, trial.places[first_row])))
}

struct Sampler<'a> {
    sample: &'a [u8],
    start: Place,
    expected: &'a Expected,
    first_line: u64,
}

impl Sampler<'_> {
    fn choose_delimiter(&self) -> Result<Trial, Problem> {
        let expected = self.expected;
        let settled = expected.contract.dialect.map(|dialect| dialect.delimiter);
        let others = DELIMITERS.into_iter().filter(|it| self.sample.contains(it) && Some(*it) != settled);
        let mut scored: Vec<(usize, Trial)> = Vec::new();
        for trial in settled.into_iter().chain(others).map(|delimiter| self.best_trial(delimiter)) {
            scored.push((trial.score(expected), trial));
        }
        // The sort is stable, so the contract's delimiter wins a tie.
        scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        let mut scored = scored.into_iter().filter(|(score, _)| *score > 0);
        let Some((score, best)) = scored.next() else { return Ok(self.best_trial(settled.unwrap_or(b','))) };
        let delimiter = char::from(best.dialect.delimiter);
        // A comma may as well be inside a field, so it settles no tie even as the contract's.
        let is_settled = Some(best.dialect.delimiter) == settled && delimiter != ',';
        let rival = scored.next().filter(|(other, _)| *other == score && !is_settled);
        if let Some((_, rival)) = rival.filter(|_| best.lacks_header(expected)) {
            let other = char::from(rival.dialect.delimiter);
            return Err(Problem::new(format!("its fields may end at {delimiter:?} or at {other:?}. Set `delimiter`")));
        }
        if delimiter != ',' && best.may_be_one_column(expected) {
            return Err(Problem::new(format!(
                "its first line may be a title, or the header of one column whose values hold {delimiter:?}. Set \
                 `skip_rows: 1` for a title, or `skip_rows: 0`"
            )));
        }
        Ok(best)
    }

    /// Another way of quoting than the usual one is taken only if it mends every flaw.
    fn best_trial(&self, delimiter: u8) -> Trial {
        let parsing = &self.expected.parsing;
        let escape = parsing.escape.flatten();
        let with = |quoting| {
            self.trial(Dialect {
                delimiter,
                quoting,
                skips_spaces: false,
                escape,
                comment: parsing.comment,
                lacks_header: false,
            })
        };
        let settled = self.expected.contract.dialect.filter(|it| it.delimiter == delimiter).map(|it| it.quoting);
        let usual = with(parsing.quoting.or(settled).unwrap_or(Quoting::Doubled));
        if parsing.quoting.is_some() || usual.flaws == 0 {
            return usual;
        }
        let others = [
            (Quoting::Doubled, true),
            (Quoting::Backslash, self.sample.contains(&b'\\')),
            (Quoting::None, delimiter == b'\t'),
        ];
        let mut trials = others.into_iter().filter(|(_, is_likely)| *is_likely).map(|(quoting, _)| with(quoting));
        trials.find(|trial| trial.flaws == 0).unwrap_or(usual)
    }

    fn trial(&self, dialect: Dialect) -> Trial {
        let mut trial = Trial { dialect, lines: Vec::new(), places: Vec::new(), flaws: 0 };
        let mut records = Records::new(self.sample, dialect, self.start.line);
        let mut fields = Vec::new();
        loop {
            let place = Place { offset: self.start.offset + records.position as u64, line: records.line };
            let record = records.next(&mut fields).filter(|_| trial.lines.len() < SAMPLE_ROWS);
            let Some(record) = record else {
                trial.places.push(place);
                return trial;
            };
            // A bad byte is reported when its row is read.
            let value = |field: &Field| {
                let text = String::from_utf8_lossy(&self.sample[field.start..field.end]);
                dialect.value(&text, Field { start: 0, end: text.len(), ..*field }).into_owned()
            };
            let written = String::from_utf8_lossy(&self.sample[record.span]);
            let listed = self.expected.parsing.header_prefix.as_ref().and_then(|prefix| written.strip_prefix(prefix));
            let values = match listed {
                _ if record.line < self.first_line => continue,
                Some(names) => names.split_whitespace().map(str::to_owned).collect(),
                None if record.is_comment => continue,
                None => fields.iter().map(value).collect(),
            };
            // The sample may end inside a quote.
            let is_flawed = record.flaw.is_some_and(|flaw| flaw == Flaw::TextAfterQuote || trial.lines.is_empty());
            trial.flaws += usize::from(is_flawed);
            let is_broken = record.flaw.is_some();
            trial.lines.push(Line { number: record.line, values, is_broken, is_header: listed.is_some() });
            trial.places.push(place);
        }
    }
}

impl Trial {
    fn header(&self, expected: &Expected) -> Option<(Header, usize)> {
        find_header(&self.lines, expected).ok().flatten()
    }

    fn lacks_header(&self, expected: &Expected) -> bool {
        self.header(expected).is_some_and(|(header, _)| header.is_given)
    }

    /// How well the delimiter suits the file. It is 0 for one that cannot be it, and highest if it cuts every line alike.
    fn score(&self, expected: &Expected) -> usize {
        let lines = || self.lines.iter().filter(|line| !line.is_blank());
        let first_width = lines().next().map_or(0, |line| line.values.len());
        let is_even = first_width > 1 && lines().all(|line| !line.is_broken && line.values.len() == first_width);
        let (header, first_row) = match find_header(&self.lines, expected) {
            Ok(Some(found)) => found,
            Ok(None) => return 0,
            // A header that is refused must not hand the file to a delimiter that fits it no better.
            Err(_) if is_even && !expected.has_columns() => return usize::MAX,
            Err(_) => return usize::from(is_even),
        };
        if expected.has_columns() && !header.is_given {
            return 1 + header.names.iter().filter(|name| expected.has_heard_of(name)).count();
        }
        let width = header.names.len();
        if is_even && width == first_width {
            return usize::MAX;
        }
        let rows = || self.lines[first_row..].iter().filter(|line| !line.is_blank());
        // One field more can be a delimiter at the line's end, or DMS's operation.
        let has_spare = |line: &Line| {
            line.values.len() == width + 1
                && (expected.parsing.changes.is_some() || line.values[width].trim().is_empty())
        };
        let fitting = rows().filter(|line| !line.is_broken && (line.values.len() == width || has_spare(line))).count();
        let is_doubtful = header.title_lines > 0 || header.is_given;
        let is_settled = expected.contract.dialect.is_some_and(|it| it.delimiter == self.dialect.delimiter);
        if (width < 2 && !is_settled) || (is_doubtful && fitting * 2 <= rows().count()) { 0 } else { fitting + 2 }
    }

    /// Whether the first line was taken for a title only because it lacks the delimiter.
    fn may_be_one_column(&self, expected: &Expected) -> bool {
        self.header(expected).is_some_and(|(header, first_row)| {
            header.is_doubtful && first_row == 2 && header.title_lines == 1 && self.lines[0].values.len() == 1
        })
    }

    fn seems_quoted(&self) -> bool {
        let is_quoted = |value: &String| value.len() > 1 && value.starts_with('"') && value.ends_with('"');
        let is_unload = self.dialect.quoting == Quoting::None && self.dialect.delimiter == b'|';
        is_unload && !self.lines.is_empty() && self.lines.iter().all(|line| line.values.iter().any(is_quoted))
    }

    /// As in `a, b, c`. Only a header shows it, since the spaces of values may be their own.
    fn pads_its_delimiters(&self, expected: &Expected) -> bool {
        self.header(expected).filter(|(header, _)| !header.is_given).is_some_and(|(_, first_row)| {
            let names = &self.lines[first_row - 1].values;
            names.len() > 1 && names[1..].iter().all(|name| name.starts_with(' '))
        })
    }
}
