//! Compares one range of the source with the curated table.
//!
//! It follows a sync, under the same snapshot. The rows that the sync found are the changes not yet loaded, and are
//! left out; whatever else differs is drift. Each side is first reduced to a count and a checksum for each bucket of
//! key hashes. Only the buckets that differ are then compared row by row, as many at a time as fit in memory.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::Schema;
use arrow_select::filter::filter_record_batch;
use futures::{StreamExt, TryStreamExt};
use tidemark_core::bookmark::{Value, Watermark};
use tidemark_core::comparison::{Comparison, ComparisonPlan, Drift, Purpose};
use tidemark_core::ports::{Chunk, Read};
use tidemark_core::query::Predicate;
use tidemark_core::schema::Column;
use tidemark_core::state::{Checksum, SyncState};
use tidemark_core::{Error, Result};
use tidemark_lake::curated::{Transformer, Version};
use tidemark_lake::hash::{Hash, hash_columns};
use tidemark_lake::known::{KnownRows, Met, describe_key, entries, identities, stored_hashes};
use tidemark_lake::raw::{self, ROW_HASH, RawWriter};
use tidemark_lake::row_range::RowRange;

use super::hashed_scan::{BUCKETS, HashedScan, Side, bucket_of};
use crate::read::query::reader::QueryReader;
use crate::read::query::snapshot::Snapshot;
use crate::run::curated::CuratedTables;
use crate::run::draft::Draft;

/// The same rows, as each side is asked for them.
pub struct Range {
    pub in_source: Predicate,
    pub in_lake: RowRange,
}

pub struct Sides<'a> {
    reader: &'a QueryReader<'a>,
    version: &'a Version,
    purpose: Purpose,
    /// The columns that are read, and those of them that are compared.
    read: Read,
    compared: Vec<String>,
    /// What identifies a row. With none, its hash does.
    key: Vec<String>,
    /// See [`pending_changes`].
    pending: [HashMap<Hash, u32>; 2],
    /// Whether the curated table has each row's hash, since it holds the rows altered.
    has_hashes: bool,
    /// Whether the stored hashes cover a column that is gone, so that rows can be told apart only by those that are held.
    has_void_hashes: bool,
    /// Columns that are worked out, and compared in place of those that the table does not hold as they are.
    computed: Vec<Column>,
    /// For those, and for `where`.
    transformer: Option<Transformer>,
    /// The members of a union that are compared, unless all are.
    pub members: Option<Predicate>,
}

