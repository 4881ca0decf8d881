//! Results go to standard output, as text or as one JSON object. Everything else goes to standard error.

use std::fmt::Display;
use std::hash::Hash;
use std::io::{IsTerminal, Write};
use std::sync::LazyLock;

use comfy_table::presets::NOTHING;
use indexmap::IndexMap;
use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

// Failures to write are ignored: a reader that has gone, as `head` does, must not stop a load half-way.
impl Output {
    pub fn line(self, text: impl Display) {
        if !self.json {
            let _ = writeln!(std::io::stdout(), "{text}");
        }
    }

    pub fn note(self, text: impl Display) {
        let _ = writeln!(std::io::stderr(), "{text}");
    }

    pub fn object(self, value: &impl Serialize) {
        if self.json {
            let _ = writeln!(std::io::stdout(), "{}", json_text(&serde_json::json!(value)));
        }
    }

    pub fn tables(self, tables: &impl Serialize) {
        self.object(&serde_json::json!({"tables": tables}));
    }

    pub fn grid(self, header: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) {
        let mut grid = comfy_table::Table::new();
        grid.load_style(NOTHING).set_header(header.iter().map(|name| printable(name.as_ref())));
        grid.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
        grid.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        self.line(grid.trim_fmt());
    }

    pub fn problems(self, table: &str, warnings: &[String], error: Option<&String>) {
        self.shared_problems(std::iter::once((table, warnings, error)));
    }

    /// Errors first. What several tables have alike is said once.
    pub fn shared_problems<'a>(
        self,
        tables: impl Iterator<Item = (&'a str, &'a [String], Option<&'a String>)> + Clone,
    ) {
        let errors = shared(tables.clone().filter_map(|(name, _, error)| Some((name, error?.as_str()))));
        errors.iter().for_each(|(text, names)| self.note(printable(&format!("error: {}: {text}", some_of(names)))));
        let warnings =
            shared(tables.flat_map(|(name, warnings, _)| warnings.iter().map(move |text| (name, text.as_str()))));
        warnings.iter().for_each(|(text, names)| self.note(printable(&format!("warning: {}: {text}", some_of(names)))));
    }
}

/// Each text, in the order of its first appearance, with the tables that have it.
pub fn shared<'a, T: Hash + Eq>(pairs: impl Iterator<Item = (&'a str, T)>) -> IndexMap<T, Vec<&'a str>> {
    let mut groups = IndexMap::<T, Vec<&str>>::new();
    for (name, text) in pairs {
        let names = groups.entry(text).or_default();
        if names.last() != Some(&name) {
            names.push(name);
        }
    }
    groups
}

/// Such as "a, b, c and 7 more".
pub fn some_of(names: &[&str]) -> String {
    const NAMED: usize = 3;
    match names.len() {
        count if count > NAMED + 1 => format!("{} and {} more", names[..NAMED].join(", "), count - NAMED),
        _ => names.join(", "),
    }
}

/// Such as "12 tables: 1 failed, 11 ok". The words are counted in the order in which they come.
pub fn summary(words: impl ExactSizeIterator<Item = String>) -> String {
    let tables = count(words.len() as u64, "table");
    let mut counts = IndexMap::<String, usize>::new();
    words.for_each(|word| *counts.entry(word).or_default() += 1);
    let counts: Vec<String> = counts.iter().map(|(word, tables)| format!("{tables} {word}")).collect();
    if counts.is_empty() { tables } else { format!("{tables}: {}", counts.join(", ")) }
}

/// Also the marks that reverse the order in which text is shown.
pub fn is_control(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// JSON leaves some control codes as they are. For a terminal they are escaped too, which changes no value.
pub fn json_text(value: &serde_json::Value) -> String {
    static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| std::io::stdout().is_terminal());
    let text = value.to_string();
    if !*IS_TERMINAL {
        return text;
    }
    text.chars().map(|it| if is_control(it) { format!("\\u{:04x}", u32::from(it)) } else { it.into() }).collect()
}

/// Text from a database must not reach the terminal as control codes.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|letter| if is_control(letter) { letter.escape_debug().to_string() } else { letter.into() })
        .collect()
}

pub fn shortened(text: &str, most_letters: usize) -> String {
    text.char_indices().nth(most_letters).map_or(text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// The name that a variant has in JSON.
pub fn word(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

pub fn count(number: u64, noun: &str) -> String {
    match number {
        1 => format!("1 {noun}"),
        _ if noun.ends_with("ch") => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

pub fn moment(time: Option<tidemark_core::Timestamp>) -> String {
    time.map_or_else(|| "-".to_owned(), |time| time.format("%Y-%m-%d %H:%M:%SZ").to_string())
}
