//! Reads a file block by block. Blocks are cut in order, and parsed and worked on side by side.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::percent_decode_str;
use tidemark_core::ingest::Problem;
use tokio::sync::mpsc;

use crate::blocking::{Sink, blocking};
use crate::cells::{Cells, identity};
use crate::convert::{Conversion, Converted};
use crate::dialect::FileDialect;
use crate::expected::Expected;
use crate::object::{Object, spawned};
use crate::place::{END, Place};
use crate::survey::{Findings, Survey};
use crate::syntax::Syntax;
use crate::text::{Charset, Text, count_lines, decode};
use crate::{Failure, LONGEST_RECORD, Outcome, csv, json, parquet_rows, too_long, xlsx};

const BLOCKS_AT_ONCE: usize = 4;
/// In a table with more columns than this, blocks are smaller: a short row still takes a place in each.
const ROOMY_COLUMNS: usize = 64;

enum Block {
    Text { bytes: Vec<u8>, start: Place, is_last: bool },
    Cells(Cells),
}

type Blocks<T> = BoxStream<'static, Outcome<(T, Place)>>;

pub struct Reader {
    pub object: Object,
    pub layout: FileDialect,
    pub expected: Arc<Expected>,
    pub block_bytes: usize,
}

impl Reader {
    /// Adds to the survey from `place` on, until the file ends or `is_time_up`. Returns whether it has ended.
    pub async fn survey(
        &mut self,
        survey: &mut Survey,
        place: &mut Place,
        is_time_up: impl Fn() -> bool,
    ) -> Outcome<bool> {
        let expected = self.expected.clone();
        let mut blocks = self.work(*place, move |cells, letters| Ok((Survey::of(&cells, &expected), letters)));
        while let Some(((later, letters), end)) = blocks.try_next().await? {
            self.layout.letters = match (self.layout.letters, letters) {
                (Charset::Ascii, letters) | (letters, Charset::Ascii) => letters,
                (before, now) if before == now => now,
                _ => return Err(Problem::at(
                    place.line,
                    "UTF-8 is mixed with another encoding, here or soon after. Mend the file, or name its `encoding`",
                )
                .into()),
            };
            survey.add(later, &self.expected)?;
            *place = end;
            if is_time_up() {
                return Ok(false);
            }
        }
        let mut unhashed = self.object.unhashed();
        while unhashed.try_next().await?.is_some() {
            if is_time_up() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn conclude(&self, survey: Survey) -> Result<Findings, Problem> {
        let may_be_european = matches!(self.layout.syntax, Syntax::Csv(dialect, _) if dialect.delimiter == b';');
        let mut findings = survey.conclude(&self.expected, may_be_european)?;
        findings.has_header = self.layout.header().is_some();
        findings.folders = folders(&self.object.file.name).iter().map(|(name, _)| identity(name)).collect();
        findings.notes.extend(self.layout.header().iter().flat_map(|header| header.notes.clone()));
        if self.layout.letters == Charset::Windows1252 {
            findings.notes.push("it is not UTF-8, and is read as Windows-1252. `encoding` settles that".to_owned());
        }
        Ok(findings)
    }

    /// Each block comes with the place after it.
    pub fn convert(&self, conversion: Conversion, from: Place) -> Blocks<Converted> {
        self.work(from, move |cells, _| Ok(conversion.convert(cells)?))
    }

    fn work<T: Send + 'static>(
        &self,
        from: Place,
        work: impl Fn(Cells, Charset) -> Outcome<T> + Send + Sync + 'static,
    ) -> Blocks<T> {
        let layout = self.layout.clone();
        let expected = self.expected.clone();
        let folders = folders(&self.object.file.name);
        let work = Arc::new(move |block: Block| {
            let (mut cells, letters) = parse(block, &layout, &expected)?;
            folders.iter().for_each(|(name, value)| cells.add_constant(name, value.as_deref()));
            cells.select(&expected);
            work(cells, letters)
        });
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
            Syntax::Empty => stream::empty().boxed(),
            Syntax::Parquet => on_a_thread(move |send| parquet_rows::read(object, from.line, size, send)),
            Syntax::Xlsx { sheet, header } => {
                let read = async move {
                    let bytes = object.read(0..object.file.bytes).await?;
                    Ok::<_, Failure>(on_a_thread(move |send| xlsx::read(bytes, &sheet, &header, from.line, size, send)))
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

struct BlockSplitter {
    text: Text,
    syntax: Syntax,
    place: Place,
    size: usize,
}

impl BlockSplitter {
    async fn next(splitter: Option<Self>) -> Outcome<Option<((Block, Place), Option<Self>)>> {
        let Some(mut splitter) = splitter else { return Ok(None) };
        let start = splitter.place;
        let mut wanted = splitter.size;
        let end = loop {
            splitter.text.fill(wanted).await?;
            if splitter.text.has_ended {
                return Ok(Some(((Block::Text { bytes: splitter.text.buffer, start, is_last: true }, END), None)));
            }
            let end = match &splitter.syntax {
                Syntax::Csv(dialect, _) => dialect.last_record_end(&splitter.text.buffer),
                Syntax::Json(framing) => framing.last_record_end(&splitter.text.buffer),
                _ => None,
            };
            match end {
                Some(end) => break end,
                None if wanted > LONGEST_RECORD => return Err(too_long(start.line).into()),
                None => wanted = (wanted * 2).min(LONGEST_RECORD + 2),
            }
        };
        let mut rest = Vec::with_capacity(splitter.size);
        rest.extend(splitter.text.buffer.drain(end..));
        let bytes = std::mem::replace(&mut splitter.text.buffer, rest);
        splitter.place = Place { offset: start.offset + end as u64, line: start.line + count_lines(&bytes) };
        Ok(Some(((Block::Text { bytes, start, is_last: false }, splitter.place), Some(splitter))))
    }
}

fn parse(block: Block, layout: &FileDialect, expected: &Expected) -> Outcome<(Cells, Charset)> {
    let (bytes, start, is_last) = match block {
        Block::Cells(cells) => return Ok((cells, Charset::Ascii)),
        Block::Text { bytes, start, is_last } => (bytes, start, is_last),
    };
    let (text, letters) = decode(bytes, layout.coding.encoding.is_none(), start.line, start.offset)?;
    let cells = match &layout.syntax {
        Syntax::Csv(dialect, header) => csv::cells(text, start.line, *dialect, header, expected),
        Syntax::Json(framing) => json::cells(&text, start.line, *framing, is_last, expected)?,
        _ => Cells::default(),
    };
    Ok((cells, letters))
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
