//! Makes a table anew in another lake. Iceberg's files name each other by absolute paths, so they cannot be copied.

use iceberg::spec::TableMetadata;
use indexmap::IndexMap;
use tidemark_core::{Error, Result, layout};

use super::compaction;
use crate::curated::attempt::Attempt;
use crate::curated::commit::Prepared;
use crate::curated::files::{self, LiveFile};
use crate::curated::snapshot::SnapshotDraft;
use crate::curated::{Curated, Version};

impl Curated {
    /// It gets the rows, the schemas and the checkpoint of `version`, and none of its earlier snapshots.
    /// A table that is here already is replaced.
    pub async fn copy_from(&self, version: &Version) -> Result<()> {
        if self.load().await?.is_some() {
            self.remove().await?;
        }
        let mut attempt = Attempt::new(&self.table);
        let prepared = self.prepare_copy(version, &mut attempt).await?;
        match self.commit(None, Ok(prepared), attempt).await? {
            (_, true) => Ok(()),
            (_, false) => Err(Error::busy("another job has made the curated table meanwhile")),
        }
    }

    async fn prepare_copy(&self, version: &Version, attempt: &mut Attempt) -> Result<Prepared> {
        let layout = &version.head_schema()?;
        let mut partitions: IndexMap<_, Vec<LiveFile>> = IndexMap::new();
        for live in files::of_snapshot(version.objects(), version.head()).await?.data {
            partitions.entry((live.spec_id, live.file.partition().clone())).or_default().push(live);
        }
        let mut added = Vec::new();
        for files in partitions.into_values() {
            added.extend(compaction::rewrite(version.objects(), &self.objects, layout, files, attempt).await?);
        }
        let metadata = &self.relocated_metadata(&version.writable_metadata()?)?;
        let mut checkpoint = version.checkpoint.clone();
        checkpoint.maintenance_debt = 0;
        checkpoint.expired = 0;
        let draft = SnapshotDraft { added, ..SnapshotDraft::empty(metadata, layout, None) };
        let builder =
            draft.add_to(metadata.clone().into_builder(None), &mut checkpoint, &self.objects, attempt).await?;
        Ok((builder, checkpoint))
    }

    /// With this lake's location, and nothing that names a file. The crate's builder cannot drop the logs.
    fn relocated_metadata(&self, metadata: &TableMetadata) -> Result<TableMetadata> {
        const NAMING_FILES: [&str; 7] = [
            "current-snapshot-id",
            "metadata-log",
            "partition-statistics",
            "refs",
            "snapshot-log",
            "snapshots",
            "statistics",
        ];
        let mut document = serde_json::to_value(metadata).map_err(Error::stopped)?;
        document["location"] = self.objects.url(&layout::curated(&self.table)).into();
        if let Some(fields) = document.as_object_mut() {
            fields.retain(|name, _| !NAMING_FILES.contains(&name.as_str()));
        }
        serde_json::from_value(document).map_err(Error::stopped)
    }
}
