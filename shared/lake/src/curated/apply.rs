//! Applies one batch to a curated table, in one commit.

use std::collections::HashMap;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use futures::{Stream, StreamExt, TryStreamExt};
use iceberg::spec::{
    DataFile, FormatVersion, MAIN_BRANCH, PartitionSpec, PrimitiveType, Schema, SchemaRef, SortOrder, TableMetadata,
    TableMetadataBuilder, Type,
};
use roaring::RoaringTreemap;
use tidemark_core::batch::Batch;
use tidemark_core::ports::unique_id;
use tidemark_core::{Error, Result, layout, stored};

use super::checkpoint::{Checkpoint, PROPERTY};
use super::locate::{Held, locate};
use super::scan::without;
use super::snapshot::SnapshotDraft;
use super::{Curated, STAGING_BRANCH, Version, explain, files, graves, scan, schema};
use crate::parquet_file::{Match, ParquetWriter, conform};
use crate::{discard, raw};

const TARGET_FILE_BYTES: u64 = 256 << 20;

/// One try at a commit, and the objects that it has written.
pub(super) struct Attempt {
    pub id: String,
    folder: String,
    keys: Vec<String>,
}

impl Attempt {
    pub fn new_key(&mut self, subfolder: &str, extension: &str) -> String {
        self.record(format!("{subfolder}/{}-{}.{extension}", self.id, self.keys.len()))
    }

    pub fn record(&mut self, path: String) -> String {
        self.record_key(format!("{}/{path}", self.folder))
    }

    pub fn record_key(&mut self, key: String) -> String {
        self.keys.push(key.clone());
        key
    }
}

impl Curated {
    /// Returns the table as it now is, and whether it was this call that applied the batch. If not, another
    /// writer committed first, and the rows must be located again.
    pub async fn apply(&self, current: Option<&Version>, batch: &Batch) -> Result<(Option<Version>, bool)> {
        let mut attempt = Attempt { id: unique_id(), folder: layout::curated(&self.table), keys: Vec::new() };
        let prepared = match self.prepare(current, batch, &mut attempt).await {
            Ok(metadata) => self.write_metadata(current, &metadata, &mut attempt).await,
            Err(error) => Err(error),
        };
        let entry = match prepared {
            Ok(entry) => entry,
            Err(error) => {
                discard(&self.objects, attempt.keys).await;
                return Err(error);
            }
        };
        let outcome = self.swap(current, &entry, batch, &attempt).await?;
        if outcome.certainly_lost {
            discard(&self.objects, attempt.keys).await;
        }
        Ok((outcome.version, outcome.won))
    }

    async fn prepare(&self, current: Option<&Version>, batch: &Batch, attempt: &mut Attempt) -> Result<TableMetadata> {
        let afresh = batch.replacement.is_some_and(|replacement| replacement.first);
        let staged = batch.replacement.is_some_and(|replacement| !replacement.last);
        let mut base = current.and_then(Version::head).filter(|_| !afresh);
        let metadata = match current {
            Some(current) => current.check_writable().map(|()| current.metadata.clone())?,
            None => self.new_table(batch)?,
        };
        // A staged snapshot has its own schema, since readers go on using the table's.
        let base_schema = match base.filter(|_| batch.replacement.is_some()) {
            Some(base) => base.schema(&metadata).map_err(explain)?,
            None => metadata.current_schema().clone(),
        };
        let wanted = schema::follow(
            base_schema.as_struct().fields(),
            metadata.last_column_id(),
            batch.schema(),
            afresh,
            &batch.retyped,
        )?;
        let (metadata, schema) = with_schema(metadata, wanted)?;

        let mut data = Vec::new();
        // A column that was text and is retyped had no values, and its new field reads as NULL in the old files.
        let had_values = |name: &String| {
            base_schema
                .field_by_name(name)
                .is_some_and(|field| *field.field_type != Type::Primitive(PrimitiveType::String))
        };
        if base.is_some() && batch.retyped.iter().any(had_values) {
            let rows = scan::rows(
                &self.objects,
                files::live(&self.objects, base.take()).await?,
                schema::arrow(&base_schema, None),
            );
            data = self.write_files(rows, schema::arrow(&schema, None), &schema, attempt).await?;
        }
        let graves = current.filter(|_| !afresh).map(|current| current.checkpoint.graves.clone()).unwrap_or_default();
        let located = locate(&self.objects, batch, Held { base, rewritten: &data, graves: &graves }, &schema).await?;
        let graves = graves::bury(&self.objects, batch, &located.skipped, graves, attempt).await?;
        data.extend(self.write_rows(batch, located.skipped, &schema, attempt).await?);
        let mut deletes = Vec::new();
        for (path, positions) in &located.removed {
            let key = attempt.new_key("data", "deletes.parquet");
            deletes.push(files::write_deletes(&self.objects, key, path, positions).await?);
        }

        let mut builder = metadata.clone().into_builder(current.map(|current| current.location.clone()));
        let (snapshot_id, snapshot_sequence) = match base {
            Some(base) if data.is_empty() && deletes.is_empty() && batch.replacement.is_none() => {
                (base.snapshot_id(), base.sequence_number())
            }
            _ => {
                let draft = SnapshotDraft { metadata: &metadata, schema: &schema, base, batch, data, deletes };
                let snapshot = draft.write(&self.objects, attempt).await?;
                let identity = (snapshot.snapshot_id(), snapshot.sequence_number());
                builder = builder
                    .set_branch_snapshot(snapshot, if staged { STAGING_BRANCH } else { MAIN_BRANCH })
                    .map_err(explain)?;
                identity
            }
        };
        if !staged {
            builder = builder.remove_ref(STAGING_BRANCH).set_current_schema(schema.schema_id()).map_err(explain)?;
        }
        let (sequence, batch_id, commit_id) = (batch.sequence, batch.id.clone(), attempt.id.clone());
        let checkpoint = Checkpoint { sequence, batch_id, commit_id, snapshot_id, snapshot_sequence, staged, graves };
        let properties = HashMap::from([(PROPERTY.to_owned(), stored::encode(&checkpoint)?)]);
        Ok(builder.set_properties(properties).and_then(TableMetadataBuilder::build).map_err(explain)?.metadata)
    }

