//! Reads what the product has stored, at one instant and with no faults.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, RecordBatch};
use futures::TryStreamExt;
use tidemark_core::batch::Batch;
use tidemark_core::ports::Ports;
use tidemark_core::run::{Outcome, Run};
use tidemark_core::schema::ColumnType;
use tidemark_core::state::{CuratedState, Expiry, LongMerges};
use tidemark_core::{Result, TableId, layout, stored};
use tidemark_jobs::{Context, CuratedTables};
use tidemark_lake::curated::{Curated, MaintenanceSettings};
use tidemark_runtime::records::CURATED;

use super::Placement;
use crate::cloud::{Cloud, Contents};
use crate::rest_catalog::{RestTable, TABLE_FILES};
use crate::rest_client::AnotherEngine;
use crate::row::{NAMES, NEW_NAME, Row, VALUE};
use crate::verdict::{Verdict, ensure};

/// A curated table as a reader sees it.
#[derive(Clone, Default)]
pub struct View {
    pub rows: Vec<Row>,
    /// The versions in a history table that are no longer current.
    pub past: Vec<Row>,
    /// Without Tidemark's own.
    pub names: Vec<String>,
    /// No row is from a later one.
    pub batch: u64,
}

/// What the audit needs to know of a batch.
pub struct Load {
    pub run: u64,
    pub rows: u64,
    pub ends_replacement: bool,
    /// The batch that it rolls the table back to.
    pub restores: Option<u64>,
    /// By the source's names.
    pub columns: Vec<(String, ColumnType)>,
}

pub struct Lake {
    cloud: Cloud,
    context: Context,
    placement: Arc<Placement>,
}

impl Lake {
    /// `ports` are those of `cloud`.
    pub fn new(cloud: Cloud, ports: Ports, placement: Arc<Placement>) -> Self {
        Self { cloud, context: Context::new(ports), placement }
    }

    /// Before the table's first run: as if one of its merges had outlasted an invocation.
    pub async fn merge_in_steps(&self, table: &TableId) {
        let long_merges = LongMerges { are_in_steps: true, ..LongMerges::default() };
        self.context
            .records(table)
            .overwrite(CURATED, &CuratedState { long_merges, ..CuratedState::default() })
            .await
            .unwrap();
    }

    fn curated(&self, table: &TableId) -> Curated {
        self.context.curated_in(self.placement.definition().catalog.as_ref(), table)
    }

    /// Rewrites the files of `main`, and applies their deletes.
    pub async fn compact_as_another_engine(&self, table: &TableId) -> Result<()> {
        let mut context = self.context.clone();
        context.services.rest = Some(Arc::new(AnotherEngine(self.cloud.clone())));
        let catalog = Placement::new("catalog: {rest: 'https://catalog'}", "stream: s, tables: {t: {}}", false);
        let curated = context.curated_in(catalog.definition().catalog.as_ref(), table);
        let Some(version) = curated.load().await?.filter(|version| !version.checkpoint.staged) else { return Ok(()) };
        let settings = MaintenanceSettings {
            now: context.clock.now(),
            snapshot_life: None,
            most_snapshots: usize::MAX,
            compacted_bytes: u64::MAX,
            is_thorough: false,
        };
        curated.maintain(&version, settings).await.map(drop)
    }

    pub fn expire_snapshots(&self, table: &TableId, kept: usize) {
        let Contents { rest_tables, objects, .. } = &mut *self.cloud.contents.lock().unwrap();
        rest_tables.get_mut(&table.catalog_name()).into_iter().for_each(|table| table.expire(kept, objects));
    }

    pub fn has_branch(&self, table: &TableId) -> bool {
        self.cloud.contents.lock().unwrap().rest_tables.get(&table.catalog_name()).is_some_and(RestTable::has_branch)
    }

    /// While this stays the same, so does the view.
    pub async fn fingerprint(&self, table: &TableId) -> (Option<String>, Vec<String>) {
        let location = self.curated(table).metadata_location().await.unwrap();
        let mut keys = self.context.objects.list(&layout::curated(table)).await.unwrap();
        keys.extend(self.context.objects.list(&layout::tombstone_index(table)).await.unwrap());
        keys.extend(self.context.objects.list(TABLE_FILES).await.unwrap());
        (location, keys)
    }

    pub async fn view(&self, table: &TableId) -> Verdict<View> {
        self.read(table).await.map_err(|error| format!("the curated table is unreadable: {error}"))
    }

    async fn read(&self, table: &TableId) -> Result<View> {
        let curated = self.curated(table);
        let Some(version) = curated.load().await? else { return Ok(View::default()) };
        curated.check_objects(&version).await?;
        let schema = version.schema();
        let names = schema.fields().iter().map(|field| field.name().clone()).filter(|name| !name.starts_with("_tm_"));
        // A rebuild counts from the start again, while readers still see the old rows.
        let batch = version.checkpoint.sequence.max(version.checkpoint.hidden_until);
        let mut view = View { names: names.collect(), batch, ..View::default() };
        let batches: Vec<RecordBatch> = curated.read(&version, schema).await?.try_collect().await?;
        for batch in batches {
            let find = |name| batch.column_by_name(name);
            let columns = NAMES.map(|name| find(name).or_else(|| find(NEW_NAME).filter(|_| name == NAMES[VALUE])));
            let ends = find("_tm_valid_to");
            for index in 0..batch.num_rows() {
                let row = columns.map(|column| cell(column?, index));
                if ends.is_some_and(|ends| ends.is_valid(index)) {
                    view.past.push(row);
                } else {
                    view.rows.push(row);
                }
            }
        }
        Ok(view)
    }

