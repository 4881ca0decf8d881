//! The rows of a backfill's range.

use chrono::{NaiveDate, NaiveDateTime, TimeDelta};
use tidemark_core::bookmark::Value;
use tidemark_core::ports::CursorKind;
use tidemark_core::query::{Comparison, Order, Predicate};
use tidemark_core::state::Backfill;

/// Both ends are included, and two may be given in either order.
pub fn backfill_rows(cursor: &Order, kind: CursorKind, Backfill { from, to }: &Backfill) -> Predicate {
    let between = |low: &Option<Value>, high: &Option<Value>| {
        let low = low.clone().map(|low| (Comparison::GreaterOrEqual, low));
        let high = high.as_ref().map(|high| upper_bound(kind, high));
        let compare = |(comparison, value)| Some(Predicate::Compare(cursor.terms.first()?.clone(), comparison, value));
        Predicate::All(low.into_iter().chain(high).filter_map(compare).collect())
    };
    if from.is_some() && to.is_some() { between(from, to).or(between(to, from)) } else { between(from, to) }
}

/// For a cursor that is a time, a date means all of that day, a minute all of that minute, and so a second.
fn upper_bound(kind: CursorKind, last: &Value) -> (Comparison, Value) {
    let next = last.text().filter(|_| kind != CursorKind::Other).and_then(next_period);
    next.map_or_else(|| (Comparison::LessOrEqual, last.clone()), |next| (Comparison::Less, Value::Text(next)))
}

/// Spelt as the text is, because SQLite compares times as text.
fn next_period(text: &str) -> Option<String> {
    if let Ok(day) = NaiveDate::parse_from_str(text, "%Y-%m-%d") {
        return Some(day.succ_opt()?.to_string());
    }
    let separator = if text.contains('T') { 'T' } else { ' ' };
    [("%H:%M", 60), ("%H:%M:%S", 1)].into_iter().find_map(|(clock, seconds)| {
        let format = format!("%Y-%m-%d{separator}{clock}");
        let (time, zone) = NaiveDateTime::parse_and_remainder(text, &format).ok()?;
        let next = time.checked_add_signed(TimeDelta::seconds(seconds)).filter(|_| !zone.starts_with([':', '.']))?;
        Some(format!("{}{zone}", next.format(&format)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_range_covers_the_whole_period_that_it_names() {
        for (last, next) in [
            ("2024-12-31", Some("2025-01-01")),
            ("2025-01-04 23:59", Some("2025-01-05 00:00")),
            ("2025-01-04T23:59:59+02:00", Some("2025-01-05T00:00:00+02:00")),
            ("2025-01-04 10:00:00.25", None),
        ] {
            assert_eq!(next_period(last).as_deref(), next, "{last}");
        }
    }

    #[test]
    fn a_cursor_that_is_no_time_ends_at_the_value() {
        let last = Value::Text("2025-01-04".into());
        assert_eq!(upper_bound(CursorKind::Other, &last), (Comparison::LessOrEqual, last));
    }
}
