//! Redshift. It speaks PostgreSQL's protocol and little else of it, so rows come as the text of simple queries.

mod describe;
mod dialect;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use describe::TableInfo;
pub use describe::list_tables;
pub use dialect::Redshift;
use dialect::literal;
use futures::{StreamExt, stream};
use tidemark_core::bookmark::{Position, Value};
use tidemark_core::definition::Table;
use tidemark_core::names::quote;
use tidemark_core::ports::{Chunks, DataApi, Description, Horizon, Read, Sequence, Source, Statement, Unloader};
use tidemark_core::query::{Order, Predicate};
use tidemark_core::schema::{ColumnType, SourceColumn};
use tidemark_core::{Error, Result, Timestamp};
use tokio_postgres::SimpleQueryMessage;

use crate::builder::RowBuffer;
use crate::login::warehouse;
use crate::pool::{Pool, Pooled};
use crate::postgres::{Link, Server, explain, text_column, text_rows};
use crate::sql::Statements;
use crate::text;

/// Two is the most extra digits that Redshift allows. It is enough for a double.
const SETTINGS: &str = "SET timezone TO 'UTC'; SET datestyle TO 'ISO, YMD'; SET extra_float_digits TO 2";

pub struct RedshiftTable {
    server: Server,
    table: Table,
    info: TableInfo,
    pool: Arc<Pool<Arc<Link>>>,
    is_frozen: AtomicBool,
    data_api: Arc<dyn DataApi>,
}

impl RedshiftTable {
    pub async fn open(server: Server, table: &Table, data_api: &Arc<dyn DataApi>) -> Result<Self> {
        let first = server.reconnect_with(SETTINGS).await?;
        let info = describe::describe(&first, table).await?;
        let pool = Arc::new(Pool::new(first));
        let source =
            Self { server, table: table.clone(), info, pool, is_frozen: false.into(), data_api: data_api.clone() };
        if table.strategy.traits().is_written_by_source {
            warehouse(&table.connection)?;
            source.info.description.columns.iter().try_for_each(|column| unloaded(column).map(|_| ()))?;
        }
        Ok(source)
    }

    async fn take_link(&self) -> Result<Pooled<Arc<Link>>> {
        let another = async {
            let link = self.server.connect().await?;
            let begin = if self.is_frozen.load(Ordering::Relaxed) { "; BEGIN READ ONLY" } else { "" };
            link.batch_execute(&format!("{SETTINGS}{begin}")).await.map_err(explain)?;
            Ok(Arc::new(link))
        };
        self.pool.take(another).await
    }

    async fn rows(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        let pooled = self.take_link().await?;
        let rows = text_rows(&pooled.connection, sql).await?;
        self.pool.put_back(pooled);
        Ok(rows)
    }

    fn statements(&self) -> Statements<'_> {
        Statements::new(&Redshift, &self.table, &self.info.from, &self.info.description.columns)
    }
}

impl Drop for RedshiftTable {
    fn drop(&mut self) {
        self.pool.take_idle().into_iter().for_each(|link| self.server.keep_idle(link));
    }
}

/// A `real` prints with too few digits to be read back exactly.
fn selected(column: &SourceColumn) -> String {
    match column.column_type {
        ColumnType::Float => format!("CAST({} AS DOUBLE PRECISION)", quote(&column.name)),
        _ => quote(&column.name),
    }
}

/// An expression whose Parquet has the type that the column has in the lake.
fn unloaded(column: &SourceColumn) -> Result<String> {
    let name = quote(&column.name);
    let is_native = describe::lake_type(&column.source_type) == column.column_type;
    match (&column.column_type, column.source_type.as_str()) {
        _ if dialect::is_opaque(column) || !is_native => Err(Error::stopped(format!(
            "`unload` cannot write column `{}` to Parquet as {}",
            column.name, column.column_type
        ))
        .remedy("Convert it in a `query`, leave it out with `columns`, or use `strategy: cursor`.")),
        (_, "smallint") => Ok(format!("CAST({name} AS INTEGER)")),
        (ColumnType::String, other) if other != "super" && !other.starts_with("character") => {
            Ok(format!("CAST({name} AS VARCHAR(65535))"))
        }
        _ => Ok(name),
    }
}

#[async_trait]
impl Source for RedshiftTable {
    fn description(&self) -> Arc<Description> {
        self.info.description.clone()
    }

    async fn clock(&self) -> Result<Timestamp> {
        // Outside a transaction, this is when the statement began.
        let now = self.rows("SELECT SYSDATE").await?.concat().pop().flatten().unwrap_or_default();
        let now = chrono::NaiveDateTime::parse_from_str(&now, "%Y-%m-%d %H:%M:%S%.f");
        now.map(|now| now.and_utc()).map_err(|_| Error::stopped("the server's clock was not as Redshift gives it"))
    }

    async fn sequence(&self) -> Result<Option<Sequence>> {
        Ok(None)
    }

