//! The keys that shape a curated table, mask its columns, and say how long things are kept.

use indexmap::IndexMap;

use super::document::{Key, SchemaChanges, SourceEntry, TableEntry, TransformEntry};
use super::file::{File, line, parse_names, value};
use super::values::{parse_duration, parse_type};
use super::{Curation, Grain, Mask, PartitionTerm, Recipe, Retention, SyncStrategy, Transform};
use crate::names::lake_name;
use crate::policy::Reader;
use crate::{Error, Result};

const LONGEST_EXPRESSION: usize = 10_000;

impl File<'_> {
    pub(super) fn curation(
        &self,
        entry: &TableEntry,
        source: &SourceEntry,
        strategy: SyncStrategy,
    ) -> Result<Curation> {
        let schema_changes = value(&entry.schema_changes);
        let cause = "`deletes: flag` needs `write: merge`";
        self.refuse(line(&entry.deletes), entry.has_misplaced_flag(), cause, "Remove one.")?;
        let cause = "`valid_from` needs `write: history`";
        self.refuse(line(&entry.valid_from), !entry.has_history(), cause, "Add that, or remove it.")?;
        let partition_by = self.parse(entry.partition_by.as_ref(), |terms| {
            parse_names(terms, 1)?.iter().map(|term| PartitionTerm::parse(term)).collect()
        })?;
        let recipe = Recipe {
            keeps: entry.write_mode().map(|write| write.traits().keeps).unwrap_or_default(),
            transform: self.transform(&value(&entry.transform).unwrap_or_default())?,
            partition_by: partition_by.unwrap_or_default(),
            ignores_new_columns: schema_changes == Some(SchemaChanges::Ignore),
        };
        if entry.replaces_partitions() {
            self.check_replacing(entry, &recipe, strategy)?;
        }
        let has_folders = entry.replaces_partitions() && strategy.reader() == Reader::Files;
        let cause = "`wait_for_success` is only for files with `write: replace_partitions`";
        self.refuse(line(&entry.wait_for_success), !has_folders, cause, "Remove it.")?;
        Ok(Curation {
            recipe,
            is_frozen: schema_changes == Some(SchemaChanges::Freeze),
            waits_for_success: value(&entry.wait_for_success).unwrap_or(false),
            checks: self.checks(entry)?,
            retain: self.retention(entry, source)?,
        })
    }

    fn transform(&self, entry: &TransformEntry) -> Result<Transform> {
        let rename = self.parse(entry.rename.as_ref(), |names| {
            names.iter().map(|(old, new)| Ok((old.clone(), new_name(new)?))).collect()
        })?;
        let cast = self.parse(entry.cast.as_ref(), |types| {
            types.iter().map(|(name, declared)| Ok((name.clone(), parse_type(declared, true)?))).collect()
        })?;
        let derive = self.parse(entry.derive.as_ref(), |columns| {
            columns.iter().map(|(name, sql)| Ok((new_name(name)?, parse_expression(sql)?))).collect()
        })?;
        Ok(Transform {
            rename: rename.unwrap_or_default(),
            r#where: self.parse(entry.r#where.as_ref(), |sql| parse_expression(sql))?,
            cast: cast.unwrap_or_default(),
            derive: derive.unwrap_or_default(),
            drop: self.names(&entry.drop)?.unwrap_or_default(),
        })
    }

    fn check_replacing(&self, entry: &TableEntry, recipe: &Recipe, strategy: SyncStrategy) -> Result<()> {
        let refuse = |broken, needs: &str, remedy| {
            self.refuse(line(&entry.write), broken, &format!("`write: replace_partitions` needs {needs}"), remedy)
        };

        refuse(recipe.partition_by.is_empty(), "partitions", "Add, for example, `partition_by: day(created_at)`.")?;
        let is_range = |term: &PartitionTerm| !matches!(term.grain, Grain::Bucket(_) | Grain::Truncate(_));
        let can_be_asked = strategy.reader() == Reader::Files || recipe.partition_by.iter().all(is_range);
        refuse(!can_be_asked, "partitions that the source can select", "Use no bucket and no truncate.")?;
        for (key, line) in [("operation", line(&entry.operation)), ("on_change", line(&entry.on_change))] {
            self.clash(key, line, true, "write: replace_partitions")?;
        }
        Ok(())
    }

    fn retention(&self, entry: &TableEntry, source: &SourceEntry) -> Result<Retention> {
        let mut retention = Retention::default();
        for given in [&source.retain, &entry.retain].into_iter().filter_map(value) {
            let Retention { raw, quarantine, runs, snapshots } = &mut retention;
            let keys: [&Key<String>; 4] = [&given.raw, &given.quarantine, &given.runs, &given.snapshots];
            for (span, key) in [raw, quarantine, runs, snapshots].into_iter().zip(keys) {
                let parse = |text: &String| (text != "forever").then(|| parse_duration(text)).transpose();
                *span = self.parse(key.as_ref(), parse)?.unwrap_or(*span);
            }
        }
        Ok(retention)
    }

    pub(super) fn masks(&self, entry: &TableEntry, strategy: SyncStrategy) -> Result<IndexMap<String, Mask>> {
        let cause = "Redshift writes the files of `strategy: unload` itself, so `mask` cannot reach them";
        let remedy = "Mask the columns in a `query`.";
        self.refuse(line(&entry.mask), strategy.traits().is_written_by_source, cause, remedy)?;
        let masks = self.parse(entry.mask.as_ref(), |masks| {
            // YAML reads `null` as no value.
            let mask = |text: &Option<String>| text.as_deref().map_or(Ok(Mask::Null), Mask::parse);
            masks.iter().map(|(name, text)| Ok((name.clone(), mask(text)?))).collect()
        })?;
        Ok(masks.unwrap_or_default())
    }
}

fn new_name(name: &str) -> Result<String> {
    if lake_name(name) == name && !name.starts_with('_') {
        return Ok(name.to_owned());
    }
    Err(Error::invalid(format!("`{name}` cannot name a curated column"))
        .remedy("Use a to z, digits and _, and do not start with _."))
}

pub(super) fn parse_expression(sql: &str) -> Result<String> {
    if sql.len() > LONGEST_EXPRESSION {
        let cause = format!("an expression may have up to {LONGEST_EXPRESSION} bytes");
        return Err(Error::invalid(cause).remedy("Split it."));
    }
    Ok(sql.to_owned())
}