    /// The newest first.
    async fn runs(&self, table: &TableId, most: usize) -> Vec<Run> {
        self.context.records(table).runs(most).await.unwrap()
    }

    pub async fn last_run(&self, table: &TableId) -> Option<u64> {
        self.runs(table, 1).await.first().map(|run| run.number)
    }

    /// Recent runs that ended a sync, and that a batch has followed.
    pub async fn restore_points(&self, table: &TableId) -> Vec<u64> {
        let runs = self.runs(table, 12).await;
        let earlier = runs.iter().skip_while(|run| run.batch.is_none()).skip(1);
        earlier.filter(|run| run.action.is_sync() && run.outcome == Outcome::Ok).map(|run| run.number).collect()
    }

    pub async fn last_error(&self, table: &TableId) -> Option<String> {
        self.runs(table, 1).await.pop()?.error
    }

    /// For a seed that has failed.
    pub async fn describe_end(&self, table: &TableId) -> String {
        let describe = |run: &Run| {
            let Run { number, action, outcome, batch, error, warnings, .. } = run;
            format!("\n  {table} run {number}: {action:?} {outcome:?}, batch {batch:?}, {error:?} {warnings:?}")
        };
        let runs: String = self.runs(table, 8).await.iter().map(describe).collect();
        let contents = self.cloud.contents.lock().unwrap();
        let body = |key| contents.record(table, key).map_or("", |record| &record.body);
        format!("{runs}\n  {}\n  {}", body("state"), body("curated"))
    }

    pub fn has_a_run_that_says(&self, table: &TableId, cause: &str) -> bool {
        let contents = self.cloud.contents.lock().unwrap();
        contents.records_of(table).any(|record| record.key.starts_with("run#") && record.body.contains(cause))
    }

    /// Every object that a run with nothing new must leave as it is.
    pub fn data_keys(&self) -> Vec<String> {
        let contents = self.cloud.contents.lock().unwrap();
        contents.objects.keys().filter(|key| !key.starts_with("digests/")).cloned().collect()
    }

    pub fn damage_state(&self, table: &TableId) {
        let mut contents = self.cloud.contents.lock().unwrap();
        if let Some(state) = contents.records.get_mut(table).and_then(|records| records.get_mut("state")) {
            state.body.truncate(state.body.len() / 2);
        }
    }

    /// Batches have no gaps, each has its manifest, and the raw table shows exactly their files. Returns them.
    pub fn check_raw_zone(&self, table: &TableId) -> Verdict<Vec<Load>> {
        let contents = self.cloud.contents.lock().unwrap();
        let decode = |bytes: &[u8]| stored::decode::<Batch>(bytes, "a batch", "").unwrap();
        let records = contents.records_of(table).filter(|record| record.key.starts_with("batch#"));
        let batches: Vec<Batch> = records.map(|record| decode(record.body.as_bytes())).collect();
        let expiry = contents.record(table, "expiry");
        let expired = expiry.map_or(0, |it| stored::decode::<Expiry>(it.body.as_bytes(), "", "").unwrap().batches);
        for (batch, sequence) in batches.iter().filter(|batch| batch.sequence > expired).zip(expired + 1..) {
            ensure(batch.sequence == sequence && batch.table == *table, || format!("batch {sequence} is missing"))?;
            let manifest = contents.objects.get(&layout::manifest(table, sequence));
            ensure(manifest.is_some_and(|manifest| *manifest == stored::encode(batch).unwrap()), || {
                format!("batch {sequence} lacks its manifest")
            })?;
            let in_folder = contents.objects.keys().filter(|key| key.starts_with(&batch.folder));
            let listed: BTreeSet<&String> = batch.files.iter().map(|file| &file.key).collect();
            let is_exact = listed.len() == batch.files.len() && in_folder.eq(listed);
            ensure(is_exact, || format!("batch {sequence} has other files"))?;
            let location = (!batch.files.is_empty()).then(|| format!("s3://lake/{}/", batch.folder));
            let partition = contents.partitions.get(&(table.catalog_name(), sequence.to_string()));
            ensure(partition == location.as_ref(), || format!("partition {sequence} is wrong"))?;
        }
        Ok(batches.iter().map(load).collect())
    }
}

fn load(batch: &Batch) -> Load {
    Load {
        run: batch.run,
        rows: batch.rows(),
        ends_replacement: batch.ends_replacement(),
        restores: batch.restores(),
        columns: batch.schema().columns.iter().map(|it| (it.source_name.clone(), it.column_type.clone())).collect(),
    }
}

fn cell(column: &ArrayRef, index: usize) -> Option<i64> {
    if column.is_null(index) {
        return None;
    }
    if let Some(ints) = column.as_primitive_opt::<Int32Type>() {
        return Some(ints.value(index).into());
    }
    if let Some(times) = column.as_primitive_opt::<TimestampMicrosecondType>() {
        assert_eq!(times.value(index) % 1_000_000, 0, "the time has gained a fraction");
        return Some(times.value(index) / 1_000_000);
    }
    Some(column.as_primitive::<Int64Type>().value(index))
}
