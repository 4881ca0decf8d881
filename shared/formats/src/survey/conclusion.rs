//! The end of a survey: how each column is spelt, and whether that is certain.

use tidemark_core::ingest::Problem;
use tidemark_core::schema::ColumnType;

use super::profile::ColumnProfile;
use super::{Findings, Found, Survey};
use crate::changes::one_source_table;
use crate::excerpt;
use crate::expected::Expected;
use crate::shape::Shape;
use crate::value::{Aspect, SpellingsSeen};

const ONLY_FIRST: [bool; 2] = [true, false];
const ONLY_SECOND: [bool; 2] = [false, true];
const NEITHER: [bool; 2] = [false, false];

impl Survey {
    /// `delimiter` is that of a CSV file.
    pub fn conclude(self, expected: &Expected, delimiter: Option<u8>) -> Result<Findings, Problem> {
        let source_table = one_source_table(&self.source_tables, expected)?;
        self.check_rows(expected)?;
        let Self { columns, good_rows: rows, bad_rows, upserts, notes, .. } = self;
        let mut findings =
            Findings { rows, bad_rows, upserts, notes: notes.into_iter().collect(), ..Findings::default() };
        findings.contract.source_table = source_table;
        let mut shown = SpellingsSeen::default();
        for (aspect, spelling) in columns.iter().filter_map(|(identity, profile)| profile.evidence(identity, expected))
        {
            shown.add(aspect, spelling);
        }
        findings.contract.spellings = shown;
        let mut conclusion = Conclusion { expected, delimiter, shown, findings };
        columns.iter().try_for_each(|(identity, profile)| conclusion.add(identity, profile))?;
        conclusion.note_changed_spellings();
        Ok(conclusion.findings)
    }
}

impl ColumnProfile {
    /// Whether a column that has no type yet would lose something in any but text.
    fn needs_text(&self, spelling: usize, identity: &str, expected: &Expected) -> bool {
        let shape = self.shapes[spelling];
        let loses_zeros = match shape {
            // A later 1.10 would be the same key as 1.1.
            Shape::Numbers(it) => {
                it.zeros_matter() || (it.has_written_fraction() && expected.key.iter().any(|key| key == identity))
            }
            _ => false,
        };
        !expected.targets.contains_key(identity)
            && shape != Shape::Empty
            && (loses_zeros || shape.column_type() == ColumnType::String)
    }

    /// The spelling that its values need, if they show one beyond doubt.
    fn evidence(&self, identity: &str, expected: &Expected) -> Option<(Aspect, usize)> {
        let spelling = self.only_spelling().filter(|spelling| !self.needs_text(*spelling, identity, expected))?;
        match self.shapes[spelling] {
            Shape::Numbers(_) => Some((Aspect::DecimalMark, spelling)),
            Shape::Times(_) if self.doubtful_year(spelling).is_none() => Some((Aspect::DateOrder, spelling)),
            _ => None,
        }
    }

    fn doubtful_year(&self, spelling: usize) -> Option<&(u64, String)> {
        self.short_date
            .as_ref()
            .filter(|_| matches!(self.shapes[spelling], Shape::Times(it) if !it.cannot_start_with_year))
    }
}

struct Conclusion<'a> {
    expected: &'a Expected,
    delimiter: Option<u8>,
    /// What the file's columns need.
    shown: SpellingsSeen,
    findings: Findings,
}

