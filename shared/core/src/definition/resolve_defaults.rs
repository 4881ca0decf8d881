//! A source's entries once each has the `defaults`, and each table that `include` has matched has one.

use indexmap::IndexMap;

use super::connection::Connection;
use super::document::{Defaults, Key, Lined, Names, SourceEntry, TableEntry};
use super::file::{File, line, value};
use super::patterns::{Entry, Included, NamePattern};
use super::table::Presence;
use crate::Result;
use crate::inventory::Inventory;
use crate::names::lake_name;

/// An entry's own keys win. It also goes without those of the defaults that its own would clash with.
pub(super) fn with_defaults(mut entry: TableEntry, source: &SourceEntry) -> TableEntry {
    let Some(mut defaults) = value(&source.defaults) else { return entry };
    if let Some(strategy) = value(&entry.strategy) {
        if !strategy.has_cursor() {
            defaults = TableEntry {
                cursor: None,
                order: None,
                start: None,
                overlap: None,
                lookback: None,
                operation: None,
                ..defaults
            };
        }
        defaults.find_deletes.take_if(|_| strategy.traits().sees_deletes);
    }
    defaults.strategy.take_if(|strategy| entry.cursor.is_some() && !strategy.value.has_cursor());
    if entry.write.is_some() {
        defaults =
            TableEntry { deletes: None, valid_from: defaults.valid_from.filter(|_| entry.has_history()), ..defaults };
    }
    if entry.write_mode().is_some_and(|write| write.only_appends()) {
        defaults = TableEntry { find_deletes: None, soft_delete: None, ..defaults };
    }
    defaults.schedule.take_if(|_| entry.after.is_some());
    defaults.after.take_if(|_| entry.schedule.is_some());
    // A mask for one more column must not unmask the others.
    if let Some((own, inherited)) = entry.mask.as_mut().filter(|own| !own.value.is_empty()).zip(value(&defaults.mask)) {
        inherited.into_iter().for_each(|(column, mask)| _ = own.value.entry(column).or_insert(mask));
    }
    entry.or(defaults, None)
}

pub(super) type Entries = IndexMap<String, (Lined<TableEntry>, Presence)>;

/// Without the defaults.
pub(super) fn entries(source: &Lined<SourceEntry>, included: Option<(&Included, &Inventory)>) -> Entries {
    let own =
        |entry: &Lined<Option<TableEntry>>| Lined { value: entry.value.clone().unwrap_or_default(), line: entry.line };
    let mut entries: Entries =
        source.value.entries().map(|(name, entry)| (name.clone(), (own(entry), Presence::Unlisted))).collect();
    let Some((included, inventory)) = included else { return entries };
    let line = line(&source.value.include).unwrap_or(source.line);
    for table in inventory.tables.iter().filter(|table| included.takes(&table.listed)) {
        let presence = if table.is_gone { Presence::Gone } else { Presence::Listed };
        let readers: Vec<&Entry> = included.entries.iter().filter(|entry| entry.reads(&table.listed)).collect();
        readers.iter().for_each(|entry| entries[&entry.name].1 = presence);
        let Some(name) = table.name.as_ref().filter(|_| readers.is_empty()) else { continue };
        let namesake = included.entries.iter().find(|entry| lake_name(&entry.name) == *name);
        if namesake.is_some_and(|entry| !entry.is_plain || inventory.tables.iter().any(|it| entry.reads(&it.listed))) {
            continue;
        }
        let blank = (Lined { value: TableEntry::default(), line }, presence);
        let entry = entries.entry(namesake.map_or(name, |entry| &entry.name).clone()).or_insert(blank);
        entry.0.value.table = Some(Lined { value: table.listed.relation.clone(), line: entry.0.line });
        entry.1 = if table.is_gone { Presence::Gone } else { Presence::Matched };
    }
    entries
}

impl File<'_> {
    pub(super) fn patterns(&self, key: &Key<Names>) -> Result<Vec<NamePattern>> {
        let patterns = self.parse(key.as_ref(), |names| names.0.iter().map(|text| NamePattern::parse(text)).collect());
        patterns.map(Option::unwrap_or_default)
    }

    /// None for a source that has no `include`.
    pub(super) fn included(&self, source: &SourceEntry, connection: &Connection) -> Result<Option<Included>> {
        let mut exclude = self.patterns(&source.exclude)?;
        let include = self.patterns(&source.include)?;
        let remedy = "Give it a pattern, such as \"public.*\".";
        self.refuse(line(&source.include), include.is_empty(), "`include` is empty", remedy)?;
        let mut entries = Vec::new();
        for (name, entry) in source.entries() {
            let entry = entry.value.clone().unwrap_or_default();
            exclude.extend(self.parse(entry.union.as_ref(), |text| NamePattern::parse(text))?);
            let reads_one = entry.query.is_none() && entry.union.is_none();
            entries.push(Entry {
                name: name.clone(),
                is_plain: reads_one && entry.table.is_none(),
                relation: reads_one.then(|| value(&entry.table).unwrap_or(name.clone())),
            });
        }
        let has_union = source.entries().any(|(_, entry)| entry.value.as_ref().is_some_and(|it| it.union.is_some()));
        let cause = "`exclude` needs `include` or a `union`";
        self.refuse(line(&source.exclude), include.is_empty() && !has_union, cause, "Add one, or remove it.")?;

        let defaults = value(&source.defaults).unwrap_or_default();
        let zone = self.zone(defaults.schedule_timezone.as_ref().or(source.schedule_timezone.as_ref()))?;
        let schedule = self.schedule(defaults.schedule.as_ref().or(source.schedule.as_ref()), zone)?;
        Ok((!include.is_empty()).then(|| Included {
            connection: connection.clone(),
            schedule,
            include,
            exclude,
            entries,
        }))
    }
}
