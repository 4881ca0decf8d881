//! Iceberg's partitions: the spec for a recipe, and the partition of each row.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;
use iceberg::spec::{Literal, PartitionSpec, SchemaRef, Struct, Transform};
use iceberg::transform::create_transform_function;
use tidemark_core::definition::{Grain, PartitionTerm};
use tidemark_core::error::suggest;
use tidemark_core::{Error, Result};

use crate::error::explain;

pub fn transform(grain: Grain) -> Transform {
    match grain {
        Grain::Identity => Transform::Identity,
        Grain::Year => Transform::Year,
        Grain::Month => Transform::Month,
        Grain::Day => Transform::Day,
        Grain::Hour => Transform::Hour,
        Grain::Bucket(count) => Transform::Bucket(count),
        Grain::Truncate(width) => Transform::Truncate(width),
    }
}

pub fn spec(terms: &[PartitionTerm], schema: &SchemaRef) -> Result<PartitionSpec> {
    let unusable = |error: iceberg::Error| {
        Error::stopped(format!("`partition_by` does not suit the columns: {}", error.message()))
            .remedy("Choose another way, or `cast` the column.")
    };
    let mut spec = PartitionSpec::builder(schema.clone());
    for PartitionTerm { column, grain } in terms {
        if schema.field_by_name(column).is_none() {
            return Err(Error::stopped(format!("there is no column `{column}`, which `partition_by` names"))
                .remedy(suggest(column, schema.as_struct().fields().iter().map(|field| field.name.as_str()))));
        }
        let mut name = column.clone();
        if *grain != Grain::Identity {
            name += &format!("_{}", transform(*grain)).replace('[', "_").replace(']', "");
            while schema.field_by_name(&name).is_some() {
                name.push('_');
            }
        }
        spec = spec.add_partition_field(column, name, transform(*grain)).map_err(unusable)?;
    }
    spec.build().map_err(unusable)
}

/// The rows of each partition. Each term is a column's place among `rows`, with what is done to it.
pub fn split(rows: &RecordBatch, terms: &[(usize, Transform)]) -> Result<Vec<(Struct, Vec<u32>)>> {
    let transformed = |(column, transform): &(usize, Transform)| transformed(rows.column(*column), transform);
    let values: Vec<ArrayRef> = terms.iter().map(transformed).collect::<Result<_>>()?;
    let converter = RowConverter::new(values.iter().map(|it| SortField::new(it.data_type().clone())).collect())?;
    let encoded = converter.convert_columns(&values)?;
    let mut places = HashMap::new();
    let mut groups = Vec::new();
    for (row, partition) in encoded.iter().enumerate() {
        let place = *places.entry(partition).or_insert(groups.len());
        if place == groups.len() {
            groups.push((values.iter().map(|it| literal(it, row)).collect::<Result<Struct>>()?, Vec::new()));
        }
        groups[place].1.push(row as u32);
    }
    Ok(groups)
}

fn transformed(values: &ArrayRef, transform: &Transform) -> Result<ArrayRef> {
    const MICROS_IN_A_DAY: i64 = 86_400_000_000;
    match values.as_primitive_opt::<TimestampMicrosecondType>() {
        // The crate gives the wrong day for some times before 1970.
        Some(times) if *transform == Transform::Day => {
            Ok(Arc::new(times.unary::<_, Date32Type>(|micros| micros.div_euclid(MICROS_IN_A_DAY) as i32)))
        }
        _ => create_transform_function(transform).and_then(|it| it.transform(values.clone())).map_err(explain),
    }
}

fn literal(values: &dyn Array, row: usize) -> Result<Option<Literal>> {
    Ok(Some(match values.data_type() {
        _ if values.is_null(row) => return Ok(None),
        DataType::Boolean => Literal::bool(values.as_boolean().value(row)),
        DataType::Int32 => Literal::int(values.as_primitive::<Int32Type>().value(row)),
        DataType::Date32 => Literal::int(values.as_primitive::<Date32Type>().value(row)),
        DataType::Int64 => Literal::long(values.as_primitive::<Int64Type>().value(row)),
        DataType::Timestamp(..) => Literal::long(values.as_primitive::<TimestampMicrosecondType>().value(row)),
        DataType::Utf8 => Literal::string(values.as_string::<i32>().value(row)),
        other => {
            return Err(Error::stopped(format!("values of type {other} cannot name partitions"))
                .remedy("Use `bucket`, or `cast` the column."));
        }
    }))
}
