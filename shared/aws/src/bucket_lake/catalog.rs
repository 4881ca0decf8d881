//! Catalog entries as objects, whose ETags are their versions.
//!
//! With Glue, the source and raw tables are there alone. A curated table is copied there, and its object stays the truth.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tidemark_core::ports::{Catalog, CatalogEntry, CatalogTable, ObjectStore, Partition, Zone, unique_id};
use tidemark_core::{Error, Result, stored};

use super::presence::Presence;
use crate::glue::GlueCatalog;
use crate::s3::{Condition, S3Objects};

const MOST_CONFLICTS: u32 = 5;

pub struct S3Catalog {
    pub objects: S3Objects,
    pub presence: Arc<Presence>,
    pub glue: Option<GlueCatalog>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// So that no two writes have one ETag.
    write_id: String,
    table: CatalogTable,
}

fn key(zone: Zone, name: &str) -> String {
    format!("catalog/{}/{name}.json", zone.name())
}

impl S3Catalog {
    fn glue_alone(&self, zone: Zone) -> Option<&GlueCatalog> {
        self.glue.as_ref().filter(|_| zone != Zone::Curated)
    }

    /// Fails if the table is another lake's.
    async fn in_glue(&self, glue: &GlueCatalog, zone: Zone, name: &str) -> Result<Option<CatalogEntry>> {
        let found = glue.get(zone, name).await?;
        match found.as_ref().and_then(|found| found.table.location.as_ref()) {
            Some(location) if self.objects.key_of(location).is_err() => Err(Error::stopped(format!(
                "the Glue table {}.{name} is of {location}, and not of this lake",
                glue.database(zone)
            ))
            .remedy("Give this lake databases of its own with `catalog: {glue: NAME}`.")),
            _ => Ok(found),
        }
    }
}

async fn put_in_glue(
    glue: &GlueCatalog,
    zone: Zone,
    name: &str,
    table: &CatalogTable,
    replaces: Option<&str>,
) -> Result<bool> {
    if replaces.is_none() {
        glue.ensure_database(zone).await?;
    }
    glue.put(zone, name, table, replaces).await
}

#[async_trait]
impl Catalog for S3Catalog {
    async fn get(&self, zone: Zone, name: &str) -> Result<Option<CatalogEntry>> {
        if let Some(glue) = self.glue_alone(zone) {
            return self.in_glue(glue, zone, name).await;
        }
        let key = key(zone, name);
        let Some((bytes, version)) = self.objects.fetch(&key, None).await? else { return Ok(None) };
        let Entry { table, .. } = stored::decode(&bytes, self.objects.url(&key), "Restore it.")?;
        Ok(Some(CatalogEntry { table, version }))
    }

    async fn put(&self, zone: Zone, name: &str, table: &CatalogTable, replaces: Option<&str>) -> Result<bool> {
        if let Some(glue) = self.glue_alone(zone) {
            return put_in_glue(glue, zone, name, table, replaces).await;
        }
        self.presence.announce().await?;
        let entry = stored::encode(&Entry { write_id: unique_id(), table: table.clone() })?;
        let condition = replaces.map_or(Condition::Absent, |version| Condition::ETag(version.to_owned()));
        self.objects.store(&key(zone, name), entry.into(), condition).await
    }

    async fn update_copy(&self, name: &str) -> Result<()> {
        let Some(glue) = &self.glue else { return Ok(()) };
        for _ in 0..MOST_CONFLICTS {
            // The copy is read first, so that a write of an older entry over a newer one conflicts.
            let copy = self.in_glue(glue, Zone::Curated, name).await?;
            let Some(CatalogEntry { mut table, .. }) = self.get(Zone::Curated, name).await? else { return Ok(()) };
            if let Some(copy) = &copy {
                table = table.keeping_additions(&copy.table);
            }
            let replaces = copy.as_ref().map(|copy| copy.version.as_str());
            if copy.as_ref().is_some_and(|copy| copy.table == table)
                || put_in_glue(glue, Zone::Curated, name, &table, replaces).await?
            {
                return Ok(());
            }
        }
        Err(Error::transient(format!("the Glue table {name} keeps being changed by someone else")))
    }

    async fn remove(&self, zone: Zone, name: &str) -> Result<()> {
        if let Some(glue) = &self.glue
            && self.in_glue(glue, zone, name).await?.is_some()
        {
            glue.remove(zone, name).await?;
        }
        self.objects.delete(&key(zone, name)).await
    }

    /// Only Glue's readers have a use for partitions. Others find the batches by their manifests.
    async fn add_partitions(&self, name: &str, partitions: &[Partition]) -> Result<()> {
        let Some(glue) = &self.glue else { return Ok(()) };
        glue.add_partitions(name, partitions).await
    }

    async fn remove_partition(&self, name: &str, value: &str) -> Result<()> {
        let Some(glue) = &self.glue else { return Ok(()) };
        glue.remove_partition(name, value).await
    }
}
