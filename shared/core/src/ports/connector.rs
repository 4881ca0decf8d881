use std::sync::Arc;

use async_trait::async_trait;

use super::{Log, Source};
use crate::definition::{Connection, Table};
use crate::inventory::ListedTable;
use crate::{Error, Result};

#[async_trait]
pub trait Connector: Send + Sync {
    async fn open(&self, table: &Table) -> Result<Arc<dyn Source>>;

    /// Says that these are about to be opened, in this order, so that their catalog entries can be read together.
    fn expect(&self, _tables: &[&Table]) {}

    /// Tables, and no views or partitions. MySQL and Redshift leave out those that the login may not read.
    async fn list_tables(&self, connection: &Connection) -> Result<Vec<ListedTable>>;

    /// Whether the server shows any sign of life on a new connection. A refusal is one.
    async fn is_answering(&self, _connection: &Connection) -> bool {
        true
    }

    /// `name` is for whatever is created in the database, and tells one lake's from another's.
    async fn open_log(&self, _connection: &Connection, _name: &str) -> Result<Box<dyn Log>> {
        Err(Error::stopped("the source has no log that can be read"))
    }
}
