//! A file's cells as Arrow, in the table's types.

use std::sync::Arc;

use arrow_array::builder::{BinaryBuilder, StringBuilder};
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, RecordBatch, RecordBatchOptions, StringArray,
    new_null_array,
};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, NullBuffer};
use arrow_schema::SchemaRef;
use arrow_select::filter::filter_record_batch;
use tidemark_core::Result;
use tidemark_core::ingest::{PROVENANCE, Problem};
use tidemark_core::names::identity;
use tidemark_core::schema::{ColumnType, TableSchema};

use crate::cells::{Cells, Change, Column, Reject};
use crate::expected::Expected;
use crate::survey::{Findings, RowProblems};
use crate::target::Target;
use crate::value::{Spelling, Value, not_text, text_of_bytes};

/// How one file's columns become the table's.
pub struct Conversion {
    expected: Arc<Expected>,
    schema: SchemaRef,
    columns: Vec<ColumnConversion>,
}

struct ColumnConversion {
    identity: String,
    target: Target,
    spelling: Spelling,
}

pub struct Converted {
    /// Without the columns that say which file they came from.
    pub rows: RecordBatch,
    pub deleted: BooleanBuffer,
    /// In the order of their lines.
    pub rejects: Vec<Reject>,
    pub incomplete: Vec<Incomplete>,
    /// The deletes that have a place in their source's log, each with a hash of that.
    pub logged_deletes: Vec<(usize, u64)>,
}

/// A row whose record leaves out values that have not changed. They are NULL in it so far.
pub struct Incomplete {
    pub row: usize,
    /// By their names in the lake.
    pub columns: Vec<String>,
    /// A delete at the same place in the log has the row's old key.
    pub log_position: Option<u64>,
    /// What to report if the table does not have those values.
    pub reject: Reject,
}

impl Conversion {
    pub fn new(expected: &Arc<Expected>, schema: &TableSchema, findings: &Findings) -> Self {
        let mut schema = schema.clone();
        schema.columns.retain(|column| !PROVENANCE.contains(&column.name.as_str()));
        let columns = schema.columns.iter().map(|column| {
            let identity = identity(&column.source_name);
            let is_declared = expected.is_declared(&identity);
            let spelling = expected.spellings[findings.columns.get(&identity).map_or(0, |found| found.spelling)];
            let target = Target { column_type: column.column_type.clone(), is_declared, wider: None };
            ColumnConversion { identity, target, spelling }
        });
        Self { expected: expected.clone(), columns: columns.collect(), schema: schema.arrow() }
    }

    /// Whether both make the same rows of one file.
    pub fn gives_the_rows_of(&self, other: &Self) -> bool {
        let is_alike = |(ours, theirs): (&ColumnConversion, &ColumnConversion)| {
            let is_spelt_alike = ours.spelling == theirs.spelling || ours.target.column_type == ColumnType::String;
            ours.identity == theirs.identity && ours.target == theirs.target && is_spelt_alike
        };
        self.schema == other.schema && self.columns.iter().zip(&other.columns).all(is_alike)
    }

    pub fn convert(&self, mut cells: Cells) -> Result<Converted> {
        let mut problems = cells.unfit_rows(&self.expected);
        let by_identity: std::collections::HashMap<&str, &Column> =
            cells.columns.iter().map(|column| (column.identity.as_str(), column)).collect();
        let arrays = self.columns.iter().map(|ColumnConversion { identity, target, spelling }| {
            match by_identity.get(identity.as_str()) {
                Some(column) => {
                    Builder { cells: &cells, column, expected: &self.expected, target, spelling: *spelling }
                        .build(&mut problems)
                }
                None => new_null_array(&target.column_type.arrow(None), cells.rows.len()),
            }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(cells.rows.len()));
        let mut rows = RecordBatch::try_new_with_options(self.schema.clone(), arrays.collect(), &options)?;

        let is_good = |row: &usize| problems.0.is_empty() || !problems.0.contains_key(&(*row as u32));
        let deleted = (0..cells.rows.len()).filter(is_good).map(|row| cells.rows[row].is_delete).collect();
        if !problems.0.is_empty() {
            let good = BooleanBuffer::collect_bool(cells.rows.len(), |row| is_good(&row));
            rows = filter_record_batch(&rows, &BooleanArray::new(good, None))?;
        }
        let mut incomplete = Vec::new();
        let mut logged_deletes = Vec::new();
        for (row, own) in (0..cells.rows.len()).filter(is_good).enumerate() {
            match &cells.rows[own].change {
                Some(change) if cells.rows[own].is_delete => {
                    logged_deletes.extend(change.log_position.map(|at| (row, at)))
                }
                Some(change) => {
                    incomplete.extend(self.incomplete(&cells, own, change).map(|it| Incomplete { row, ..it }))
                }
                None => {}
            }
        }
        let mut rejects = std::mem::take(&mut cells.rejects);
        rejects.extend(problems.0.into_iter().map(|(row, problem)| Reject {
            problem,
            rows: 1,
            record: cells.record(row as usize),
        }));
        rejects.sort_by_key(|reject| reject.problem.line);
        if self.expected.selected.is_some() {
            // A record's text holds the columns that were meant to be left out.
            rejects
                .iter_mut()
                .chain(incomplete.iter_mut().map(|it| &mut it.reject))
                .for_each(|reject| reject.record.clear());
        }
        Ok(Converted { rows, deleted, rejects, incomplete, logged_deletes })
    }

    fn incomplete(&self, cells: &Cells, row: usize, change: &Change) -> Option<Incomplete> {
        let loaded = |identity: &String| self.columns.iter().position(|column| column.identity == *identity);
        let columns: Vec<String> =
            change.unchanged.iter().filter_map(loaded).map(|it| self.schema.field(it).name().clone()).collect();
        let reason = format!(
            "Debezium left the value of `{}` out, and the table has no earlier version of the row to take it from. Load \
             that first, or give the source's table REPLICA IDENTITY FULL and take a new snapshot",
            columns.first()?
        );
        let reject = Reject { problem: Problem::at(cells.rows[row].line, reason), rows: 1, record: cells.record(row) };
        Some(Incomplete { row, columns, log_position: change.log_position, reject })
    }
}

struct Builder<'a> {
    cells: &'a Cells,
    column: &'a Column,
    expected: &'a Expected,
    target: &'a Target,
    spelling: Spelling,
}

