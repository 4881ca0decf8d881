//! The definition file as its keys are resolved, so that each error names its line.

use std::path::Path;

use chrono_tz::Tz;

use super::document::{Key, Lined, Names};
use super::values::parse_zone;
use crate::schedule::Schedule;
use crate::{Error, Result};

pub(super) fn value<T: Clone>(key: &Key<T>) -> Option<T> {
    key.as_ref().map(|lined| lined.value.clone())
}

pub(super) fn line<T>(key: &Key<T>) -> Option<u64> {
    key.as_ref().map(|lined| lined.line)
}

pub(super) struct File<'a> {
    pub path: &'a Path,
    pub table_names: Vec<String>,
    /// Those with `include`, which may have any table.
    pub open_sources: Vec<String>,
}

impl File<'_> {
    pub(super) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub(super) fn at(&self, line: u64, error: Error) -> Error {
        error.at(format!("{}:{line}", self.path.display()))
    }

    pub(super) fn parse<T, U>(&self, key: Option<&Lined<T>>, parse: impl FnOnce(&T) -> Result<U>) -> Result<Option<U>> {
        key.map(|key| parse(&key.value).map_err(|error| self.at(key.line, error))).transpose()
    }

    /// A list that may not be empty.
    pub(super) fn names(&self, key: &Key<Names>) -> Result<Option<Vec<String>>> {
        self.parse(key.as_ref(), |names| parse_names(names, 1))
    }

    pub(super) fn zone(&self, key: Option<&Lined<String>>) -> Result<Option<Tz>> {
        self.parse(key, |name| parse_zone(name))
    }

    pub(super) fn schedule(&self, key: Option<&Lined<String>>, zone: Option<Tz>) -> Result<Option<Schedule>> {
        self.parse(key, |text| Schedule::parse(text, zone.unwrap_or(Tz::UTC)))
    }

    pub(super) fn refuse(&self, line: Option<u64>, broken: bool, cause: &str, remedy: &str) -> Result<()> {
        match line {
            Some(line) if broken => Err(self.at(line, Error::invalid(cause).remedy(remedy))),
            _ => Ok(()),
        }
    }

    pub(super) fn clash(&self, key: &str, line: Option<u64>, broken: bool, other: &str) -> Result<()> {
        self.refuse(line, broken, &format!("`{key}` does not go with `{other}`"), "Remove one of them.")
    }
}

pub(super) fn parse_names(Names(names): &Names, fewest: usize) -> Result<Vec<String>> {
    if names.len() < fewest {
        return Err(Error::invalid("the list is empty").remedy("Name a column, or remove the key."));
    }
    match names.iter().enumerate().find(|(index, name)| names[..*index].contains(name)) {
        Some((_, name)) => Err(Error::invalid(format!("`{name}` is listed twice")).remedy("Remove one.")),
        None => Ok(names.clone()),
    }
}
