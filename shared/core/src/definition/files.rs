//! Tables that are loaded from dropped files or by a stream: where those lie, and how they are read.

use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, layout};

#[derive(Debug, Clone, PartialEq)]
pub enum Location {
    /// On a stack, `written` is a folder of the stack's own bucket.
    Folder { written: String, path: PathBuf },
    /// The prefix is empty or ends with a slash.
    Bucket { bucket: String, prefix: String },
}

impl Location {
    pub(super) fn parse(text: &str, folder: &Path) -> Result<Self> {
        let trimmed = text.trim().trim_start_matches("./").trim_end_matches('/');
        let (bucket, prefix) = match trimmed.strip_prefix("s3://") {
            Some(rest) => {
                rest.split_once('/').map_or((rest, String::new()), |(bucket, key)| (bucket, format!("{key}/")))
            }
            None if text.contains("://") || text.trim().is_empty() || text.starts_with('~') => ("", String::new()),
            None => return Ok(Self::Folder { written: trimmed.to_owned(), path: folder.join(text.trim()) }),
        };
        if bucket.is_empty() || trimmed.contains('*') {
            return Err(Error::invalid("`files` is neither a folder nor a place in S3")
                .remedy("Write ./inbox or s3://bucket/prefix, and give any pattern as a table's `match`."));
        }
        Ok(Self::Bucket { bucket: bucket.to_owned(), prefix })
    }

    /// The bucket and the prefix, as a stack with this bucket of its own sees them.
    pub fn on_stack<'a>(&'a self, own_bucket: &'a str) -> Result<(&'a str, String)> {
        let (bucket, prefix) = match self {
            Self::Bucket { bucket, prefix } => (bucket.as_str(), prefix.clone()),
            Self::Folder { written, .. } => (own_bucket, format!("{written}/")),
        };
        if bucket == own_bucket && (!prefix.starts_with(layout::INBOX) || prefix.contains("/../")) {
            return Err(Error::invalid(format!("a stack takes files only from {} in its own bucket", layout::INBOX))
                .remedy("Write `files: ./inbox`, a folder below that, or s3://another-bucket/prefix."));
        }
        Ok((bucket, prefix))
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder { written, .. } => f.write_str(written),
            Self::Bucket { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}

/// Which files, topics or partition keys belong to a table.
#[derive(Debug, Clone)]
pub struct Pattern(GlobMatcher);

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches("./").trim_start_matches('/');
        let text = if text.ends_with('/') { format!("{text}**") } else { text.to_owned() };
        let glob =
            GlobBuilder::new(&text).literal_separator(true).case_insensitive(true).backslash_escape(true).build();
        glob.map(|glob| Self(glob.compile_matcher())).map_err(|error| {
            Error::invalid(format!("`match` is not a pattern: {}", error.kind()))
                .remedy("Write, for example, \"prices/**\" or \"*.csv\".")
        })
    }

    pub fn text(&self) -> &str {
        self.0.glob().glob()
    }

    /// What every name that matches starts with, exactly. Only that much need be listed.
    pub fn prefix(&self) -> &str {
        self.text().split(['*', '?', '[', '{', '\\']).next().unwrap_or_default()
    }

    pub fn matches(&self, name: &str) -> bool {
        name.starts_with(self.prefix()) && self.0.is_match(name)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(extend("enum" = ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]))]
pub enum Format {
    #[serde(alias = "tsv")]
    Csv,
    #[serde(alias = "jsonl")]
    Json,
    Parquet,
    Xlsx,
}

/// How a quote is written inside a quoted field.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Quoting {
    Doubled,
    Backslash,
    /// Quotes are ordinary characters.
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(extend("enum" = ["point", ".", "comma", ","]))]
pub enum DecimalMark {
    #[serde(alias = ".")]
    Point,
    #[serde(alias = ",")]
    Comma,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

/// Records that describe changes to rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Changes {
    Dms,
    Debezium,
}

/// What becomes of a file's rows in an `append` table when the file is written again with other contents.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnChange {
    #[default]
    Replace,
    Append,
}

/// A setting that is none is worked out from each file.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Parsing {
    pub format: Option<Format>,
    #[serde(serialize_with = "encoding_name")]
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<u8>,
    pub quoting: Option<Quoting>,
    /// Lines above the header.
    pub skip_rows: Option<u64>,
    /// For files that have no header.
    pub names: Option<Vec<String>>,
    pub sheet: Option<String>,
    pub decimal: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    /// Spellings of NULL, beside the empty field.
    pub nulls: Vec<String>,
    /// Whether a column without a declared type is text, whatever it holds.
    pub all_text: bool,
    pub changes: Option<Changes>,
    /// The share of a file's rows that may be bad, from 0 to 1.
    pub bad_rows: f64,
}

fn encoding_name<S: serde::Serializer>(encoding: &Option<&'static Encoding>, serializer: S) -> Result<S::Ok, S::Error> {
    encoding.map(Encoding::name).serialize(serializer)
}

/// The settings that only a table of files or of a stream has.
#[derive(Debug, Clone)]
pub struct IngestSpec {
    pub pattern: Pattern,
    pub parsing: Parsing,
    pub order_by: Vec<String>,
    pub on_change: OnChange,
}

pub(super) fn parse_encoding(label: &str) -> Result<&'static Encoding> {
    let known = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    known(label).or_else(|| known(&label.replace('-', ""))).ok_or_else(|| {
        Error::invalid(format!("unknown encoding `{label}`"))
            .remedy("Write, for example, utf-8, windows-1252, windows-1251, utf-16le or shift_jis.")
    })
}

pub(super) fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err(Error::invalid("`delimiter` is not one ASCII character").remedy("Write, for example, \";\" or tab.")),
    }
}

pub(super) fn parse_share(text: &str) -> Result<f64> {
    let percent = if text == "0" { Some(text) } else { text.strip_suffix('%') };
    let percent = percent.and_then(|percent| percent.trim().parse::<f64>().ok());
    percent
        .filter(|percent| (0.0..=100.0).contains(percent))
        .map(|percent| percent / 100.0)
        .ok_or_else(|| Error::invalid("`bad_rows` is not a percentage").remedy("Write, for example, 0.5%."))
}
