//! The model database behind the connector port.

use std::sync::Arc;

use async_trait::async_trait;
use tidemark_core::Result;
use tidemark_core::definition::{Connection, Table};
use tidemark_core::inventory::ListedTable;
use tidemark_core::ports::{Connector, Log, Source};

use super::log::{Deliveries, Reading};
use super::server::Server;
use super::source::Session;
use super::table;

pub struct Driver {
    server: Server,
    deliveries: Deliveries,
}

impl Driver {
    pub fn new(server: &Server) -> Self {
        Self { server: server.clone(), deliveries: Deliveries::default() }
    }
}

#[async_trait]
impl Connector for Driver {
    async fn open(&self, table: &Table) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(Session::open(&self.server, table::index(table.id.table()), &table.cursor).await?))
    }

    async fn list_tables(&self, _: &Connection) -> Result<Vec<ListedTable>> {
        self.server
            .call(|database| {
                (0..database.tables.len()).map(|index| ListedTable::new("public", &table::name(index), true)).collect()
            })
            .await
    }

    async fn open_log(&self, connection: &Connection, _: &str) -> Result<Box<dyn Log>> {
        self.server.call(|_| ()).await?;
        Ok(Box::new(Reading::new(&self.server, &self.deliveries, connection.hold_log)))
    }
}