impl Conclusion<'_> {
    fn add(&mut self, identity: &str, profile: &ColumnProfile) -> Result<(), Problem> {
        let expected = self.expected;
        let may_have_type = (0..2).any(|spelling| !profile.needs_text(spelling, identity, expected));
        let spelling = if may_have_type { self.spelling(profile)? } else { profile.only_spelling().unwrap_or(0) };
        if let Some(problem) = profile.misfits[spelling].clone() {
            return Err(problem);
        }
        let is_text = profile.needs_text(spelling, identity, expected);
        if !is_text {
            self.check_year(profile, spelling)?;
        }
        self.note_guesses(identity, profile, spelling, is_text);
        let shape = if is_text { Shape::Text } else { profile.shapes[spelling] };
        let is_sparse = profile.named_by.is_some_and(|rows| rows < self.findings.upserts);
        // pandas writes a column that has no values as doubles.
        let hint = profile.hint.clone().filter(|hint| *hint != ColumnType::Double || shape != Shape::Empty);
        self.findings
            .columns
            .insert(identity.to_owned(), Found { name: profile.name.clone(), hint, shape, spelling, is_sparse });
        Ok(())
    }

    /// What the table's earlier files have needed. It says nothing of a file from a program that cuts fields elsewhere.
    fn settled(&self, aspect: Aspect) -> ([bool; 2], bool) {
        let contract = &self.expected.contract;
        let is_alike = contract.dialect.zip(self.delimiter).is_none_or(|(own, delimiter)| own.delimiter == delimiter);
        (contract.spellings.of(aspect), is_alike)
    }

    fn spelling(&mut self, profile: &ColumnProfile) -> Result<usize, Problem> {
        if let Some(spelling) = profile.only_spelling() {
            return Ok(spelling);
        }
        let Some((line, text)) = profile.ambiguous.as_ref().filter(|_| !profile.shapes[0].is_text()) else {
            return Ok(0);
        };
        let is_number = matches!(profile.shapes[0], Shape::Numbers(_));
        let aspect = if is_number { Aspect::DecimalMark } else { Aspect::DateOrder };
        // As in 1.234, which is a fraction unless something says otherwise. Semicolons hint at decimal commas.
        let is_usual = is_number && !profile.has_ambiguous_comma && self.delimiter != Some(b';');
        let (settled, is_alike) = self.settled(aspect);
        let name = &profile.name;
        let text = excerpt(text);
        match (self.shown.of(aspect), settled) {
            (ONLY_FIRST, _) if settled != ONLY_SECOND => Ok(0),
            (ONLY_SECOND, _) if settled == ONLY_SECOND || (settled != ONLY_FIRST && !is_usual) => Ok(1),
            (NEITHER, ONLY_FIRST) if is_alike => Ok(0),
            (NEITHER, ONLY_SECOND) if is_alike => Ok(1),
            (NEITHER, NEITHER) if is_usual => {
                self.findings.contract.spellings.add(aspect, 0);
                let note =
                    format!("`{name}` holds {text}, whose point is read as a decimal point. `decimal` settles that");
                self.findings.notes.push(note);
                Ok(0)
            }
            _ if is_number => Err(Problem::at(
                *line,
                format!(
                    "`{name}` holds {text}, whose mark may stand for decimals or for thousands. Set `decimal: point` or `decimal: comma`"
                ),
            )),
            _ => Err(Problem::at(
                *line,
                format!(
                    "`{name}` holds {text}, which may have the day or the month first. Set `date_order: dmy` or `date_order: mdy`{}",
                    if profile.doubtful_year(0).is_some() { ", or for the year first `date_order: ymd`" } else { "" }
                ),
            )),
        }
    }

    /// Dates that could all start with their year need another column, or the contract, to show that they do not.
    fn check_year(&self, profile: &ColumnProfile, spelling: usize) -> Result<(), Problem> {
        let (settled, is_alike) = self.settled(Aspect::DateOrder);
        let is_shown = self.shown.of(Aspect::DateOrder)[spelling] || (settled[spelling] && is_alike);
        let Some((line, text)) = profile.doubtful_year(spelling).filter(|_| !is_shown) else { return Ok(()) };
        Err(Problem::at(
            *line,
            format!(
                "`{}` holds {}, which may have the year first or last. Set `date_order: ymd`, `date_order: dmy` or `date_order: mdy`",
                profile.name,
                excerpt(text)
            ),
        ))
    }

    fn note_guesses(&mut self, identity: &str, profile: &ColumnProfile, spelling: usize, is_text: bool) {
        let name = &profile.name;
        let contract = &self.expected.contract;
        let has = |columns: &[String]| columns.iter().any(|column| column == identity);
        let is_declared = self.expected.is_declared(identity);
        let note = match (profile.shapes[spelling], &profile.stray) {
            (Shape::Times(times), _) if times.has_short_year && !is_text => {
                format!("years of two digits in `{name}` are read as 1950 to 2049")
            }
            (Shape::Numbers(numbers), _) if is_text && profile.shapes[spelling].column_type() != ColumnType::String => {
                let what =
                    if numbers.zeros_matter() { "only some of its fractions end in zeros" } else { "it is of the key" };
                format!(
                    "`{name}` is loaded as text, since {what}, and as numbers 1.10 and 1.1 are equal. `types` settles that"
                )
            }
            (Shape::Numbers(numbers), _)
                if numbers.is_padded && !is_text && !is_declared && !has(&contract.padded_columns) =>
            {
                self.findings.contract.padded_columns.push(identity.to_owned());
                if !has(&contract.columns) {
                    return;
                }
                format!("`{name}` holds numbers, so the zeros that now end its fractions are not kept")
            }
            (_, Some((line, text))) if is_text && profile.hint.is_none() => format!(
                "`{name}` is loaded as text, since line {line} holds {}. If that stands for no value, list it in `nulls`; \
                 otherwise `types` settles that",
                excerpt(text)
            ),
            _ => return,
        };
        self.findings.notes.push(note);
    }

    fn note_changed_spellings(&mut self) {
        for (aspect, what) in [(Aspect::DecimalMark, "decimal mark"), (Aspect::DateOrder, "order of day and month")] {
            let settled = self.expected.contract.spellings.of(aspect);
            let shown = self.shown.of(aspect);
            if settled != NEITHER && (0..2).any(|spelling| shown[spelling] && !settled[spelling]) {
                self.findings.notes.push(format!("its values show another {what} than the table's earlier files had"));
            }
        }
    }
}
