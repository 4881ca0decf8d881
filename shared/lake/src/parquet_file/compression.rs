//! Chooses how hard zstd searches a column for repeats. Every choice gives an ordinary zstd frame.

use std::io::Result;

use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter::{self, HashLog, LiteralCompressionMode, TargetLength};
use zstd::zstd_safe::ParamSwitch;

const LEVEL: i32 = 1;
const SAMPLE_BYTES: usize = 64 << 10;
/// A quicker search is taken if it makes the sample no more than this many percent larger.
const TOLERATED_PERCENT: usize = 10;
/// The quickest comes first. At this level, the target length is the step from one place that is tried to the next.
const QUICKER_SEARCHES: [&[CParameter]; 2] = [
    // Next to none, which leaves Huffman coding. Random text, such as uuids, has only repeats that save nothing.
    &[TargetLength(128 << 10), LiteralCompressionMode(ParamSwitch::Enable)],
    // Only among the last few values, which is enough for a common prefix or suffix.
    &[HashLog(9), TargetLength(3), LiteralCompressionMode(ParamSwitch::Enable)],
];

pub fn compressor_for(first_page: &[u8]) -> Result<Compressor<'static>> {
    let mut thorough = Compressor::new(LEVEL)?;
    let Some(sample) = first_page.get(..SAMPLE_BYTES) else { return Ok(thorough) };
    let tolerated_bytes = thorough.compress(sample)?.len() * (100 + TOLERATED_PERCENT) / 100;
    for parameters in QUICKER_SEARCHES {
        let mut quicker = Compressor::new(LEVEL)?;
        parameters.iter().try_for_each(|parameter| quicker.set_parameter(*parameter))?;
        if quicker.compress(sample)?.len() <= tolerated_bytes {
            return Ok(quicker);
        }
    }
    Ok(thorough)
}
