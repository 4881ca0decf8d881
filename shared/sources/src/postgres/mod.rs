//! PostgreSQL, read by binary COPY over connections that share one exported snapshot.

mod catalog;
mod connect;
mod copy;
mod copy_buffers;
mod decode;
mod describe;
mod dialect;
mod errors;
mod jdbc;
mod prefetch;
mod query;
mod transactions;
mod types;
mod waiters;
mod wal;

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
pub use catalog::list_tables;
pub use connect::{Link, Server};
use describe::TableInfo;
pub use dialect::Postgres;
use dialect::{SETTINGS, literal};
pub use errors::explain;
pub use prefetch::Prefetch;
pub use query::{text_column, text_rows};
use tidemark_core::bookmark::{Position, Value};
use tidemark_core::definition::Table;
use tidemark_core::ports::{Chunks, Description, Horizon, JdbcReads, Read, Sequence, Source};
use tidemark_core::query::{Order, Predicate};
use tidemark_core::{Error, Result, Timestamp};
pub use wal::Wal;

use crate::builder::RowBuffer;
use crate::lock_watch::LockWatch;
use crate::pool::lock;
use crate::sql::Statements;

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;";
/// For what LOCK TABLE cannot lock, such as a query. Describing it has locked its tables by now, and this finds
/// any table whose file is no longer the one that the snapshot knows.
const REWRITTEN: &str = "SELECT 1 FROM pg_class WHERE relkind IN ('r', 'm') AND relpersistence <> 't'
    AND relfilenode <> 0 AND relfilenode <> pg_relation_filenode(oid)";

pub struct PostgresTable {
    server: Arc<Server>,
    table: Table,
    /// It exports the snapshot, which can be joined only while this connection stays in its transaction.
    first: Arc<Link>,
    idle: Arc<Mutex<Vec<Arc<Link>>>>,
    view: Mutex<View>,
    watch: LockWatch,
    /// Whether `first` has lost the statements with which its driver looks types up, and so can describe no other table.
    is_spent: bool,
}

#[derive(Clone)]
struct View {
    info: Arc<TableInfo>,
    snapshot: Option<(String, Horizon)>,
}

impl PostgresTable {
    pub async fn open(server: Server, table: &Table, prefetch: &Prefetch) -> Result<Self> {
        let first = server.reconnect_with(&format!("{BEGIN} {SETTINGS}")).await?;
        let info = Arc::new(match prefetch.take(&first, table).await? {
            Some(facts) => describe::describe_with(&first, table, facts).await?,
            None => describe::describe(&first, table).await?,
        });
        let is_spent = info.has_custom_types && drop_type_lookups(&first).await?;
        first.batch_execute("COMMIT").await.map_err(explain)?;
        let idle = Arc::new(Mutex::new(vec![first.clone()]));
        let view = Mutex::new(View { info, snapshot: None });
        Ok(Self {
            server: Arc::new(server),
            table: table.clone(),
            first,
            idle,
            view,
            watch: LockWatch::default(),
            is_spent,
        })
    }

    fn view(&self) -> View {
        lock(&self.view).clone()
    }

    /// A connection to oneself. It is worth putting back only if its work ended well.
    async fn take_link(&self, view: &View) -> Result<Arc<Link>> {
        self.watch.check()?;
        if let Some(link) = lock(&self.idle).pop() {
            return Ok(link);
        }
        let link = self.server.connect().await?;
        if let Some((snapshot, _)) = &view.snapshot {
            // NOWAIT: behind DDL that waits for our first connection, this one would wait for ever.
            let lock = view.info.lock_statement(" NOWAIT");
            let snapshot = literal(snapshot);
            let join = format!("{BEGIN} {SETTINGS} {lock} SET TRANSACTION SNAPSHOT {snapshot}");
            link.batch_execute(&join).await.map_err(explain)?;
            self.watch.add_session(waiters::enter_transaction(&link).await?)?;
        }
        Ok(Arc::new(link))
    }

    fn render(&self, view: &View, render: impl FnOnce(&Statements) -> Result<String>) -> Result<String> {
        let dialect = Postgres { next_transaction: view.snapshot.as_ref().map_or(0, |(_, horizon)| horizon.next) };
        render(&Statements::new(&dialect, &self.table, &view.info.from, &view.info.description.columns))
    }
}

/// The driver prepares these under names of its own and keeps them. Behind a pooler, the next client would meet them.
async fn drop_type_lookups(link: &Link) -> Result<bool> {
    let sql = "SELECT 'DEALLOCATE ' || name FROM pg_prepared_statements WHERE name ~ '^s[0-9]+$' AND statement ~ 'pg_catalog.pg_(type|enum|attribute)'";
    let statements = text_column(link, sql).await?;
    link.batch_execute(&statements.join("; ")).await.map_err(explain)?;
    Ok(!statements.is_empty())
}

