//! Writes a snapshot's manifests and its manifest list.

use std::collections::HashMap;

use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, ManifestContentType, ManifestFile, ManifestListWriter, ManifestWriterBuilder, Operation, SchemaRef,
    Snapshot, SnapshotRef, SnapshotSummaryCollector, Summary, TableMetadata,
};
use tidemark_core::Result;
use tidemark_core::batch::Batch;

use super::apply::Attempt;
use super::{explain, files};
use crate::Objects;

/// The crate's writers need a file system, so each file passes through this one in memory.
const SCRATCH: &str = "memory://scratch.avro";
/// Tells the manifest writer that an entry takes its snapshot's sequence number.
const INHERITED_SEQUENCE: i64 = -1;

pub struct SnapshotDraft<'a> {
    pub metadata: &'a TableMetadata,
    pub schema: &'a SchemaRef,
    /// The snapshot whose files are kept. With none, the new files are all that the table holds.
    pub base: Option<&'a SnapshotRef>,
    pub batch: &'a Batch,
    pub data: Vec<DataFile>,
    pub deletes: Vec<DataFile>,
}

impl SnapshotDraft<'_> {
    pub async fn write(self, objects: &Objects, attempt: &mut Attempt) -> Result<Snapshot> {
        let (id, sequence) = (new_snapshot_id(), self.metadata.next_sequence_number());
        let parent = self.base.or(self.metadata.current_snapshot()).map(|parent| parent.snapshot_id());
        let mut manifests = files::manifests(objects, self.base).await?;
        for (content, files) in [(ManifestContentType::Data, &self.data), (ManifestContentType::Deletes, &self.deletes)]
        {
            if !files.is_empty() {
                let scratch = FileIO::new_with_memory();
                let manifest = self.manifest(&scratch, id, content, files).await.map_err(explain)?;
                manifests.push(ManifestFile { manifest_path: store(&scratch, objects, attempt).await?, ..manifest });
            }
        }
        let scratch = FileIO::new_with_memory();
        let list = async {
            let mut list = ManifestListWriter::v2(scratch.new_output(SCRATCH)?.writer().await?, id, parent, sequence);
            list.add_manifests(manifests.into_iter())?;
            list.close().await
        };
        list.await.map_err(explain)?;
        Ok(Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(parent)
            .with_sequence_number(sequence)
            // Never before the last change, which another machine's clock may have stamped.
            .with_timestamp_ms(chrono::Utc::now().timestamp_millis().max(self.metadata.last_updated_ms()))
            .with_manifest_list(store(&scratch, objects, attempt).await?)
            .with_summary(self.summary())
            .with_schema_id(self.schema.schema_id())
            .build())
    }

    async fn manifest(
        &self,
        scratch: &FileIO,
        snapshot_id: i64,
        content: ManifestContentType,
        files: &[DataFile],
    ) -> iceberg::Result<ManifestFile> {
        let spec = self.metadata.default_partition_spec().as_ref().clone();
        let builder =
            ManifestWriterBuilder::new(scratch.new_output(SCRATCH)?, Some(snapshot_id), self.schema.clone(), spec);
        let mut writer = match content {
            ManifestContentType::Data => builder.build_v2_data(),
            ManifestContentType::Deletes => builder.build_v2_deletes(),
        };
        // `add_file` for delete files too: `add_delete_file` records the removal of a file.
        files.iter().try_for_each(|file| writer.add_file(file.clone(), INHERITED_SEQUENCE))?;
        writer.write_manifest_file().await
    }

    fn summary(&self) -> Summary {
        let mut collector = SnapshotSummaryCollector::default();
        for file in self.data.iter().chain(&self.deletes) {
            collector.add_file(file, self.schema.clone(), self.metadata.default_partition_spec().clone());
        }
        let mut properties = collector.build();
        let count = |properties: &HashMap<String, String>, name: String| properties.get(&name)?.parse::<u64>().ok();
        for name in ["records", "data-files", "delete-files", "files-size", "position-deletes", "equality-deletes"] {
            // A total that another engine left out is unknown, and stays so.
            let before =
                self.base.map_or(Some(0), |base| count(&base.summary().additional_properties, format!("total-{name}")));
            let added = count(&properties, format!("added-{name}")).unwrap_or(0);
            properties.extend(before.map(|before| (format!("total-{name}"), (before + added).to_string())));
        }
        properties.insert("tidemark.batch".to_owned(), self.batch.sequence.to_string());
        let replaces_rows = self.base.is_none() && self.metadata.current_snapshot().is_some();
        let operation = match (self.data.is_empty(), self.deletes.is_empty()) {
            (_, true) if !replaces_rows => Operation::Append,
            (true, false) => Operation::Delete,
            _ => Operation::Overwrite,
        };
        Summary { operation, additional_properties: properties }
    }
}

fn new_snapshot_id() -> i64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    ((high ^ low) >> 1) as i64
}

/// Moves the scratch file to the lake, and returns its URL.
async fn store(scratch: &FileIO, objects: &Objects, attempt: &mut Attempt) -> Result<String> {
    let key = attempt.new_key("metadata", "avro");
    objects.put(&key, scratch.new_input(SCRATCH).map_err(explain)?.read().await.map_err(explain)?).await?;
    Ok(objects.url(&key))
}
