//! What kind of file this is, and where its rows start.

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use tidemark_core::definition::Format;
use tidemark_core::ingest::Problem;

use crate::csv;
use crate::expected::Expected;
use crate::header::Header;
use crate::json::Framing;
use crate::object::Object;
use crate::place::Place;
use crate::syntax::Syntax;
use crate::text::{Charset, Coding, Compression, Text, count_lines, decode, evident_encoding, last_line_end};
use crate::{LONGEST_RECORD, Outcome, too_long};

const SAMPLE_BYTES: usize = 256 << 10;
const UTF_8_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FileDialect {
    pub(crate) coding: Coding,
    pub(crate) syntax: Syntax,
    pub start: Place,
    /// Those that the file has shown so far.
    pub(crate) letters: Charset,
}

/// False for what programs leave beside data: hidden files, locks, markers and unfinished uploads.
pub fn is_data_file(name: &str) -> bool {
    const MARKERS: [&str; 8] = [
        "_SUCCESS",
        "_temporary",
        "_metadata",
        "_common_metadata",
        "_delta_log",
        "_spark_metadata",
        "Thumbs.db",
        "__MACOSX",
    ];
    const STARTS: [&str; 4] = [".", "~$", "_started_", "_committed_"];
    const ENDS: [&str; 8] = ["/", "_$folder$", ".tmp", ".part", ".partial", ".filepart", ".crdownload", "._COPYING_"];
    let is_ignored = |part: &str| MARKERS.contains(&part) || STARTS.iter().any(|start| part.starts_with(start));
    !name.is_empty() && !name.split('/').any(is_ignored) && !ENDS.iter().any(|end| name.ends_with(end))
}

impl FileDialect {
    pub async fn detect(object: &Object, expected: &Expected) -> Outcome<Self> {
        let mut layout = Self::default();
        layout.coding.compression = match &object.read(0..4).await?[..] {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Some(Compression::Zstd),
            _ => None,
        };
        let mut text = Text::open(object, &layout.coding, 0).await?;
        text.fill(SAMPLE_BYTES).await?;
        if text.buffer.is_empty() {
            return Ok(layout);
        }
        let format = binary_format(&text.buffer, layout.coding.compression.is_some())?;
        layout.syntax = match (
            format,
            expected.parsing.format.map_or_else(|| named_format(&object.file.name), |format| Ok(Some(format))),
        ) {
            (Some(Format::Xlsx), _) => crate::xlsx::find_table(object, expected, &mut layout.start).await?,
            (Some(_), _) => Syntax::Parquet,
            (None, Ok(Some(Format::Parquet | Format::Xlsx))) => {
                return Err(Problem::new(
                    "its contents are not what its name or `format` says. Upload it again, or rename it",
                )
                .into());
            }
            (None, format) => return layout.of_text(object, text, format?, expected).await,
        };
        Ok(layout)
    }

    async fn of_text(
        mut self,
        object: &Object,
        mut text: Text,
        format: Option<Format>,
        expected: &Expected,
    ) -> Outcome<Self> {
        let encoding = evident_encoding(&text.buffer).or(expected.parsing.encoding);
        self.coding.encoding = encoding.map(|encoding| Encoding::name(encoding).to_owned());
        if encoding.is_some() {
            text = Text::open(object, &self.coding, 0).await?;
            text.fill(SAMPLE_BYTES).await?;
        }
        let mark = if text.buffer.starts_with(UTF_8_MARK) { UTF_8_MARK.len() } else { 0 };
        self.start.offset = mark as u64;
        let first = text.buffer[mark..].trim_ascii_start();
        let looks_like_json = first.starts_with(b"{")
            || first.strip_prefix(b"[").is_some_and(|rest| matches!(rest.trim_ascii_start(), [b'{' | b']', ..]));
        if format.map_or(looks_like_json, |format| format == Format::Json) {
            let (framing, opening) = Framing::sniff(&text.buffer[mark..]);
            self.start =
                Place { offset: (mark + opening) as u64, line: 1 + count_lines(&text.buffer[..mark + opening]) };
            self.syntax = Syntax::Json(framing);
            return Ok(self);
        }
        loop {
            let whole = if text.has_ended { Some(text.buffer.len()) } else { last_line_end(&text.buffer) };
            let sample = &text.buffer[mark..whole.unwrap_or(mark)];
            match csv::sniff(sample, self.start, encoding.is_none(), expected)? {
                Some((dialect, header, start)) => {
                    // A header has too few letters to judge by, so the rows below it are looked at too.
                    self.letters = decode(sample.to_vec(), encoding.is_none(), 1, mark as u64)?.1;
                    return Ok(Self { syntax: Syntax::Csv(dialect, header), start, ..self });
                }
                None if text.has_ended => return Ok(self),
                None if text.buffer.len() > LONGEST_RECORD => return Err(too_long(1).into()),
                None => text.fill(text.buffer.len() * 8).await?,
            }
        }
    }

    pub(crate) fn header(&self) -> Option<&Header> {
        match &self.syntax {
            Syntax::Csv(_, header) | Syntax::Xlsx { header, .. } => Some(header),
            _ => None,
        }
    }
}

fn binary_format(start: &[u8], is_compressed: bool) -> Result<Option<Format>, Problem> {
    let refuse = |what: &str, remedy: &str| Err(Problem::new(format!("it is {what}, which is not read. {remedy}")));
    match start {
        [b'P', b'A', b'R', b'1', ..=0x1f, ..] | [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..] if is_compressed => {
            refuse("compressed twice", "Upload it without the outer compression")
        }
        [b'P', b'A', b'R', b'1', ..=0x1f, ..] => Ok(Some(Format::Parquet)),
        [b'P', b'K', 3, 4, ..] => Ok(Some(Format::Xlsx)),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => refuse("an old or encrypted Excel file", "Save it as xlsx, without a password"),
        _ if start.get(257..262) == Some(b"ustar") => refuse("a tar archive", "Upload the files in it"),
        _ => Ok(None),
    }
}

/// None where the name leaves it open. A name that says something else, such as `README.md`, is not guessed at.
fn named_format(name: &str) -> Result<Option<Format>, Problem> {
    let name = name.rsplit('/').next().unwrap_or_default().to_lowercase();
    let name = [".gz", ".gzip", ".zst", ".zstd"].iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(&name);
    match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
        "csv" | "tsv" | "tab" | "psv" => Ok(Some(Format::Csv)),
        "json" | "jsonl" | "ndjson" => Ok(Some(Format::Json)),
        "parquet" => Ok(Some(Format::Parquet)),
        "xlsx" | "xlsm" => Ok(Some(Format::Xlsx)),
        "" | "txt" | "dat" | "log" => Ok(None),
        other if !other.chars().all(char::is_alphabetic) => Ok(None),
        other => Err(Problem::new(format!(
            "`.{other}` is not a format that is known. Set `format`, or leave the file out with `match`"
        ))),
    }
}
