//! Reads a file block by block. Blocks are cut in order, and parsed and worked on side by side.

use std::sync::Arc;

use encoding_rs::{Encoding, WINDOWS_1252};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::percent_decode_str;
use tidemark_core::definition::Format;
use tidemark_core::ingest::Problem;
use tidemark_core::names::identity;
use tokio::sync::mpsc;

use crate::blocking::{Sink, blocking};
use crate::cells::Cells;
use crate::convert::{Conversion, Converted};
use crate::dialect::FileDialect;
use crate::expected::Expected;
use crate::object::{Object, spawned};
use crate::place::Place;
use crate::splitter::{Block, BlockSplitter};
use crate::survey::{Findings, Survey};
use crate::syntax::Syntax;
use crate::text::{Text, guess_encoding, into_string};
use crate::{Failure, Outcome, csv, json, parquet_rows, xlsx};

const BLOCKS_AT_ONCE: usize = 4;
/// In a table with more columns than this, blocks are smaller: a short row still takes a place in each.
const ROOMY_COLUMNS: usize = 64;

pub(crate) type Blocks<T> = BoxStream<'static, Outcome<(T, Place)>>;

pub struct Reader {
    pub object: Object,
    pub layout: FileDialect,
    pub expected: Arc<Expected>,
    pub block_bytes: usize,
}

impl Reader {
    /// What the file would be found to hold if it ended with its first block. None if that says too little, or is refused.
    pub async fn sample(&self) -> Outcome<Option<Findings>> {
        let parser = self.parser();
        let first = self.blocks(self.layout.start).try_next().await?;
        let cells =
            first.filter(|(block, _)| parser.guessed_encoding(block).is_none()).map(|(block, _)| parser.cells(block));
        Ok(cells.and_then(|cells| self.conclude(Survey::of(&cells.ok()?, &self.expected)).ok()))
    }

    pub fn conclude(&self, survey: Survey) -> Result<Findings, Problem> {
        let layout = &self.layout;
        let (format, dialect) = match layout.syntax {
            Syntax::Empty | Syntax::Manifest => (None, None),
            Syntax::Csv(dialect, _) => (Some(Format::Csv), Some(dialect)),
            Syntax::Json(_) => (Some(Format::Json), None),
            Syntax::Parquet => (Some(Format::Parquet), None),
            Syntax::Xlsx { .. } => (Some(Format::Xlsx), None),
        };
        let mut findings = survey.conclude(&self.expected, dialect.map(|dialect| dialect.delimiter))?;
        findings.is_manifest = matches!(layout.syntax, Syntax::Manifest);
        findings.folders = folders(&self.object.file.name).iter().map(|(name, _)| identity(name)).collect();
        findings.notes.extend(layout.header().iter().flat_map(|header| &header.notes).chain(&layout.notes).cloned());
        let parsing = &self.expected.parsing;
        let is_numbered = parsing.has_header == Some(false) && parsing.names.is_none() && parsing.names_from.is_none();
        let shown = &mut findings.contract;
        shown.format = format;
        shown.dialect = dialect;
        shown.width = layout.header().filter(|_| is_numbered).map(|header| header.names.len());
        shown.encoding = layout.coding.encoding.clone().filter(|_| layout.is_encoding_guessed);
        if let Some(name) = &shown.encoding {
            findings.notes.push(format!("it is not UTF-8, and is read as {name}. `encoding` settles that"));
        }
        Ok(findings)
    }

    /// Each block comes with the place after it.
    pub fn convert(&self, conversion: Conversion, from: Place) -> Blocks<Converted> {
        let parser = self.parser();
        self.work(from, move |block| Ok(conversion.convert(parser.cells(block)?)?))
    }

    pub(crate) fn parser(&self) -> Parser {
        Parser {
            layout: self.layout.clone(),
            expected: self.expected.clone(),
            folders: folders(&self.object.file.name),
        }
    }

