//! Our own pages against the library's reader, and their statistics against the library's writer.

use std::io::Cursor;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, RecordBatch, StringArray};
use arrow_select::concat::concat_batches;
use bytes::Bytes;
use fastrand::Rng;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::file::writer::SerializedFileWriter;

use super::column::{ColumnWriter, WholeNumbers};
use super::pieces::Pieces;

/// The columns differ in what zstd finds in them, in how many rows are NULL, and in where a bound is cut.
fn random_rows(random: &mut Rng) -> RecordBatch {
    let rows = random.usize(1..20_000);
    let null_percent = [0, 1, 50, 99, 100][random.usize(..5)];
    let mut column = |value: &dyn Fn(&mut Rng) -> String| -> Vec<Option<String>> {
        (0..rows).map(|_| (random.u32(..100) >= null_percent).then(|| value(random))).collect()
    };
    let hashes = column(&|random| format!("{:032x}", random.u128(..)));
    let addresses = column(&|random| format!("buyer{}@example.com", random.u32(..)));
    let long = column(&|random| {
        format!("{}{}{}", "a".repeat(random.usize(..3)), "€".repeat(random.usize(..60)), random.u32(..))
    });
    let bytes = BinaryArray::from_iter(long.iter().map(|text| text.as_ref().map(String::as_bytes)));
    let text = |values: Vec<Option<String>>| Arc::new(StringArray::from(values)) as ArrayRef;
    let columns =
        [("hash", text(hashes)), ("address", text(addresses)), ("bytes", Arc::new(bytes)), ("long", text(long))];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn written_by_us(rows: &RecordBatch, random: &mut Rng) -> Bytes {
    let root = ArrowSchemaConverter::new().convert(rows.schema_ref()).unwrap().root_schema_ptr();
    let mut file = SerializedFileWriter::new(Pieces::default(), root, Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let mut column = ColumnWriter::new(field, WholeNumbers::Plain);
        let mut first = 0;
        while first < values.len() {
            let length = random.usize(..9_000).min(values.len() - first);
            column.write(&values.slice(first, length)).unwrap();
            first += length;
        }
        column.end_chunk(&mut group).unwrap();
    }
    group.close().unwrap();
    file.into_inner().unwrap().0.into_iter().flatten().collect()
}

fn read(file: Bytes) -> ParquetRecordBatchReaderBuilder<Bytes> {
    ParquetRecordBatchReaderBuilder::try_new(file).unwrap()
}

#[test]
fn text_comes_back_with_the_statistics_that_the_library_gives_it() {
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let rows = random_rows(&mut random);
        let mut library = ArrowWriter::try_new(Cursor::new(Vec::new()), rows.schema(), None).unwrap();
        library.write(&rows).unwrap();
        let theirs = read(library.into_inner().unwrap().into_inner().into());
        let ours = read(written_by_us(&rows, &mut random));
        for (ours, theirs) in
            ours.metadata().row_group(0).columns().iter().zip(theirs.metadata().row_group(0).columns())
        {
            assert_eq!(ours.statistics(), theirs.statistics(), "seed {seed}");
            assert_eq!(ours.unencoded_byte_array_data_bytes(), theirs.unencoded_byte_array_data_bytes(), "seed {seed}");
        }
        let found: Vec<RecordBatch> = ours.build().unwrap().map(Result::unwrap).collect();
        assert!(concat_batches(rows.schema_ref(), &found).unwrap() == rows, "seed {seed}");
    }
}

#[test]
fn a_greatest_value_that_cannot_be_rounded_up_gives_no_bounds() {
    let values: ArrayRef = Arc::new(BinaryArray::from_iter_values([vec![1; 10], vec![0xff; 100_000]]));
    let file = read(written_by_us(&RecordBatch::try_from_iter([("a", values)]).unwrap(), &mut Rng::with_seed(0)));
    let statistics = file.metadata().row_group(0).column(0).statistics().unwrap();
    assert_eq!((statistics.max_bytes_opt(), statistics.null_count_opt()), (None, Some(0)));
}
