//! Picks the code for a connection's kind of database.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidemark_core::definition::{Connection, Engine, Table};
use tidemark_core::inventory::ListedTable;
use tidemark_core::ports::{Connector, DataApi, Log, Logins, Source};
use tidemark_core::{Error, Result};

use crate::login::Login;
use crate::sql::Dialect;
use crate::{mysql, postgres, redshift, sqlite};

#[derive(Clone)]
pub struct Engines {
    logins: Arc<dyn Logins>,
    data_api: Arc<dyn DataApi>,
    prefetch: Arc<postgres::Prefetch>,
    /// For logging in.
    patience: Duration,
}

impl Engines {
    pub fn new(account: Arc<impl Logins + DataApi + 'static>, patience: Duration) -> Self {
        // The drivers bring in two providers, and those that build their own TLS settings must be told which to use.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        Self { logins: account.clone(), data_api: account, prefetch: Arc::default(), patience }
    }

    async fn postgres(&self, connection: &Connection) -> Result<postgres::Server> {
        postgres::Server::new(connection, Login::new(connection, self.logins.as_ref(), self.patience).await?)
    }

    async fn mysql(&self, connection: &Connection) -> Result<mysql::Server> {
        mysql::Server::new(connection, Login::new(connection, self.logins.as_ref(), self.patience).await?)
    }
}

#[async_trait]
impl Connector for Engines {
    async fn open(&self, table: &Table) -> Result<Arc<dyn Source>> {
        let connection = &table.connection;
        Ok(match &connection.engine {
            Engine::Postgres(_) => {
                Arc::new(postgres::PostgresTable::open(self.postgres(connection).await?, table, &self.prefetch).await?)
            }
            Engine::Mysql(_) => Arc::new(mysql::MysqlTable::open(self.mysql(connection).await?, table).await?),
            Engine::Redshift(_) => {
                Arc::new(redshift::RedshiftTable::open(self.postgres(connection).await?, table, &self.data_api).await?)
            }
            Engine::Sqlite(path) => Arc::new(sqlite::SqliteTable::open(path, table).await?),
            Engine::Files(_) | Engine::Stream(_) => return Err(Error::stopped("the source is not a database")),
        })
    }

    fn expect(&self, tables: &[&Table]) {
        let is_of_postgres = |table: &&Table| matches!(table.connection.engine, Engine::Postgres(_));
        self.prefetch.expect(tables.iter().copied().filter(is_of_postgres));
    }

    async fn list_tables(&self, connection: &Connection) -> Result<Vec<ListedTable>> {
        let mut tables = match &connection.engine {
            Engine::Postgres(_) => postgres::list_tables(&*self.postgres(connection).await?.connect().await?).await,
            Engine::Mysql(_) => mysql::list_tables(&mut self.mysql(connection).await?.connect().await?).await,
            Engine::Redshift(_) => redshift::list_tables(&*self.postgres(connection).await?.connect().await?).await,
            Engine::Sqlite(path) => sqlite::list_tables(&sqlite::connect(path)?),
            Engine::Files(_) | Engine::Stream(_) => Err(Error::stopped("the source is not a database")),
        }?;
        tables.sort_by(|one, other| one.relation.cmp(&other.relation));
        Ok(tables)
    }

    async fn is_answering(&self, connection: &Connection) -> bool {
        match &connection.engine {
            Engine::Postgres(_) | Engine::Redshift(_) => match self.postgres(connection).await {
                Ok(server) => server.is_answering().await,
                Err(_) => true,
            },
            Engine::Mysql(_) => match self.mysql(connection).await {
                Ok(server) => server.is_answering().await,
                Err(_) => true,
            },
            Engine::Sqlite(_) | Engine::Files(_) | Engine::Stream(_) => true,
        }
    }

    async fn open_log(&self, connection: &Connection, name: &str) -> Result<Box<dyn Log>> {
        Ok(match &connection.engine {
            Engine::Postgres(_) => Box::new(postgres::Wal::open(self.postgres(connection).await?, name).await?),
            Engine::Mysql(_) => Box::new(mysql::Binlog::open(self.mysql(connection).await?).await?),
            _ => return Err(Error::invalid("only PostgreSQL and MySQL have a log that is read")),
        })
    }
}

/// For the parts of a statement that do not depend on a snapshot.
pub fn dialect(engine: &Engine) -> &'static dyn Dialect {
    match engine {
        Engine::Postgres(_) => &postgres::Postgres { next_transaction: 0 },
        Engine::Mysql(_) => &mysql::Mysql,
        Engine::Redshift(_) => &redshift::Redshift,
        Engine::Sqlite(_) | Engine::Files(_) | Engine::Stream(_) => &sqlite::Sqlite,
    }
}
