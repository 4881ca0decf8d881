//! A merge that Athena does. Its source is a short-lived Iceberg table over the batch's own files.
//!
//! The statement is recorded in the checkpoint before it starts, and nothing else is applied until it has ended. Its
//! source is then removed, so that a processor which has stalled cannot run it again over later rows.

use iceberg::spec::{NestedField, PrimitiveType, Schema, TableMetadata, Type};
use serde_json::json;
use tidemark_core::batch::{Batch, RawFile};
use tidemark_core::definition::Recipe;
use tidemark_core::names::quote;
use tidemark_core::receipt::{Counts, Receipt};
use tidemark_core::{Error, Result, layout};

use super::attempt::Attempt;
use super::checkpoint::{Checkpoint, Delegation};
use super::commit::Committed;
use super::files::{self, File};
use super::snapshot::SnapshotDraft;
use super::write_schema::{WriteSchema, built};
use super::{ApplyRequest, Curated, Version, locate};
use crate::error::explain;
use crate::raw::{self, DELETED, OWN_FIELD_IDS};
use crate::schema;

fn source_name(token: &str) -> String {
    format!("_tm_merge_{token}")
}

impl Curated {
    /// Whether one MERGE would leave the table as [`Curated::apply`] does.
    pub fn can_delegate(&self, current: &Version, request: &ApplyRequest) -> Result<bool> {
        let batch = request.batch;
        let curation = request.curation;
        let checkpoint = &current.checkpoint;
        let is_plain_batch = locate::is_merged_by_key(batch)
            && batch.unique_keys
            && batch.replacement().is_none()
            && batch.overwritten_partitions().is_empty()
            && batch.files.iter().all(|file| !file.checksum.is_empty());
        let is_plain_table = curation.checks.is_empty()
            && curation.recipe == Recipe { partition_by: curation.recipe.partition_by.clone(), ..Recipe::default() };
        let is_next =
            !checkpoint.staged && !request.rebuilds(Some(current)) && !request.overrides.is_undone(batch.sequence);
        // The source would be a table over files in the lake, which only the lake's own catalog can hold.
        let is_in_lake = self.catalog.kind().keeps_files_in_lake();
        if !is_in_lake || !is_plain_batch || !is_plain_table || !is_next || checkpoint.taken_back == batch.sequence {
            return Ok(false);
        }
        Ok(self.commit_base(Some(current), None, request)?.0.layout.schema == *current.table.metadata.current_schema())
    }

    pub async fn delegate(&self, current: &Version, batch: &Batch) -> Result<Committed> {
        raw::verify_all(&self.objects, &batch.files).await?;
        let token = self.create_source(batch).await?;
        let sql = merge_sql(&self.table.catalog_name(), &source_name(&token), &current.published_schema()?, batch);
        let delegation = Some(Delegation { batch: batch.sequence, token: token.clone(), sql });
        let builder = current.writable_metadata()?.into_builder(Some(current.table.location.clone()));
        let prepared = Ok((builder, Checkpoint { delegation, ..current.checkpoint.clone() }));
        let committed = self.commit(Some(current), prepared, Attempt::new(&self.table)).await?;
        if !committed.1 {
            self.catalog.remove(&source_name(&token)).await?;
        }
        Ok(committed)
    }

    /// Once the statement has ended. If it failed, the batch is next again, and is not handed over a second time.
    pub async fn end_delegation(&self, current: &Version, batch: &Batch, has_succeeded: bool) -> Result<Committed> {
        let mut checkpoint = current.checkpoint.clone();
        let mut attempt = Attempt::new(&self.table);
        if let Some(Delegation { token, .. }) = checkpoint.delegation.take() {
            self.catalog.remove(&source_name(&token)).await?;
        }
        let metadata = &current.writable_metadata()?;
        let layout = &current.published_schema()?;
        let builder = metadata.clone().into_builder(Some(current.table.location.clone()));
        if !has_succeeded {
            return self
                .commit(Some(current), Ok((builder, Checkpoint { taken_back: batch.sequence, ..checkpoint })), attempt)
                .await;
        }
        checkpoint.sequence = batch.sequence;
        checkpoint.batch_id = batch.id.clone();
        checkpoint.joined.clear();
        // Athena writes many small files.
        checkpoint.maintenance_debt += 1 + batch.files.len() as u64;
        // A snapshot that names the batch, for a rollback to find.
        let draft = SnapshotDraft::empty(metadata, layout, current.head());
        let builder = draft.add_to(builder, &mut checkpoint, &self.objects, &mut attempt).await;
        let extracted = batch.rows();
        let tombstones = batch.deletes();
        checkpoint.receipt = Receipt {
            batch: batch.sequence,
            id: attempt.id.clone(),
            snapshot_id: checkpoint.snapshot_id.to_string(),
            is_visible: true,
            rows: Counts { extracted, tombstones, written: extracted - tombstones, ..Counts::default() },
            ..Receipt::default()
        };
        self.commit(Some(current), builder.map(|builder| (builder, checkpoint)), attempt).await
    }

