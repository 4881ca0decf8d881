//! One table's share of a reading of the log, on its way into a batch.

use std::collections::{BTreeSet, HashMap, HashSet};

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::filter_record_batch;
use futures::TryStreamExt;
use tidemark_core::bookmark::{LogPosition, Position};
use tidemark_core::definition::Table;
use tidemark_core::ports::{Chunk, Commit, Connector, Read, Share, Stale};
use tidemark_core::query::{Comparison, Predicate, Term};
use tidemark_core::run::{Run, add_counts};
use tidemark_core::schema::TableSchema;
use tidemark_core::state::DoubtCause;
use tidemark_core::{Error, Result};
use tidemark_lake::hash::hash_columns;
use tidemark_lake::raw;
use tidemark_lake::raw::RawWriter;
use tidemark_runtime::Context;

use crate::run::delete_marker::marked_rows;
use crate::run::draft::Draft;
use crate::run::redaction::source::{RedactedLog, open_redacted};

const KEYS_IN_A_QUERY: usize = 250;
/// A file's encoder, and the part that is being uploaded, are not counted in its rows.
const BYTES_FOR_EACH_COLUMN: usize = 256 << 10;
const MOST_BYTES_IN_A_FILE: usize = 256 << 20;

const MERGED: &str = "the log lacked values of some changes, so their rows were read again, and several changes of one row count as one. Have the source log whole rows";

pub struct ChangeWriter<'a> {
    context: &'a Context,
    connector: &'a dyn Connector,
    table: &'a Table,
    redacted: RedactedLog,
    /// The key's columns, by their lake names.
    key: Vec<String>,
    pub schema: TableSchema,
    pub position: LogPosition,
    /// Whether the batch replaces the table.
    pub is_truncated: bool,
    /// Whether the reading has ended for the table before it ended for the others.
    pub is_cut_short: bool,
    pub doubts: BTreeSet<DoubtCause>,
    writer: Option<RawWriter>,
    bytes_written: usize,
}

impl<'a> ChangeWriter<'a> {
    pub fn new(
        context: &'a Context,
        connector: &'a dyn Connector,
        table: &'a Table,
        redacted: RedactedLog,
        schema: TableSchema,
        from: &LogPosition,
    ) -> Self {
        Self {
            key: schema.lake_names(&redacted.description.key),
            redacted,
            position: from.clone(),
            is_truncated: false,
            is_cut_short: false,
            doubts: BTreeSet::new(),
            writer: None,
            bytes_written: 0,
            context,
            connector,
            table,
            schema,
        }
    }

    /// Returns whether the table has got any further.
    pub async fn absorb(&mut self, share: Share, run: &mut Run, draft: &mut Draft) -> Result<bool> {
        let share = self.redacted.apply(self.context, &self.table.id, share, &self.schema.arrow()).await?;
        self.doubts.extend(share.doubts);
        self.is_cut_short = share.is_cut_short;
        if let Some(time) = share.truncated_at {
            draft.restart(&self.table.id).await;
            draft.truncated_at = self.table.keeps_every_change().then_some(time);
            self.writer = None;
            self.bytes_written = 0;
            self.is_truncated = true;
        }
        if let Some(Chunk { rows, flags, values_nulled, .. }) = share.changes {
            add_counts(&mut run.values_nulled, &values_nulled);
            let deleted =
                flags.map_or_else(|| BooleanBuffer::new_unset(rows.num_rows()), |flags| flags.values().clone());
            self.write(&rows, deleted, &share.commits, run, draft).await?;
        }
        if let Some(stale) = share.stale {
            self.read_again(stale, run, draft).await?;
        }
        if self.bytes_written >= MOST_BYTES_IN_A_FILE {
            self.end_file(draft).await?;
        }
        let before = std::mem::replace(&mut self.position, share.position);
        Ok(before != self.position && places(&before) != places(&self.position))
    }

    /// At most what its unfinished file holds in memory.
    pub fn buffered_bytes(&self) -> usize {
        self.writer.as_ref().map_or(0, |_| self.bytes_written + self.schema.columns.len() * BYTES_FOR_EACH_COLUMN)
    }

