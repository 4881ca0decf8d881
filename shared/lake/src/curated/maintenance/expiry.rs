//! Expires snapshots, and deletes the objects that none needs.
//!
//! Objects are listed before a commit and deleted after it. An attempt of ours that wrote one of them began before that
//! commit, so it has landed or never will. Another engine's attempt keeps its files when it tries again, and so they
//! must be old.
//!
//! A table outside the lake is never listed. Only the files of the snapshots that a commit has expired are deleted there.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{ManifestFile, PartitionField, SnapshotRef, TableMetadata, TableMetadataBuilder};
use tidemark_core::{Error, Result, Timestamp, layout};

use super::MaintenanceSettings;
use crate::catalog::{LoadedTable, VERSION_HINT};
use crate::curated::attempt::Attempt;
use crate::curated::files::{self, READS_AT_ONCE};
use crate::curated::snapshot::STAGED;
use crate::curated::{Curated, Version};

const LONGEST_FOREIGN_COMMIT: chrono::TimeDelta = chrono::TimeDelta::days(3);

/// Never the head of a branch, nor a snapshot with a tag.
pub fn expiring(metadata: &TableMetadata, settings: MaintenanceSettings) -> Result<Vec<i64>> {
    // The crate has no list of them.
    let document = serde_json::to_value(metadata).map_err(Error::stopped)?;
    let named = document["refs"].as_object().into_iter().flatten().filter_map(|(_, it)| it["snapshot-id"].as_i64());
    let named: HashSet<i64> = named.chain(metadata.current_snapshot_id()).collect();
    let mut snapshots: Vec<&SnapshotRef> = metadata.snapshots().collect();
    snapshots.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.sequence_number()));
    // Snapshots are stamped by the machine's own clock.
    let is_old = |successor: &SnapshotRef| {
        let age = chrono::Utc::now().timestamp_millis().saturating_sub(successor.timestamp_ms()).max(0);
        settings.snapshot_life.is_some_and(|life| age as u128 >= life.as_millis())
    };
    let due =
        snapshots.windows(2).zip(1..).filter(|(pair, place)| *place >= settings.most_snapshots || is_old(pair[0]));
    Ok(due.map(|(pair, _)| pair[1].snapshot_id()).filter(|id| !named.contains(id)).collect())
}

/// The parts of a replacement that later parts have followed. No reader has seen them.
pub fn superseded_parts(version: &Version) -> Vec<i64> {
    let is_part = |snapshot: &&SnapshotRef| snapshot.summary().additional_properties.contains_key(STAGED);
    version.ancestry().take_while(is_part).skip(1).map(|snapshot| snapshot.snapshot_id()).collect()
}

pub fn expire(builder: TableMetadataBuilder, snapshots: &[i64]) -> TableMetadataBuilder {
    let forget =
        |builder: TableMetadataBuilder, id: &i64| builder.remove_statistics(*id).remove_partition_statistics(*id);
    snapshots.iter().fold(builder.remove_snapshots(snapshots), forget)
}

impl Curated {
    /// The partition specs that name a column which the table has lost, and that no snapshot but `expiring` uses.
    /// Spark before Iceberg 1.10 cannot read a table that has one.
    pub(super) async fn obsolete_specs(&self, current: &Version, expiring: &[i64]) -> Result<Vec<i32>> {
        let metadata = &current.table.metadata;
        let is_lost = |field: &PartitionField| metadata.current_schema().field_by_id(field.source_id).is_none();
        let obsolete = metadata.partition_specs_iter().filter(|spec| spec.fields().iter().any(is_lost));
        // A reload that is being gathered has a spec of its own, whose columns are yet to be published.
        let mut ids: Vec<i32> = obsolete.map(|spec| spec.spec_id()).filter(|_| !current.checkpoint.staged).collect();
        for snapshot in metadata.snapshots().filter(|snapshot| !expiring.contains(&snapshot.snapshot_id())) {
            if !ids.is_empty() {
                let manifests = files::manifests(current.objects(), Some(snapshot)).await?;
                ids.retain(|id| manifests.iter().all(|manifest| manifest.partition_spec_id != *id));
            }
        }
        Ok(ids)
    }

