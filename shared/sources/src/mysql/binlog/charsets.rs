//! The log has text in its column's own character set, where a query would give UTF-8.

use std::collections::HashMap;

use mysql_async::Conn;
use tidemark_core::Result;

use crate::mysql::connect::{one_row, texts, texts_if_allowed};
use crate::mysql::dialect::{literal, quote};

/// How the bytes of a character set become UTF-8.
#[derive(Clone)]
pub enum Charset {
    AsItIs,
    /// The server's own letter for each byte.
    SingleByte(Vec<char>),
    /// Only ASCII can be read without the server.
    BeyondAscii,
    Unreadable,
}

/// By collation id.
pub type Charsets = HashMap<u16, (String, Charset)>;

impl Charset {
    pub fn transcode(&self, bytes: Vec<u8>) -> Option<Vec<u8>> {
        match self {
            Self::AsItIs => Some(bytes),
            Self::SingleByte(letters) => {
                Some(bytes.iter().map(|byte| letters[usize::from(*byte)]).collect::<String>().into_bytes())
            }
            Self::BeyondAscii => bytes.is_ascii().then_some(bytes),
            Self::Unreadable => None,
        }
    }
}

/// Asks the server about a character set that is not yet `known`. An empty name is that of bytes.
pub async fn learn(conn: &mut Conn, name: &str, is_mariadb: bool, known: &mut Charsets) -> Result<Charset> {
    let name = if name.is_empty() { "binary" } else { name };
    if let Some((_, charset)) = known.values().find(|(found, _)| found == name) {
        return Ok(charset.clone());
    }
    let of_it = format!("WHERE character_set_name = {}", literal(name));
    let [most_bytes] = one_row(conn, &format!("SELECT maxlen FROM information_schema.character_sets {of_it}")).await?;
    let charset = match (name, most_bytes.as_str()) {
        ("binary" | "utf8" | "utf8mb3" | "utf8mb4", _) => Charset::AsItIs,
        (_, "1") => single_byte(conn, name).await?,
        ("gbk" | "gb2312" | "gb18030" | "big5" | "euckr" | "cp932" | "eucjpms", _) => Charset::BeyondAscii,
        _ => Charset::Unreadable,
    };
    let mut ids = texts::<1>(conn, &format!("SELECT id FROM information_schema.collations {of_it}")).await?;
    if is_mariadb {
        // Its newer collations have their ids only in this view, and only its newer versions have that column.
        let sql = format!("SELECT id FROM information_schema.collation_character_set_applicability {of_it}");
        ids.extend(texts_if_allowed(conn, &sql).await?.unwrap_or_default());
    }
    known.extend(ids.iter().filter_map(|[id]| Some((id.parse().ok()?, (name.to_owned(), charset.clone())))));
    Ok(charset)
}

async fn single_byte(conn: &mut Conn, name: &str) -> Result<Charset> {
    let letter = |byte: u8| format!("CONVERT(CONVERT(x'{byte:02x}' USING {}) USING utf8mb4)", quote(name));
    let letters = (0..=u8::MAX).map(|byte| format!("COALESCE(NULLIF(CAST({} AS BINARY), x''), '?')", letter(byte)));
    let [letters] = one_row(conn, &format!("SELECT CONCAT({})", letters.collect::<Vec<_>>().join(", "))).await?;
    let letters: Vec<char> = letters.chars().collect();
    Ok(if letters.len() == 256 { Charset::SingleByte(letters) } else { Charset::Unreadable })
}
