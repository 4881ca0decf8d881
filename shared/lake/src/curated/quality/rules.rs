//! The rules that a row decides by itself, as SQL.

use tidemark_core::bookmark::Value;
use tidemark_core::definition::Rule;
use tidemark_core::names::quote;
use tidemark_core::schema::{Column, ColumnType};
use tidemark_core::{Error, Result};

use crate::curated::transformer::place_of;

/// SQL that is false for a row that breaks the rule, if the row alone decides that.
pub(super) fn condition(rule: &Rule, columns: &[Column]) -> Result<Option<String>> {
    let text = |value: &str| format!("'{}'", value.replace('\'', "''"));
    let literal = |column: &str, value: &str| {
        Ok::<_, Error>(match (&columns[place_of(columns, column, "checks")?].column_type, Value::typed(value)) {
            (ColumnType::Boolean, _) => format!("CAST({} AS BOOLEAN)", text(value)),
            (ColumnType::String, _) | (_, Value::Text(_)) => text(value),
            _ => value.to_owned(),
        })
    };
    Ok(Some(match rule {
        Rule::NotNull(names) => {
            names.iter().map(|it| format!("{} IS NOT NULL", quote(it))).collect::<Vec<_>>().join(" AND ")
        }
        Rule::Values { column, values } => {
            let values = values.iter().map(|value| literal(column, value)).collect::<Result<Vec<_>>>()?;
            format!("{} IN ({})", quote(column), values.join(", "))
        }
        Rule::Range { column, min, max } => {
            let bounds =
                [(">=", min), ("<=", max)].into_iter().filter_map(|(sign, bound)| Some((sign, bound.as_ref()?)));
            let bounds =
                bounds.map(|(sign, bound)| Ok(format!("{} {sign} {}", quote(column), literal(column, bound)?)));
            bounds.collect::<Result<Vec<_>>>()?.join(" AND ")
        }
        Rule::Pattern { column, pattern } => {
            format!("regexp_like(CAST({} AS VARCHAR), {})", quote(column), text(&format!("^(?:{pattern})$")))
        }
        Rule::Condition(sql) => sql.clone(),
        Rule::Unique(_) | Rule::References { .. } | Rule::Rows { .. } | Rule::UsualRows(_) => return Ok(None),
    }))
}
