//! MySQL and MariaDB, read in the binary protocol. Each connection has a snapshot of its own.

mod binlog;
mod connect;
mod describe;
mod dialect;
mod facts;
mod replication;
mod statement;
mod transactions;
mod types;
mod waiters;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
pub use binlog::Binlog;
pub use connect::Server;
use connect::{explain, one_row, texts, unexpected};
use describe::TableInfo;
pub use describe::list_tables;
pub use dialect::Mysql;
use dialect::quote;
use futures::{StreamExt, stream};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};
use tidemark_core::bookmark::{self, Position};
use tidemark_core::definition::Table;
use tidemark_core::ports::{Chunk, Chunks, Description, Horizon, Read, Sequence, Source};
use tidemark_core::query::{Order, Predicate};
use tidemark_core::{Error, Result, Timestamp};
use tokio::sync::mpsc;
use types::Form;
use waiters::Waiters;

use crate::builder::RowBuffer;
use crate::lock_watch::LockWatch;
use crate::pool::{Pool, Pooled, lock};
use crate::sql::Statements;

pub struct MysqlTable {
    server: Arc<Server>,
    table: Table,
    pool: Arc<Pool<Conn>>,
    info: Mutex<Arc<TableInfo>>,
    is_frozen: AtomicBool,
    watch: LockWatch,
}

impl MysqlTable {
    pub async fn open(server: Server, table: &Table) -> Result<Self> {
        let mut first = server.reconnect().await?;
        let mut info = describe::describe(&mut first, table).await?;
        // The log shows a swap, and a snapshot diff needs no telling.
        if table.strategy.has_cursor() && info.facts.engine == "InnoDB" {
            let identified = &mut Arc::make_mut(&mut info.description).facts;
            facts::add_identity(&mut first, &info.facts.database, &info.facts.name, identified).await?;
        }
        Ok(Self {
            server: Arc::new(server),
            table: table.clone(),
            pool: Arc::new(Pool::new(first)),
            info: Mutex::new(Arc::new(info)),
            is_frozen: false.into(),
            watch: LockWatch::default(),
        })
    }

    fn info(&self) -> Arc<TableInfo> {
        lock(&self.info).clone()
    }

    fn statements<'a>(&'a self, info: &'a TableInfo) -> Statements<'a> {
        Statements::new(&Mysql, &self.table, &info.from, &info.description.columns)
    }

    async fn take(&self) -> Result<Pooled<Conn>> {
        self.watch.check()?;
        let another = async {
            let mut conn = self.server.connect().await?;
            if self.is_frozen.load(Ordering::Relaxed) {
                self.begin(&mut conn).await?;
            }
            Ok(conn)
        };
        self.pool.take(another).await
    }

    /// The first read takes the metadata lock and then the snapshot, so the table cannot be swapped in between.
    async fn begin(&self, conn: &mut Conn) -> Result<()> {
        let info = self.info();
        let rows = if info.facts.engine.is_empty() { 0 } else { 1 };
        conn.query_drop(format!("START TRANSACTION; SELECT 1 FROM {} LIMIT {rows}", info.from))
            .await
            .map_err(explain)?;
        // The driver keeps back the error of a later statement until the connection is used again.
        let [id] = one_row(conn, "SELECT CONNECTION_ID()").await?;
        self.watch.add_session(id.parse().map_err(|_| unexpected("connection id"))?)
    }

    fn done<T>(&self, pooled: Pooled<Conn>, outcome: T) -> Result<T> {
        self.pool.put_back(pooled);
        Ok(outcome)
    }
}

impl Drop for MysqlTable {
    fn drop(&mut self) {
        self.pool.take_idle().into_iter().for_each(|conn| self.server.keep_idle(conn));
    }
}

#[async_trait]
impl Source for MysqlTable {
    fn description(&self) -> Arc<Description> {
        self.info().description.clone()
    }

    async fn clock(&self) -> Result<Timestamp> {
        let mut pooled = self.take().await?;
        let [micros] =
            one_row(&mut pooled.connection, "SELECT CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED)").await?;
        let now = micros.parse().ok().and_then(Timestamp::from_timestamp_micros).ok_or_else(|| unexpected("clock"))?;
        let lag = match self.description().sees_writers() {
            true => 0,
            false => replication::lag(&mut pooled.connection).await?.seconds()?,
        };
        self.done(pooled, now - chrono::TimeDelta::seconds(lag))
    }

    async fn sequence(&self) -> Result<Option<Sequence>> {
        let info = self.info();
        let leading = info.description.leading_column();
        let Some(column) =
            leading.filter(|it| info.description.traits.serial.iter().any(|serial| serial.name == it.name))
        else {
            return Ok(None);
        };
        let mut pooled = self.take().await?;
        let sql = format!("SELECT auto_increment FROM information_schema.tables WHERE {}", info.facts.condition());
        let next =
            texts::<1>(&mut pooled.connection, &sql).await?.concat().pop().and_then(|next| next.parse::<i128>().ok());
        let sequence = next.map(|next| Sequence {
            name: format!("of `{}` (its AUTO_INCREMENT)", column.name),
            last_value: bookmark::Value::Number((next - 1).to_string()),
            ascending: true,
        });
        self.done(pooled, sequence)
    }

