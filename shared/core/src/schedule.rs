//! `rate(…)` and `cron(…)`, in EventBridge's syntax.

use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use serde::{Serialize, Serializer};

use crate::{Error, Result, Timestamp};

#[derive(Debug, Clone)]
pub struct Schedule {
    expression: String,
    rule: Rule,
}

#[derive(Debug, Clone)]
enum Rule {
    Rate { seconds: i64 },
    Cron { cron: Box<Cron>, zone: Tz },
}

impl Schedule {
    /// `zone` is the one that a `cron` is read in.
    pub fn parse(expression: &str, zone: Tz) -> Result<Self> {
        let inside = |name: &str| expression.trim().strip_prefix(name)?.strip_prefix('(')?.strip_suffix(')');
        let rule = match (inside("rate"), inside("cron")) {
            (Some(rate), _) => parse_rate(rate),
            (_, Some(cron)) => parse_cron(cron, zone),
            _ => Err("it is neither a rate nor a cron".to_owned()),
        };
        let rule = rule.map_err(|cause| {
            Error::invalid(format!("`{expression}` is not a schedule: {cause}"))
                .remedy("Write, for example, rate(15 minutes) or cron(0 6 ? * MON-FRI *).")
        })?;
        Ok(Self { expression: expression.to_owned(), rule })
    }

    /// Whether the schedule has come round after `since`, however many times.
    pub fn is_due(&self, since: Timestamp, now: Timestamp) -> bool {
        self.next_after(since).is_some_and(|next| next <= now)
    }

    pub fn next_after(&self, since: Timestamp) -> Option<Timestamp> {
        match &self.rule {
            // Counted from the epoch and not from the last run, so that late ticks do not add up to drift.
            Rule::Rate { seconds } => {
                Timestamp::from_timestamp_secs((since.timestamp().div_euclid(*seconds) + 1) * seconds)
            }
            Rule::Cron { cron, zone } => {
                Some(cron.find_next_occurrence(&since.with_timezone(zone), false).ok()?.to_utc())
            }
        }
    }

    /// A rate starts when it is first seen; a cron waits for its time.
    pub fn starts_at_once(&self) -> bool {
        matches!(self.rule, Rule::Rate { .. })
    }
}

impl Serialize for Schedule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.expression)
    }
}

fn parse_rate(rate: &str) -> Result<Rule, String> {
    let [count, unit] = rate.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err("a rate is a number and a unit".to_owned());
    };
    let count = count.parse::<u32>().ok().filter(|count| *count > 0).ok_or("the number must be whole and positive")?;
    let unit_seconds = match unit.strip_suffix('s').unwrap_or(unit) {
        "minute" => 60,
        "hour" => 3_600,
        "day" => 86_400,
        _ => return Err("the unit must be minutes, hours or days".to_owned()),
    };
    Ok(Rule::Rate { seconds: i64::from(count) * unit_seconds })
}

fn parse_cron(cron: &str, zone: Tz) -> Result<Rule, String> {
    let [minute, hour, day, month, weekday, year] = cron.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err("a cron has six fields: minute, hour, day of month, month, day of week and year".to_owned());
    };
    if day != "?" && weekday != "?" {
        return Err("one of day of month and day of week must be ?".to_owned());
    }
    // EventBridge numbers the days from Sunday = 1, and a lone L is the last of them.
    let weekday = if weekday == "L" { "7" } else { weekday };
    let parser = CronParser::builder()
        .seconds(Seconds::Required)
        .year(Year::Required)
        .alternative_weekdays(true)
        .sloppy_ranges(true)
        .build();
    let cron = parser.parse(&format!("0 {minute} {hour} {day} {month} {weekday} {year}")).map_err(|e| e.to_string())?;
    Ok(Rule::Cron { cron: Box::new(cron), zone })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first whole minute after `since` at which the schedule is due.
    fn next(expression: &str, zone: Tz, since: &str) -> String {
        let schedule = Schedule::parse(expression, zone).unwrap();
        let since = since.parse::<Timestamp>().unwrap();
        let minutes: Vec<_> = (1..60 * 24 * 40).map(|minute| since + chrono::Duration::minutes(minute)).collect();
        minutes[minutes.partition_point(|now| !schedule.is_due(since, *now))].format("%F %R").to_string()
    }

    #[test]
    fn schedules_follow_eventbridge() {
        for (expression, expected) in [
            ("rate(15 minutes)", "2025-03-05 10:15"),
            ("rate(1 day)", "2025-03-06 00:00"),
            ("cron(0/20 * * * ? *)", "2025-03-05 10:20"),
            ("cron(0 6 ? * MON-FRI *)", "2025-03-06 06:00"),
            ("cron(0 6 ? * 1 *)", "2025-03-09 06:00"),
            ("cron(0 6 ? * L *)", "2025-03-08 06:00"),
            ("cron(0 6 ? * 6L *)", "2025-03-28 06:00"),
            ("cron(0 6 ? * 3#2 *)", "2025-03-11 06:00"),
            ("cron(0 0 L * ? 2025)", "2025-03-31 00:00"),
            ("cron(0 0 15W * ? *)", "2025-03-14 00:00"),
        ] {
            assert_eq!(next(expression, Tz::UTC, "2025-03-05T10:07:00Z"), expected, "{expression}");
        }
    }

    #[test]
    fn a_cron_keeps_its_local_time_when_the_clocks_change() {
        let chicago = Tz::America__Chicago;
        assert_eq!(next("cron(0 6 * * ? *)", chicago, "2025-03-07T13:00:00Z"), "2025-03-08 12:00");
        assert_eq!(next("cron(0 6 * * ? *)", chicago, "2025-03-08T13:00:00Z"), "2025-03-09 11:00");
    }

    #[test]
    fn other_dialects_are_refused() {
        for expression in ["*/5 * * * *", "cron(*/5 * * * *)", "cron(0 6 * * * *)", "rate(0 hours)", "rate(5 seconds)"]
        {
            assert!(Schedule::parse(expression, Tz::UTC).is_err(), "{expression}");
        }
    }
}
