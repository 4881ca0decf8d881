//! Takes values out of records and messages.

use tidemark_core::bookmark::{Bookmark, Position, Value, Watermark};
use tidemark_core::run::Run;
use tidemark_core::state::Resume;

use crate::run::redaction::message::{GONE, unquoted};

/// An erased key, as it was typed.
pub struct Traces<'a> {
    pub values: &'a [String],
    /// Whether the leading cursor column is of the key.
    pub leads_the_cursor: bool,
}

impl Traces<'_> {
    pub fn is_in(&self, position: &Position) -> bool {
        self.values.iter().all(|value| position.iter().any(|held| held.text() == Some(value)))
    }

    pub fn is_in_resume(&self, resume: &Resume) -> bool {
        let ranges = resume.fan_out.iter().flat_map(|fan_out| &fan_out.ranges).flat_map(|it| [&it.start, &it.end]);
        let others =
            [&resume.resume_at, &resume.candidate.position].into_iter().chain(resume.unload.iter().map(|it| &it.end));
        ranges.chain(others).flatten().any(|position| self.is_in(position))
    }

    /// A value counts only where it stands by itself, so that the key 7 leaves `70 rows` alone.
    pub fn is_quoted_in(&self, text: &str) -> bool {
        let stands_alone = |(start, value): (usize, &str)| {
            !text[..start].ends_with(char::is_alphanumeric)
                && !text[start + value.len()..].starts_with(char::is_alphanumeric)
        };
        self.values.iter().all(|value| text.match_indices(value.as_str()).any(stands_alone))
    }

    fn scrub_message(&self, message: &mut String) {
        if self.is_quoted_in(message) {
            *message = self
                .values
                .iter()
                .fold(unquoted(message), |text, value| text.replace(&format!("= {value}"), &format!("= {GONE}")));
        }
    }

    /// For one that is no longer in use. Going back to it then reads more, and never less.
    pub fn scrub_bookmark(&self, bookmark: &mut Bookmark) {
        bookmark.position.take_if(|position| self.is_in(position));
        bookmark.low_watermark.take_if(|mark| match mark {
            Watermark::From(value) => self.leads_the_cursor && self.is_in(&vec![value.clone()]),
            Watermark::After(position) => self.is_in(position),
            Watermark::ByMember(marks) => marks.iter().any(|(member, mark)| {
                self.is_in(&[Value::Text(member.clone())].into_iter().chain(mark.leading_value().cloned()).collect())
            }),
            Watermark::Transaction(_) | Watermark::Log(_) => false,
        });
    }

    pub fn scrub_run(&self, run: &mut Run) {
        self.scrub_bookmark(&mut run.bookmark_before);
        self.scrub_bookmark(&mut run.bookmark_after);
        run.warnings.iter_mut().chain(&mut run.error).for_each(|message| self.scrub_message(message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_loses_its_quoted_values_and_an_erased_key() {
        assert_eq!(unquoted(&format!("`a` is {:?}, not a date", "x\"y\\")), "`a` is \"…\", not a date");
        let mut message = "70 rows; the first (key id = 7)".to_owned();
        Traces { values: &["7".to_owned()], leads_the_cursor: false }.scrub_message(&mut message);
        assert_eq!(message, "70 rows; the first (key id = …)");
    }
}
