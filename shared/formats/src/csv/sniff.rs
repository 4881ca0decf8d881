//! Works out a CSV file's dialect, and where its rows start.

use tidemark_core::definition::Quoting;
use tidemark_core::ingest::Problem;

use super::records::{Dialect, Records};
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
pub fn sniff(
    sample: &[u8],
    start: Place,
    may_guess: bool,
    expected: &Expected,
) -> Result<Option<(Dialect, Header, Place)>, Problem> {
    let parsing = &expected.parsing;
    // Excel's way of naming the delimiter.
    let (named, skipped) = match sample {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter @ ..=0x7f, b'\r' | b'\n', ..] => (Some(*delimiter), 1),
        _ => (None, 0),
    };
    let given = parsing.delimiter.or(named);
    let sampler = Sampler { sample, start, may_guess, first_line: 1 + parsing.skip_rows.unwrap_or(0).max(skipped) };
    let candidates = DELIMITERS.into_iter().filter(|delimiter| given.is_none() && sample.contains(delimiter));
    let trials = candidates.map(|delimiter| sampler.best_trial(delimiter, parsing.quoting));
    let mut best: Option<(usize, Trial)> = None;
    for trial in trials.collect::<Result<Vec<_>, _>>()? {
        let score = trial.score(expected);
        if score > best.as_ref().map_or(0, |(best, _)| *best) {
            best = Some((score, trial));
        }
    }
    let mut trial = match best {
        Some((_, trial)) => trial,
        None => sampler.best_trial(given.unwrap_or(b','), parsing.quoting)?,
    };
    if trial.pads_its_delimiters(expected) {
        trial = sampler.trial(Dialect { skips_spaces: true, ..trial.dialect })?;
    }
    Ok(find_header(&trial.lines, expected)?.map(|(header, first_row)| (trial.dialect, header, trial.places[first_row])))
}

struct Sampler<'a> {
    sample: &'a [u8],
    start: Place,
    may_guess: bool,
    first_line: u64,
}

impl Sampler<'_> {
    /// Another way of quoting is taken only if it mends every flaw.
    fn best_trial(&self, delimiter: u8, given: Option<Quoting>) -> Result<Trial, Problem> {
        let with = |quoting| self.trial(Dialect { delimiter, quoting, skips_spaces: false });
        let usual = with(given.unwrap_or(Quoting::Doubled))?;
        let others = [(Quoting::Backslash, self.sample.contains(&b'\\')), (Quoting::None, delimiter == b'\t')];
        for (quoting, _) in others.into_iter().filter(|(_, is_likely)| *is_likely && given.is_none() && usual.flaws > 0)
        {
            let other = with(quoting)?;
            if other.flaws == 0 {
                return Ok(other);
            }
        }
        Ok(usual)
    }

    fn trial(&self, dialect: Dialect) -> Result<Trial, Problem> {
        let mut trial = Trial { dialect, lines: Vec::new(), places: Vec::new(), flaws: 0 };
        let mut records = Records::new(self.sample, dialect, self.start.line);
        let mut fields = Vec::new();
        loop {
            let place = Place { offset: self.start.offset + records.position as u64, line: records.line };
            let record = records.next(&mut fields).filter(|_| trial.lines.len() < SAMPLE_ROWS);
            let Some(record) = record else {
                trial.places.push(place);
                return Ok(trial);
            };
            if record.line < self.first_line {
                continue;
            }
            // Field by field, since decoding moves the offsets. A bad byte is reported when its row is read.
            let value = |field: &super::Field| {
                let bytes = &self.sample[field.start..field.end];
                let text = match std::str::from_utf8(bytes) {
                    Err(_) if self.may_guess => encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0,
                    _ => String::from_utf8_lossy(bytes),
                };
                dialect.value(&text, super::Field { start: 0, end: text.len(), ..*field }).into_owned()
            };
            // The sample may end inside a quote.
            trial.flaws += usize::from(
                record.flaw.is_some_and(|flaw| flaw == super::Flaw::TextAfterQuote || trial.lines.is_empty()),
            );
            trial.lines.push(Line {
                number: record.line,
                values: fields.iter().map(value).collect(),
                is_broken: record.flaw.is_some(),
            });
            trial.places.push(place);
        }
    }
}

impl Trial {
    /// How many lines this delimiter cuts into as many fields as the header. It is 0 for one that cannot be it.
    fn score(&self, expected: &Expected) -> usize {
        let widest = || self.lines.iter().find(|line| line.values.len() > 1).map_or(0, |line| line.values.len());
        let (width, first_row, has_title) = match find_header(&self.lines, expected) {
            Ok(Some((header, first_row))) => (header.names.len(), first_row, header.title_lines > 0),
            Ok(None) => return 0,
            // With a header that is refused, the message should still come from the right delimiter.
            Err(_) => {
                return usize::from(self.lines.iter().all(|line| line.is_blank() || line.values.len() == widest()));
            }
        };
        let rows = || self.lines[first_row..].iter().filter(|line| !line.is_blank());
        let fitting = rows().filter(|line| !line.is_broken && (width..=width + 1).contains(&line.values.len())).count();
        let is_doubtful = has_title || expected.parsing.names.is_some();
        if width < 2 || (is_doubtful && fitting * 2 <= rows().count()) { 0 } else { fitting + 2 }
    }

    /// As in `a, b, c`. Only a header shows it, since the spaces of values may be their own.
    fn pads_its_delimiters(&self, expected: &Expected) -> bool {
        let header = find_header(&self.lines, expected).ok().flatten().filter(|_| expected.parsing.names.is_none());
        header.is_some_and(|(_, first_row)| {
            let names = &self.lines[first_row - 1].values;
            names.len() > 1 && names[1..].iter().all(|name| name.starts_with(' '))
        })
    }
}
