//! Which change records are a table's. Rows of two source tables would overwrite each other by key.

use std::collections::BTreeSet;

use tidemark_core::ingest::Problem;

use crate::cells::Cells;
use crate::expected::Expected;
use crate::source_table::SourceTable;

/// Without `table`, a table takes the source table of its own name, or else the first that no other table claims.
/// `shown` is one of its own name among the records at hand.
pub(crate) fn takes(named: &SourceTable, shown: Option<&SourceTable>, expected: &Expected) -> bool {
    let routing = &expected.routing;
    if let Some(pattern) = &routing.pattern {
        return named.matches(pattern);
    }
    let settled = expected.contract.source_table.as_ref().or(shown);
    if settled == Some(named) || named.is_called(&routing.own_name) {
        return true;
    }
    match settled {
        // One that is taken here is refused as a second source table.
        Some(settled) => !settled.is_called(&routing.own_name) && !expected.is_claimed_elsewhere(named),
        // A table that has rows and no contract was loaded by its `match` alone, and goes on with what that brings.
        None => !expected.known.is_empty() || !expected.is_claimed_elsewhere(named),
    }
}

/// The one table that the records which were taken are of. Only a wildcard in `table` allows several.
pub(crate) fn one_source_table(
    taken: &BTreeSet<SourceTable>,
    expected: &Expected,
) -> Result<Option<SourceTable>, Problem> {
    let pattern = expected.routing.pattern.as_ref();
    if pattern.is_some_and(|pattern| pattern.prefix() != pattern.text()) {
        return Ok(None);
    }
    let settled = expected.contract.source_table.iter().filter(|it| pattern.is_none_or(|pattern| it.matches(pattern)));
    let all: BTreeSet<&SourceTable> = settled.chain(taken).collect();
    match all.into_iter().collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [only] => Ok(Some(only.clone())),
        [one, other, ..] => Err(Problem::new(format!(
            "the changes are of both {one} and {other}, whose rows would overwrite each other. Name one as `table`, or \
             give it a wildcard if their keys never meet"
        ))),
    }
}

/// What a person should know of the source tables that were left out, and of one that has taken another's place.
pub(crate) fn routing_notes<'a>(cells: &'a Cells, expected: &'a Expected) -> impl Iterator<Item = String> + 'a {
    let settled = expected.contract.source_table.as_ref();
    let has_own = settled.is_some() || !cells.source_tables.is_empty();
    let left_out = cells.passed_over.iter().filter_map(move |named| match expected.routing.pattern {
        None if !has_own || !expected.is_claimed_elsewhere(named) => {
            Some(format!("the changes of {named} are not this table's, and are left out. `table` settles that"))
        }
        Some(_) if !has_own && !expected.has_columns() => Some(format!(
            "the changes of {named} are left out, and the table has had none. If `table` is mistyped, correct it and \
             `backfill` the files"
        )),
        _ => None,
    });
    let replaced = settled.filter(|it| expected.routing.pattern.as_ref().is_some_and(|pattern| !it.matches(pattern)));
    left_out.chain(replaced.zip(cells.source_tables.first()).map(|(old, new)| {
        format!("`table` now names {new}, whose changes are merged by key into the rows that came from {old}")
    }))
}
