use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_glue::Client;
use aws_sdk_glue::error::ProvideErrorMetadata;
use aws_sdk_glue::types::{Column, DatabaseInput, PartitionInput, SerDeInfo, StorageDescriptor, Table, TableInput};
use tidemark_core::ports::{Catalog, CatalogColumn, CatalogEntry, CatalogTable, Partition, Zone};
use tidemark_core::{Error, Result};

use crate::errors::{explain, malformed};

const PARTITIONS_IN_A_REQUEST: usize = 100;
const LONGEST_COMMENT: usize = 255;
const NOT_FOUND: &str = "EntityNotFoundException";

/// Each zone is the database `<prefix>_<zone>`.
pub struct GlueCatalog {
    client: Client,
    prefix: String,
    /// The last that was read, which the next update is most likely of.
    latest: Mutex<Option<(Zone, Table)>>,
}

impl GlueCatalog {
    pub fn new(config: &SdkConfig, prefix: &str) -> Self {
        Self { client: Client::new(config), prefix: prefix.to_owned(), latest: Mutex::default() }
    }

    pub fn database(&self, zone: Zone) -> String {
        format!("{}_{}", self.prefix, zone.name())
    }

    /// A stack's are made by its template.
    pub async fn ensure_database(&self, zone: Zone) -> Result<()> {
        let name = self.database(zone);
        match self.client.get_database().name(&name).send().await {
            Err(error) if error.code() == Some(NOT_FOUND) => {}
            found => return found.map(drop).map_err(|error| explain(format!("read the Glue database {name}"), error)),
        }
        let input = DatabaseInput::builder().name(&name).build().map_err(malformed)?;
        match self.client.create_database().database_input(input).send().await {
            Err(error) if error.code() != Some("AlreadyExistsException") => {
                Err(explain(format!("create the Glue database {name}"), error))
            }
            _ => Ok(()),
        }
    }

    /// None if the table has another version by now.
    async fn at_version(&self, zone: Zone, name: &str, version: &str) -> Result<Option<Table>> {
        let is_it = |table: &Table| table.name == name && table.version_id() == Some(version);
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner).take();
        match latest.filter(|(its_zone, table)| *its_zone == zone && is_it(table)) {
            Some((_, table)) => Ok(Some(table)),
            None => Ok(self.fetch(zone, name).await?.filter(is_it)),
        }
    }

    async fn fetch(&self, zone: Zone, name: &str) -> Result<Option<Table>> {
        match self.client.get_table().database_name(self.database(zone)).name(name).send().await {
            Ok(reply) => Ok(reply.table),
            Err(error) if error.code() == Some(NOT_FOUND) => Ok(None),
            Err(error) => Err(explain(format!("read the Glue table {}.{name}", self.database(zone)), error)),
        }
    }
}

#[async_trait]
impl Catalog for GlueCatalog {
    async fn get(&self, zone: Zone, name: &str) -> Result<Option<CatalogEntry>> {
        let Some(table) = self.fetch(zone, name).await? else { return Ok(None) };
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some((zone, table.clone()));
        let version = table.version_id.ok_or_else(|| {
            Error::stopped(format!("Glue gave no version of {name}, and without one a commit could overwrite another"))
        })?;
        let storage = table.storage_descriptor;
        let table = CatalogTable {
            location: storage
                .as_ref()
                .and_then(|storage| storage.location.clone())
                .filter(|location| !location.is_empty()),
            columns: from_glue(storage.and_then(|storage| storage.columns)),
            partition_keys: from_glue(table.partition_keys),
            parameters: sorted(table.parameters),
        };
        Ok(Some(CatalogEntry { table, version }))
    }

    async fn put(&self, zone: Zone, name: &str, table: &CatalogTable, replaces: Option<&str>) -> Result<bool> {
        let database = self.database(zone);
        let doing = format!("write the Glue table {database}.{name}");
        let is_conflict =
            |code: Option<&str>| matches!(code, Some("AlreadyExistsException" | "ConcurrentModificationException"));
        let Some(version) = replaces else {
            let request =
                self.client.create_table().database_name(database).table_input(input(zone, name, table, None)?);
            return match request.send().await {
                Ok(_) => Ok(true),
                Err(error) if is_conflict(error.code()) => Ok(false),
                Err(error) => Err(explain(doing, error)),
            };
        };
        // An update replaces the whole definition, so what we do not model is read and sent back.
        let Some(existing) = self.at_version(zone, name, version).await? else {
            return Ok(false);
        };
        let request =
            self.client.update_table().database_name(database).table_input(input(zone, name, table, Some(existing))?);
        // Archived versions count towards a quota, which a commit a minute would reach in ten weeks.
        match request.version_id(version).skip_archive(true).send().await {
            Ok(_) => Ok(true),
            Err(error) if is_conflict(error.code()) || error.code() == Some(NOT_FOUND) => Ok(false),
            Err(error) => Err(explain(doing, error)),
        }
    }