    async fn open_transactions(&self) -> Result<Vec<String>> {
        if !self.description().sees_writers() || !self.table.strategy.has_cursor() {
            return Ok(Vec::new());
        }
        let mut pooled = self.take().await?;
        let open = transactions::open(&mut pooled.connection).await?;
        self.done(pooled, open)
    }

    async fn still_open(&self, remembered: &[String]) -> Result<Vec<String>> {
        if !self.description().sees_writers() {
            return Ok(Vec::new());
        }
        let mut pooled = self.take().await?;
        let open = transactions::still_open(&mut pooled.connection, remembered).await?;
        self.done(pooled, open)
    }

    async fn freeze(&self) -> Result<Horizon> {
        let mut pooled = self.take().await?;
        self.begin(&mut pooled.connection).await?;
        let info = Arc::new(describe::describe(&mut pooled.connection, &self.table).await?);
        if self.table.connection.watches_locks && !info.facts.engine.is_empty() {
            let server = self.server.clone();
            let database = info.facts.database.clone();
            let table = info.facts.name.clone();
            self.watch.start(async move { Ok(Waiters { conn: server.connect().await?, database, table }) });
        }
        *lock(&self.info) = info;
        self.is_frozen.store(true, Ordering::Relaxed);
        self.done(pooled, Horizon::default())
    }

    fn has_given_way(&self) -> bool {
        self.watch.has_given_way()
    }

    /// The catalog's views of constraints are hidden from a user who may only read.
    async fn has_silent_cascades(&self) -> Result<bool> {
        let info = self.info();
        if info.facts.engine != "InnoDB" {
            return Ok(false);
        }
        let mut pooled = self.take().await?;
        let shown =
            connect::texts_if_allowed(&mut pooled.connection, &format!("SHOW CREATE TABLE {}", info.from)).await?;
        let actions = ["DELETE CASCADE", "DELETE SET", "UPDATE CASCADE", "UPDATE SET"];
        let has_action =
            |[_, created]: &[String; 2]| actions.iter().any(|action| created.contains(&format!(" ON {action}")));
        self.done(pooled, shown.iter().flatten().any(has_action))
    }

    async fn nth(&self, order: &Order, rows: &Predicate, skip: u64) -> Result<Option<Position>> {
        let sql = self.statements(&self.info()).nth(order, rows, skip)?;
        let mut pooled = self.take().await?;
        let statement = pooled.connection.prep(sql).await.map_err(explain)?;
        let row: Option<Row> = pooled.connection.exec_first(&statement, ()).await.map_err(explain)?;
        let position = row.map(|row| {
            let columns = row.columns();
            row.unwrap()
                .iter()
                .zip(columns.iter())
                .map(|(value, column)| types::exact(types::classify(column).0, value))
                .collect()
        });
        pooled.connection.close(statement).await.map_err(explain)?;
        self.done(pooled, position)
    }

    async fn read(&self, read: &Read) -> Result<Chunks> {
        let info = self.info();
        let output = |index: usize| {
            quote(&info.description.columns[index].name) + if info.forms[index] == Form::Bit { " + 0" } else { "" }
        };
        let sql = self.statements(&info).read(read, output)?;
        let forms: Vec<Form> = read.columns.iter().map(|index| info.forms[*index]).collect();
        let rows = RowBuffer::new(read, &info.description, self.table.out_of_range);
        let mut pooled = self.take().await?;
        let pool = self.pool.clone();
        let (sender, mut receiver) = mpsc::channel(1);
        // A task, since the result borrows its connection. That is back in the pool before the stream ends.
        let task = tokio::spawn(async move {
            send_rows(&mut pooled.connection, &sql, &forms, rows, &sender).await.map(|()| pool.put_back(pooled))
        });
        let failure = stream::once(async { task.await.map_err(|_| Error::transient("a reader was cut short"))? });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context))
            .map(Ok)
            .chain(failure.filter_map(|it| async { it.err().map(Err) }))
            .boxed())
    }
}

async fn send_rows(
    conn: &mut Conn,
    sql: &str,
    forms: &[Form],
    mut rows: RowBuffer,
    sender: &mpsc::Sender<Chunk>,
) -> Result<()> {
    let send = async |chunk| sender.send(chunk).await.map_err(|_| Error::transient("the rows are no longer wanted"));
    let statement = conn.prep(sql).await.map_err(explain)?;
    let mut result = conn.exec_iter(&statement, ()).await.map_err(explain)?;
    while let Some(row) = result.next().await.map_err(explain)? {
        let mut bytes = 0;
        for (column, form) in forms.iter().enumerate() {
            let value = row.as_ref(column).filter(|value| !matches!(value, Value::NULL));
            bytes += value.map_or(8, types::size);
            rows.put(column, value, |builder, value| types::decode(*form, builder, value));
        }
        let is_full = rows.end_row(bytes, || matches!(row.as_ref(forms.len()), Some(Value::Int(1) | Value::UInt(1))));
        if is_full {
            send(rows.take()?).await?;
        }
    }
    result.drop_result().await.map_err(explain)?;
    conn.close(statement).await.map_err(explain)?;
    match rows.take_rest()? {
        Some(chunk) => send(chunk).await,
        None => Ok(()),
    }
}
