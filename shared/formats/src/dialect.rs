//! What kind of file this is, and where its rows start.

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};
use tidemark_core::definition::Format;
use tidemark_core::ingest::Problem;

use crate::expected::Expected;
use crate::header::Header;
use crate::manifest::names_from_manifest;
use crate::object::Object;
use crate::place::Place;
use crate::signature::{
    check_is_read, check_needs_no_preset, has_common_words, headerless_preset, is_manifest, own_name,
};
use crate::source_table::SourceTable;
use crate::syntax::Syntax;
use crate::text::{Coding, Compression, Text, count_lines, evident_encoding, guess_encoding, last_line_end};
use crate::{LONGEST_RECORD, Outcome, csv, json, too_long};

const SAMPLE_BYTES: usize = 256 << 10;
const UTF_8_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FileDialect {
    pub(crate) coding: Coding,
    pub(crate) syntax: Syntax,
    pub start: Place,
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    pub(crate) is_encoding_guessed: bool,
    /// The one whose change records are taken, if the file's start has shown it.
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    pub(crate) source_table: Option<SourceTable>,
    #[serde(default, skip_serializing_if = "tidemark_core::is_default")]
    pub(crate) notes: Vec<String>,
    /// Only read. Earlier releases decoded Windows-1252 after cutting the blocks, so a file that one left partly read
    /// has its place in bytes of that encoding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    letters: Option<String>,
}