    async fn open_transactions(&self) -> Result<Vec<String>> {
        let sql =
            "SELECT DISTINCT xid FROM svv_transactions WHERE pid <> pg_backend_pid() AND txn_db = current_database()";
        Ok(self.rows(sql).await?.into_iter().flatten().flatten().map(|id| format!("transaction {id}")).collect())
    }

    async fn still_open(&self, remembered: &[String]) -> Result<Vec<String>> {
        Ok(self.open_transactions().await?.into_iter().filter(|open| remembered.contains(open)).collect())
    }

    /// The first read takes the snapshot, and a lock that keeps the table's columns as they are.
    async fn freeze(&self) -> Result<Horizon> {
        self.is_frozen.store(true, Ordering::Relaxed);
        let pooled = self.take_link().await?;
        text_column(&pooled.connection, &format!("BEGIN READ ONLY; SELECT 1 FROM {} LIMIT 0", self.info.from)).await?;
        self.pool.put_back(pooled);
        Ok(Horizon::default())
    }

    async fn nth(&self, order: &Order, rows: &Predicate, skip: u64) -> Result<Option<Position>> {
        let row = self.rows(&self.statements().nth(order, rows, skip)?).await?.pop();
        Ok(row.map(|row| row.into_iter().map(|value| value.map_or(Value::Null, Value::Text)).collect()))
    }

    /// With no cursor on the server, which would be built whole on the leader node and has a cap.
    async fn read(&self, read: &Read) -> Result<Chunks> {
        let sql = self.statements().read(read, |column| selected(&self.info.description.columns[column]))?;
        let rows = RowBuffer::new(read, &self.info.description, self.table.out_of_range);
        let pooled = self.take_link().await?;
        let pool = self.pool.clone();
        let messages = Box::pin(pooled.connection.simple_query_raw(&sql).await.map_err(explain)?);
        let busy = Link::busy(pooled.connection.clone());
        let on_end = move || {
            busy.done();
            pool.put_back(pooled);
        };
        let chunks = stream::try_unfold(Some((rows, messages, on_end)), |state| async move {
            let Some((mut rows, mut messages, on_end)) = state else { return Ok(None) };
            while let Some(message) = messages.next().await {
                let SimpleQueryMessage::Row(row) = message.map_err(explain)? else { continue };
                let width = rows.width();
                let mut bytes = 0;
                for column in 0..width {
                    let value = row.try_get(column).transpose();
                    bytes += 8 + value.as_ref().map_or(0, |value| value.as_ref().map_or(0, |text| text.len()));
                    rows.put(column, value, |builder, value| {
                        text::decode(builder, value.map_err(|_| crate::values::ValueError::NotText)?)
                    });
                }
                let is_full = rows.end_row(bytes, || matches!(row.try_get(width), Ok(Some("t"))));
                if is_full {
                    return Ok(Some((rows.take()?, Some((rows, messages, on_end)))));
                }
            }
            on_end();
            Ok(rows.take_rest()?.map(|chunk| (chunk, None)))
        });
        Ok(chunks.boxed())
    }

    fn unloader(&self) -> Option<&dyn Unloader> {
        Some(self)
    }
}

#[async_trait]
impl Unloader for RedshiftTable {
    async fn start(&self, read: &Read, prefix: &str, uses_kms: bool, token: &str) -> Result<String> {
        let connection = &self.table.connection;
        let statements = self.statements();
        let output = |(column, field): (&usize, &arrow_schema::FieldRef)| {
            Ok(format!("{} AS {}", unloaded(&self.info.description.columns[*column])?, quote(field.name())))
        };
        let mut outputs = read.columns.iter().zip(read.schema.fields()).map(output).collect::<Result<Vec<_>>>()?;
        outputs.push("FALSE AS _tm_deleted".to_owned());
        let query = statements.select(outputs, &read.rows, read.order.as_ref())?;
        if query.contains('\\') {
            return Err(Error::stopped("UNLOAD may read a backslash in the query, the filter or a name as an escape")
                .remedy("Write CHR(92) for it."));
        }
        let role = connection.unload_role.as_deref().map_or_else(|| "default".to_owned(), literal);
        // Only an unload that is not parallel keeps the order in which the versions of a key must be applied.
        let parallel = if read.order.is_some() { "OFF" } else { "ON" };
        // UNLOAD otherwise asks for S3's own keys, whatever the bucket's default.
        let encryption = if uses_kms { " ENCRYPTED AUTO" } else { "" };
        let sql = format!(
            "UNLOAD ({}) TO {} IAM_ROLE {role} FORMAT AS PARQUET MANIFEST VERBOSE{encryption} PARALLEL {parallel} MAXFILESIZE 256 MB REGION {}",
            literal(&query),
            literal(prefix),
            literal(&self.data_api.region().await?)
        );
        let warehouse = &warehouse(connection)?;
        let database = &connection.database().unwrap_or_default();
        self.data_api
            .start(Statement { warehouse, database, secret: connection.secret.as_deref(), sql: &sql, token })
            .await
    }

    async fn has_finished(&self, statement: &str) -> Result<bool> {
        self.data_api.has_finished(statement).await
    }
}
