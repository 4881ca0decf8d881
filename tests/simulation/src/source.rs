//! The model database behind the source port.

use std::cmp::Ordering;
use std::sync::{Arc, Mutex};

use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use tidemark_core::bookmark::{Position, Value};
use tidemark_core::definition::{Connection, Direction, Table};
use tidemark_core::ports::*;
use tidemark_core::query::{Comparison, Order, Predicate, Term};
use tidemark_core::schema::{ColumnType, SourceColumn};
use tidemark_core::{Result, Timestamp};

use crate::database::{Database, Stored};
use crate::faults::Faults;

const COLUMNS: [&str; 3] = ["id", "version", "value"];

#[derive(Clone)]
pub struct Server {
    pub database: Arc<Mutex<Database>>,
    pub faults: Arc<Faults>,
    pub keyed: bool,
}

#[async_trait]
impl Connector for Server {
    async fn open(&self, table: &Table) -> Result<Arc<dyn Source>> {
        self.faults.call(|| ()).await?;
        let column = |name: &str| SourceColumn {
            name: name.to_owned(),
            column_type: ColumnType::Long,
            source_type: "bigint".to_owned(),
            nullable: true,
            origin: None,
        };
        let description = Description {
            columns: COLUMNS.map(column).into(),
            key: self.keyed.then(|| "id".to_owned()).into_iter().collect(),
            key_is_enforced: self.keyed,
            cursor: table.cursor.iter().cloned().map(Term::Column).collect(),

            traits: Traits { supports_xmin: true, ..Traits::default() },
            ..Description::default()
        };
        Ok(Arc::new(Session { server: self.clone(), description: description.into(), snapshot: Mutex::default() }))
    }

    async fn list_tables(&self, _: &Connection) -> Result<Vec<String>> {
        Ok(vec!["t".to_owned()])
    }
}

struct Session {
    server: Server,
    description: Arc<Description>,
    snapshot: Mutex<Option<Vec<Stored>>>,
}

impl Session {
    async fn ask<T: Send + 'static>(&self, query: impl Fn(&Database) -> T + Send + Sync + 'static) -> Result<T> {
        let database = self.server.database.clone();
        self.server.faults.call(move || query(&database.lock().unwrap())).await
    }

    async fn select(&self, predicate: &Predicate, order: Option<&Order>) -> Result<Vec<Stored>> {
        let now = self.ask(|database| database.committed.values().copied().collect()).await?;
        let mut rows: Vec<Stored> = self.snapshot.lock().unwrap().clone().unwrap_or(now);
        rows.retain(|row| holds(predicate, row));
        if let Some(order) = order {
            rows.sort_by_key(|row| {
                order.terms.iter().map(|term| value(term, row).unwrap_or(i64::MAX)).collect::<Vec<_>>()
            });
            if order.direction == Direction::Desc {
                rows.reverse();
            }
        }
        Ok(rows)
    }
}

#[async_trait]
impl Source for Session {
    fn description(&self) -> Arc<Description> {
        self.description.clone()
    }

    async fn clock(&self) -> Result<Timestamp> {
        Ok(self.server.faults.now())
    }

    async fn sequence(&self) -> Result<Option<Sequence>> {
        Ok(None)
    }

    async fn open_transactions(&self) -> Result<Vec<String>> {
        self.ask(|database| database.open.keys().map(u64::to_string).collect()).await
    }

    async fn still_open(&self, transactions: &[String]) -> Result<Vec<String>> {
        Ok(self.open_transactions().await?.into_iter().filter(|open| transactions.contains(open)).collect())
    }

    async fn freeze(&self) -> Result<Horizon> {
        let look = |database: &Database| {
            let next = database.next_transaction;
            let horizon = Horizon { oldest_open: database.open.keys().next().copied().unwrap_or(next), next };
            (database.committed.values().copied().collect(), horizon)
        };
        let (rows, horizon) = self.ask(look).await?;
        *self.snapshot.lock().unwrap() = Some(rows);
        Ok(horizon)
    }

    async fn nth(&self, order: &Order, rows: &Predicate, skip: u64) -> Result<Option<Position>> {
        let exact = |term, row| value(term, row).map_or(Value::Null, |number| Value::Number(number.to_string()));
        let rows = self.select(rows, Some(order)).await?;
        Ok(rows.get(skip as usize).map(|row| order.terms.iter().map(|term| exact(term, row)).collect()))
    }

    async fn read(&self, read: &Read) -> Result<Chunks> {
        let chunk = |rows: &[Stored]| {
            let column =
                |index: &usize| Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.row[*index]))) as ArrayRef;
            let flags = |flag| rows.iter().map(|row| holds(flag, row)).collect::<Vec<_>>();
            Chunk {
                rows: RecordBatch::try_new(read.schema.clone(), read.columns.iter().map(column).collect()).unwrap(),
                flags: read.flag.as_ref().map(flags).map(BooleanArray::from),
                values_nulled: Default::default(),
            }
        };
        let chunks: Vec<Chunk> = self.select(&read.rows, read.order.as_ref()).await?.chunks(5).map(chunk).collect();
        let faults = self.server.faults.clone();
        let deliver = move |chunk| {
            let faults = faults.clone();
            async move { faults.call(|| ()).await.map(|()| chunk) }
        };
        Ok(stream::iter(chunks).then(deliver).boxed())
    }
}

fn value(term: &Term, stored: &Stored) -> Option<i64> {
    match term {
        Term::Column(name) | Term::Expression(name) => stored.row[COLUMNS.iter().position(|column| column == name)?],
        // Small, so that different rows collide too.
        Term::RowHash(_) => Some(stored.row.iter().fold(0, |hash, value| (hash * 31 + value.unwrap_or(5)) % 23)),
    }
}

fn holds(predicate: &Predicate, row: &Stored) -> bool {
    match predicate {
        Predicate::All(parts) => parts.iter().all(|part| holds(part, row)),
        Predicate::Any(parts) => parts.iter().any(|part| holds(part, row)),
        Predicate::IsNull(term) => value(term, row).is_none(),
        Predicate::NotNull(term) => value(term, row).is_some(),
        Predicate::Compare(term, comparison, other) => {
            let Some((value, other)) = value(term, row).zip(other.text()) else { return false };
            match (comparison, value.cmp(&other.parse().unwrap())) {
                (Comparison::Less | Comparison::LessOrEqual, Ordering::Less)
                | (Comparison::Greater | Comparison::GreaterOrEqual, Ordering::Greater) => true,
                (comparison, ordering) => {
                    ordering.is_eq() && !matches!(comparison, Comparison::Less | Comparison::Greater)
                }
            }
        }
        Predicate::NoLaterThan(..) => unreachable!("the model's cursor is not a time"),
        Predicate::WrittenSince(transaction) => row.written_by >= *transaction,
        Predicate::WrittenBefore(transaction) => row.written_by < *transaction,
    }
}
