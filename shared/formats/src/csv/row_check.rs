//! Why a record of a CSV file is not a row of its table.

use tidemark_core::definition::Quoting;

use crate::csv_records::{Dialect, Field, Flaw, Record};
use crate::expected::Expected;

pub struct RowCheck {
    dialect: Dialect,
    width: usize,
    /// Files with tabs or pipes are often written with no quoting at all.
    doubts_quotes: bool,
    /// Nothing in a file of `UNLOAD` says which options wrote it.
    doubts_escapes: bool,
}

impl RowCheck {
    pub fn new(dialect: Dialect, width: usize, expected: &Expected) -> Self {
        let parsing = &expected.parsing;
        let is_bare = parsing.preset.is_some() && dialect.delimiter == b'|' && dialect.quoting == Quoting::None;
        Self {
            dialect,
            width,
            doubts_quotes: parsing.quoting.is_none() && b"\t|".contains(&dialect.delimiter),
            doubts_escapes: is_bare && parsing.escape.is_none(),
        }
    }

    /// `written` is the record's text, and `fits` says whether it has as many fields as it should.
    #[inline]
    pub fn problem(&self, record: &Record, written: &str, fields: &[Field], fits: bool) -> Option<String> {
        let may_be_escaped = self.doubts_escapes || (!fits && self.dialect.escape.is_none());
        Some(match record.flaw {
            Some(Flaw::UnclosedQuote) => {
                "a quote is never closed. Close it, or if quotes are plain text, set `quoting: none`".to_owned()
            }
            Some(Flaw::TextAfterQuote) => "text follows a closing quote. Double the quotes inside a field, or set \
                `quoting` to `backslash` or `none`"
                .to_owned(),
            None if may_be_escaped && self.seems_escaped(written) => "a backslash may escape what follows it, as \
                with the ESCAPE of Redshift's UNLOAD. Set `escape: backslash`, or else `escape: none`"
                .to_owned(),
            None if !fits && fields.len() == 1 => format!(
                "the row has 1 field, and the header has {}. Fix it. If it is a note, give its first words as \
                 `footer` or its first character as `comment`",
                self.width
            ),
            None if !fits => format!(
                "the row has {} fields, and the header has {}. Fix the row, or check `delimiter` and `skip_rows`",
                fields.len(),
                self.width
            ),
            None if self.doubts_quotes && self.may_be_several_rows(written, fields) => "a quoted field runs over \
                lines that could each be a row. If quotes are plain text, set `quoting: none`, and otherwise \
                `quoting: doubled`"
                .to_owned(),
            None => return None,
        })
    }

    fn seems_escaped(&self, written: &str) -> bool {
        let is_escape = |pair: &[u8]| pair[0] == b'\\' && [b'\\', self.dialect.delimiter].contains(&pair[1]);
        written.ends_with('\\') || written.as_bytes().windows(2).any(is_escape)
    }

    fn may_be_several_rows(&self, written: &str, fields: &[Field]) -> bool {
        if !fields.iter().any(|field| field.is_quoted) || fields.iter().any(|field| field.has_escapes) {
            return false;
        }
        let lines = || written.split(['\n', '\r']).filter(|line| !line.is_empty());
        lines().count() > 1 && lines().all(|line| line.split(char::from(self.dialect.delimiter)).count() == self.width)
    }
}
