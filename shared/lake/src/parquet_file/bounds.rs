//! The least and greatest value of a column, from Parquet's statistics.
//!
//! Wrong bounds hide rows from filtered queries, and missing ones only cost time: when in doubt, there are none.

use std::cmp::Ordering;

use iceberg::spec::{Datum, PrimitiveType};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;

#[derive(Debug, Clone)]
pub struct Bounds {
    pub lower: Datum,
    pub upper: Datum,
}

impl Bounds {
    pub fn chunk(group: &RowGroupMetaData, field_id: i32) -> Option<&ColumnChunkMetaData> {
        group.columns().iter().find(|column| {
            let field = column.column_descr().self_type().get_basic_info();
            field.has_id() && field.id() == field_id
        })
    }

    /// Parquet shortens a long string's statistics, and rounds the greatest up, so they still bound it.
    pub fn of<'a>(
        groups: impl IntoIterator<Item = &'a RowGroupMetaData>,
        field_id: i32,
        field_type: &PrimitiveType,
    ) -> Option<Self> {
        let mut bounds: Option<Self> = None;
        for group in groups {
            let column = Self::chunk(group, field_id)?;
            let statistics = column.statistics().filter(|statistics| !statistics.is_min_max_deprecated())?;
            if statistics.null_count_opt() == Some(column.num_values() as u64) {
                continue;
            }
            let lower = datum(statistics, statistics.min_bytes_opt()?, field_type)?;
            let upper = datum(statistics, statistics.max_bytes_opt()?, field_type)?;
            bounds = Some(match bounds {
                None => Self { lower, upper },
                Some(known) => Self {
                    lower: if known.lower.partial_cmp(&lower)?.is_le() { known.lower } else { lower },
                    upper: if known.upper.partial_cmp(&upper)?.is_ge() { known.upper } else { upper },
                },
            });
        }
        bounds
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        let is_below = |a: &Self, b: &Self| a.upper.partial_cmp(&b.lower) == Some(Ordering::Less);
        !is_below(self, other) && !is_below(other, self)
    }
}

/// Floats get no bounds: engines disagree about NaN and negative zero.
fn datum(statistics: &Statistics, bytes: &[u8], field_type: &PrimitiveType) -> Option<Datum> {
    let whole = match statistics {
        Statistics::Int32(_) => Some(i64::from(i32::from_le_bytes(bytes.try_into().ok()?))),
        Statistics::Int64(_) => Some(i64::from_le_bytes(bytes.try_into().ok()?)),
        _ => None,
    };
    match (field_type, whole) {
        (PrimitiveType::Int, _) => Some(Datum::int(i32::try_from(whole?).ok()?)),
        (PrimitiveType::Long, _) => Some(Datum::long(whole?)),
        (PrimitiveType::Date, _) => Some(Datum::date(i32::try_from(whole?).ok()?)),
        (PrimitiveType::Timestamp, _) => Some(Datum::timestamp_micros(whole?)),
        (PrimitiveType::Timestamptz, _) => Some(Datum::timestamptz_micros(whole?)),
        (PrimitiveType::Decimal { .. }, Some(whole)) => {
            Datum::try_from_bytes(&whole.to_be_bytes(), field_type.clone()).ok()
        }
        (
            PrimitiveType::Decimal { .. } | PrimitiveType::String | PrimitiveType::Binary | PrimitiveType::Boolean,
            None,
        ) => Datum::try_from_bytes(bytes, field_type.clone()).ok(),
        _ => None,
    }
}
