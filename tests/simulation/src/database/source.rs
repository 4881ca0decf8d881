//! One table of the model database behind the source port.

use std::sync::{Arc, Mutex};

use arrow_array::{BooleanArray, RecordBatch};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use tidemark_core::bookmark::Position;
use tidemark_core::ports::{Chunk, Chunks, Clock, Description, Horizon, Read, Sequence, Source};
use tidemark_core::query::{Order, Predicate};
use tidemark_core::{Result, Timestamp};

use super::engine::Database;
use super::query::Scope;
use super::server::Server;
use super::table::{Stored, array};
use crate::row::VERSION;

const CHUNK_ROWS: usize = 5;

pub struct Session {
    server: Server,
    table: usize,
    cursor: Vec<String>,
    description: Mutex<Arc<Description>>,
    snapshot: Mutex<Option<Arc<[Stored]>>>,
}

impl Session {
    pub async fn open(server: &Server, table: usize, cursor: &[String]) -> Result<Self> {
        let terms = cursor.to_vec();
        let description = server.call(move |database| database.tables[table].describe(&terms)).await?;
        Ok(Self {
            server: server.clone(),
            table,
            cursor: cursor.to_vec(),
            description: Mutex::new(description),
            snapshot: Mutex::default(),
        })
    }

    async fn select(&self, predicate: &Predicate, order: Option<&Order>) -> Result<Vec<Stored>> {
        let table = self.table;
        let snapshot = self.snapshot.lock().unwrap().clone();
        let look = move |database: &mut Database| snapshot.clone().unwrap_or_else(|| committed(database, table));
        let rows = self.server.call(look).await?;
        Ok(Scope(&self.description().columns).select(&rows, predicate, order))
    }

    fn note_times(&self, rows: &[Stored]) {
        let now = self.server.faults.now().timestamp();
        let table = &mut self.server.database().tables[self.table];
        if table.kind.is_timed() {
            let latest = rows.iter().filter_map(|stored| stored.row[VERSION]).filter(|time| *time <= now).max();
            table.latest_read = table.latest_read.max(latest);
        }
    }
}

fn committed(database: &Database, table: usize) -> Arc<[Stored]> {
    database.tables[table].committed.values().copied().collect()
}

#[async_trait]
impl Source for Session {
    fn description(&self) -> Arc<Description> {
        self.description.lock().unwrap().clone()
    }

    async fn clock(&self) -> Result<Timestamp> {
        let faults = self.server.faults.clone();
        self.server.call(move |_| faults.now()).await
    }

    async fn sequence(&self) -> Result<Option<Sequence>> {
        Ok(None)
    }

    async fn open_transactions(&self) -> Result<Vec<String>> {
        self.server.call(|database| database.open.keys().map(u64::to_string).collect()).await
    }

    async fn still_open(&self, transactions: &[String]) -> Result<Vec<String>> {
        Ok(self.open_transactions().await?.into_iter().filter(|open| transactions.contains(open)).collect())
    }

    async fn freeze(&self) -> Result<Horizon> {
        let table = self.table;
        let cursor = self.cursor.clone();
        let look = move |database: &mut Database| {
            let next = database.next_transaction;
            let horizon = Horizon { oldest_open: database.open.keys().next().copied().unwrap_or(next), next };
            (committed(database, table), database.tables[table].describe(&cursor), horizon)
        };
        let (rows, description, horizon) = self.server.call(look).await?;
        *self.snapshot.lock().unwrap() = Some(rows);
        *self.description.lock().unwrap() = description;
        Ok(horizon)
    }

    async fn nth(&self, order: &Order, rows: &Predicate, skip: u64) -> Result<Option<Position>> {
        let rows = self.select(rows, Some(order)).await?;
        let description = self.description();
        let scope = Scope(&description.columns);
        Ok(rows.get(skip as usize).map(|row| order.terms.iter().map(|term| scope.literal(term, row)).collect()))
    }

    async fn read(&self, read: &Read) -> Result<Chunks> {
        let mut rows = self.select(&read.rows, read.order.as_ref()).await?;
        rows.truncate(read.limit.map_or(usize::MAX, |limit| limit as usize));
        self.note_times(&rows);
        let description = self.description();
        let columns = &description.columns;
        let chunk = |rows: &[Stored]| {
            let column = |index: &usize| array(&columns[*index], rows.iter().map(|stored| stored.row[*index]));
            let flags = |flag| rows.iter().map(|row| Scope(columns).holds(flag, row)).collect::<Vec<_>>();
            Chunk {
                rows: RecordBatch::try_new(read.schema.clone(), read.columns.iter().map(column).collect()).unwrap(),
                flags: read.flag.as_ref().map(flags).map(BooleanArray::from),
                values_nulled: Default::default(),
                rows_withheld: 0,
            }
        };
        let chunks: Vec<Chunk> = rows.chunks(CHUNK_ROWS).map(chunk).collect();
        let faults = self.server.faults.clone();
        let deliver = move |chunk| {
            let faults = faults.clone();
            async move { faults.call(|| ()).await.map(|()| chunk) }
        };
        Ok(stream::iter(chunks).then(deliver).boxed())
    }
}
