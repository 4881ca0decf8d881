//! Converts stored values to the type that their column has been given at the source.

use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow_schema::{DataType, SchemaRef};
use tidemark_core::Result;

/// A value that the new type cannot hold is rounded, or becomes NULL.
fn convert(values: &dyn Array, to: &DataType) -> ArrayRef {
    arrow_cast::cast(values, to).unwrap_or_else(|_| new_null_array(to, values.len()))
}

/// The wanted columns by name. One that the rows lack is NULL.
pub fn convert_rows(rows: &RecordBatch, wanted: &SchemaRef) -> Result<RecordBatch> {
    let columns = wanted.fields().iter().map(|field| match rows.column_by_name(field.name()) {
        Some(values) => convert(values, field.data_type()),
        None => new_null_array(field.data_type(), rows.num_rows()),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(wanted.clone(), columns.collect(), &options)?)
}

/// Whether every value comes back as it was.
pub fn is_reversible(values: &dyn Array, to: &DataType) -> bool {
    *convert(&convert(values, to), values.data_type()) == *values
}

#[cfg(test)]
mod tests {
    use arrow_array::{Float64Array, StringArray};

    use super::*;

    #[test]
    fn a_conversion_loses_a_value_unless_it_can_be_undone() {
        let as_number = |text| is_reversible(&StringArray::from(vec![text, None]), &DataType::Int32);
        assert_eq!([Some("7"), Some("007"), Some("x"), None].map(as_number), [true, false, false, true]);
        let as_whole = |number| is_reversible(&Float64Array::from(vec![number]), &DataType::Int64);
        assert_eq!([2.0, 2.5].map(as_whole), [true, false]);
    }
}
