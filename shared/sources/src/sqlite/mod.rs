//! SQLite. Its writers take turns, so no transaction can commit behind another.

mod describe;
mod dialect;
mod errors;
mod rows;
mod waiters;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use describe::TableInfo;
pub use describe::list_tables;
pub use dialect::Sqlite;
use errors::explain;
use futures::{StreamExt, stream};
use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use tidemark_core::bookmark::{Position, Value};
use tidemark_core::definition::Table;
use tidemark_core::names::quote;
use tidemark_core::ports::{Chunks, Description, Horizon, Read, Sequence, Source};
use tidemark_core::query::{Order, Predicate};
use tidemark_core::{Error, Result, Timestamp};
use waiters::Waiters;
use xxhash_rust::xxh3::xxh3_64;

use crate::builder::RowBuffer;
use crate::lock_watch::LockWatch;
use crate::pool::lock;
use crate::sql::Statements;

pub struct SqliteTable {
    table: Table,
    connection: Arc<Mutex<Connection>>,
    info: Mutex<Arc<TableInfo>>,
    path: PathBuf,
    watch: Arc<LockWatch>,
}

pub fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(|_| {
        Error::stopped(format!("cannot open the SQLite database {}", path.display()))
            .remedy("Check the path, which starts at the definition's folder.")
    })?;
    connection.busy_timeout(Duration::from_secs(20)).map_err(explain)?;
    // Otherwise a misspelt name in double quotes is taken for a string.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false).map_err(explain)?;
    let hash =
        |call: &mut rusqlite::functions::Context| Ok(xxh3_64(call.get_raw(0).as_bytes().unwrap_or_default()) as i64);
    connection
        .create_scalar_function("tidemark_hash", 1, FunctionFlags::SQLITE_DETERMINISTIC, hash)
        .map_err(explain)?;
    Ok(connection)
}

impl SqliteTable {
    pub async fn open(path: &Path, table: &Table) -> Result<Self> {
        let connection = Arc::new(Mutex::new(connect(path)?));
        let entry = table.clone();
        let info = blocking(&connection, move |connection| describe::describe(connection, &entry)).await?;
        Ok(Self {
            table: table.clone(),
            connection,
            info: Mutex::new(Arc::new(info)),
            path: path.to_owned(),
            watch: Arc::default(),
        })
    }

    fn info(&self) -> Arc<TableInfo> {
        lock(&self.info).clone()
    }

    fn statements<'a>(&'a self, info: &'a TableInfo) -> Statements<'a> {
        Statements::new(&Sqlite, &self.table, &info.from, &info.description.columns)
    }
}

/// Starts `work` on a thread of its own, once the connection is free.
fn blocking<T: Send + 'static, Work: FnOnce(&Connection) -> Result<T> + Send + 'static>(
    connection: &Arc<Mutex<Connection>>,
    work: Work,
) -> impl Future<Output = Result<T>> + use<T, Work> {
    let connection = connection.clone();
    let task = tokio::task::spawn_blocking(move || work(&lock(&connection)));
    async { task.await.map_err(|error| Error::transient(format!("reading SQLite was cut short: {error}")))? }
}

#[async_trait]
impl Source for SqliteTable {
    fn description(&self) -> Arc<Description> {
        self.info().description.clone()
    }

    async fn clock(&self) -> Result<Timestamp> {
        Ok(chrono::Utc::now())
    }

    async fn sequence(&self) -> Result<Option<Sequence>> {
        Ok(None)
    }

    async fn open_transactions(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn still_open(&self, _: &[String]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn freeze(&self) -> Result<Horizon> {
        let table = self.table.clone();
        let info = blocking(&self.connection, move |connection| {
            // The snapshot is taken by the first read.
            connection.execute_batch("BEGIN").map_err(explain)?;
            connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(())).map_err(explain)?;
            describe::describe(connection, &table)
        });
        let info = Arc::new(info.await?);
        *lock(&self.info) = info;
        let path = self.path.clone();
        let connection = self.connection.clone();
        let interrupt = lock(&connection).get_interrupt_handle();
        self.watch.start(async move { Waiters::new(&path, connection, interrupt) });
        Ok(Horizon::default())
    }

    fn has_given_way(&self) -> bool {
        self.watch.has_given_way()
    }

    async fn nth(&self, order: &Order, rows: &Predicate, skip: u64) -> Result<Option<Position>> {
        let sql = self.statements(&self.info()).nth(order, rows, skip)?;
        let width = order.terms.len();
        let watch = self.watch.clone();
        blocking(&self.connection, move |connection| {
            watch.check()?;
            let position = |row: &rusqlite::Row| (0..width).map(|index| exact_value(row.get_ref(index)?)).collect();
            connection.query_row(&sql, [], position).optional().map_err(explain)
        })
        .await
    }

    async fn read(&self, read: &Read) -> Result<Chunks> {
        let info = self.info();
        let sql = self.statements(&info).read(read, |column| quote(&info.description.columns[column].name))?;
        let buffer = RowBuffer::new(read, &info.description, self.table.out_of_range);
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        let watch = self.watch.clone();
        let runtime = tokio::runtime::Handle::current();
        let reading = blocking(&self.connection, move |connection| {
            watch.check()?;
            // A rate limit can keep a chunk waiting, and the statement open, for long.
            let send = |chunk| {
                runtime.block_on(async {
                    tokio::select! {
                        sent = sender.send(Ok(chunk)) => sent.is_ok(),
                        () = watch.giving_way() => false,
                    }
                })
            };
            rows::read(connection, &sql, buffer, send)?;
            watch.check()
        });
        let failure = stream::once(reading).filter_map(|outcome| async { outcome.err().map(Err) });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).chain(failure).boxed())
    }
}

fn exact_value(value: ValueRef) -> rusqlite::Result<Value> {
    Ok(match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Number(number.to_string()),
        ValueRef::Real(number) => Value::Number(format!("{number:?}")),
        ValueRef::Text(_) => Value::Text(value.as_str()?.to_owned()),
        ValueRef::Blob(bytes) => Value::Bytes(hex::encode(bytes)),
    })
}
