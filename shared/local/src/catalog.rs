use async_trait::async_trait;
use rusqlite::OptionalExtension;
use tidemark_core::ports::{Catalog, CatalogEntry, CatalogTable, Partition, Zone, unique_id};
use tidemark_core::{Result, stored};

use crate::database::Database;

#[async_trait]
impl Catalog for Database {
    async fn get(&self, zone: Zone, name: &str) -> Result<Option<CatalogEntry>> {
        let sql = "SELECT version, body FROM catalog WHERE zone = ?1 AND name = ?2";
        let parameters = (zone.name(), name.to_owned());
        let found = self
            .read(move |connection| {
                connection.prepare_cached(sql)?.query_row(parameters, |row| row.try_into()).optional()
            })
            .await?;
        let decode = |(version, body): (String, String)| {
            let what = format!("the catalog's entry for the {} table {name}", zone.name());
            Ok(CatalogEntry { version, table: stored::decode(body.as_bytes(), what, "Restore .tidemark/state.db.")? })
        };
        found.map(decode).transpose()
    }

    async fn put(&self, zone: Zone, name: &str, table: &CatalogTable, replaces: Option<&str>) -> Result<bool> {
        let zone = zone.name();
        let name = name.to_owned();
        let body = stored::encode(table)?;
        let replaces = replaces.map(str::to_owned);
        let write = move |connection: &mut rusqlite::Connection| match replaces {
            None => connection
                .execute("INSERT OR IGNORE INTO catalog VALUES (?1, ?2, ?3, ?4)", (zone, name, unique_id(), body)),
            Some(replaces) => connection.execute(
                "UPDATE catalog SET version = ?3, body = ?4 WHERE zone = ?1 AND name = ?2 AND version = ?5",
                (zone, name, unique_id(), body, replaces),
            ),
        };
        Ok(self.with(write).await? == 1)
    }

    async fn remove(&self, zone: Zone, name: &str) -> Result<()> {
        let sql = "DELETE FROM catalog WHERE zone = ?1 AND name = ?2";
        let parameters = (zone.name(), name.to_owned());
        self.with(move |connection| {
            if zone == Zone::Raw {
                connection.execute("DELETE FROM partitions WHERE name = ?1", [&parameters.1])?;
            }
            connection.execute(sql, parameters).map(|_| ())
        })
        .await
    }

    async fn remove_partition(&self, name: &str, value: &str) -> Result<()> {
        let sql = "DELETE FROM partitions WHERE name = ?1 AND value = ?2";
        let parameters = (name.to_owned(), value.to_owned());
        self.with(move |connection| connection.execute(sql, parameters).map(|_| ())).await
    }

    async fn add_partitions(&self, name: &str, partitions: &[Partition]) -> Result<()> {
        let name = name.to_owned();
        let partitions = partitions.to_vec();
        self.with(move |connection| {
            let transaction = connection.transaction()?;
            for Partition { value, location, .. } in &partitions {
                transaction
                    .execute("INSERT OR IGNORE INTO partitions VALUES (?1, ?2, ?3)", (&name, value, location))?;
            }
            transaction.commit()
        })
        .await
    }
}