impl Builder<'_> {
    fn build(&self, problems: &mut RowProblems) -> ArrayRef {
        let target = self.target;
        let zone = self.expected.zone;
        match target.column_type {
            ColumnType::Boolean => {
                let (values, nulls) = self.values(problems, |value, text| target.boolean(value, text));
                Arc::new(BooleanArray::new(values.into(), Some(nulls)))
            }
            ColumnType::Int => self.primitive::<Int32Type>(problems, |value| target.long(value)?.try_into().ok()),
            ColumnType::Long => self.primitive::<Int64Type>(problems, |value| target.long(value)),
            ColumnType::Float => self.primitive::<Float32Type>(problems, |value| Some(target.double(value)? as f32)),
            ColumnType::Double => self.primitive::<Float64Type>(problems, |value| target.double(value)),
            ColumnType::Decimal { precision, scale } => {
                self.primitive::<Decimal128Type>(problems, |value| target.decimal(value, precision, scale))
            }
            ColumnType::Date => self.primitive::<Date32Type>(problems, |value| target.date(value)),
            ColumnType::Timestamp => {
                self.primitive::<TimestampMicrosecondType>(problems, |value| target.timestamp(value))
            }
            ColumnType::Timestamptz => {
                self.primitive::<TimestampMicrosecondType>(problems, |value| target.instant(value, zone))
            }
            ColumnType::Binary => {
                // Parquet's bytes come as hexadecimal.
                let is_hex = self.column.hint == Some(ColumnType::Binary);
                let bytes = |text: &str| hex::decode(text).ok().filter(|_| is_hex).unwrap_or_else(|| text.into());
                let mut values = BinaryBuilder::new();
                values.extend(self.texts().map(|text| text.map(bytes)));
                Arc::new(values.finish())
            }
            ColumnType::String if self.expected.decodes_bytes(self.column) => {
                let decode = |(hexadecimal, row): (Option<&str>, u32)| {
                    let text = text_of_bytes(hexadecimal?);
                    if text.is_none() {
                        problems.note(row, || not_text(self.cells.rows[row as usize].line, &self.column.name));
                    }
                    text
                };
                Arc::new(self.texts().zip(0..).map(decode).collect::<StringArray>())
            }
            ColumnType::String | ColumnType::List(_) => {
                let bytes = self.column.cells.iter().map(|cell| (cell.end - cell.start) as usize).sum();
                let mut values = StringBuilder::with_capacity(self.cells.rows.len(), bytes);
                values.extend(self.texts());
                Arc::new(values.finish())
            }
        }
    }

    /// One for each row.
    fn texts(&self) -> impl Iterator<Item = Option<&str>> {
        let mut cells = self.column.cells.iter().peekable();
        (0..self.cells.rows.len() as u32).map(move |row| {
            let cell = cells.next_if(|cell| cell.row == row)?;
            let text = self.cells.value(cell);
            (!self.expected.is_null(text, cell.kind)).then_some(text)
        })
    }

    fn primitive<T: ArrowPrimitiveType>(
        &self,
        problems: &mut RowProblems,
        fit: impl Fn(&Value) -> Option<T::Native>,
    ) -> ArrayRef {
        let (values, nulls) = self.values(problems, |value, _| fit(value));
        Arc::new(
            PrimitiveArray::<T>::new(values.into(), Some(nulls)).with_data_type(self.target.column_type.arrow(None)),
        )
    }

    fn values<T: Copy + Default>(
        &self,
        problems: &mut RowProblems,
        fit: impl Fn(&Value, &str) -> Option<T>,
    ) -> (Vec<T>, NullBuffer) {
        let rows = self.cells.rows.len();
        let mut values = vec![T::default(); rows];
        let mut is_valid = BooleanBufferBuilder::new(rows);
        is_valid.append_n(rows, false);
        for cell in &self.column.cells {
            let row = cell.row as usize;
            let text = self.cells.value(cell);
            if self.expected.is_null(text, cell.kind) {
                continue;
            }
            let fitted = Value::read_then(
                text,
                cell.kind,
                self.spelling,
                #[inline(always)]
                |value, _| (!matches!(value, Value::Blank)).then(|| fit(&value, text)),
            );
            let Some(fitted) = fitted else { continue };
            match fitted {
                Some(value) => {
                    values[row] = value;
                    is_valid.set_bit(row, true);
                }
                None => problems.note(cell.row, || {
                    Problem::at(self.cells.rows[row].line, self.target.misfit(&self.column.name, text))
                }),
            }
        }
        (values, NullBuffer::new(is_valid.finish()))
    }
}