    fn new_table(&self, batch: &Batch) -> Result<TableMetadata> {
        let builder = TableMetadataBuilder::new(
            schema::follow(&[], 0, batch.schema(), true, &[])?,
            PartitionSpec::unpartition_spec(),
            SortOrder::unsorted_order(),
            self.objects.url(&layout::curated(&self.table)),
            FormatVersion::V2,
            HashMap::from([("write.parquet.compression-codec".to_owned(), "zstd".to_owned())]),
        );
        Ok(builder.and_then(TableMetadataBuilder::build).map_err(explain)?.metadata)
    }

    async fn write_rows(
        &self,
        batch: &Batch,
        skipped: RoaringTreemap,
        schema: &Schema,
        attempt: &mut Attempt,
    ) -> Result<Vec<DataFile>> {
        let mut position = 0;
        let rows =
            raw::read(&self.objects, &batch.files, batch.schema().columns.iter().map(|c| c.field())).map(|all| {
                let (all, first) = (all?, position);
                position += all.num_rows() as u64;
                let rows = without(&all, first, &skipped)?;
                Ok(filter_record_batch(&rows, &BooleanArray::new(!raw::deleted(&rows), None))?)
            });
        let written =
            self.write_files(rows, schema::arrow(schema, Some(&batch.schema().names())), schema, attempt).await?;
        if position != batch.rows() {
            return Err(Error::stopped(format!(
                "batch {} has {position} rows, and not {}",
                batch.sequence,
                batch.rows()
            ))
            .remedy("Its files were changed. Load the table again with `tidemark bookmark reset TABLE --reload`."));
        }
        Ok(written)
    }

    async fn write_files(
        &self,
        mut batches: impl Stream<Item = Result<RecordBatch>> + Unpin,
        target: arrow_schema::SchemaRef,
        schema: &Schema,
        attempt: &mut Attempt,
    ) -> Result<Vec<DataFile>> {
        let (mut written, mut open) = (Vec::new(), None);
        while let Some(rows) = batches.try_next().await? {
            if rows.num_rows() == 0 {
                continue;
            }
            let mut file = match open.take() {
                Some(file) => file,
                None => {
                    ParquetWriter::create(&self.objects, attempt.new_key("data", "parquet"), target.clone()).await?
                }
            };
            file.write(&conform(&rows, &target, Match::ByName)?).await?;
            if file.uploaded() >= TARGET_FILE_BYTES {
                written.push(file.finish().await?);
            } else {
                open = Some(file);
            }
        }
        if let Some(file) = open {
            written.push(file.finish().await?);
        }
        written.iter().map(|file| files::describe_data(&self.objects, file, schema)).collect()
    }
}

/// Adds the schema, if it is new, without making it current. Returns it with the id that it has in the table.
fn with_schema(metadata: TableMetadata, schema: Schema) -> Result<(TableMetadata, SchemaRef)> {
    let is_it = |known: &&SchemaRef| known.as_struct() == schema.as_struct();
    let known = [metadata.current_schema()].into_iter().chain(metadata.schemas_iter()).find(is_it).cloned();
    if let Some(known) = known {
        return Ok((metadata, known));
    }
    let added = metadata.into_builder(None).add_schema(schema.clone()).and_then(TableMetadataBuilder::build);
    let metadata = added.map_err(explain)?.metadata;
    let added =
        metadata.schemas_iter().find(is_it).cloned().ok_or_else(|| Error::stopped("a new schema was not kept"))?;
    Ok((metadata, added))
}
