//! Takes quoted values out of a message.

pub const GONE: &str = "…";

/// Values are quoted as Rust prints a string.
pub fn unquoted(message: &str) -> String {
    let mut result = String::new();
    let mut letters = message.chars();
    while let Some(letter) = letters.next() {
        result.push(letter);
        if letter == '"' {
            while let Some(inside) = letters.next().filter(|inside| *inside != '"') {
                if inside == '\\' {
                    letters.next();
                }
            }
            result.extend([GONE, "\""]);
        }
    }
    result
}
