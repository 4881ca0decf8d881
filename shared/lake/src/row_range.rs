//! A range of rows that the source has cut, as the lake tells which of its own rows lie in it.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, RecordBatch, StringArray, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_row::{OwnedRow, RowConverter, SortField};
use arrow_schema::{DataType, SortOptions};
use iceberg::spec::Datum;
use parquet::file::metadata::RowGroupMetaData;
use tidemark_core::Result;
use tidemark_core::bookmark::{Position, Value};
use tidemark_core::schema::Column;

use crate::parquet_file::Bounds;

/// From its start, inclusive, to its end, exclusive. Text is ordered by its bytes, and NULL is the greatest value.
#[derive(Clone)]
pub struct RowRange {
    names: Vec<String>,
    converter: Arc<RowConverter>,
    start: Option<Edge>,
    end: Option<Edge>,
}

#[derive(Clone)]
struct Edge {
    row: OwnedRow,
    /// The first column's value, if Parquet's statistics can be compared with it.
    leading: Option<Datum>,
}

impl RowRange {
    /// None if a position has a value that its column's type in the lake cannot hold.
    pub fn new(columns: &[&Column], start: Option<&Position>, end: Option<&Position>) -> Option<Self> {
        let options = SortOptions { descending: false, nulls_first: false };
        let fields =
            columns.iter().map(|column| SortField::new_with_options(column.field().data_type().clone(), options));
        let converter = Arc::new(RowConverter::new(fields.collect()).ok()?);
        let edge = |position: Option<&Position>| {
            let Some(position) = position else { return Some(None) };
            let values = columns.iter().zip(position).map(|(column, value)| parse(value, column.field().data_type()));
            let values = values.collect::<Option<Vec<_>>>()?;
            let leading = datum(values.first()?);
            Some(Some(Edge { row: converter.convert_columns(&values).ok()?.row(0).owned(), leading }))
        };
        let names = columns.iter().map(|column| column.name.clone()).collect();
        Some(Self { names, start: edge(start)?, end: edge(end)?, converter })
    }

    pub fn holds(&self, rows: &RecordBatch) -> Result<BooleanArray> {
        if self.start.is_none() && self.end.is_none() {
            return Ok(BooleanBuffer::new_set(rows.num_rows()).into());
        }
        let column = |name: &String| Ok(rows.column(rows.schema_ref().index_of(name)?).clone());
        let all = self.converter.convert_columns(&self.names.iter().map(column).collect::<Result<Vec<_>>>()?)?;
        let is_within = |row| {
            self.start.as_ref().is_none_or(|start| start.row.row() <= all.row(row))
                && self.end.as_ref().is_none_or(|end| all.row(row) < end.row.row())
        };
        Ok(BooleanBuffer::collect_bool(rows.num_rows(), is_within).into())
    }

    pub(crate) fn leading_name(&self) -> Option<&str> {
        self.names.first().map(String::as_str)
    }

    /// `field_id` is that of the first column.
    pub(crate) fn may_be_in(&self, group: &RowGroupMetaData, field_id: i32) -> bool {
        let lies = |edge: &Option<Edge>, side: Ordering| {
            let value = edge.as_ref()?.leading.as_ref()?;
            let Bounds { lower, upper } = Bounds::of([group], field_id, value.data_type())?;
            Some(if side == Ordering::Less { upper } else { lower }.partial_cmp(value)? == side)
        };
        let nulls = Bounds::chunk(group, field_id).and_then(|chunk| chunk.statistics()?.null_count_opt());
        let is_before = nulls == Some(0) && lies(&self.start, Ordering::Less) == Some(true);
        !is_before && lies(&self.end, Ordering::Greater) != Some(true)
    }
}

fn parse(value: &Value, of: &DataType) -> Option<ArrayRef> {
    let given: ArrayRef = match value {
        Value::Null => return Some(new_null_array(of, 1)),
        Value::Number(text) | Value::Text(text) => Arc::new(StringArray::from(vec![text.as_str()])),
        Value::Bytes(digits) => Arc::new(BinaryArray::from_iter_values([hex::decode(digits).ok()?])),
    };
    cast_with_options(&given, of, &CastOptions { safe: false, ..CastOptions::default() }).ok()
}

fn datum(value: &ArrayRef) -> Option<Datum> {
    let micros = || value.as_primitive::<TimestampMicrosecondType>().value(0);
    Some(match value.data_type() {
        _ if value.is_null(0) => return None,
        DataType::Int32 => Datum::int(value.as_primitive::<Int32Type>().value(0)),
        DataType::Int64 => Datum::long(value.as_primitive::<Int64Type>().value(0)),
        DataType::Date32 => Datum::date(value.as_primitive::<Date32Type>().value(0)),
        DataType::Timestamp(_, None) => Datum::timestamp_micros(micros()),
        DataType::Timestamp(_, Some(_)) => Datum::timestamptz_micros(micros()),
        DataType::Utf8 => Datum::string(value.as_string::<i32>().value(0)),
        DataType::Binary => Datum::binary(value.as_binary::<i32>().value(0).iter().copied()),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use arrow_array::Int64Array;
    use tidemark_core::schema::ColumnType;

    use super::*;

    #[test]
    fn adjacent_ranges_share_no_row_and_skip_none() {
        let columns = [&Column::own(1, "a", ColumnType::String), &Column::own(2, "b", ColumnType::Long)];
        let texts: ArrayRef = Arc::new(StringArray::from(vec![Some("Z"), Some("a"), Some("a"), Some("é"), None]));
        let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(9), Some(-1), None, Some(0), Some(0)]));
        let rows = RecordBatch::try_from_iter([("a", texts), ("b", numbers)]).unwrap();
        let cut = vec![Value::Bytes("61".into()), Value::Number("5".into())];
        let holds = |start, end| RowRange::new(&columns, start, end).unwrap().holds(&rows).unwrap();
        assert_eq!(holds(None, Some(&cut)), vec![true, true, false, false, false].into());
        assert_eq!(holds(Some(&cut), None), vec![false, false, true, true, true].into());
    }

    #[test]
    fn a_position_that_the_lake_cannot_hold_gives_no_range() {
        let cut = vec![Value::Text("infinity".into())];
        assert!(RowRange::new(&[&Column::own(1, "a", ColumnType::Date)], None, Some(&cut)).is_none());
    }
}