    async fn remove(&self, zone: Zone, name: &str) -> Result<()> {
        match self.client.delete_table().database_name(self.database(zone)).name(name).send().await {
            Err(error) if error.code() != Some(NOT_FOUND) => {
                Err(explain(format!("remove the Glue table {}.{name}", self.database(zone)), error))
            }
            _ => Ok(()),
        }
    }

    async fn remove_partition(&self, name: &str, value: &str) -> Result<()> {
        let request = self.client.delete_partition().database_name(self.database(Zone::Raw)).table_name(name);
        match request.partition_values(value).send().await {
            Err(error) if error.code() != Some(NOT_FOUND) => {
                Err(explain(format!("remove a partition of the Glue table {}.{name}", self.database(Zone::Raw)), error))
            }
            _ => Ok(()),
        }
    }

    async fn add_partitions(&self, name: &str, partitions: &[Partition]) -> Result<()> {
        let doing = || format!("add partitions to the Glue table {}.{name}", self.database(Zone::Raw));
        let input = |partition: &Partition| {
            let mut storage = blank_storage(Zone::Raw);
            storage.location = Some(partition.location.clone());
            storage.columns = Some(to_glue(&partition.columns)?);
            Ok(PartitionInput::builder().values(&partition.value).storage_descriptor(storage).build())
        };
        for some in partitions.chunks(PARTITIONS_IN_A_REQUEST) {
            let request = self.client.batch_create_partition().database_name(self.database(Zone::Raw)).table_name(name);
            let inputs = some.iter().map(input).collect::<Result<_>>()?;
            let reply =
                request.set_partition_input_list(Some(inputs)).send().await.map_err(|error| explain(doing(), error))?;
            // The request succeeds even when its partitions do not.
            let mut failures = reply.errors().iter().filter_map(|failure| failure.error_detail());
            if let Some(failure) = failures.find(|failure| failure.error_code() != Some("AlreadyExistsException")) {
                let code = failure.error_code().unwrap_or_default();
                let message = failure.error_message().unwrap_or_default();
                return Err(Error::transient(format!("cannot {}: {code}: {message}", doing())));
            }
        }
        Ok(())
    }
}

fn input(zone: Zone, name: &str, table: &CatalogTable, existing: Option<Table>) -> Result<TableInput> {
    let mut input = TableInput::builder().name(name).table_type("EXTERNAL_TABLE");
    let mut storage = blank_storage(zone);
    if let Some(existing) = existing {
        storage = existing.storage_descriptor.unwrap_or(storage);
        input = input.set_description(existing.description).set_owner(existing.owner).retention(existing.retention);
    }
    storage.location = table.location.clone();
    storage.columns = Some(to_glue(&table.columns)?);
    input
        .storage_descriptor(storage)
        .set_partition_keys(Some(to_glue(&table.partition_keys)?))
        .set_parameters(Some(table.parameters.clone().into_iter().collect()))
        .build()
        .map_err(malformed)
}

fn blank_storage(zone: Zone) -> StorageDescriptor {
    if zone != Zone::Raw {
        return StorageDescriptor::builder().build();
    }
    let class = |name: &str| format!("org.apache.hadoop.hive.ql.io.parquet.{name}");
    StorageDescriptor::builder()
        .input_format(class("MapredParquetInputFormat"))
        .output_format(class("MapredParquetOutputFormat"))
        .serde_info(SerDeInfo::builder().serialization_library(class("serde.ParquetHiveSerDe")).build())
        .build()
}

fn to_glue(columns: &[CatalogColumn]) -> Result<Vec<Column>> {
    let convert = |column: &CatalogColumn| {
        let fitted = |comment: &String| comment.replace(char::is_control, " ").chars().take(LONGEST_COMMENT).collect();
        Column::builder()
            .name(&column.name)
            .r#type(&column.hive_type)
            .set_comment(column.comment.as_ref().map(fitted))
            .set_parameters((!column.parameters.is_empty()).then(|| column.parameters.clone().into_iter().collect()))
            .build()
            .map_err(malformed)
    };
    columns.iter().map(convert).collect()
}

fn from_glue(columns: Option<Vec<Column>>) -> Vec<CatalogColumn> {
    let convert = |column: Column| CatalogColumn {
        name: column.name,
        hive_type: column.r#type.unwrap_or_default(),
        comment: column.comment,
        parameters: sorted(column.parameters),
    };
    columns.into_iter().flatten().map(convert).collect()
}

fn sorted(parameters: Option<HashMap<String, String>>) -> BTreeMap<String, String> {
    parameters.into_iter().flatten().collect()
}
