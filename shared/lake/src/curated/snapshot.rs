//! Writes a snapshot's manifests and its manifest list.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, MAIN_BRANCH, ManifestContentType, ManifestEntry, ManifestFile, ManifestListWriter, ManifestStatus,
    ManifestWriterBuilder, Operation, PartitionSpecRef, Snapshot, SnapshotRef, SnapshotSummaryCollector, Summary,
    TableMetadata, TableMetadataBuilder,
};
use tidemark_core::{Error, Result};

use super::attempt::Attempt;
use super::checkpoint::Checkpoint;
use super::files::{self, File, READS_AT_ONCE};
use super::write_schema::WriteSchema;
use crate::Objects;
use crate::catalog::STAGING_BRANCH;
use crate::error::explain;

/// In a snapshot's summary: the last batch that it holds, and whether it holds only a part of a load.
pub const BATCH: &str = "tidemark.batch";
pub const STAGED: &str = "tidemark.staged";
/// In the summary of a snapshot of joined batches: the first. No snapshot shows the table between that and the last.
pub const FIRST_BATCH: &str = "tidemark.first_batch";
/// In the summary of an erasure's snapshot. Earlier ones may hold what it has erased.
pub const ERASURE: &str = "tidemark.erasure";
/// A manifest with half as many is not worth merging.
const ENTRIES_IN_A_MANIFEST: usize = 2_000;
/// The crate's writers need a file system, so each file passes through this one in memory.
const IN_MEMORY: &str = "memory://scratch.avro";
/// Tells the manifest writer that an entry takes its snapshot's sequence number.
const INHERITED_SEQUENCE: i64 = -1;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Batch,
    /// No row changes. Small manifests are merged too.
    Maintenance,
    /// Leaves no record of the files that go, since their bounds may quote what is erased.
    Erasure,
}

pub struct SnapshotDraft<'a> {
    pub metadata: &'a TableMetadata,
    pub layout: &'a WriteSchema,
    /// The snapshot whose files are kept. With none, the new files are all that the table holds.
    pub base: Option<&'a SnapshotRef>,
    pub purpose: Purpose,
    pub added: Vec<File>,
    /// By path.
    pub removed: HashSet<String>,
}

/// Entries by their spec, and by whether they are of deletes.
type Groups = BTreeMap<(i32, bool), Vec<ManifestEntry>>;

impl<'a> SnapshotDraft<'a> {
    /// A batch's snapshot that adds and removes no file.
    pub fn empty(metadata: &'a TableMetadata, layout: &'a WriteSchema, base: Option<&'a SnapshotRef>) -> Self {
        Self { metadata, layout, base, purpose: Purpose::Batch, added: Vec::new(), removed: HashSet::new() }
    }

    /// Makes the snapshot the head of the checkpoint's branch.
    pub async fn add_to(
        self,
        builder: TableMetadataBuilder,
        checkpoint: &mut Checkpoint,
        objects: &Objects,
        attempt: &mut Attempt,
    ) -> Result<TableMetadataBuilder> {
        let id = new_snapshot_id();
        let sequence = self.metadata.next_sequence_number();
        let parent = self.base.or(self.metadata.current_snapshot()).map(|parent| parent.snapshot_id());
        let (mut manifests, groups) = self.regroup(objects).await?;
        let summary = self.summary(&groups, checkpoint)?;
        for ((spec_id, is_deletes), mut entries) in groups {
            entries.retain(|entry| entry.is_alive() || self.purpose != Purpose::Erasure);
            for some in entries.chunks(ENTRIES_IN_A_MANIFEST) {
                let scratch = FileIO::new_with_memory();
                let manifest =
                    self.manifest(&scratch, id, self.spec(spec_id)?, is_deletes, some).await.map_err(explain)?;
                manifests.push(ManifestFile { manifest_path: store(&scratch, objects, attempt).await?, ..manifest });
            }
        }
        let scratch = FileIO::new_with_memory();
        let list = async {
            let mut list = ManifestListWriter::v2(scratch.new_output(IN_MEMORY)?.writer().await?, id, parent, sequence);
            list.add_manifests(manifests.into_iter())?;
            list.close().await
        };
        list.await.map_err(explain)?;
        let snapshot = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(parent)
            .with_sequence_number(sequence)
            // Never before the last change, which another machine's clock may have stamped.
            .with_timestamp_ms(chrono::Utc::now().timestamp_millis().max(self.metadata.last_updated_ms()))
            .with_manifest_list(store(&scratch, objects, attempt).await?)
            .with_summary(summary)
            .with_schema_id(self.layout.schema.schema_id())
            .build();
        checkpoint.snapshot_id = id;
        checkpoint.snapshot_sequence = sequence;
        builder
            .set_branch_snapshot(snapshot, if checkpoint.staged { STAGING_BRANCH } else { MAIN_BRANCH })
            .map_err(explain)
    }

