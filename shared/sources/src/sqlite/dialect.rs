use chrono::NaiveDateTime;
use tidemark_core::bookmark::Value;
use tidemark_core::names::quote;
use tidemark_core::schema::SourceColumn;

use crate::sql::Dialect;

pub struct Sqlite;

impl Dialect for Sqlite {
    fn literal(&self, value: &Value, _: Option<&SourceColumn>) -> String {
        let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
        match value {
            Value::Null => "NULL".to_owned(),
            Value::Number(number) if number.parse::<f64>().is_ok_and(|n| !n.is_nan()) => number.replace("inf", "9e999"),
            // A zero byte would end the statement.
            Value::Text(text) | Value::Number(text) => {
                format!("({})", text.split('\0').map(quoted).collect::<Vec<_>>().join(" || char(0) || "))
            }
            Value::Bytes(hex) => format!("x{}", quoted(hex)),
        }
    }

    fn row_hash(&self, columns: &[&SourceColumn]) -> String {
        let parts: Vec<String> = columns.iter().map(|column| format!("quote({})", quote(&column.name))).collect();
        format!("tidemark_hash(concat_ws(',', {}))", parts.join(", "))
    }

    /// Times are text, in more than one spelling.
    fn no_later_than(&self, term: &str, time: NaiveDateTime) -> String {
        format!("julianday({term}) <= julianday('{}')", time.format("%Y-%m-%d %H:%M:%S%.3f"))
    }
}