impl<'a> Sides<'a> {
    pub async fn new(
        reader: &'a QueryReader<'a>,
        version: &'a Version,
        plan: &ComparisonPlan,
        draft: &Draft,
    ) -> Result<Self> {
        let snapshot = &reader.snapshot;
        let purpose = plan.purpose;
        let readable = snapshot.without_failed_members();
        let confined = |members: &BTreeSet<String>| {
            let each = members
                .iter()
                .map(|name| (name.clone(), readable.as_ref().map_or(Predicate::TRUE, |it| it.of_member(name))));
            Predicate::ByMember(each.collect(), Box::new(Predicate::FALSE))
        };
        let members = plan.members.as_ref().map(confined).or(readable);
        let appends = snapshot.identity.row_match.appends();
        let key = if appends { Vec::new() } else { snapshot.key.clone() };
        let mut read = snapshot.all_columns(Predicate::TRUE, None);
        // Rows before `start` are not expected, though a backfill may have brought them.
        read.flag = reader
            .table
            .start
            .as_ref()
            .map(|start| snapshot.cursor.closed(Some(&Watermark::From(Value::typed(start)))));
        if reader.table.strategy.traits().is_written_by_source {
            // Nor are those that are past the watermark, whether they are new or have changed.
            let reached = if purpose == Purpose::Report && draft.files.is_empty() {
                &reader.state.bookmark
            } else {
                &reader.resume.candidate
            };
            read.flag =
                Some(read.flag.unwrap_or(Predicate::FALSE).or(snapshot.cursor.open(reached.low_watermark.as_ref())));
        }
        read.order = None;
        let mut compared = snapshot.identity.row_match.compared_names(&snapshot.schema);
        let recipe = &version.checkpoint.recipe;
        let stores_hashes = key.is_empty() && version.holds(ROW_HASH);
        let has_void_hashes = stores_hashes && appends && snapshot.schema.dropped.iter().any(|it| !it.added_later);
        let has_hashes = stores_hashes && !has_void_hashes;
        let is_held =
            |it: &Column| recipe.transform.passes(it) && (!recipe.ignores_new_columns || version.holds(&it.name));
        compared.retain(|name| has_hashes || snapshot.schema.columns.iter().any(|it| it.name == *name && is_held(it)));
        let transform = &recipe.transform;
        let computes = !key.is_empty()
            && compared.len() < snapshot.schema.columns.len()
            && !(transform.cast.is_empty() && transform.derive.is_empty());
        let needs_engine = (computes || transform.r#where.is_some()) && purpose != Purpose::FindDeletes;
        let no_engine = || Error::stopped("this program has no engine for expressions");
        let engine = needs_engine.then(|| reader.context.expressions.as_deref().ok_or_else(no_engine)).transpose()?;
        let batch = draft.batch(
            reader.context,
            reader.table,
            0,
            &SyncState { schema: snapshot.schema.clone(), ..SyncState::default() },
        );
        let transformer =
            engine.map(|engine| Transformer::new(engine, recipe, &batch, &snapshot.schema, |_| true)).transpose()?;
        let computed =
            transformer.iter().flat_map(Transformer::computed).filter(|it| computes && version.holds(&it.name));
        let computed = computed.cloned().collect();
        if purpose == Purpose::FindDeletes {
            let is_needed = |name: &String| key.contains(name) || snapshot.marker_column() == Some(name);
            read.columns.retain(|index| is_needed(&snapshot.schema.columns[*index].name));
            read.schema = Arc::new(read.schema.project(&read.columns)?);
            compared = key.clone();
        }

        let pending = pending_changes(reader, draft, &read, &compared, &key).await?;
        Ok(Self {
            reader,
            version,
            purpose,
            read,
            compared,
            key,
            pending,
            has_hashes,
            has_void_hashes,
            computed,
            transformer,
            members,
        })
    }

    /// Writes what mends the range, unless it only reports. None if the two sides disagree on which rows lie in it.
    pub async fn compare(&self, range: &Range, writer: &mut RawWriter) -> Result<Option<Comparison>> {
        let (source, curated) =
            futures::try_join!(self.checksums(Side::Source, range), self.checksums(Side::Curated, range))?;
        let (Some((source, source_rows)), Some((curated, curated_rows))) = (source, curated) else { return Ok(None) };
        let mut found = Comparison { source_rows, curated_rows, ..Comparison::default() };
        let mut differing = (0..BUCKETS).filter(|bucket| source[*bucket] != curated[*bucket]).peekable();
        while differing.peek().is_some() {
            let mut round = HashSet::new();
            let mut rows = 0;
            while let Some(bucket) = differing.next_if(|_| rows < self.reader.context.limits.compared_rows) {
                rows += source[bucket].rows.max(curated[bucket].rows);
                round.insert(bucket);
            }
            self.compare_rows(range, &round, &mut found, writer).await?;
        }
        Ok(Some(found))
    }

    /// One for each bucket, and the count of rows. None if the source has given a row that the lake puts in another range.
    async fn checksums(&self, side: Side, range: &Range) -> Result<Option<(Vec<Checksum>, u64)>> {
        let mut checksums = vec![Checksum::default(); BUCKETS];
        let mut scan = self.scan(side, range).await?;
        while let Some(rows) = scan.next().await? {
            if side == Side::Source && range.in_lake.holds(&rows.chunk.rows)?.false_count() > 0 {
                return Ok(None);
            }
            for row in rows.compared.set_indices() {
                checksums[bucket_of(rows.identities[row])].add(1, rows.hashes[row]);
            }
        }
        Ok(Some((checksums, scan.rows)))
    }

    /// Whether both sides have the column's values as they are, so that a row lies in the same range on each.
    pub fn can_range_by(&self, column: &Column) -> bool {
        let is_held = self.version.checkpoint.recipe.transform.passes(column) && self.version.holds(&column.name);
        is_held && self.compared.contains(&column.name)
    }

    async fn scan(&self, side: Side, range: &Range) -> Result<HashedScan<'_>> {
        let chunks = match side {
            Side::Source => {
                self.reader.snapshot.read(&Read { rows: range.in_source.clone(), ..self.read.clone() }).await?
            }
            Side::Curated => {
                let fields = self
                    .read
                    .schema
                    .fields()
                    .iter()
                    .cloned()
                    .chain([raw::row_hash_field().into()])
                    .chain(self.computed.iter().map(|column| column.field().into()));
                let curated = self.reader.context.curated(self.reader.table);
                let schema = Schema::new(fields.collect::<Vec<_>>());
                let rows = curated.read_as_source(self.version, schema.into(), Some(&range.in_lake)).await?;
                let members = self.members.clone();
                let chunk = move |rows: Result<RecordBatch>| {
                    let mut rows = rows?;
                    if let Some(members) = &members {
                        rows = filter_record_batch(&rows, &Snapshot::of_members(&rows, members)?)?;
                    }
                    Ok(Chunk { rows, flags: None, values_nulled: BTreeMap::new(), rows_withheld: 0 })
                };
                rows.map(chunk).boxed()
            }
        };
        Ok(HashedScan {
            side,
            chunks,
            snapshot: &self.reader.snapshot,
            compared: &self.compared,
            computed: &self.computed,
            key: &self.key,
            has_hashes: self.has_hashes,
            transformer: self.transformer.as_ref(),
            pending: self.pending[side as usize].clone(),
            rows: 0,
        })
    }

