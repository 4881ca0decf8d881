//! A survey of a file, block by block, which can convert each block as well.

use std::sync::Arc;

use encoding_rs::Encoding;
use futures::TryStreamExt;

use crate::Outcome;
use crate::convert::{Conversion, Converted};
use crate::place::Place;
use crate::reader::{Blocks, Reader};
use crate::survey::Survey;

enum Surveyed {
    Block(Box<(Survey, Option<Converted>)>),
    GuessedEncoding(&'static Encoding),
}

pub struct SurveyedBlock {
    /// Its rows, if the pass has a conversion.
    pub converted: Option<Converted>,
}

pub struct Pass<'a> {
    reader: &'a mut Reader,
    survey: &'a mut Survey,
    /// After the last block that has been added to the survey.
    pub place: &'a mut Place,
    conversion: Option<Arc<Conversion>>,
    blocks: Option<Blocks<Surveyed>>,
}

impl<'a> Pass<'a> {
    pub fn new(
        reader: &'a mut Reader,
        survey: &'a mut Survey,
        place: &'a mut Place,
        conversion: Option<Arc<Conversion>>,
    ) -> Self {
        Self { reader, survey, place, conversion, blocks: None }
    }

    /// Adds a block to the survey, and returns it. None is the file's end.
    pub async fn next_block(&mut self) -> Outcome<Option<SurveyedBlock>> {
        loop {
            let blocks = match &mut self.blocks {
                Some(blocks) => blocks,
                none => none.insert(start(self.reader, *self.place, self.conversion.clone())),
            };
            match blocks.try_next().await? {
                None => return Ok(None),
                Some((Surveyed::Block(block), end)) => {
                    let (later, converted) = *block;
                    self.survey.add(later, &self.reader.expected)?;
                    *self.place = end;
                    return Ok(Some(SurveyedBlock { converted }));
                }
                // All before this block is ASCII, so its place and its rows are the same in any encoding.
                Some((Surveyed::GuessedEncoding(encoding), _)) => {
                    self.reader.layout.take_guess(encoding, &self.reader.expected)?;
                    self.blocks = None;
                }
            }
        }
    }
}

impl Reader {
    /// Adds to the survey from `place` on, until the file ends or `is_time_up`. Returns whether it has ended.
    pub async fn survey(
        &mut self,
        survey: &mut Survey,
        place: &mut Place,
        is_time_up: impl Fn() -> bool,
    ) -> Outcome<bool> {
        let mut pass = Pass::new(self, survey, place, None);
        while pass.next_block().await?.is_some() {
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
}

fn start(reader: &Reader, from: Place, conversion: Option<Arc<Conversion>>) -> Blocks<Surveyed> {
    let parser = reader.parser();
    let expected = reader.expected.clone();
    reader.work(from, move |block| {
        if let Some(encoding) = parser.guessed_encoding(&block) {
            return Ok(Surveyed::GuessedEncoding(encoding));
        }
        let cells = parser.cells(block)?;
        let survey = Survey::of(&cells, &expected);
        let converted = conversion.as_ref().map(|conversion| conversion.convert(cells)).transpose()?;
        Ok(Surveyed::Block(Box::new((survey, converted))))
    })
}