    pub(crate) fn work<T: Send + 'static>(
        &self,
        from: Place,
        work: impl Fn(Block) -> Outcome<T> + Send + Sync + 'static,
    ) -> Blocks<T> {
        let work = Arc::new(work);
        let start = move |block: Outcome<(Block, Place)>| {
            let work = work.clone();
            spawned(async move { block.and_then(|(block, end)| Ok((work(block)?, end))) })
        };
        self.blocks(from).map(start).buffered(BLOCKS_AT_ONCE).boxed()
    }

    fn blocks(&self, from: Place) -> Blocks<Block> {
        let object = self.object.clone();
        let layout = self.layout.clone();
        let size = (self.block_bytes * ROOMY_COLUMNS / self.expected.known.len().max(ROOMY_COLUMNS)).max(1);
        match layout.syntax.clone() {
            _ if from.is_end() => stream::empty().boxed(),
            Syntax::Empty | Syntax::Manifest => stream::empty().boxed(),
            Syntax::Parquet => on_a_thread(move |send| parquet_rows::read(object, from.line, size, send)),
            Syntax::Xlsx { sheet, header } => {
                let expected = self.expected.clone();
                let read = async move {
                    let bytes = object.read(0..object.file.bytes).await?;
                    Ok::<_, Failure>(on_a_thread(move |send| {
                        xlsx::read(bytes, &sheet, &header, &expected, from.line, size, send)
                    }))
                };
                stream::once(read).try_flatten().boxed()
            }
            syntax => {
                let open = async move {
                    let text = Text::open(&object, &layout.coding, from.offset).await?;
                    let splitter = BlockSplitter { text, syntax, place: from, size };
                    Ok::<_, Failure>(stream::try_unfold(Some(splitter), BlockSplitter::next))
                };
                stream::once(open).try_flatten().boxed()
            }
        }
    }
}

/// Turns one file's blocks into cells.
pub(crate) struct Parser {
    layout: FileDialect,
    expected: Arc<Expected>,
    folders: Vec<(String, Option<String>)>,
}

impl Parser {
    /// The encoding that a block shows, in a file that has been ASCII up to there.
    pub fn guessed_encoding(&self, block: &Block) -> Option<&'static Encoding> {
        let is_open = self.layout.coding.encoding.is_none() && !self.layout.is_cut_before_decoding();
        match block {
            Block::Text { bytes, .. } if is_open => guess_encoding(bytes),
            _ => None,
        }
    }

    pub fn cells(&self, block: Block) -> Outcome<Cells> {
        let mut cells = match block {
            Block::Cells(cells) => cells,
            Block::Text { bytes, start, is_last } => self.cells_of_text(bytes, start, is_last)?,
        };
        self.folders.iter().for_each(|(name, value)| cells.add_constant(name, value.as_deref()));
        cells.select(&self.expected);
        Ok(cells)
    }

    fn cells_of_text(&self, bytes: Vec<u8>, start: Place, is_last: bool) -> Result<Cells, Problem> {
        let Self { layout, expected, .. } = self;
        let text = match layout.is_cut_before_decoding() {
            true => WINDOWS_1252.decode_without_bom_handling(&bytes).0.into_owned(),
            false => into_string(bytes, start.line, start.offset)?,
        };
        match &layout.syntax {
            Syntax::Csv(dialect, header) => {
                let mut cells = csv::cells(text, start.line, *dialect, header, expected);
                if is_last {
                    cells.drop_footer(expected);
                }
                Ok(cells)
            }
            Syntax::Json(framing) => {
                json::cells(&text, start.line, *framing, is_last, layout.source_table.as_ref(), expected)
            }
            Syntax::Empty | Syntax::Manifest | Syntax::Parquet | Syntax::Xlsx { .. } => Ok(Cells::default()),
        }
    }
}

/// For libraries that block. If one panics on a damaged file, that is the file's failure and not the run's.
fn on_a_thread(read: impl FnOnce(Sink) -> Outcome<()> + Send + 'static) -> Blocks<Block> {
    let (sender, mut receiver) = mpsc::channel(1);
    let send = move |cells, line| sender.blocking_send(Ok((Block::Cells(cells), Place { offset: 0, line }))).is_ok();
    let failure = stream::once(blocking(move || read(&send))).filter_map(|outcome| async { outcome.err().map(Err) });
    stream::poll_fn(move |context| receiver.poll_recv(context)).chain(failure).boxed()
}

/// Hive's `key=value` folders.
fn folders(name: &str) -> Vec<(String, Option<String>)> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into);
    let pairs = name.rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')).filter(|(key, _)| !key.is_empty());
    let mut folders: Vec<_> = pairs
        .map(|(key, value)| (decoded(key), (value != "__HIVE_DEFAULT_PARTITION__").then(|| decoded(value))))
        .collect();
    folders.reverse();
    folders
}