    /// Where the source does not enforce the key, the table keeps one row of those that share it.
    async fn shared_keys(&self, range: &Range, buckets: &HashSet<usize>) -> Result<HashSet<Hash>> {
        let mut met = HashSet::new();
        let mut shared = HashSet::new();
        if !self.key.is_empty() && !self.reader.snapshot.unique_keys {
            let mut source = self.scan(Side::Source, range).await?;
            while let Some(rows) = source.next().await? {
                let wanted = rows.within(buckets, &shared);
                shared.extend(wanted.set_indices().map(|row| rows.identities[row]).filter(|key| !met.insert(*key)));
            }
        }
        Ok(shared)
    }

    async fn compare_rows(
        &self,
        range: &Range,
        buckets: &HashSet<usize>,
        found: &mut Comparison,
        writer: &mut RawWriter,
    ) -> Result<()> {
        let name_by = &self.reader.snapshot.key;
        let appends = self.reader.snapshot.identity.row_match.appends();
        let name = |rows: &RecordBatch, row: usize, hash: Hash| {
            if name_by.is_empty() { format!("{hash:032x}") } else { describe_key(rows, name_by, row) }
        };
        let shared = self.shared_keys(range, buckets).await?;
        found.shared_keys += shared.len() as u64;
        let mut known = KnownRows::new(&self.key);
        let mut curated = self.scan(Side::Curated, range).await?;
        while let Some(rows) = curated.next().await? {
            let wanted = BooleanArray::new(rows.within(buckets, &shared), None);
            known.add(filter_record_batch(&entries(&rows.chunk.rows, name_by, &rows.hashes)?, &wanted)?)?;
        }

        // With no cursor, a row can return to an earlier version, which is then rightly there twice.
        let may_recur = self.reader.snapshot.cursor.terms.is_empty() || self.has_void_hashes;
        let mut in_source = HashSet::new();

        let mut source = self.scan(Side::Source, range).await?;
        while let Some(rows) = source.next().await? {
            let mut differs = vec![false; rows.hashes.len()];
            for row in rows.within(buckets, &shared).set_indices() {
                let is_optional = rows.chunk.flags.as_ref().is_some_and(|flags| flags.value(row));
                let kind = match known.meet(rows.identities[row], rows.hashes[row]) {
                    Met::Unchanged => {
                        in_source.extend((appends && !may_recur).then_some(rows.hashes[row]));
                        continue;
                    }
                    Met::New | Met::Changed
                        if is_optional && self.reader.table.strategy.traits().is_written_by_source =>
                    {
                        found.pending += 1;
                        continue;
                    }
                    Met::New if is_optional => continue,
                    Met::New => Drift::Missing,
                    Met::Changed => Drift::Altered,
                };
                found.note(kind, || name(&rows.chunk.rows, row, rows.hashes[row]));
                differs[row] = self.purpose == Purpose::Repair;
            }
            let mended = filter_record_batch(&rows.chunk.rows, &BooleanArray::from(differs))?;
            writer.write(&mended, BooleanBuffer::new_unset(mended.num_rows())).await?;
        }

        let Some(mut extra) = known.unmet()? else { return Ok(()) };
        if appends {
            let is_doubled: Vec<bool> = stored_hashes(&extra)?.iter().map(|hash| in_source.contains(hash)).collect();
            found.kept += is_doubled.iter().filter(|doubled| !**doubled).count() as u64;
            extra = filter_record_batch(&extra, &BooleanArray::from(is_doubled))?;
        }
        if self.purpose == Purpose::Report && self.reader.table.find_deletes.is_some() {
            found.pending += extra.num_rows() as u64;
            return Ok(());
        }
        for (row, hash) in stored_hashes(&extra)?.into_iter().enumerate() {
            found.note(Drift::Extra, || name(&extra, row, hash));
        }
        if self.purpose != Purpose::Report {
            writer.write(&extra, BooleanBuffer::new_set(extra.num_rows())).await?;
        }
        Ok(())
    }
}

/// How many rows of each identity the sync's changes account for, by `Side`.
async fn pending_changes(
    reader: &QueryReader<'_>,
    draft: &Draft,
    read: &Read,
    compared: &[String],
    key: &[String],
) -> Result<[HashMap<Hash, u32>; 2]> {
    let mut pending = [HashMap::new(), HashMap::new()];
    let files = if reader.resume.replaces() { &[] } else { draft.files.as_slice() };
    let mut changes =
        raw::read(&reader.context.objects, files, read.schema.fields().iter().map(|it| it.as_ref().clone()));
    while let Some(rows) = changes.try_next().await? {
        let hashes = hash_columns(&rows, compared)?;
        let stored = stored_hashes(&rows)?;
        for (row, identity) in identities(&rows, key, &hashes)?.into_iter().enumerate() {
            match (key.is_empty(), raw::deleted(&rows).value(row)) {
                (false, _) => pending.iter_mut().for_each(|side| side.extend([(identity, u32::MAX)])),
                (true, false) => *pending[0].entry(identity).or_default() += 1,
                (true, true) => *pending[1].entry(stored[row]).or_default() += 1,
            }
        }
    }
    Ok(pending)
}
