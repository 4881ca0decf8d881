//! The keys of a table that is loaded from files or by a stream, and the rules between them.

use super::document::{Lined, SourceEntry, TableEntry};
use super::file::{File, line, parse_names, value};
use super::files::{IngestSpec, Parsing, Pattern, parse_delimiter, parse_encoding, parse_share};
use super::{SyncStrategy, WriteMode};
use crate::Result;
use crate::ingest::PROVENANCE;
use crate::policy::Reader;

impl File<'_> {
    /// None for a table of a database.
    pub(super) fn ingest(
        &self,
        entry: &TableEntry,
        entry_line: u64,
        source: &SourceEntry,
        strategy: SyncStrategy,
    ) -> Result<Option<IngestSpec>> {
        self.check_kind(entry, source, strategy)?;
        if !strategy.is_ingested() {
            return Ok(None);
        }
        let is_shared = entry.r#match.is_none() && source.tables.len() > 1;
        let cause = "the source has several tables, so each must say what belongs to it";
        self.refuse(Some(entry_line), is_shared, cause, "Add, for example, `match: \"prices/**\"`.")?;
        self.check_merging(entry)?;

        let everything = Lined { value: "**".to_owned(), line: entry_line };
        let pattern = entry.r#match.as_ref().unwrap_or(&everything);
        // No record may hold up a stream.
        let bad_rows = if strategy.reader() == Reader::Stream { 1.0 } else { 0.0 };
        let parsing = Parsing {
            format: value(&entry.format),
            encoding: self.parse(entry.encoding.as_ref(), |label| parse_encoding(label))?,
            delimiter: self.parse(entry.delimiter.as_ref(), |text| parse_delimiter(text))?,
            quoting: value(&entry.quoting),
            skip_rows: value(&entry.skip_rows),
            names: self.parse(entry.names.as_ref(), |names| parse_names(names, 1))?,
            sheet: value(&entry.sheet),
            decimal: value(&entry.decimal),
            date_order: value(&entry.date_order),
            nulls: value(&entry.nulls).map(|names| names.0).unwrap_or_default(),
            all_text: value(&entry.infer) == Some(false),
            changes: value(&entry.changes),
            bad_rows: self.parse(entry.bad_rows.as_ref(), |text| parse_share(text))?.unwrap_or(bad_rows),
        };
        Ok(Some(IngestSpec {
            pattern: Pattern::parse(&pattern.value).map_err(|error| self.at(pattern.line, error))?,
            parsing,
            order_by: self.parse(entry.order_by.as_ref(), |names| parse_names(names, 1))?.unwrap_or_default(),
            on_change: value(&entry.on_change).unwrap_or_default(),
        }))
    }

    fn check_kind(&self, entry: &TableEntry, source: &SourceEntry, strategy: SyncStrategy) -> Result<()> {
        let of_databases = [
            ("secret", line(&source.secret)),
            ("connections", line(&source.connections)),
            ("max_connections", line(&source.max_connections)),
            ("rows_per_second", line(&source.rows_per_second)),
            ("workers", line(&source.workers).or(line(&entry.workers))),
            ("engine", line(&entry.engine)),
            ("table", line(&entry.table)),
            ("query", line(&entry.query)),
            ("filter", line(&entry.filter)),
            ("strategy", line(&entry.strategy)),
            ("cursor", line(&entry.cursor)),
            ("order", line(&entry.order)),
            ("start", line(&entry.start)),
            ("overlap", line(&entry.overlap)),
            ("lookback", line(&entry.lookback)),
            ("find_deletes", line(&entry.find_deletes)),
            ("verify", line(&entry.verify)),
            ("repair", line(&entry.repair)),
            ("on_doubt", line(&entry.on_doubt)),
            ("renamed", line(&entry.renamed)),
            ("out_of_range", line(&entry.out_of_range)),
        ];
        let of_files = [
            ("format", line(&entry.format)),
            ("encoding", line(&entry.encoding)),
            ("delimiter", line(&entry.delimiter)),
            ("quoting", line(&entry.quoting)),
            ("skip_rows", line(&entry.skip_rows)),
            ("names", line(&entry.names)),
            ("sheet", line(&entry.sheet)),
            ("bad_rows", line(&entry.bad_rows)),
            ("on_change", line(&entry.on_change)),
        ];
        let of_feeds = [
            ("match", line(&entry.r#match)),
            ("decimal", line(&entry.decimal)),
            ("date_order", line(&entry.date_order)),
            ("nulls", line(&entry.nulls)),
            ("infer", line(&entry.infer)),
            ("changes", line(&entry.changes)),
            ("order_by", line(&entry.order_by)),
        ];
        let not_of_streams =
            [("schedule", line(&source.schedule).or(line(&entry.schedule))), ("batch_rows", line(&entry.batch_rows))];
        for (keys, is_misplaced, owners) in [
            (&of_databases[..], strategy.is_ingested(), "a database"),
            (&of_files, strategy.reader() != Reader::Files, "files"),
            (&of_feeds, !strategy.is_ingested(), "files and streams"),
            (&not_of_streams, strategy.reader() == Reader::Stream, "databases and files"),
        ] {
            for (key, line) in keys {
                self.refuse(*line, is_misplaced, &format!("`{key}` is only for {owners}"), "Remove it.")?;
            }
        }
        Ok(())
    }

    fn check_merging(&self, entry: &TableEntry) -> Result<()> {
        let has_key = entry.key.as_ref().is_some_and(|key| !key.value.0.is_empty());
        let merges = has_key && entry.write_mode().is_none_or(WriteMode::only_merges);
        let merging = entry.write_mode().filter(|write| write.only_merges()).map(|write| write.traits().setting);
        for (key, line) in [
            ("changes", line(&entry.changes)),
            ("order_by", line(&entry.order_by)),
            ("operation", line(&entry.operation)),
            ("soft_delete", line(&entry.soft_delete)),
            (merging.unwrap_or_default(), line(&entry.write).filter(|_| merging.is_some())),
            ("deletes", line(&entry.deletes)),
        ] {
            let remedy = if has_key { "Use `write: merge`." } else { "Add `key`." };
            self.refuse(line, !merges, &format!("`{key}` needs a table that is merged by a key"), remedy)?;
        }
        let needed = [&entry.key, &entry.order_by].into_iter().flatten().flat_map(|names| &names.value.0);
        let mut needed =
            needed.chain([&entry.operation, &entry.soft_delete].into_iter().flatten().map(|name| &name.value));
        if let Some(columns) = &entry.columns
            && let Some(name) =
                needed.find(|name| !columns.value.0.contains(name) && !PROVENANCE.contains(&name.as_str()))
        {
            self.refuse(
                Some(columns.line),
                true,
                &format!("`columns` leaves out `{name}`, which is needed"),
                "Add it.",
            )?;
        }
        let cause = "a changed file is merged by the key, so `on_change` has no effect";
        self.refuse(line(&entry.on_change), merges, cause, "Remove it, or add `write: append`.")?;
        self.clash("soft_delete", line(&entry.soft_delete), entry.operation.is_some(), "operation")
    }
}
