//! What a statement in the log means for a table. Rows come as events of their own, unless a session logs statements.

#[derive(Debug, PartialEq)]
pub enum Effect {
    None,
    Truncates,
    /// Rows have come or gone without a trace in the log.
    Replaces,
    /// It writes rows, and is logged in their place.
    Writes,
}

#[derive(PartialEq)]
enum Token {
    /// In upper case, and as it was written.
    Word(String, String),
    Quoted(String),
    Dot,
    Other,
}

pub struct Statement {
    tokens: Vec<Token>,
    /// What a name without a database means.
    database: String,
}

impl Statement {
    pub fn parse(sql: &str, database: &str) -> Self {
        let mut tokens = Vec::new();
        let mut rest = sql.trim_start();
        let is_in_word = |letter: char| letter.is_alphanumeric() || "_$".contains(letter) || !letter.is_ascii();
        while let Some(first) = rest.chars().next() {
            let after = |end: &str| rest.split_once(end).map_or("", |(_, after)| after);
            rest = match first {
                // A versioned comment is run.
                '/' if rest.starts_with("/*!") || rest.starts_with("/*M!") => {
                    after("!").trim_start_matches(|it: char| it.is_ascii_digit())
                }
                '/' if rest.starts_with("/*") => after("*/"),
                '#' => after("\n"),
                '-' if rest.starts_with("-- ") => after("\n"),
                '`' | '"' | '\'' => {
                    let (text, after) = quoted(&rest[1..], first);
                    tokens.push(if first == '\'' { Token::Other } else { Token::Quoted(text) });
                    after
                }
                _ if is_in_word(first) => {
                    let (word, after) = rest.split_at(rest.find(|letter| !is_in_word(letter)).unwrap_or(rest.len()));
                    tokens.push(Token::Word(word.to_uppercase(), word.to_owned()));
                    after
                }
                _ => {
                    tokens.push(if first == '.' { Token::Dot } else { Token::Other });
                    &rest[first.len_utf8()..]
                }
            }
            .trim_start();
        }
        Self { tokens, database: database.to_owned() }
    }

    pub fn starts_with(&self, words: &[&str]) -> bool {
        self.has_at(0, words)
    }

    pub fn ends_with(&self, words: &[&str]) -> bool {
        self.has_at(self.tokens.len().saturating_sub(words.len()), words)
    }

    pub fn is(&self, words: &[&str]) -> bool {
        self.tokens.len() == words.len() && self.starts_with(words)
    }

    fn has_at(&self, start: usize, words: &[&str]) -> bool {
        words
            .iter()
            .zip(start..)
            .all(|(word, index)| matches!(self.tokens.get(index), Some(Token::Word(found, _)) if found == word))
    }

    /// `folds_case` is whether the server ignores the case of tables' names.
    pub fn effect(&self, database: &str, table: &str, folds_case: bool) -> Effect {
        let is =
            |name: &str, wanted: &str| name == wanted || (folds_case && name.to_lowercase() == wanted.to_lowercase());
        let name = |index: usize| match self.tokens.get(index) {
            Some(Token::Word(_, name) | Token::Quoted(name)) => Some(name.as_str()),
            _ => None,
        };
        let is_dot = |index: usize| self.tokens.get(index) == Some(&Token::Dot);
        let names_it = |index: usize| match name(index) {
            Some(first) if is_dot(index + 1) => {
                is(first, database) && name(index + 2).is_some_and(|own| is(own, table))
            }
            Some(own) => !is_dot(index.wrapping_sub(1)) && is(&self.database, database) && is(own, table),
            None => false,
        };
        let places = || 0..self.tokens.len();
        let names_it_after =
            |words: &[&str]| places().any(|index| self.has_at(index, words) && names_it(index + words.len()));
        let has = |words: &[&str]| places().any(|index| self.has_at(index, words));
        let starts = |kinds: &[&[&str]]| kinds.iter().any(|words| self.starts_with(words));
        let moves_rows: [&[&str]; 7] = [
            &["TRUNCATE", "PARTITION"],
            &["DROP", "PARTITION"],
            &["EXCHANGE", "PARTITION"],
            &["CONVERT", "PARTITION"],
            &["CONVERT", "TABLE"],
            &["IMPORT"],
            &["DISCARD"],
        ];
        let is_altered = starts(&[&["ALTER"]])
            && (names_it_after(&["TABLE"]) && (moves_rows.iter().any(|words| has(words)) || has(&["IGNORE", "TABLE"])));
        let is_renamed_to = starts(&[&["ALTER"]])
            && [&["RENAME"][..], &["RENAME", "TO"], &["RENAME", "AS"]].iter().any(|words| names_it_after(words));
        let is_made =
            starts(&[&["CREATE", "TABLE"], &["CREATE", "OR", "REPLACE", "TABLE"]]) && names_it_after(&["TABLE"]);
        let is_dropped = starts(&[&["DROP", "DATABASE"], &["DROP", "SCHEMA"]])
            && places().any(|index| name(index).is_some_and(|it| is(it, database)));
        let writes: [&[&str]; 6] = [&["INSERT"], &["UPDATE"], &["DELETE"], &["REPLACE"], &["LOAD"], &["WITH"]];
        let is_removed = starts(&[&["DROP", "TABLE"], &["RENAME"]]) && places().any(names_it);
        if starts(&[&["TRUNCATE"]]) && names_it(1 + usize::from(self.has_at(1, &["TABLE"]))) {
            Effect::Truncates
        } else if is_altered || is_renamed_to || is_made || is_dropped || is_removed {
            Effect::Replaces
        } else if starts(&writes) && places().any(names_it) {
            Effect::Writes
        } else {
            Effect::None
        }
    }
}

/// The text up to the closing quote, and what follows that.
fn quoted(text: &str, quote: char) -> (String, &str) {
    let mut inside = String::new();
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        let is_escape = (letter == '\\' && quote == '\'') || (letter == quote && letters.as_str().starts_with(quote));
        if letter == quote && !is_escape {
            break;
        }
        inside.extend(if is_escape { letters.next() } else { Some(letter) });
    }
    (inside, letters.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_statements_about_the_table_itself_affect_it() {
        for (sql, expected) in [
            ("/* app */ truncate t", Effect::Truncates),
            ("TRUNCATE TABLE `shop` . `t`", Effect::Truncates),
            ("TRUNCATE other.t", Effect::None),
            ("TRUNCATE T", Effect::None),
            ("TRUNCATE `t``s`", Effect::None),
            ("DROP TABLE `a`,`t` /* generated by server */", Effect::Replaces),
            ("RENAME TABLE t TO old, new TO t", Effect::Replaces),
            ("ALTER TABLE new RENAME TO t", Effect::Replaces),
            ("ALTER TABLE t /*!50100 DROP PARTITION p1 */", Effect::Replaces),
            ("ALTER TABLE other EXCHANGE PARTITION p WITH TABLE t", Effect::Replaces),
            ("ALTER TABLE t ADD note text COMMENT 'DROP PARTITION'", Effect::None),
            ("CREATE TABLE copy LIKE t", Effect::None),
            ("UPDATE t SET v = 1", Effect::Writes),
            ("INSERT INTO other VALUES ('t', 'it\\'s t')", Effect::None),
        ] {
            assert_eq!(Statement::parse(sql, "shop").effect("shop", "t", false), expected, "{sql}");
        }
    }
}
