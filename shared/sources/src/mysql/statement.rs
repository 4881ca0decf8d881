//! What a statement means for a table. One that names the table is doubt, unless it is known to change no row.

#[derive(Debug, PartialEq)]
pub enum Effect {
    None,
    Truncates,
    /// Rows may have come, gone or changed without a trace in the log.
    Doubt(&'static str),
}

const REPLACED: &str = "the table was dropped, renamed or replaced";
const ALTERED: &str = "an ALTER TABLE may have changed its rows";
const UNLOGGED: &str = "a session has logged a statement in place of its rows";

pub struct TableName<'a> {
    pub database: &'a str,
    pub name: &'a str,
    /// Whether the server ignores the case of both.
    pub folds_case: bool,
}

impl TableName<'_> {
    fn is(&self, name: &str) -> bool {
        self.equals(name, self.name)
    }

    fn is_in(&self, database: &str) -> bool {
        self.equals(database, self.database)
    }

    fn equals(&self, one: &str, other: &str) -> bool {
        one == other || (self.folds_case && one.to_lowercase() == other.to_lowercase())
    }
}

#[derive(PartialEq)]
enum Token {
    /// In upper case, and as it was written.
    Word(String, String),
    Quoted(String),
    Dot,
    /// Outside all parentheses.
    Comma,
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
        let mut depth = 0;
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
                    depth += i32::from(first == '(') - i32::from(first == ')');
                    tokens.push(match first {
                        '.' => Token::Dot,
                        ',' if depth == 0 => Token::Comma,
                        _ => Token::Other,
                    });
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

    /// Of a whole transaction, or to a savepoint.
    pub fn is_rollback(&self) -> bool {
        self.starts_with(&["ROLLBACK"])
    }

    pub fn is(&self, words: &[&str]) -> bool {
        self.tokens.len() == words.len() && self.starts_with(words)
    }

    fn has_at(&self, start: usize, words: &[&str]) -> bool {
        starts_with(self.tokens.get(start..).unwrap_or_default(), words)
    }

    /// The place after the words, where they first stand.
    fn after(&self, words: &[&str]) -> Option<usize> {
        (0..self.tokens.len()).find(|index| self.has_at(*index, words)).map(|index| index + words.len())
    }

    /// The first place from `start` on that has none of the words.
    fn skip(&self, start: usize, words: &[&str]) -> usize {
        (start..).find(|index| !words.iter().any(|word| self.has_at(*index, &[word]))).unwrap_or(start)
    }

    fn name_at(&self, index: usize) -> Option<&str> {
        match self.tokens.get(index) {
            Some(Token::Word(_, name) | Token::Quoted(name)) => Some(name),
            _ => None,
        }
    }

    fn is_dot(&self, index: usize) -> bool {
        self.tokens.get(index) == Some(&Token::Dot)
    }

    fn names_at(&self, index: usize, table: &TableName) -> bool {
        match self.name_at(index) {
            Some(first) if self.is_dot(index + 1) => {
                table.is_in(first) && self.name_at(index + 2).is_some_and(|own| table.is(own))
            }
            Some(own) => !self.is_dot(index.wrapping_sub(1)) && table.is_in(&self.database) && table.is(own),
            None => false,
        }
    }

    pub fn names(&self, table: &TableName) -> bool {
        (0..self.tokens.len()).any(|index| self.names_at(index, table))
    }

    pub fn effect(&self, table: &TableName) -> Effect {
        let doubt_if = |holds, cause| if holds { Effect::Doubt(cause) } else { Effect::None };
        let verb = match self.tokens.first() {
            Some(Token::Word(verb, _)) => verb.as_str(),
            _ => "",
        };
        let kind = self.skip(1, &["OR", "REPLACE", "ONLINE", "IGNORE"]);
        if self.has_at(kind, &["DATABASE"]) || self.has_at(kind, &["SCHEMA"]) {
            let is_emptied = verb == "DROP" || self.starts_with(&["CREATE", "OR"]);
            let name = self.name_at(self.skip(kind + 1, &["IF", "EXISTS"]));
            return doubt_if(is_emptied && name.is_some_and(|name| table.is_in(name)), REPLACED);
        }
        if !self.names(table) {
            return Effect::None;
        }
        let is_of_table = self.has_at(kind, &["TABLE"]) || self.has_at(kind, &["TABLES"]);
        let target = self.skip(kind + 1, &["IF", "NOT", "EXISTS"]);
        match verb {
            "GRANT" | "REVOKE" | "ANALYZE" | "OPTIMIZE" | "FLUSH" | "SAVEPOINT" | "ROLLBACK" | "COMMIT" | "BEGIN"
            | "XA" => Effect::None,
            "TRUNCATE" if self.names_at(self.skip(1, &["TABLE"]), table) => Effect::Truncates,
            // Of an index, a view, a trigger or a routine.
            "CREATE" | "DROP" | "ALTER" if !is_of_table => Effect::None,
            "CREATE" => doubt_if(self.names_at(target, table), REPLACED),
            "DROP" | "RENAME" => Effect::Doubt(REPLACED),
            "ALTER" if self.names_at(target, table) => {
                let clauses = &self.tokens[target + if self.is_dot(target + 1) { 3 } else { 1 }..];
                let drops_duplicates = self.after(&["IGNORE", "TABLE"]).is_some();
                doubt_if(drops_duplicates || !clauses.split(|token| *token == Token::Comma).all(keeps_rows), ALTERED)
            }
            "ALTER" => {
                let moves_rows = ["RENAME", "EXCHANGE", "CONVERT"].iter().any(|word| self.after(&[word]).is_some());
                doubt_if(moves_rows, REPLACED)
            }
            "INSERT" | "REPLACE" => {
                let written = self.skip(1, &["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO"]);
                doubt_if(self.names_at(written, table), UNLOGGED)
            }
            _ => Effect::Doubt(UNLOGGED),
        }
    }
}

