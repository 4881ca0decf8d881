//! `write: replace_partitions` for a database: the rows that a sync has found only show which partitions to read.

use std::collections::BTreeSet;

use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_select::filter::filter_record_batch;
use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, TimeDelta, Timelike};
use futures::TryStreamExt;
use tidemark_core::batch::RawFile;
use tidemark_core::bookmark::Value;
use tidemark_core::definition::{Grain, PartitionTerm};
use tidemark_core::query::{Comparison, Predicate, Term};
use tidemark_core::schema::{Column, ColumnType};
use tidemark_core::{Error, Result};
use tidemark_lake::raw::{self, RawWriter};

use super::reader::QueryReader;
use super::snapshot::Counts;
use crate::run::draft::Draft;
use crate::run::redaction::redactor::MASKED;

const PARTITIONS_IN_A_QUERY: usize = 100;
const TIME: &str = "%Y-%m-%d %H:%M:%S%.f";

/// Puts every row of those partitions in the draft's place, and returns how the batch is cut.
pub async fn read_whole(reader: &mut QueryReader<'_>, draft: &mut Draft) -> Result<Vec<PartitionTerm>> {
    if !reader.table.replaces_partitions() {
        return Ok(Vec::new());
    }
    let snapshot = reader.snapshot.clone();
    let found = draft.files.clone();
    let terms = reader
        .table
        .curation
        .recipe
        .partition_by
        .iter()
        .map(|term| Ok((source_column(reader, &snapshot.schema.columns, term)?, term.grain)));
    let terms: Vec<(&Column, Grain)> = terms.collect::<Result<_>>()?;
    if reader.resume.replaces() || found.is_empty() {
        return Ok(Vec::new());
    }
    let mut writer = draft.writer(&snapshot.schema);
    let counts = reader.budget.step(copy(reader, &found, &terms, &mut writer)).await?.ok_or_else(|| {
        Error::stopped("the partitions that have changed cannot be read in one invocation")
            .remedy("Lower `batch_rows`, make the partitions smaller, or raise the stack's TimeoutSeconds.")
    })?;
    counts.add_to(reader.run);
    draft.withdraw(&found).await?;
    draft.add(writer).await?;
    Ok(terms.into_iter().map(|(column, grain)| PartitionTerm { column: column.name.clone(), grain }).collect())
}

fn source_column<'a>(reader: &QueryReader, columns: &'a [Column], term: &PartitionTerm) -> Result<&'a Column> {
    use ColumnType::*;
    let transform = &reader.table.curation.recipe.transform;
    let is_it = |column: &&Column| {
        let suits = match term.grain {
            Grain::Identity => matches!(column.column_type, Int | Long | String | Date | Timestamp | Timestamptz),
            _ => matches!(column.column_type, Date | Timestamp | Timestamptz),
        };
        transform.name_of(column) == term.column && transform.passes(column) && column.source_type != MASKED && suits
    };
    columns.iter().find(is_it).ok_or_else(|| {
        Error::stopped(format!("the source cannot be asked for the partitions of `{}`", term.column))
            .remedy("For `replace_partitions`, name a time, a whole number or a text that is loaded as it is.")
    })
}

async fn copy(
    reader: &QueryReader<'_>,
    found: &[RawFile],
    terms: &[(&Column, Grain)],
    writer: &mut RawWriter,
) -> Result<Counts> {
    let snapshot = &reader.snapshot;
    let mut touched = BTreeSet::new();
    let mut counts = Counts::default();
    let mut all = raw::read(&reader.context.objects, found, snapshot.schema.columns.iter().map(Column::field));
    while let Some(rows) = all.try_next().await? {
        touched.extend(partitions_of(&rows, terms)?);
        // A key that is gone may have been in any partition.
        let tombstones = filter_record_batch(&rows, &BooleanArray::new(raw::deleted(&rows).clone(), None))?;
        writer.write(&tombstones, raw::deleted(&tombstones).clone()).await?;
    }
    let selects = |partition: &Partition| {
        let bounds = |((column, _), range): (&(&Column, Grain), &Option<_>)| {
            let term = Term::Column(column.source_name.clone());
            let is_number = matches!(column.column_type, ColumnType::Int | ColumnType::Long);
            let compare = |by, text: &String| {
                Predicate::Compare(
                    term.clone(),
                    by,
                    if is_number { Value::Number(text.clone()) } else { Value::Text(text.clone()) },
                )
            };
            match range {
                None => Predicate::IsNull(term.clone()),
                Some((value, None)) => compare(Comparison::Equal, value),
                Some((start, Some(end))) => {
                    compare(Comparison::GreaterOrEqual, start).and(compare(Comparison::Less, end))
                }
            }
        };
        Predicate::All(terms.iter().zip(partition).map(bounds).collect())
    };
    // A collation can take two values for one, and their rows must still be read only once.
    let has_text = terms.iter().any(|(column, _)| column.column_type == ColumnType::String);
    for some in Vec::from_iter(touched).chunks(if has_text { usize::MAX } else { PARTITIONS_IN_A_QUERY }) {
        let mut chunks =
            snapshot.read(&snapshot.all_columns(Predicate::Any(some.iter().map(selects).collect()), None)).await?;
        while let Some(chunk) = chunks.try_next().await? {
            counts.add(&chunk);
            writer.write(&chunk.rows, snapshot.deleted(&chunk.rows)).await?;
        }
    }
    if reader.run.values_nulled.keys().any(|name| terms.iter().any(|(column, _)| column.source_name == *name)) {
        return Err(out_of_range());
    }
    Ok(counts)
}

fn out_of_range() -> Error {
    Error::stopped("a row has a time that no partition can hold").remedy("Fix it, or leave it out with `filter`.")
}

/// For each term: nothing for NULL, a value, or the start and the end of a period.
type Partition = Vec<Option<(String, Option<String>)>>;

fn partitions_of(rows: &RecordBatch, terms: &[(&Column, Grain)]) -> Result<BTreeSet<Partition>> {
    let options = FormatOptions::default().with_timestamp_format(Some(TIME)).with_timestamp_tz_format(Some(TIME));
    let mut partitions = vec![Partition::new(); rows.num_rows()];
    for (column, grain) in terms {
        let values = rows.column(rows.schema_ref().index_of(&column.name)?);
        let texts = ArrayFormatter::try_new(values, &options)?;
        for (row, partition) in partitions.iter_mut().enumerate() {
            let text = values.is_valid(row).then(|| texts.value(row).try_to_string()).transpose()?;
            partition.push(match (text, grain) {
                (Some(text), Grain::Identity) => Some((text, None)),
                (Some(text), _) => Some(period(&text, *grain).ok_or_else(out_of_range)?),
                (None, _) => None,
            });
        }
    }
    Ok(partitions.into_iter().collect())
}

fn period(text: &str, grain: Grain) -> Option<(String, Option<String>)> {
    let day = NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok()?.0;
    let (start, end) = match grain {
        Grain::Year => {
            day.with_ordinal(1).and_then(|start| Some((start, start.checked_add_months(Months::new(12))?)))?
        }
        Grain::Month => day.with_day(1).and_then(|start| Some((start, start.checked_add_months(Months::new(1))?)))?,
        Grain::Hour => {
            let start = day.and_hms_opt(NaiveDateTime::parse_from_str(text, TIME).ok()?.hour(), 0, 0)?;
            return Some((start.to_string(), Some(start.checked_add_signed(TimeDelta::hours(1))?.to_string())));
        }
        _ => (day, day.succ_opt()?),
    };
    Some((start.to_string(), Some(end.to_string())))
}
