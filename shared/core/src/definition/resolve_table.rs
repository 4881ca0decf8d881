//! A table's entry, and the rules between the keys of a database's table.

use indexmap::IndexMap;

use super::document::{Lined, SourceEntry, TableEntry};
use super::file::{File, line, parse_names, value};
use super::preset::with_preset;
use super::resolve_defaults::with_defaults;
use super::values::{parse_duration, parse_type};
use super::{Connection, DeleteMarker, Engine, NamePattern, Overlap, Presence, Relation, Table, Union};
use crate::mode::{SyncStrategy, WriteMode};
use crate::policy::{Reader, check_pair};
use crate::schema::ColumnType;
use crate::{Error, Result, TableId};

const DEFAULT_BATCH_ROWS: u64 = 10_000_000;
const DEFAULT_SWEEP: &str = "rate(5 minutes)";

impl File<'_> {
    pub(super) fn table(
        &self,
        name: &str,
        entry: &Lined<TableEntry>,
        source: &SourceEntry,
        connection: &Connection,
    ) -> Result<Table> {
        let entry_line = entry.line;
        let own_masks = value(&entry.value.mask).unwrap_or_default();
        let entry = &with_preset(with_defaults(entry.value.clone(), source))?;
        let strategy = match (&connection.engine, value(&entry.strategy).filter(|given| !given.is_ingested())) {
            (Engine::Files(_), _) => SyncStrategy::Files,
            (Engine::Stream(_), _) => SyncStrategy::Stream,
            (_, Some(given)) => given,
            _ => SyncStrategy::default_for(entry.cursor.is_some()),
        };
        let ingest = self.ingest(name, entry, entry_line, source, strategy)?;
        if ingest.is_none() {
            self.check_rules(entry, strategy)?;
            self.check_strategy(entry, strategy, &connection.engine)?;
        }

        if let Some(write) = entry.write_mode() {
            check_pair(strategy, write).map_err(|error| self.at(line(&entry.write).unwrap_or(entry_line), error))?;
        }

        let schedule_zone = self.zone(entry.schedule_timezone.as_ref().or(source.schedule_timezone.as_ref()))?;
        let types = self.parse(entry.types.as_ref(), |types| {
            types
                .iter()
                .map(|(column, declared)| Ok((column.clone(), parse_type(declared, strategy.is_ingested())?)))
                .collect()
        })?;
        let batch_rows = self.parse(entry.batch_rows.as_ref(), |rows| match rows {
            1..=1_000_000_000 => Ok(*rows),
            _ => Err(Error::invalid("`batch_rows` is out of range").remedy("Give 1 to 1000000000.")),
        })?;
        let masks = self.masks(entry, strategy)?;
        let mut types: IndexMap<_, _> = types.unwrap_or_default();
        if strategy.is_ingested() {
            // Any value is text, so none is refused and quoted for not fitting a type.
            types.extend(masks.keys().map(|name| (name.clone(), ColumnType::String)));
        }
        let sweep =
            (strategy.reader() == Reader::Files).then(|| Lined { value: DEFAULT_SWEEP.to_owned(), line: entry_line });
        let schedule = entry.schedule.as_ref().or(source.schedule.as_ref()).or(sweep.as_ref());
        let globs = masks.keys().filter(|key| key.contains(['*', '?', '[', '{']));
        Ok(Table {
            id: TableId::new(&connection.source, name),
            name: format!("{}.{name}", connection.source),
            connection: connection.clone(),
            relation: self.relation(name, entry, source)?,
            presence: Presence::Unlisted,
            catalog: None,
            exclude_columns: self.patterns(&entry.exclude_columns)?,
            columns: self.names(&entry.columns)?,
            filter: value(&entry.filter),
            key: self.parse(entry.key.as_ref(), |names| parse_names(names, 0))?,
            strategy,
            cursor: self.names(&entry.cursor)?.unwrap_or_default(),
            direction: value(&entry.order).unwrap_or_default(),
            start: value(&entry.start),
            overlap: value(&entry.overlap).unwrap_or_default(),
            lookback: self.parse(entry.lookback.as_ref(), |text| parse_duration(text))?,
            timezone: self.zone(entry.timezone.as_ref().or(source.timezone.as_ref()))?,
            write: entry.write_mode(),
            delete_marker: value(&entry.soft_delete)
                .map(DeleteMarker::SoftDelete)
                .or(value(&entry.operation).map(DeleteMarker::Operation)),
            find_deletes: self.schedule(entry.find_deletes.as_ref(), schedule_zone)?,
            verify: self.schedule(entry.verify.as_ref(), schedule_zone)?,
            repair: value(&entry.repair).unwrap_or(false),
            on_doubt: value(&entry.on_doubt).or(value(&source.on_doubt)).unwrap_or_default(),
            schedule: self.schedule(schedule.filter(|_| entry.after.is_none()), schedule_zone)?,
            types,
            out_of_range: value(&entry.out_of_range).unwrap_or_default(),
            batch_rows: batch_rows.unwrap_or(DEFAULT_BATCH_ROWS),
            scaling: self.scaling(entry, source, connection, strategy)?,
            after: self.after(entry, strategy)?,
            ingest,
            renamed: value(&entry.renamed).unwrap_or_default(),
            mask_patterns: globs.filter_map(|key| NamePattern::parse(key).ok()).collect(),
            inherited_masks: masks.keys().filter(|key| !own_masks.contains_key(*key)).cloned().collect(),
            masks,
            curation: self.curation(entry, source, strategy)?,
        })
    }

    fn relation(&self, name: &str, entry: &TableEntry, source: &SourceEntry) -> Result<Relation> {
        Ok(match (value(&entry.query), self.parse(entry.union.as_ref(), |text| NamePattern::parse(text))?) {
            (Some(query), _) => Relation::Query(query.trim().trim_end_matches(';').to_owned()),
            (_, Some(pattern)) => {
                Relation::Union(Union { pattern, exclude: self.patterns(&source.exclude)?, branches: Vec::new() })
            }
            _ => Relation::Named(value(&entry.table).unwrap_or_else(|| name.to_owned())),
        })
    }

    /// A key that would have no effect is an error too: it shows that its writer expects something else.
    fn check_rules(&self, entry: &TableEntry, strategy: SyncStrategy) -> Result<()> {
        let refuse = |line, broken, cause: &str, remedy: &str| self.refuse(line, broken, cause, remedy);
        let clash = |key: &str, line, broken, other: &str| self.clash(key, line, broken, other);
        let strategy_line = line(&entry.strategy);
        let has_cursor = strategy.has_cursor();
        let needs = &format!("`strategy: {}` needs a cursor", strategy.name());
        refuse(strategy_line, has_cursor && entry.cursor.is_none(), needs, "Add, for example, `cursor: updated_at`.")?;
        let is_ingested = value(&entry.strategy).is_some_and(SyncStrategy::is_ingested);
        let remedy = "Give the source `files` or `stream` for its `url`.";
        refuse(strategy_line, is_ingested, "that is no strategy for a database", remedy)?;

        clash("cursor", line(&entry.cursor), !has_cursor, &format!("strategy: {}", strategy.name()))?;
        for (key, line) in [
            ("order", line(&entry.order)),
            ("start", line(&entry.start)),
            ("overlap", line(&entry.overlap)),
            ("lookback", line(&entry.lookback)),
            ("operation", line(&entry.operation)),
        ] {
            refuse(line, !has_cursor, &format!("`{key}` needs a cursor"), "Add `cursor`, or remove it.")?;
        }
        let sees_deletes = strategy.traits().sees_deletes && strategy.traits().scans_table;
        let needless = format!("`strategy: {}` finds deletes on every run", strategy.name());
        refuse(line(&entry.find_deletes), sees_deletes, &needless, "Remove `find_deletes`.")?;
        clash("query", line(&entry.query), entry.table.is_some(), "table")?;
        clash("union", line(&entry.union), entry.table.is_some(), "table")?;
        clash("union", line(&entry.union), entry.query.is_some(), "query")?;

        clash("lookback", line(&entry.lookback), value(&entry.overlap) == Some(Overlap::None), "overlap: none")?;
        let appends = entry.write_mode().is_some_and(WriteMode::only_appends);
        for (key, line) in [("soft_delete", line(&entry.soft_delete)), ("find_deletes", line(&entry.find_deletes))] {
            clash(key, line, appends, "write: append")?;
            clash(key, line, entry.operation.is_some(), "operation")?;
        }
        clash("operation", line(&entry.operation), appends, "write: append")?;
        clash("verify", line(&entry.verify), entry.operation.is_some(), "operation")?;
        refuse(line(&entry.repair), entry.verify.is_none(), "`repair` needs a schedule", "Add `verify: rate(1 day)`.")?;
        let unkeyed = "`operation` needs the key of the table whose changes these are";
        refuse(line(&entry.operation), entry.key.is_none(), unkeyed, "Add `key`.")
    }
}
