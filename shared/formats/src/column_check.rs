//! Whether a later file has the columns that its table's contract asks for.

use tidemark_core::definition::Format;
use tidemark_core::ingest::Problem;
use tidemark_core::names::identity;

use crate::expected::{Expected, origin};
use crate::no_column_in_common;
use crate::survey::Findings;

/// What a file's rows do to those that the table has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Effect {
    Adds,
    /// They overwrite those of their keys, or of their partition.
    Overwrites,
    /// They take the place of the rows of the file's earlier version.
    ReplacesFile,
    /// They are a stream's, which may each have other columns, or the table has had these very bytes.
    Unchecked,
}

/// `name_of` gives the table's name for a column, if it has the column. What a file that passes lacks is noted in its findings.
pub(crate) fn check_columns<'a>(
    findings: &mut Findings,
    effect: Effect,
    expected: &Expected,
    name_of: impl Fn(&str) -> Option<&'a str>,
) -> Result<(), Problem> {
    if findings.rows > 0 && findings.columns.is_empty() {
        return Err(no_column_in_common());
    }
    for (column, found) in &findings.columns {
        if let Some(old) = expected.old_name(column).filter(|old| expected.is_masked(&identity(old))) {
            return Err(Problem::new(format!(
                "it has both `{old}` and `{}`, which `renamed` says are one, so one would not be masked. Remove one from the file",
                found.name
            )));
        }
    }
    let is_harmless = findings.rows == 0 && effect != Effect::ReplacesFile;
    if effect == Effect::Unchecked || findings.is_manifest || is_harmless || !expected.has_columns() {
        return Ok(());
    }
    let is_json = findings.contract.format == Some(Format::Json);
    let own: Vec<&String> = findings.columns.keys().filter(|column| !findings.folders.contains(column)).collect();
    if findings.rows == 0 && own.is_empty() {
        let reason = "it is empty, as a failed export is, and would take out the rows that it gave before. If that is \
                      meant, write it with only its header, or as `[]`";
        return if is_json || expected.is_headerless() { Ok(()) } else { Err(Problem::new(reason)) };
    }
    if !own.iter().any(|column| expected.has_heard_of(column)) {
        return Err(no_column_in_common());
    }
    let may_lose = effect != Effect::Adds || expected.is_frozen;
    let is_gone = |column: &String| {
        let is_optional =
            expected.is_optional(column) || (!may_lose && expected.contract.lacked_columns.contains(column));
        !findings.columns.contains_key(column) && expected.is_selected(column) && !is_optional
    };
    let gone: Vec<&str> =
        required(expected, is_json).iter().filter(|it| is_gone(it)).filter_map(|it| name_of(it)).collect();
    // A change record has the whole row as the source has it now, and a delete needs only its key.
    let only_deletes = findings.rows > 0 && findings.upserts == 0;
    let Some(first) = gone.first().filter(|_| expected.parsing.changes.is_none() && !only_deletes) else {
        return Ok(());
    };
    let new = own.into_iter().find(|column| name_of(column).is_none()).map(|column| &findings.columns[column].name);
    let lacks = format!(
        "it lacks `{first}`{}, which the table's earlier files had",
        if gone.len() > 1 { " and more" } else { "" }
    );
    let optional = "list it in `optional_columns`, and the file's rows have NULL in it";
    match new {
        // JSON leaves out what has no value.
        _ if is_json && !may_lose => Ok(()),
        Some(new) => Err(Problem::new(format!(
            "{lacks}, and has the new column `{new}`. If they are one, set `renamed: {{{first}: {new}}}`; otherwise {optional}"
        ))),
        None if may_lose => Err(Problem::new(format!("{lacks}. If that is meant, {optional}"))),
        None => {
            findings.contract.lacked_columns = gone.iter().map(|name| identity(name)).collect();
            findings.notes.push(format!("{lacks}, so its rows have NULL in it"));
            Ok(())
        }
    }
}

/// A table that was loaded with no contract, and whose files are gone, has only its schema to go by.
fn required(expected: &Expected, is_json: bool) -> Vec<String> {
    if expected.contract.format.is_some() || is_json {
        return expected.contract.columns.clone();
    }
    let original = expected.known.iter().filter(|column| !column.added_later && column.source_type != origin::OPEN);
    original.map(|column| identity(&column.source_name)).collect()
}