fn starts_with(tokens: &[Token], words: &[&str]) -> bool {
    let is_word =
        |(index, word): (usize, &&str)| matches!(tokens.get(index), Some(Token::Word(found, _)) if found == word);
    words.iter().enumerate().all(is_word)
}

/// Whether a clause of ALTER TABLE is known to leave every row as it is.
fn keeps_rows(clause: &[Token]) -> bool {
    const INDEXES: [&str; 8] = ["INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "CONSTRAINT", "FOREIGN", "CHECK"];
    const OPTIONS: [&str; 11] = [
        "ALGORITHM",
        "LOCK",
        "FORCE",
        "COMMENT",
        "AUTO_INCREMENT",
        "ENGINE",
        "ROW_FORMAT",
        "ENABLE",
        "DISABLE",
        "ANALYZE",
        "OPTIMIZE",
    ];
    const GIVES_VALUES: [&str; 6] = ["NOT", "AS", "AUTO_INCREMENT", "SERIAL", "VERSIONING", "PERIOD"];
    let tails = || (0..clause.len()).map(|index| &clause[index..]);
    let has = |word: &str| tails().any(|tail| starts_with(tail, &[word]));
    let is_of_index = |verb| INDEXES.iter().any(|kind| starts_with(clause, &[verb, kind]));
    if starts_with(clause, &["ADD"]) {
        let has_default =
            tails().any(|tail| starts_with(tail, &["DEFAULT"]) && !starts_with(tail, &["DEFAULT", "NULL"]));
        return !has("PRIMARY") && (is_of_index("ADD") || !(has_default || GIVES_VALUES.into_iter().any(has)));
    }
    // ALTER sets a column's default or its visibility, and nothing else.
    clause.is_empty()
        || is_of_index("DROP")
        || is_of_index("RENAME")
        || starts_with(clause, &["ALTER"])
        || OPTIONS.iter().any(|option| starts_with(clause, &[option]))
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

    fn effect(sql: &str) -> Effect {
        Statement::parse(sql, "shop").effect(&TableName { database: "shop", name: "t", folds_case: false })
    }

    #[test]
    fn a_truncate_is_followed() {
        assert_eq!(
            ["/* app */ truncate t", "TRUNCATE TABLE `shop` . `t`"].map(effect),
            [Effect::Truncates, Effect::Truncates]
        );
    }

    #[test]
    fn what_leaves_the_rows_as_they_are_has_no_effect() {
        for sql in [
            "TRUNCATE other.t",
            "TRUNCATE T",
            "TRUNCATE `t``s`",
            "ALTER TABLE t ADD note text COMMENT 'DROP PARTITION'",
            "ALTER TABLE shop.t ADD COLUMN discard decimal(8,2) DEFAULT NULL, ADD INDEX (a, b), ALGORITHM=INPLACE",
            "ALTER TABLE t ALTER v SET DEFAULT 1, DROP KEY k, COMMENT 'x'",
            "ALTER TABLE t ADD CONSTRAINT c CHECK (v IS NOT NULL)",
            "ALTER TABLE other ADD FOREIGN KEY (a) REFERENCES t (id)",
            "CREATE TABLE copy LIKE t",
            "CREATE UNIQUE INDEX i ON t (v)",
            "CREATE DEFINER=`root`@`%` TRIGGER copy AFTER DELETE ON t FOR EACH ROW DELETE FROM other",
            "GRANT SELECT ON shop.t TO reader",
            "OPTIMIZE TABLE t",
            "DROP DATABASE other",
            "INSERT INTO other VALUES ('t', 'it\\'s t')",
            "REPLACE INTO tools.sums SELECT count(*) FROM t",
        ] {
            assert_eq!(effect(sql), Effect::None, "{sql}");
        }
    }

    #[test]
    fn all_else_that_names_the_table_is_doubt() {
        for sql in [
            "DROP TABLE `a`,`t` /* generated by server */",
            "DROP SCHEMA IF EXISTS shop",
            "CREATE TABLE IF NOT EXISTS t LIKE old",
            "RENAME TABLE t TO old, new TO t",
            "ALTER TABLE new RENAME TO t",
            "ALTER TABLE t /*!50100 DROP PARTITION p1 */",
            "ALTER TABLE other EXCHANGE PARTITION p WITH TABLE t",
            "ALTER TABLE t ADD INDEX (v), MODIFY v datetime",
            "ALTER TABLE t ADD (a int, b int DEFAULT 5)",
            "ALTER TABLE t CONVERT TO CHARACTER SET latin1",
            "ALTER IGNORE TABLE t ADD UNIQUE (v)",
            "ALTER TABLE t SOMETHING NEW",
            "SET STATEMENT lock_wait_timeout = 1 FOR TRUNCATE t",
            "INSERT IGNORE t SELECT * FROM other",
            "UPDATE t SET v = 1",
        ] {
            assert!(matches!(effect(sql), Effect::Doubt(_)), "{sql}");
        }
    }
}
