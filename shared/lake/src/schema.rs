//! A curated table's schema, and how it follows the batches'.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{Field, SchemaRef};
use iceberg::spec::{ListType, NestedField, NestedFieldRef, PrimitiveType, Schema, Type};
use tidemark_core::ports::CatalogColumn;
use tidemark_core::schema::{Column, ColumnType, take_id, with_id};
use tidemark_core::{Error, Result};

use crate::error::explain;

pub fn iceberg_type(column_type: &ColumnType, element_id: i32) -> Type {
    Type::Primitive(match column_type {
        ColumnType::Boolean => PrimitiveType::Boolean,
        ColumnType::Int => PrimitiveType::Int,
        ColumnType::Long => PrimitiveType::Long,
        ColumnType::Float => PrimitiveType::Float,
        ColumnType::Double => PrimitiveType::Double,
        ColumnType::Decimal { precision, scale } => {
            PrimitiveType::Decimal { precision: (*precision).into(), scale: (*scale).into() }
        }
        ColumnType::Date => PrimitiveType::Date,
        ColumnType::Timestamp => PrimitiveType::Timestamp,
        ColumnType::Timestamptz => PrimitiveType::Timestamptz,
        ColumnType::String => PrimitiveType::String,
        ColumnType::Binary => PrimitiveType::Binary,
        ColumnType::List(element) => {
            return Type::List(ListType::new(
                NestedField::list_element(element_id, iceberg_type(element, 0), false).into(),
            ));
        }
    })
}

/// None for a type that only another engine can have added.
fn column_type(of: &Type) -> Option<ColumnType> {
    match of {
        Type::List(list) => Some(ColumnType::List(Box::new(column_type(&list.element_field.field_type)?))),
        Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
            ColumnType::decimal(*precision as i32, *scale as i32)
        }
        _ => {
            use ColumnType::*;
            let plain = [Boolean, Int, Long, Float, Double, Date, Timestamp, Timestamptz, String, Binary];
            plain.into_iter().find(|plain| iceberg_type(plain, 0) == *of)
        }
    }
}

fn element_id(field: &NestedField) -> Option<i32> {
    match field.field_type.as_ref() {
        Type::List(list) => Some(list.element_field.id),
        _ => None,
    }
}

pub fn arrow(schema: &Schema, columns: Option<&[String]>) -> SchemaRef {
    let fields: Vec<&NestedFieldRef> = match columns {
        Some(names) => names.iter().filter_map(|name| schema.as_struct().field_by_name(name)).collect(),
        None => schema.as_struct().fields().iter().collect(),
    };
    let convert = |field: &NestedFieldRef| {
        Some(with_id(Field::new(&field.name, column_type(&field.field_type)?.arrow(element_id(field)), true), field.id))
    };
    Arc::new(arrow_schema::Schema::new(fields.into_iter().filter_map(convert).collect::<Vec<_>>()))
}

/// The schema that a table must have to take a batch. Columns that the source dropped stay, unless the batch
/// starts `afresh` and replaces every row. A column that is `retyped` gets a new field.
pub fn follow(
    current: &[NestedFieldRef],
    mut last_id: i32,
    columns: &[Column],
    afresh: bool,
    retyped: &[String],
) -> Result<Schema> {
    let mut fields = if afresh { Vec::new() } else { current.to_vec() };
    for column in columns {
        let existing = current.iter().find(|field| field.name == column.name);
        let must_narrow = |field: &&NestedFieldRef| {
            retyped.contains(&column.name)
                && column_type(&field.field_type).is_none_or(|held| !held.widens_to(&column.column_type))
        };
        let field = match existing.filter(|field| !must_narrow(field)).and_then(|field| widened(field, column)) {
            Some(field) => field,
            None if afresh || retyped.contains(&column.name) || (existing.is_none() && column.added_later) => {
                let id = take_id(&mut last_id);
                let element_id = column.element_id.map_or(0, |_| take_id(&mut last_id));
                NestedField::optional(id, &column.name, iceberg_type(&column.column_type, element_id))
            }
            None => {
                let cause = format!(
                    "the curated column `{}` has another type, or another engine has dropped or renamed it",
                    column.label()
                );
                return Err(Error::stopped(cause).remedy("Undo that.").or_reload());
            }
        };
        match fields.iter_mut().find(|known| known.name == field.name) {
            Some(known) => *known = field.into(),
            None => fields.push(field.into()),
        }
    }
    Schema::builder().with_fields(fields).build().map_err(explain)
}

fn widened(field: &NestedField, column: &Column) -> Option<NestedField> {
    let held = column_type(&field.field_type)?;
    if column.column_type.widens_to(&held) {
        return Some(field.clone());
    }
    let field_type = Box::new(iceberg_type(&column.column_type, element_id(field).unwrap_or(0)));
    held.widens_to(&column.column_type).then(|| NestedField { field_type, ..field.clone() })
}

/// For display only: readers take the schema from the metadata.
pub fn catalog_columns(schema: &Schema) -> Vec<CatalogColumn> {
    let column = |field: &NestedFieldRef| CatalogColumn {
        name: field.name.clone(),
        hive_type: column_type(&field.field_type).unwrap_or(ColumnType::String).to_string(),
        comment: field.doc.clone(),
        parameters: BTreeMap::from([
            ("iceberg.field.id".to_owned(), field.id.to_string()),
            ("iceberg.field.optional".to_owned(), (!field.required).to_string()),
            ("iceberg.field.current".to_owned(), true.to_string()),
        ]),
    };
    schema.as_struct().fields().iter().map(column).collect()
}
