//! Partitions that look wrong once they have been replaced.

use std::collections::HashMap;

use iceberg::spec::{Literal, PrimitiveLiteral, PrimitiveType, Struct, Transform};

use super::files::{File, LiveFile};
use super::locate::Located;
use super::write_schema::WriteSchema;

/// How many times the median a partition may hold, once there are enough others to judge by.
const LARGE: u64 = 5;
const FEWEST_OTHERS: usize = 3;
const MOST_ALERTS: usize = 10;

/// Only a partition's time is named. Other values could be private.
pub fn of_partitions(layout: &WriteSchema, held: &[LiveFile], located: &Located, written: &[File]) -> Vec<String> {
    let mut before = HashMap::<&Struct, u64>::new();
    let mut touched = indexmap::IndexMap::<&Struct, u64>::new();
    written.iter().for_each(|it| *touched.entry(it.file.partition()).or_default() += it.file.record_count());
    for live in held.iter().filter(|live| live.spec_id == layout.spec.spec_id()) {
        *before.entry(live.file.partition()).or_default() += live.rows();
        let staying = live.rows() - located.removed.get(live.path()).map_or(0, |positions| positions.len());
        touched.get_mut(live.file.partition()).into_iter().for_each(|rows| *rows += staying);
    }
    let time_field = layout.spec.fields().iter().enumerate().find_map(|(place, field)| {
        let source = layout.schema.field_by_id(field.source_id)?.field_type.as_primitive_type()?;
        match (field.transform, source) {
            (Transform::Identity, PrimitiveType::Date) => Some((place, Transform::Day)),
            (grain @ (Transform::Year | Transform::Month | Transform::Day | Transform::Hour), _) => {
                Some((place, grain))
            }
            _ => None,
        }
    });
    let period = |partition: &Struct| match partition.iter().nth(time_field?.0)? {
        Some(Literal::Primitive(PrimitiveLiteral::Int(period))) => Some(*period),
        _ => None,
    };
    let name = |period: i32| time_field.and_then(|(_, grain)| spell(grain, period)).unwrap_or_default();

    let mut sizes: Vec<u64> =
        before.iter().filter(|(it, _)| !touched.contains_key(*it)).map(|(_, rows)| *rows).collect();
    sizes.sort_unstable();
    let usual = sizes.get(sizes.len() / 2).filter(|_| sizes.len() >= FEWEST_OTHERS);
    let mut alerts = Vec::new();
    for (partition, rows) in &touched {
        if let Some(usual) = usual.filter(|usual| *rows > **usual * LARGE) {
            let of = period(partition).map(|period| format!(" of {}", name(period))).unwrap_or_default();
            alerts.push(format!("a partition{of} has {rows} rows, and others have about {usual}"));
        }
        let Some(new) = period(partition).filter(|_| !before.contains_key(partition)) else { continue };
        let last = before.keys().chain(touched.keys()).filter_map(|it| period(it)).filter(|it| *it < new).max();
        if let Some(last) = last.filter(|last| last + 1 < new) {
            alerts.push(format!("no partition has arrived between {} and {}", name(last), name(new)));
        }
    }
    alerts.dedup();
    alerts.truncate(MOST_ALERTS);
    alerts
}

/// Periods count from the start of 1970.
fn spell(grain: Transform, period: i32) -> Option<String> {
    Some(match grain {
        Transform::Year => (1970 + period).to_string(),
        Transform::Month => format!("{}-{:02}", 1970 + period.div_euclid(12), period.rem_euclid(12) + 1),
        Transform::Day => chrono::NaiveDate::from_epoch_days(period)?.to_string(),
        _ => chrono::DateTime::from_timestamp_secs(i64::from(period) * 3_600)?.format("%Y-%m-%d %H:00").to_string(),
    })
}
