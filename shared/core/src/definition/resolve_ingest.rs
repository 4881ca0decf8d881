//! The keys of a table that is loaded from files or by a stream, and the rules between them.

use super::document::{Lined, SourceEntry, TableEntry};
use super::file::{File, line, value};
use super::files::{IngestSpec, Pattern, Routing};
use super::parsing::{Changes, Parsing, parse_character, parse_encoding, parse_escape, parse_path, parse_share};
use crate::Result;
use crate::ingest::PROVENANCE;
use crate::mode::{SyncStrategy, WriteMode};
use crate::names::identity;
use crate::policy::Reader;

impl File<'_> {
    /// None for a table of a database.
    pub(super) fn ingest(
        &self,
        name: &str,
        entry: &TableEntry,
        entry_line: u64,
        source: &SourceEntry,
        strategy: SyncStrategy,
    ) -> Result<Option<IngestSpec>> {
        self.check_kind(entry, source, strategy)?;
        if !strategy.is_ingested() {
            return Ok(None);
        }
        let is_shared = entry.r#match.is_none() && source.entries().count() > 1;
        let names_tables = matches!(value(&entry.changes), Some(Changes::Dms | Changes::Debezium));
        let is_routed = names_tables && strategy.reader() == Reader::Stream;
        let cause = "the source has several tables, so each must say what belongs to it";
        self.refuse(Some(entry_line), is_shared && !is_routed, cause, "Add, for example, `match: \"prices/**\"`.")?;
        self.check_merging(entry)?;
        self.check_reading(entry)?;
        let unnamed = "`table` is only for a database, or for the records of DMS and Debezium";
        self.refuse(line(&entry.table), !names_tables, unnamed, "Remove it.")?;
        let source_table =
            entry.table.clone().or(is_shared.then(|| Lined { value: name.to_owned(), line: entry_line }));
        // Tables of files are told apart by `match`, unless that is the same.
        let shares_records = |other: &Lined<Option<TableEntry>>| {
            is_routed || other.value.as_ref().is_some_and(|other| value(&other.r#match) == value(&entry.r#match))
        };
        let others = source.entries().filter(|(other, it)| names_tables && *other != name && shares_records(it));
        let routing = Routing {
            pattern: self.parse(source_table.as_ref(), |text| Pattern::parse(text))?,
            own_name: name.to_owned(),
            needs_name: is_shared,
            others: others
                .map(|(other, entry)| entry.value.as_ref().and_then(|it| value(&it.table)).unwrap_or(other.clone()))
                .collect(),
        };

        let everything = Lined { value: "**".to_owned(), line: entry_line };
        let pattern = entry.r#match.as_ref().unwrap_or(&everything);
        // No record may hold up a stream.
        let bad_rows = if strategy.reader() == Reader::Stream { 1.0 } else { 0.0 };
        let parsing = Parsing {
            preset: value(&entry.preset),
            format: value(&entry.format),
            encoding: self.parse(entry.encoding.as_ref(), |label| parse_encoding(label))?,
            delimiter: self.parse(entry.delimiter.as_ref(), |text| parse_character("delimiter", text))?,
            quoting: value(&entry.quoting),
            escape: self.parse(entry.escape.as_ref(), |text| parse_escape(text))?,
            comment: self.parse(entry.comment.as_ref(), |text| parse_character("comment", text))?,
            footer: value(&entry.footer).map(|starts| starts.0),
            has_header: value(&entry.header),
            header_prefix: value(&entry.header_prefix),
            is_ragged: value(&entry.ragged).unwrap_or(false),
            skip_rows: value(&entry.skip_rows),
            names: self.names(&entry.names)?,
            names_from: value(&entry.names_from),
            records: value(&entry.records).as_deref().map(parse_path),
            optional_columns: value(&entry.optional_columns).map(|names| names.0).unwrap_or_default(),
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
            order_by: self.names(&entry.order_by)?.unwrap_or_default(),
            on_change: value(&entry.on_change).unwrap_or_default(),
            routing,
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
            ("query", line(&entry.query)),
            ("union", line(&entry.union)),
            ("exclude_columns", line(&entry.exclude_columns)),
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
            ("out_of_range", line(&entry.out_of_range)),
        ];
        let of_files = [
            ("preset", line(&entry.preset)),
            ("format", line(&entry.format)),
            ("escape", line(&entry.escape)),
            ("comment", line(&entry.comment)),
            ("footer", line(&entry.footer)),
            ("header", line(&entry.header)),
            ("header_prefix", line(&entry.header_prefix)),
            ("ragged", line(&entry.ragged)),
            ("names_from", line(&entry.names_from)),
            ("optional_columns", line(&entry.optional_columns)),
            ("encoding", line(&entry.encoding)),
            ("delimiter", line(&entry.delimiter)),
            ("quoting", line(&entry.quoting)),
            ("skip_rows", line(&entry.skip_rows)),
            ("names", line(&entry.names)),
            ("sheet", line(&entry.sheet)),
            ("bad_rows", line(&entry.bad_rows)),
            ("on_change", line(&entry.on_change)),
        ];
        let of_files_and_streams = [
            ("match", line(&entry.r#match)),
            ("records", line(&entry.records)),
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
            (&of_files_and_streams, !strategy.is_ingested(), "files and streams"),
            (&not_of_streams, strategy.reader() == Reader::Stream, "databases and files"),
        ] {
            for (key, line) in keys {
                self.refuse(*line, is_misplaced, &format!("`{key}` is only for {owners}"), "Remove it.")?;
            }
        }
        Ok(())
    }

    fn check_reading(&self, entry: &TableEntry) -> Result<()> {
        let is_named = entry.names.is_some() || entry.names_from.is_some();
        self.clash("header: true", line(&entry.header), value(&entry.header) == Some(true) && is_named, "names")?;
        let is_blank = |text: &String| text.trim().is_empty();
        let has_blank = entry.footer.iter().flat_map(|starts| &starts.value.0).any(is_blank);
        self.refuse(line(&entry.footer), has_blank, "every line starts with an empty `footer`", "Remove it.")?;
        let has_pattern = entry.mask.iter().flat_map(|masks| masks.value.keys()).any(|name| name.starts_with('*'));
        self.refuse(line(&entry.mask), has_pattern, "a pattern in `mask` is only for a database", "Name each column.")?;
        let masked: Vec<String> =
            entry.mask.iter().flat_map(|masks| masks.value.keys()).map(|it| identity(it)).collect();
        let new_names = entry.renamed.iter().flat_map(|renamed| renamed.value.values());
        let cause = "`mask` has a column's new name, and the table keeps its old one";
        let is_missed = new_names.map(|name| identity(name)).any(|name| masked.contains(&name));
        self.refuse(line(&entry.mask), is_missed, cause, "Mask it under its old name.")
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
            let cause = format!("`columns` leaves out `{name}`, which is needed");
            self.refuse(Some(columns.line), true, &cause, "Add it.")?;
        }
        let cause = "a changed file is merged by the key, so `on_change` has no effect";
        self.refuse(line(&entry.on_change), merges, cause, "Remove it, or add `write: append`.")?;
        self.clash("soft_delete", line(&entry.soft_delete), entry.operation.is_some(), "operation")
    }
}