    /// Returns its token.
    async fn create_source(&self, batch: &Batch) -> Result<String> {
        let folder = layout::scratch(&self.table);
        let columns = batch.schema().columns.iter();
        let fields = columns.map(|it| {
            NestedField::optional(it.id, &it.name, schema::iceberg_type(&it.column_type, it.element_id.unwrap_or(0)))
        });
        let marker = NestedField::optional(OWN_FIELD_IDS, DELETED, Type::Primitive(PrimitiveType::Boolean));
        let inner = Schema::builder().with_fields(fields.chain([marker]).map(Into::into)).build().map_err(explain)?;
        // The crate's builder would number the fields anew, and the files have their own numbers.
        let metadata: &TableMetadata = &serde_json::from_value(json!({
            "format-version": 2, "table-uuid": uuid::Uuid::new_v4(), "location": self.objects.url(&folder),
            "last-sequence-number": 0, "last-updated-ms": chrono::Utc::now().timestamp_millis(),
            "schemas": [inner], "current-schema-id": 0, "last-column-id": OWN_FIELD_IDS,
            "partition-specs": [{"spec-id": 0, "fields": []}], "default-spec-id": 0, "last-partition-id": 999,
            "sort-orders": [{"order-id": 0, "fields": []}], "default-sort-order-id": 0,
        }))
        .map_err(Error::stopped)?;
        let schema = metadata.current_schema().clone();
        let spec = metadata.default_partition_spec().clone();
        let file = |file: &RawFile| Ok(File { spec_id: 0, file: files::describe_raw(&self.objects, file)? });
        let layout = &WriteSchema { schema, inner, spec };
        let added = batch.files.iter().map(file).collect::<Result<_>>()?;
        let draft = SnapshotDraft { added, ..SnapshotDraft::empty(metadata, layout, None) };
        let builder = metadata.clone().into_builder(None);
        let mut attempt = Attempt::in_folder(folder);
        let builder = draft.add_to(builder, &mut Checkpoint::default(), &self.objects, &mut attempt).await?;
        self.catalog.commit(&source_name(&attempt.id), None, &built(Ok(builder))?).await?;
        Ok(attempt.id)
    }
}

fn merge_sql(target: &str, source: &str, layout: &WriteSchema, batch: &Batch) -> String {
    let mut names = Vec::new();
    let mut values = Vec::new();
    let mut sets = Vec::new();
    let mut matches = Vec::new();
    for (inner, outer) in layout.inner.as_struct().fields().iter().zip(layout.schema.as_struct().fields()) {
        let is_loaded = batch.schema().columns.iter().any(|column| column.name == inner.name);
        let name = quote(&outer.name);
        let value = if is_loaded { format!("s.{}", quote(&inner.name)) } else { "NULL".into() };
        matches.extend(batch.key.contains(&inner.name).then(|| format!("t.{name} = {value}")));
        sets.push(format!("{name} = {value}"));
        names.push(name);
        values.push(value);
    }
    let target = quote(target);
    let source = quote(source);
    let deleted = quote(DELETED);
    format!(
        "MERGE INTO {target} t USING {source} s ON {} WHEN MATCHED AND s.{deleted} THEN DELETE \
         WHEN MATCHED THEN UPDATE SET {} WHEN NOT MATCHED AND NOT s.{deleted} THEN INSERT ({}) VALUES ({})",
        matches.join(" AND "),
        sets.join(", "),
        names.join(", "),
        values.join(", ")
    )
}