    /// The objects that may go if, after the next commit, nothing refers to them.
    pub(super) async fn list_collectable(&self, current: &Version, now: Timestamp) -> Result<Vec<String>> {
        let tombstones = self.attempt(Some(current)).tombstone_folder(&self.table);
        let mut listed = self.objects.list_dated(&tombstones).await?;
        listed.retain(|(key, _)| key.rsplit_once('/').is_some_and(|(folder, _)| folder == tombstones));
        if self.catalog.kind().keeps_files_in_lake() {
            listed.extend(self.objects.list_dated(&layout::curated(&self.table)).await?);
        }
        listed.retain(|(key, written)| {
            Attempt::has_named(key) || key.ends_with(".metadata.json") || now - *written > LONGEST_FOREIGN_COMMIT
        });
        Ok(listed.into_iter().map(|(key, _)| key).filter(|key| !key.ends_with(VERSION_HINT)).collect())
    }

    /// Those that a version needs and that are ours to delete once a later one does not.
    pub(super) async fn deletable(&self, version: &Version) -> Result<HashSet<String>> {
        if self.catalog.kind().maintains_tables() {
            return Ok(version.checkpoint.tombstone_index.iter().map(|file| file.key.clone()).collect());
        }
        match self.needed(version).await {
            Err(error) => Err(self.unless_moved_on(version, error).await),
            needed => needed,
        }
    }

    /// The keys of all that a version needs. A path that is spelt in another way is an error, and not an orphan.
    async fn needed(&self, Version { table, checkpoint }: &Version) -> Result<HashSet<String>> {
        let LoadedTable { metadata, location, objects, .. } = table;
        let snapshots: Vec<SnapshotRef> = metadata.snapshots().cloned().collect();
        let mut urls: HashSet<String> = snapshots.iter().map(|it| it.manifest_list().to_owned()).collect();
        let lists = stream::iter(snapshots).map(|it| async move { files::manifests(objects, Some(&it)).await });
        let mut manifests: Vec<ManifestFile> = lists.buffered(READS_AT_ONCE).try_concat().await?;
        manifests.retain(|manifest| urls.insert(manifest.manifest_path.clone()));
        let mut all =
            stream::iter(manifests).map(|it| async move { files::entries(objects, &it).await }).buffered(READS_AT_ONCE);
        while let Some(entries) = all.try_next().await? {
            urls.extend(entries.iter().map(|entry| entry.file_path().to_owned()));
        }
        if self.catalog.kind().keeps_files_in_lake() {
            urls.extend(
                metadata.metadata_log().iter().map(|earlier| &earlier.metadata_file).chain([location]).cloned(),
            );
        }
        urls.extend(metadata.statistics_iter().map(|it| it.statistics_path.clone()));
        urls.extend(metadata.partition_statistics_iter().map(|it| it.statistics_path.clone()));
        let keys = urls.iter().map(|url| objects.key_of(url).map(str::to_owned));
        keys.chain(checkpoint.tombstone_index.iter().map(|file| Ok(file.key.clone()))).collect()
    }

    /// Fails if any snapshot lacks one of its files.
    pub async fn check_objects(&self, version: &Version) -> Result<()> {
        let mut needed = self.needed(version).await?;
        for folder in [layout::curated(&self.table), layout::tombstone_index(&self.table)] {
            self.objects.list(&folder).await?.iter().for_each(|key| _ = needed.remove(key));
        }
        // Those outside the lake cannot be listed.
        for key in needed {
            version.objects().get_required(&key).await?;
        }
        Ok(())
    }

    pub(super) async fn unused(&self, version: &Version, listed: &[String]) -> Result<Vec<String>> {
        let needed = if listed.is_empty() { HashSet::new() } else { self.deletable(version).await? };
        let unused: BTreeSet<&String> = listed.iter().filter(|key| !needed.contains(*key)).collect();
        Ok(unused.into_iter().cloned().collect())
    }

    /// Returns how many objects were deleted.
    pub(super) async fn collect(&self, version: &Version, listed: &[String]) -> Result<u64> {
        let unused = self.unused(version, listed).await?;
        crate::delete_all(version.objects(), &unused).await.map(|()| unused.len() as u64)
    }
}
