//! Rows of many partitions that wait in memory. They stay in the arrays that they came in, which cut up would be tiny.

use arrow_array::RecordBatch;
use arrow_select::interleave::interleave_record_batch;
use indexmap::IndexMap;
use tidemark_core::Result;
use tidemark_core::ports::CHUNK_BYTES;

/// A chunk, and a row of it.
type Place = (usize, usize);

/// Partitions are known by their numbers.
#[derive(Default)]
pub struct PartitionBuffer {
    chunks: Vec<RecordBatch>,
    places: IndexMap<usize, Vec<Place>>,
    rows: usize,
    pub bytes: usize,
    /// The sum, over the chunks, of how many partitions each has.
    spread: usize,
}

impl PartitionBuffer {
    pub fn add(&mut self, rows: RecordBatch, partitions: Vec<(usize, Vec<u32>)>) {
        let chunk = self.chunks.len();
        self.spread += partitions.len();
        for (partition, own) in partitions {
            self.places.entry(partition).or_default().extend(own.into_iter().map(|row| (chunk, row as usize)));
        }
        self.rows += rows.num_rows();
        self.bytes += rows.get_array_memory_size() + rows.num_rows() * size_of::<Place>();
        self.chunks.push(rows);
    }

    pub fn partitions(&self) -> Vec<usize> {
        self.places.keys().copied().collect()
    }

    /// Whether the same partitions keep coming back, and do not follow one another.
    pub fn is_scattered(&self) -> bool {
        self.spread > 2 * (self.places.len() + self.chunks.len())
    }

    pub fn bytes_of(&self, partition: usize) -> usize {
        self.places[&partition].len() * self.row_bytes()
    }

    fn row_bytes(&self) -> usize {
        self.bytes.div_ceil(self.rows.max(1)).max(1)
    }

    pub fn rows_of(&self, partitions: &[usize]) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<'_> {
        let places: Vec<Place> = partitions.iter().flat_map(|partition| &self.places[partition]).copied().collect();
        let chunks: Vec<&RecordBatch> = self.chunks.iter().collect();
        let at_once = CHUNK_BYTES.div_ceil(self.row_bytes());
        (0..places.len())
            .step_by(at_once)
            .map(move |first| Ok(interleave_record_batch(&chunks, &places[first..places.len().min(first + at_once)])?))
    }
}
