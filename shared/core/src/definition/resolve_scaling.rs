//! The keys that spread a table's work or limit it, `after`, and `jobs`.

use super::document::{JobEntry, Key, Lined, Names, SourceEntry, TableEntry};
use super::file::{File, line, parse_names, value};
use super::values::parse_size;
use super::{Auth, BulkEngine, Connection, Engine, EtlJob, Location, Pattern, Scaling, SyncStrategy, Table};
use crate::error::suggest;
use crate::policy::Reader;
use crate::{Error, Result, TableId};

const DEFAULT_CONNECTIONS: usize = 2;
const MOST_CONNECTIONS: usize = 16;
const DEFAULT_WORKERS: usize = 4;
const MOST_WORKERS: usize = 32;

impl File<'_> {
    fn count(&self, name: &str, key: &Key<usize>, most: usize) -> Result<Option<usize>> {
        self.parse(key.as_ref(), |count| match *count {
            count if (1..=most).contains(&count) => Ok(count),
            _ => Err(Error::invalid(format!("`{name}` is out of range")).remedy(format!("Give 1 to {most}."))),
        })
    }

    /// Sets how many connections a run has, how many runs there may be, and how fast each may read.
    pub(super) fn limit(&self, source: &SourceEntry, connection: Connection) -> Result<Connection> {
        let most = self.count("max_connections", &source.max_connections, 256)?;
        let rate = self.count("rows_per_second", &source.rows_per_second, 1_000_000_000)?;
        let wanted = self.count("connections", &source.connections, MOST_CONNECTIONS)?.unwrap_or(DEFAULT_CONNECTIONS);
        // One more connection watches for statements that wait behind the run, unless only one is allowed.
        let watches_locks = most != Some(1);
        let watching = usize::from(watches_locks);
        let connections = most.map_or(wanted, |most| wanted.min(most - watching));
        let permits = most.map(|most| most / (connections + watching)).or(rate.map(|_| 1));
        let rows_per_second = rate.zip(permits).map(|(rate, permits)| rate as f64 / permits as f64);
        Ok(Connection { connections, watches_locks, permits, rows_per_second, ..connection })
    }

    pub(super) fn scaling(
        &self,
        entry: &TableEntry,
        source: &SourceEntry,
        connection: &Connection,
        strategy: SyncStrategy,
    ) -> Result<Scaling> {
        let engine = value(&entry.engine).unwrap_or_default();
        let spark = line(&entry.engine).filter(|_| engine == BulkEngine::Glue);
        let is_offered = matches!(connection.engine, Engine::Postgres(_)) && strategy.traits().allows_spark;
        self.refuse(spark, !is_offered, "`engine: glue` is for PostgreSQL, with a cursor or `cdc`", "Remove it.")?;
        for (other, is_set) in [
            ("mask", entry.mask.is_some()),
            ("union", entry.union.is_some()),
            ("soft_delete", entry.soft_delete.is_some()),
            ("operation", entry.operation.is_some()),
            ("write: replace_partitions", entry.replaces_partitions()),
            ("auth: iam", connection.auth == Auth::Iam),
            ("ssh", connection.bastion.is_some()),
            ("rows_per_second", source.rows_per_second.is_some()),
        ] {
            self.clash("engine: glue", spark, is_set, other)?;
        }
        let merges_plainly =
            entry.write_mode().is_none_or(|write| write.only_merges() && !write.traits().keeps.has_history());
        let only_merges = merges_plainly && entry.deletes.is_none();
        let is_plain = only_merges && entry.transform.is_none() && entry.checks.is_none() && !strategy.is_ingested();
        let cause = "Athena merges only a database's table, with no `transform`, `checks`, `deletes` or other `write`";
        self.refuse(line(&entry.athena_above), !is_plain, cause, "Remove `athena_above`.")?;

        let own = self.count("workers", &entry.workers, MOST_WORKERS)?;
        let workers = own.or(self.count("workers", &source.workers, MOST_WORKERS)?).unwrap_or(DEFAULT_WORKERS);
        Ok(Scaling {
            workers: workers.min(connection.permits.unwrap_or(workers)),
            athena_above: self.parse(entry.athena_above.as_ref(), |text| parse_size(text))?,
            engine,
        })
    }

    /// Takes a table's full name, or its own if only one has that.
    pub(super) fn table_id(&self, name: &str) -> Result<TableId> {
        let is_it = |known: &&String| *known == name || known.split_once('.').is_some_and(|(_, own)| own == name);
        match self.table_names.iter().filter(is_it).collect::<Vec<_>>()[..] {
            [table] => table.parse(),
            [] if name.split_once('.').is_some_and(|(source, _)| self.open_sources.iter().any(|it| it == source)) => {
                name.parse()
            }
            [] if self.open_sources.len() == 1 && !name.contains('.') => Ok(TableId::new(&self.open_sources[0], name)),
            _ => Err(Error::invalid(format!("`{name}` is not one table of the definition"))
                .remedy(suggest(name, self.table_names.iter().map(String::as_str)))),
        }
    }

    fn table_ids(&self, names: &Key<Names>) -> Result<Vec<TableId>> {
        let ids =
            self.parse(names.as_ref(), |names| parse_names(names, 1)?.iter().map(|name| self.table_id(name)).collect());
        ids.map(Option::unwrap_or_default)
    }

    pub(super) fn after(&self, entry: &TableEntry, strategy: SyncStrategy) -> Result<Vec<TableId>> {
        self.clash("after", line(&entry.after), entry.schedule.is_some(), "schedule")?;
        let is_pushed = strategy.reader() != Reader::Query;
        self.refuse(line(&entry.after), is_pushed, "`after` is only for a table that is polled", "Remove it.")?;
        self.table_ids(&entry.after)
    }

    pub(super) fn job(&self, name: &str, entry: &Lined<JobEntry>) -> Result<EtlJob> {
        let entry_line = entry.line;
        let entry = &entry.value;
        let is_idle = entry.schedule.is_none() && entry.after.is_none() && entry.files.is_none();
        self.refuse(Some(entry_line), is_idle, "nothing starts the job", "Add `schedule`, `after` or `files`.")?;
        self.refuse(line(&entry.r#match), entry.files.is_none(), "`match` needs `files`", "Add that, or remove it.")?;
        let zone = self.zone(entry.schedule_timezone.as_ref())?;
        let pattern = self
            .parse(entry.r#match.as_ref(), |text| Pattern::parse(text))?
            .map_or_else(|| Pattern::parse("**"), Ok)?;
        let given = value(&entry.arguments).unwrap_or_default().into_iter();
        let bookmark = value(&entry.bookmark).map(|it| ("job-bookmark-option".to_owned(), it.option().to_owned()));
        Ok(EtlJob {
            id: TableId::own("jobs", name),
            name: name.to_owned(),
            schedule: self.schedule(entry.schedule.as_ref(), zone)?,
            after: self.table_ids(&entry.after)?,
            files: self.parse(entry.files.as_ref(), |text| Ok((Location::parse(text, self.folder())?, pattern)))?,
            arguments: given
                .chain(bookmark)
                .map(|(name, value)| (format!("--{}", name.trim_start_matches('-')), value))
                .collect(),
        })
    }
}

/// The tables in waves, each of which runs after those before it. Tables that are left out hold up none.
pub fn in_waves<'a>(tables: &[&'a Table]) -> Result<Vec<Vec<&'a Table>>> {
    let mut waiting = tables.to_vec();
    let mut waves = Vec::new();
    while let Some(first) = waiting.first() {
        let is_ready = |table: &&Table| table.after.iter().all(|id| waiting.iter().all(|other| other.id != *id));
        let (ready, rest): (Vec<_>, Vec<_>) = waiting.iter().copied().partition(is_ready);
        if ready.is_empty() {
            return Err(
                Error::invalid(format!("`after` of {} leads round in a circle", first.name)).remedy("Remove one link.")
            );
        }
        waiting = rest;
        waves.push(ready);
    }
    Ok(waves)
}
