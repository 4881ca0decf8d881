//! The entries of `checks`.

use super::document::{CheckEntry, Key, Lined, Names, TableEntry};
use super::file::{File, parse_names, value};
use super::resolve_curation::parse_expression;
use super::{Check, OnFailure, Rule};
use crate::{Error, Result};

const RULES: &str = "Give one of not_null, unique, condition, min_rows and max_rows, or usual_rows; or else `column` \
                     with one of values, min and max, pattern, or references.";

impl File<'_> {
    pub(super) fn checks(&self, entry: &TableEntry) -> Result<Vec<Check>> {
        let check = |entry: &Lined<CheckEntry>| self.check(&entry.value).map_err(|error| self.at(entry.line, error));
        entry.checks.iter().flat_map(|checks| &checks.value).map(check).collect()
    }

    fn check(&self, entry: &CheckEntry) -> Result<Check> {
        let needs_column = entry.values.is_some()
            || [&entry.min, &entry.max, &entry.pattern, &entry.references].iter().any(|it| it.is_some());
        let (name, rule) = match (value(&entry.column), &rules(entry)?[..]) {
            (None, [only]) if !needs_column => only.clone(),
            (Some(column), []) => self.column_rule(entry, column)?,
            _ => return Err(no_rule()),
        };

        let action = value(&entry.action).unwrap_or_default();

        if action == OnFailure::Quarantine && matches!(rule, Rule::Rows { .. } | Rule::UsualRows(_)) {
            return Err(Error::invalid("no row is to blame for a count").remedy("Use `action: warn` or `block`."));
        }
        Ok(Check { name, rule, action })
    }

    fn column_rule(&self, entry: &CheckEntry, column: String) -> Result<(String, Rule)> {
        let min = value(&entry.min);
        let max = value(&entry.max);
        let name = column.clone();
        let (kind, rule) = match (
            value(&entry.values),
            min.is_some() || max.is_some(),
            value(&entry.pattern),
            value(&entry.references),
        ) {
            (Some(values), false, None, None) => {
                ("values", Rule::Values { column, values: parse_names(&Names(values), 1)? })
            }
            (None, true, None, None) => ("range", Rule::Range { column, min, max }),
            (None, false, Some(pattern), None) => ("pattern", Rule::Pattern { column, pattern }),
            (None, false, None, Some(target)) => {
                let (table, theirs) = target.rsplit_once('.').ok_or_else(|| {
                    Error::invalid("`references` names no column").remedy("Write table.column, or source.table.column.")
                })?;
                ("references", Rule::References { column, table: self.table_id(table)?, theirs: theirs.to_owned() })
            }
            _ => return Err(no_rule()),
        };
        Ok((format!("{kind}({name})"), rule))
    }
}

fn no_rule() -> Error {
    Error::invalid("a check needs exactly one rule").remedy(RULES)
}

/// Those that take no `column`, each with its name.
fn rules(entry: &CheckEntry) -> Result<Vec<(String, Rule)>> {
    let mut rules = Vec::new();
    let names = |key: &Key<Names>| key.as_ref().map(|names| parse_names(&names.value, 1)).transpose();
    rules.extend(names(&entry.not_null)?.map(|it| (format!("not_null({})", it.join(", ")), Rule::NotNull(it))));
    rules.extend(names(&entry.unique)?.map(|it| (format!("unique({})", it.join(", ")), Rule::Unique(it))));
    if let Some(sql) = value(&entry.condition) {
        rules.push((format!("{sql:.100}"), Rule::Condition(parse_expression(&sql)?)));
    }
    if entry.min_rows.is_some() || entry.max_rows.is_some() {
        let min = value(&entry.min_rows).unwrap_or(0);
        let max = value(&entry.max_rows).unwrap_or(u64::MAX);
        rules.push(("row count".to_owned(), Rule::Rows { min, max }));
    }
    match value(&entry.usual_rows) {
        Some(..2) => return Err(Error::invalid("`usual_rows` is a factor").remedy("Give 2 or more.")),
        factor => rules.extend(factor.map(|factor| ("usual_rows".to_owned(), Rule::UsualRows(factor)))),
    }
    Ok(rules)
}