    /// The base's manifests that stay as they are, and the entries of those that must be written.
    async fn regroup(&self, objects: &Objects) -> Result<(Vec<ManifestFile>, Groups)> {
        let mut kept = files::manifests(objects, self.base).await?;
        let mut groups = Groups::new();
        let count = |it: &ManifestFile| Some(it.added_files_count? + it.existing_files_count?);
        kept.retain(|manifest| count(manifest) != Some(0));
        if self.purpose != Purpose::Batch || !self.removed.is_empty() {
            let read = |manifest: ManifestFile| async move {
                files::entries(objects, &manifest).await.map(|it| (manifest, it))
            };
            let mut manifests = stream::iter(std::mem::take(&mut kept)).map(read).buffered(READS_AT_ONCE);
            while let Some((manifest, entries)) = manifests.try_next().await? {
                let may_stay = match self.purpose {
                    Purpose::Batch => true,
                    Purpose::Maintenance => entries.len() >= ENTRIES_IN_A_MANIFEST / 2,
                    Purpose::Erasure => false,
                };
                if may_stay && !entries.iter().any(|entry| self.removed.contains(entry.file_path())) {
                    kept.push(manifest);
                    continue;
                }
                let carried = |entry: ManifestEntry| match self.removed.contains(entry.file_path()) {
                    true => ManifestEntry { status: ManifestStatus::Deleted, ..entry },
                    false => ManifestEntry { status: ManifestStatus::Existing, ..entry },
                };
                let group = (manifest.partition_spec_id, manifest.content == ManifestContentType::Deletes);
                groups.entry(group).or_default().extend(entries.into_iter().map(carried));
            }
        }
        for File { spec_id, file } in &self.added {
            let entry = ManifestEntry::builder().status(ManifestStatus::Added).data_file(file.clone()).build();
            groups.entry((*spec_id, file.content_type() != DataContentType::Data)).or_default().push(entry);
        }
        Ok((kept, groups))
    }

    fn spec(&self, id: i32) -> Result<&PartitionSpecRef> {
        self.metadata
            .partition_spec_by_id(id)
            .ok_or_else(|| Error::stopped("the Iceberg metadata lacks a partition spec"))
    }

    async fn manifest(
        &self,
        scratch: &FileIO,
        snapshot_id: i64,
        spec: &PartitionSpecRef,
        is_deletes: bool,
        entries: &[ManifestEntry],
    ) -> iceberg::Result<ManifestFile> {
        let output = scratch.new_output(IN_MEMORY)?;
        let schema = self.layout.schema.clone();
        let builder = ManifestWriterBuilder::new(output, Some(snapshot_id), schema, spec.as_ref().clone());
        let mut writer = if is_deletes { builder.build_v2_deletes() } else { builder.build_v2_data() };
        for ManifestEntry { status, snapshot_id, sequence_number, file_sequence_number, data_file } in entries {
            let file = data_file.clone();
            let sequence = sequence_number.unwrap_or(INHERITED_SEQUENCE);
            match status {
                ManifestStatus::Added => writer.add_file(file, sequence)?,
                ManifestStatus::Existing => {
                    writer.add_existing_file(file, snapshot_id.unwrap_or_default(), sequence, *file_sequence_number)?;
                }
                // Despite its name, this records the removal of a file of either kind.
                ManifestStatus::Deleted => writer.add_delete_file(file, sequence, *file_sequence_number)?,
            }
        }
        writer.write_manifest_file().await
    }

    fn summary(&self, groups: &Groups, checkpoint: &Checkpoint) -> Result<Summary> {
        let mut collector = SnapshotSummaryCollector::default();
        for ((spec_id, _), entries) in groups {
            for entry in entries {
                let schema = self.layout.schema.clone();
                let spec = self.spec(*spec_id)?.clone();
                match entry.status {
                    ManifestStatus::Added => collector.add_file(&entry.data_file, schema, spec),
                    ManifestStatus::Deleted => collector.remove_file(&entry.data_file, schema, spec),
                    ManifestStatus::Existing => {}
                }
            }
        }
        let mut properties = collector.build();
        // They would quote values, which an erasure would then have to look for.
        properties.retain(|name, _| !name.starts_with("partition"));
        let count = |properties: &HashMap<String, String>, name: String| properties.get(&name)?.parse::<u64>().ok();
        for name in ["records", "data-files", "delete-files", "files-size", "position-deletes", "equality-deletes"] {
            // A total that another engine left out is unknown, and stays so.
            let before =
                self.base.map_or(Some(0), |base| count(&base.summary().additional_properties, format!("total-{name}")));
            let [added, deleted, removed] =
                ["added", "deleted", "removed"].map(|verb| count(&properties, format!("{verb}-{name}")).unwrap_or(0));
            let total = before.map(|before| (before + added).saturating_sub(deleted + removed));
            properties.extend(total.map(|total| (format!("total-{name}"), total.to_string())));
        }
        properties.insert(BATCH.to_owned(), checkpoint.sequence.to_string());
        properties.extend(checkpoint.joined.first().map(|first| (FIRST_BATCH.to_owned(), first.batch.to_string())));
        properties.extend(checkpoint.staged.then(|| (STAGED.to_owned(), true.to_string())));
        properties.extend((self.purpose == Purpose::Erasure).then(|| (ERASURE.to_owned(), true.to_string())));
        let adds = |content| self.added.iter().any(|it| it.file.content_type() == content);
        let replaces_rows = self.base.is_none() && self.metadata.current_snapshot().is_some();
        let operation = match adds(DataContentType::PositionDeletes) || !self.removed.is_empty() {
            _ if self.purpose == Purpose::Maintenance => Operation::Replace,
            false if !replaces_rows => Operation::Append,
            true if !adds(DataContentType::Data) => Operation::Delete,
            _ => Operation::Overwrite,
        };
        Ok(Summary { operation, additional_properties: properties })
    }
}

fn new_snapshot_id() -> i64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    ((high ^ low) >> 1) as i64
}

/// Moves the scratch file to the lake, and returns its URL.
async fn store(scratch: &FileIO, objects: &Objects, attempt: &mut Attempt) -> Result<String> {
    let key = attempt.new_manifest_key();
    objects.put(&key, scratch.new_input(IN_MEMORY).map_err(explain)?.read().await.map_err(explain)?).await?;
    Ok(objects.url(&key))
}
