//! Which files and row groups can hold the rows that a batch is about, going by the bounds of one column.

use std::cmp::Ordering;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int32Type, Int64Type, TimestampMicrosecondType};
use futures::TryStreamExt;
use iceberg::spec::{DataFile, Datum, PrimitiveType, Schema};
use parquet::file::metadata::RowGroupMetaData;
use tidemark_core::Result;
use tidemark_core::batch::Batch;

use crate::parquet_file::{Bounds, ParquetReader};
use crate::{Objects, raw, schema};

/// A larger batch is described by its least and greatest key alone.
const MOST_LISTED_KEYS: u64 = 100_000;

#[derive(Clone)]
pub struct Interest {
    pub field_id: i32,
    /// In order, and never empty.
    ranges: Vec<Bounds>,
}

impl Interest {
    pub fn in_values(field_id: i32, mut values: Vec<Datum>) -> Option<Self> {
        values.sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        values.dedup();
        let ranges: Vec<Bounds> = values.into_iter().map(|it| Bounds { lower: it.clone(), upper: it }).collect();
        (!ranges.is_empty()).then_some(Self { field_id, ranges })
    }

    /// In the batch's values of the first key column. Bounds say nothing about NULL, so with one there is none.
    pub async fn in_keys(objects: &Objects, batch: &Batch, table: &Schema) -> Result<Option<Self>> {
        let column = batch.schema().columns.iter().find(|column| Some(&column.name) == batch.key.first());
        let field = column.and_then(|column| table.as_struct().field_by_name(&column.name));
        let (Some(column), Some(field)) = (column, field) else { return Ok(None) };
        let Some(key_type) = field.field_type.as_primitive_type() else { return Ok(None) };
        if batch.rows() <= MOST_LISTED_KEYS {
            let wanted = schema::arrow(table, Some(&batch.key[..1]));
            let all = raw::read(objects, &batch.files, wanted.fields().iter().map(|it| it.as_ref().clone()));
            let keys: Vec<_> = all.map_ok(|rows| datums(rows.column(0), key_type)).try_collect().await?;
            if let Some(keys) = keys.into_iter().collect::<Option<Vec<_>>>() {
                return Ok(Self::in_values(field.id, keys.into_iter().flatten().collect()));
            }
        }
        let mut groups = Vec::new();
        for file in &batch.files {
            groups.extend_from_slice(ParquetReader::open(objects, &file.key, file.bytes).await?.row_groups());
        }
        let null_count = |group| Bounds::chunk(group, column.id)?.statistics()?.null_count_opt();
        let has_no_null = groups.iter().all(|group| null_count(group) == Some(0));
        let bounds = Bounds::of(&groups, column.id, key_type).filter(|_| has_no_null);
        Ok(bounds.map(|bounds| Self { field_id: field.id, ranges: vec![bounds] }))
    }

    pub fn with_field_id(&self, field_id: i32) -> Self {
        Self { field_id, ..self.clone() }
    }

    pub fn rules_out_file(&self, file: &DataFile) -> bool {
        let bounds = file.lower_bounds().get(&self.field_id).zip(file.upper_bounds().get(&self.field_id));
        bounds.is_some_and(|(lower, upper)| self.rules_out(&Bounds { lower: lower.clone(), upper: upper.clone() }))
    }

    pub fn rules_out_group(&self, group: &RowGroupMetaData) -> bool {
        Bounds::of([group], self.field_id, self.ranges[0].lower.data_type()).is_some_and(|held| self.rules_out(&held))
    }

    fn rules_out(&self, held: &Bounds) -> bool {
        let below = self.ranges.partition_point(|range| range.upper < held.lower);
        self.ranges.get(below).is_none_or(|next| !next.may_overlap(held))
    }
}

/// None if one is NULL, or of a type that keys seldom have.
fn datums(values: &dyn Array, of: &PrimitiveType) -> Option<Vec<Datum>> {
    let times = || values.as_primitive::<TimestampMicrosecondType>().iter();
    match of {
        PrimitiveType::Int => values.as_primitive::<Int32Type>().iter().map(|it| it.map(Datum::int)).collect(),
        PrimitiveType::Long => values.as_primitive::<Int64Type>().iter().map(|it| it.map(Datum::long)).collect(),
        PrimitiveType::Date => values.as_primitive::<Date32Type>().iter().map(|it| it.map(Datum::date)).collect(),
        PrimitiveType::Timestamp => times().map(|it| it.map(Datum::timestamp_micros)).collect(),
        PrimitiveType::Timestamptz => times().map(|it| it.map(Datum::timestamptz_micros)).collect(),
        PrimitiveType::String => values.as_string::<i32>().iter().map(|it| it.map(Datum::string)).collect(),
        _ => None,
    }
}