impl FileDialect {
    pub async fn detect(object: &Object, expected: &Expected) -> Outcome<Self> {
        let name = &object.file.name;
        let mut layout = Self::default();
        layout.coding.compression = match &object.read(0..6).await?[..] {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Compression::Zstd),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41] | [b'B', b'Z', b'h', _, 0x17, 0x72] => Some(Compression::Bzip2),
            _ => None,
        };
        let mut text = Text::open(object, &layout.coding, 0).await?;
        text.fill(SAMPLE_BYTES).await?;
        if text.buffer.is_empty() {
            return Ok(layout);
        }
        if is_manifest(name, &text.buffer, expected) {
            let note = "it looks like a manifest, and gives no rows. If it holds rows, name their columns in `columns`";
            let is_certain = expected.parsing.preset.is_some()
                || expected.parsing.names_from.is_some()
                || !has_common_words(&text.buffer);
            layout.notes.extend((!is_certain).then(|| note.to_owned()));
            return Ok(Self { syntax: Syntax::Manifest, ..layout });
        }
        check_is_read(name, &text.buffer)?;
        layout.syntax =
            match (binary_format(&text.buffer, layout.coding.compression.is_some())?, text_format(name, expected)) {
                (Some(Format::Xlsx), _) => crate::xlsx::find_table(object, expected, &mut layout.start).await?,
                (Some(_), _) => Syntax::Parquet,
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
        match evident_encoding(&text.buffer).or(expected.parsing.encoding) {
            Some(encoding) => self.coding.encoding = Some(encoding.name().to_owned()),
            None => guess_encoding(&text.buffer).map_or(Ok(()), |guess| self.take_guess(guess, expected))?,
        }
        if self.coding.encoding.as_ref().is_some_and(|name| name != UTF_8.name()) {
            text = Text::open(object, &self.coding, 0).await?;
            text.fill(SAMPLE_BYTES).await?;
        }
        if text.buffer.starts_with(UTF_8_MARK) {
            text.buffer.drain(..UTF_8_MARK.len());
            self.start.offset = UTF_8_MARK.len() as u64;
        }
        check_needs_no_preset(&object.file.name, &text.buffer, expected)?;
        let first = text.buffer.trim_ascii_start();
        let looks_like_json = first.starts_with(b"{")
            || first.strip_prefix(b"[").is_some_and(|rest| matches!(rest.trim_ascii_start(), [b'{' | b']', ..]));
        if format.map_or(looks_like_json, |format| format != Format::Csv) {
            self.of_json(text, expected).await
        } else {
            self.of_csv(object, text, expected).await
        }
    }

    async fn of_json(mut self, mut text: Text, expected: &Expected) -> Outcome<Self> {
        if expected.parsing.records.is_some() && !json::has_whole_value(&text.buffer) {
            text.fill(LONGEST_RECORD).await?;
        }
        let (framing, opening) = json::Framing::sniff(&text.buffer, text.has_ended, expected);
        self.notes.extend(json::check_wrapper(&text.buffer, text.has_ended, expected)?);
        self.source_table = json::own_source_table([&text.buffer[opening..]], expected);
        self.start =
            Place { offset: self.start.offset + opening as u64, line: 1 + count_lines(&text.buffer[..opening]) };
        Ok(Self { syntax: Syntax::Json(framing), ..self })
    }

    async fn of_csv(self, object: &Object, mut text: Text, expected: &Expected) -> Outcome<Self> {
        let mut expected = std::borrow::Cow::Borrowed(expected);
        if let Some(ending) = expected.parsing.names_from.clone().filter(|_| expected.parsing.names.is_none()) {
            expected.to_mut().parsing.names = Some(names_from_manifest(object, &ending).await?);
        }
        let is_guessing = expected.parsing.preset.is_none() && !expected.has_columns();
        let preset = headerless_preset(&object.file.name, &text.buffer).filter(|_| is_guessing);
        loop {
            let whole = if text.has_ended { Some(text.buffer.len()) } else { last_line_end(&text.buffer) };
            match (csv::sniff(&text.buffer[..whole.unwrap_or(0)], self.start, &expected), preset) {
                (Err(problem), Some(preset)) => {
                    let reason = format!("{}. Its name suggests `preset: {preset}`", problem.reason);
                    return Err(Problem { reason, ..problem }.into());
                }
                (Err(problem), None) => return Err(problem.into()),
                (Ok(Some((_, header, _))), Some(preset)) if header.is_doubtful => {
                    let reason =
                        format!("its name suggests that it has no header. Set `preset: {preset}`, or `header: true`");
                    return Err(Problem::new(reason).into());
                }
                (Ok(Some((dialect, header, start))), _) => {
                    return Ok(Self { syntax: Syntax::Csv(dialect, header), start, ..self });
                }
                (Ok(None), _) if text.has_ended => return Ok(self),
                (Ok(None), _) if text.buffer.len() > LONGEST_RECORD => return Err(too_long(1).into()),
                (Ok(None), _) => text.fill((text.buffer.len() * 8).min(LONGEST_RECORD + 1)).await?,
            }
        }
    }

    /// A guess is no more than that, so one that goes against the contract is refused.
    pub(crate) fn take_guess(&mut self, guess: &'static Encoding, expected: &Expected) -> Result<(), Problem> {
        let name = guess.name();
        if let Some(settled) = expected.contract.encoding.as_ref().filter(|it| guess != UTF_8 && *it != name) {
            return Err(Problem::new(format!(
                "it is not UTF-8, and looks like {name}, where the table's earlier files were read as {settled}. Name its `encoding`"
            )));
        }
        self.coding.encoding = Some(name.to_owned());
        self.is_encoding_guessed = guess != UTF_8;
        Ok(())
    }

    pub(crate) fn is_cut_before_decoding(&self) -> bool {
        self.letters.as_deref() == Some("windows1252")
    }

    pub fn is_parquet(&self) -> bool {
        matches!(self.syntax, Syntax::Parquet)
    }

    pub(crate) fn header(&self) -> Option<&Header> {
        match &self.syntax {
            Syntax::Csv(_, header) | Syntax::Xlsx { header, .. } => Some(header),
            _ => None,
        }
    }
}

fn binary_format(start: &[u8], is_compressed: bool) -> Result<Option<Format>, Problem> {
    match start {
        [b'P', b'A', b'R', b'1', ..=0x1f, ..] | [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..] if is_compressed => {
            Err(Problem::new("it is compressed twice, which is not read. Upload it without the outer compression"))
        }
        [b'P', b'A', b'R', b'1', ..=0x1f, ..] => Ok(Some(Format::Parquet)),
        [b'P', b'K', 3, 4, ..] => Ok(Some(Format::Xlsx)),
        _ => Ok(None),
    }
}

fn text_format(name: &str, expected: &Expected) -> Result<Option<Format>, Problem> {
    match expected.parsing.format.map_or_else(|| named_format(name), |format| Ok(Some(format)))? {
        Some(Format::Parquet | Format::Xlsx) => {
            Err(Problem::new("its contents are not what its name or `format` says. Upload it again, or rename it"))
        }
        format => Ok(format),
    }
}

/// None where the name leaves it open. A name that says something else, such as `notes.md`, is not guessed at.
fn named_format(name: &str) -> Result<Option<Format>, Problem> {
    let name = own_name(name).to_lowercase();
    let name =
        [".gz", ".gzip", ".zst", ".zstd", ".bz2"].iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(&name);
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
