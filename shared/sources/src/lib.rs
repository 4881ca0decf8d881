//! The databases that Tidemark reads.

mod columns;
mod postgres;
mod sql;
mod sqlite;
mod values;

use std::sync::Arc;

use async_trait::async_trait;
use tidemark_core::definition::{Connection, Engine, Table};
use tidemark_core::ports::{Connector, Secrets, Source};
use tidemark_core::{Error, Result};

pub struct Databases {
    secrets: Arc<dyn Secrets>,
}

impl Databases {
    pub fn new(secrets: Arc<dyn Secrets>) -> Self {
        Self { secrets }
    }
}

#[async_trait]
impl Connector for Databases {
    async fn open(&self, table: &Table) -> Result<Arc<dyn Source>> {
        Ok(match &table.connection.engine {
            Engine::Postgres(url) => {
                let server = postgres::Server::new(url, &table.connection, self.secrets.as_ref()).await?;
                Arc::new(postgres::PostgresTable::open(server, table).await?)
            }
            Engine::Sqlite(path) => Arc::new(sqlite::SqliteTable::open(path, table).await?),
            Engine::Files(_) | Engine::Stream(_) => return Err(no_database()),
        })
    }

    async fn list_tables(&self, connection: &Connection) -> Result<Vec<String>> {
        match &connection.engine {
            Engine::Postgres(url) => {
                let server = postgres::Server::new(url, connection, self.secrets.as_ref()).await?;
                postgres::list_tables(&*server.connect().await?).await
            }
            Engine::Sqlite(path) => sqlite::list_tables(&sqlite::connect(path)?),
            Engine::Files(_) | Engine::Stream(_) => Err(no_database()),
        }
    }
}

fn no_database() -> Error {
    Error::stopped("the source is not a database")
}