    pub async fn end_file(&mut self, draft: &mut Draft) -> Result<()> {
        self.bytes_written = 0;
        match self.writer.take() {
            Some(writer) => draft.add(writer).await,
            None => Ok(()),
        }
    }

    /// The source may give a later state than the change had. Whatever led to that is in the log too, so the table
    /// still ends up right.
    async fn read_again(
        &mut self,
        Stale { keys, tombstones, commits }: Stale,
        run: &mut Run,
        draft: &mut Draft,
    ) -> Result<()> {
        let source = open_redacted(self.context, self.connector, self.table).await?;
        source.freeze().await?;
        if source.description().columns != self.redacted.description.columns {
            return Err(Error::transient("the table's columns changed during the run"));
        }

        let identities = hash_columns(&tombstones, &self.key)?;
        // A row that is read again stands for its key's last change.
        let last_commits: HashMap<_, Commit> = identities.iter().copied().zip(commits).collect();
        let commits_of =
            |keys: &[_]| keys.iter().map(|key| last_commits.get(key).copied().unwrap_or_default()).collect::<Vec<_>>();
        if last_commits.len() < identities.len()
            && self.table.keeps_every_change()
            && !run.warnings.iter().any(|it| it == MERGED)
        {
            run.warnings.push(MERGED.to_owned());
        }
        let mut distinct = HashSet::new();
        let mut found = HashSet::new();
        let keys: Vec<&Position> =
            keys.iter().zip(&identities).filter(|(_, it)| distinct.insert(**it)).map(|(key, _)| key).collect();
        for some in keys.chunks(KEYS_IN_A_QUERY) {
            let columns = (0..self.schema.columns.len()).collect();
            let rows = Predicate::Any(some.iter().map(|key| self.has_key(key)).collect());
            let mut chunks = source
                .read(&Read { columns, schema: self.schema.arrow(), rows, order: None, flag: None, limit: None })
                .await?;
            while let Some(Chunk { rows, values_nulled, .. }) = chunks.try_next().await? {
                add_counts(&mut run.values_nulled, &values_nulled);
                let keys = hash_columns(&rows, &self.key)?;
                self.write(&rows, BooleanBuffer::new_unset(rows.num_rows()), &commits_of(&keys), run, draft).await?;
                found.extend(keys);
            }
        }
        let is_gone: Vec<bool> = identities.into_iter().map(|identity| found.insert(identity)).collect();
        let gone = filter_record_batch(&tombstones, &BooleanArray::from(is_gone))?;
        let commits = commits_of(&hash_columns(&gone, &self.key)?);
        self.write(&gone, BooleanBuffer::new_set(gone.num_rows()), &commits, run, draft).await
    }

    fn has_key(&self, key: &Position) -> Predicate {
        let equal =
            |(name, value): (&String, _)| Predicate::Compare(Term::Column(name.clone()), Comparison::Equal, value);
        Predicate::All(self.redacted.description.key.iter().zip(key.iter().cloned()).map(equal).collect())
    }

    async fn write(
        &mut self,
        rows: &RecordBatch,
        mut deleted: BooleanBuffer,
        commits: &[Commit],
        run: &mut Run,
        draft: &mut Draft,
    ) -> Result<()> {
        if let Some(marker) = &self.table.delete_marker
            && let Some(column) =
                self.schema.by_source_name(marker.column()).and_then(|it| rows.column_by_name(&it.name))
        {
            deleted = &deleted | &marked_rows(marker, column);
        }
        run.rows_read += rows.num_rows() as u64;
        self.bytes_written += rows.get_array_memory_size();
        let rows = &if self.table.keeps_every_change() { raw::with_commits(rows, commits)? } else { rows.clone() };
        self.writer.get_or_insert_with(|| draft.writer(&self.schema)).write(rows, deleted).await
    }
}

/// How far a position has got, without what only describes the log.
fn places(position: &LogPosition) -> Vec<(String, Option<(String, u64)>)> {
    position.all().into_iter().map(|position| (position.passed, position.partial)).collect()
}
