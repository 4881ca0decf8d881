//! `${NAME}` in the definition's values.

use super::document::{CatalogEntry, CatalogSettings, Document, JobEntry, Lined, SourceEntry, SshEntry, TableEntry};
use super::file::File;
use crate::{Error, Result};

/// Gives the value of `${NAME}`.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl File<'_> {
    pub(super) fn expand_variables(&self, document: &mut Document, variables: Variables) -> Result<()> {
        for text in texts(document) {
            text.value = expand(&text.value, variables).map_err(|error| self.at(text.line, error))?;
        }
        if let Some(Lined { value: CatalogEntry::Settings(settings), line }) = &mut document.catalog {
            let CatalogSettings { s3_tables, rest, namespace, warehouse, secret, token_url, scope, .. } =
                &mut **settings;
            for text in [s3_tables, rest, namespace, warehouse, secret, token_url, scope].into_iter().flatten() {
                *text = expand(text, variables).map_err(|error| self.at(*line, error))?;
            }
        }
        Ok(())
    }
}

/// Every value outside `catalog` in which a variable may stand.
fn texts(document: &mut Document) -> Vec<&mut Lined<String>> {
    let mut texts: Vec<_> = document.lake.iter_mut().collect();
    for Lined { value: source, .. } in document.sources.values_mut() {
        let SourceEntry { url, files, stream, secret, mask_secret, unload_role, .. } = source;
        texts.extend([url, files, stream, secret, mask_secret, unload_role].into_iter().flatten());
        let SourceEntry { schedule, schedule_timezone, timezone, tables, defaults, ssh, .. } = source;
        texts.extend([schedule, schedule_timezone, timezone].into_iter().flatten());
        if let Some(SshEntry { host, user, key_file, host_key, .. }) = ssh.as_mut().map(|ssh| &mut ssh.value) {
            texts.extend([host, user, key_file, host_key].into_iter().flatten());
        }
        let defaults = defaults.iter_mut().map(|entry| &mut entry.value);
        for entry in tables.iter_mut().flatten().filter_map(|(_, entry)| entry.value.as_mut()).chain(defaults) {
            let TableEntry { table, union, query, filter, start, lookback, timezone, r#match, .. } = entry;
            texts.extend([table, union, query, filter, start, lookback, timezone, r#match].into_iter().flatten());
            let schedules =
                [&mut entry.schedule, &mut entry.schedule_timezone, &mut entry.find_deletes, &mut entry.verify];
            texts.extend(schedules.into_iter().flatten());
        }
    }
    for job in document.jobs.values_mut() {
        let JobEntry { schedule, schedule_timezone, files, r#match, .. } = &mut job.value;
        texts.extend([schedule, schedule_timezone, files, r#match].into_iter().flatten());
    }
    texts
}

fn expand(text: &str, variables: Variables) -> Result<String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (name, after) = after
            .split_once('}')
            .ok_or_else(|| Error::invalid("a ${ is never closed").remedy("Write $${ for a literal ${."))?;
        let value = variables(name).ok_or_else(|| {
            Error::invalid(format!("the environment variable {name} is not set"))
                .remedy(format!("Run: export {name}=…"))
        })?;
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}