impl Drop for PostgresTable {
    fn drop(&mut self) {
        if !self.is_spent && lock(&self.idle).iter().any(|link| Arc::ptr_eq(link, &self.first)) {
            self.server.keep_idle(self.first.clone());
        }
    }
}

#[async_trait]
impl Source for PostgresTable {
    fn description(&self) -> Arc<Description> {
        self.view().info.description.clone()
    }

    async fn clock(&self) -> Result<Timestamp> {
        transactions::clock(&self.first, !self.description().sees_writers()).await
    }

    async fn sequence(&self) -> Result<Option<Sequence>> {
        match &self.view().info.sequence {
            Some(sequence) => sequence.read(&self.first).await.map(Some),
            None => Ok(None),
        }
    }

    async fn open_transactions(&self) -> Result<Vec<String>> {
        transactions::open(&self.first, !self.description().sees_writers()).await
    }

    async fn still_open(&self, remembered: &[String]) -> Result<Vec<String>> {
        transactions::still_open(&self.first, remembered).await
    }

    async fn freeze(&self) -> Result<Horizon> {
        // The lock comes before the snapshot: a table rewritten after the snapshot was taken reads as empty.
        let before = self.view().info;
        let begin = format!("{BEGIN} {SETTINGS} {}", before.lock_statement(""));
        self.first.batch_execute(&begin).await.map_err(explain)?;
        let ((snapshot, horizon), session, is_current) = futures::try_join!(
            transactions::export_snapshot(&self.first),
            waiters::enter_transaction(&self.first),
            before.is_current(&self.first)
        )?;
        self.watch.add_session(session)?;
        let info = match is_current {
            true => before.clone(),
            false => Arc::new(describe::describe(&self.first, &self.table).await?),
        };
        if info.from != before.from {
            return Err(Error::transient("the table's name came to mean another table during the run"));
        }
        if !info.lockable && !text_column(&self.first, REWRITTEN).await?.is_empty() {
            return Err(Error::transient("a table was rewritten as the run began").remedy("The next run tries again."));
        }
        *lock(&self.idle) = vec![self.first.clone()];
        *lock(&self.view) = View { info, snapshot: Some((snapshot, horizon)) };
        if self.table.connection.watches_locks {
            let server = self.server.clone();
            self.watch.start(async move { server.connect().await });
        }
        Ok(horizon)
    }

    fn has_given_way(&self) -> bool {
        self.watch.has_given_way()
    }

    async fn nth(&self, order: &Order, rows: &Predicate, skip: u64) -> Result<Option<Position>> {
        let view = self.view();
        let sql = self.render(&view, |statements| statements.nth(order, rows, skip))?;
        let link = self.take_link(&view).await?;
        // Statements sent together share a transaction, so the settings hold even before the snapshot is taken.
        let settings = if view.snapshot.is_some() { "" } else { SETTINGS };
        let row = text_rows(&link, &format!("{settings} {sql}")).await?.pop();
        lock(&self.idle).push(link);
        Ok(row.map(|row| row.into_iter().map(|value| value.map_or(Value::Null, Value::Text)).collect()))
    }

    fn for_jdbc(&self, reads: &[Read]) -> Result<JdbcReads> {
        let view = self.view();
        let outputs = jdbc::outputs(&view.info)?;
        let query = |read| self.render(&view, |statements| statements.read(read, |column| outputs[column].clone()));
        Ok(jdbc::reads(&self.table.connection, &self.server, reads.iter().map(query).collect::<Result<_>>()?))
    }

    async fn read(&self, read: &Read) -> Result<Chunks> {
        let view = self.view();
        let transfers = &view.info.transfers;
        let sql = self.render(&view, |statements| statements.read(read, |column| transfers[column].select.clone()))?;
        let wires = read.columns.iter().map(|column| transfers[*column].wire.clone()).collect();
        let decoder = copy::Decoder::new(wires, RowBuffer::new(read, &view.info.description, self.table.out_of_range));

        let link = self.take_link(&view).await?;
        let busy = Link::busy(link.clone());
        let messages = link.copy_out(&format!("COPY ({sql}) TO STDOUT (FORMAT binary)")).await.map_err(explain)?;
        let idle = self.idle.clone();
        Ok(decoder.stream(messages, link.copy_buffers.clone(), move || lock(&idle).push(busy.done())))
    }
}
