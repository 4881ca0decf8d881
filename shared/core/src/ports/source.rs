use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::SchemaRef;
use async_trait::async_trait;
use futures::stream::BoxStream;

use super::JdbcReads;
use crate::bookmark::{Position, Value};
use crate::fingerprint::TableFacts;
use crate::query::{Order, Predicate, Term};
use crate::schema::{ColumnType, SourceColumn};
use crate::{Error, Result, Timestamp};

/// One table of a database. The table's `filter` applies to every query.
#[async_trait]
pub trait Source: Send + Sync {
    /// The table as it was when it was opened or, after [`Source::freeze`], as the snapshot has it.
    fn description(&self) -> Arc<Description>;

    async fn clock(&self) -> Result<Timestamp>;

    /// The sequence that feeds the leading cursor column, if there is one and it can be read.
    async fn sequence(&self) -> Result<Option<Sequence>>;

    /// Transactions that might yet commit a cursor value which they were handed earlier.
    async fn open_transactions(&self) -> Result<Vec<String>>;

    /// Those of `transactions` that have not ended, under whatever name they now have.
    async fn still_open(&self, transactions: &[String]) -> Result<Vec<String>>;

    /// Locks the table against rewrites, and takes the snapshot that all later queries see.
    async fn freeze(&self) -> Result<Horizon>;

    /// The position of the row that comes after `skip` others.
    async fn nth(&self, order: &Order, rows: &Predicate, skip: u64) -> Result<Option<Position>>;

    /// Several reads may run at once.
    async fn read(&self, read: &Read) -> Result<Chunks>;

    /// Whether it has ended its snapshot for a change of schema or a writer that waited behind it. Every read then fails.
    fn has_given_way(&self) -> bool {
        false
    }

    /// Whether a foreign key's action can change rows without running their triggers, and without a row in the log.
    async fn has_silent_cascades(&self) -> Result<bool> {
        Ok(false)
    }

    fn unloader(&self) -> Option<&dyn Unloader> {
        None
    }

    fn for_jdbc(&self, _reads: &[Read]) -> Result<JdbcReads> {
        Err(Error::stopped("Spark reads only PostgreSQL, and cannot mask a column or leave out an erased key")
            .remedy("Remove `engine: glue`."))
    }
}

/// A source that writes Parquet to S3 by itself.
#[async_trait]
pub trait Unloader: Send + Sync {
    /// Starts writing files whose URLs begin with `prefix`, and a manifest at `prefix` + `manifest`.
    /// Returns the statement's id.
    async fn start(&self, read: &Read, prefix: &str, uses_kms: bool, token: &str) -> Result<String>;

    async fn has_finished(&self, statement: &str) -> Result<bool>;
}

#[derive(Debug, Clone, Default)]
pub struct Description {
    pub columns: Vec<SourceColumn>,
    /// The definition's key, or else the primary key.
    pub key: Vec<String>,
    /// Whether the source itself keeps `key` unique.
    pub key_is_enforced: bool,
    pub cursor: Vec<Term>,
    /// The kind of the leading cursor term.
    pub cursor_kind: CursorKind,
    /// For each column of the cursor and the key; empty for one that is not text.
    pub collations: BTreeMap<String, String>,
    /// Why the source does not show every transaction that can write to the table, with the remedy.
    pub unseen_writers: Option<&'static str>,
    /// What can make a run miss rows, and cannot be ruled out or mended from here. Each has its remedy.
    pub warnings: Vec<String>,
    /// Whether reads that run at once may each see another snapshot.
    pub has_several_snapshots: bool,
    /// How each masked column is masked.
    pub masks: BTreeMap<String, String>,
    pub traits: Traits,
    pub facts: TableFacts,
    /// For each column that has one, a term by which the source orders rows just as the lake orders their values.
    pub lake_orders: BTreeMap<String, Term>,
    /// Those of a union, in the order of their names.
    pub members: Vec<Member>,
}

#[derive(Debug, Clone)]
pub struct Member {
    /// As `schema.table`.
    pub name: String,
    /// A hash of what the catalog says of it. With an error, every read leaves it out.
    pub digest: Result<String>,
    pub sequence: Option<Sequence>,
}

impl Description {
    pub fn failed_members(&self) -> impl Iterator<Item = &String> {
        self.members.iter().filter(|member| member.digest.is_err()).map(|member| &member.name)
    }

    pub fn sees_writers(&self) -> bool {
        self.unseen_writers.is_none()
    }

    /// The column that leads the cursor, unless an expression does.
    pub fn leading_column(&self) -> Option<&SourceColumn> {
        self.columns
            .iter()
            .find(|column| matches!(self.cursor.first(), Some(Term::Column(name)) if *name == column.name))
    }

    /// As far as it is known.
    pub fn leading_type(&self) -> ColumnType {
        match self.cursor_kind {
            CursorKind::Other => self.leading_column().map_or(ColumnType::String, |column| column.column_type.clone()),
            _ => ColumnType::Timestamp,
        }
    }
}

/// What `init` and `check` base their advice on.
#[derive(Debug, Clone, Default)]
pub struct Traits {
    /// Columns that lead an index.
    pub indexed: Vec<String>,
    /// Columns that a trigger appears to set on every update.
    pub set_on_update: Vec<String>,
    pub serial: Vec<SerialColumn>,
    pub estimated_rows: Option<u64>,
    pub updates_seen: u64,
    pub deletes_seen: u64,
    /// Whether those two are zero only because the source does not count.
    pub updates_unknown: bool,
    pub supports_xmin: bool,
    /// Columns whose values are handed out in no order, though they look like a sequence's.
    pub unordered: Vec<String>,
    /// Columns that can have a value in a row which has not been written since they were added.
    pub defaulted: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CursorKind {
    Instant,
    /// A time with no zone.
    LocalTime,
    Date,
    #[default]
    Other,
}

#[derive(Debug, Clone)]
pub struct Sequence {
    pub name: String,
    /// Every value that is yet to be handed out lies past this one.
    pub last_value: Value,
    pub ascending: bool,
}

/// A column that a sequence feeds.
#[derive(Debug, Clone)]
pub struct SerialColumn {
    pub name: String,
    /// None where the database counts without an object that could be read.
    pub sequence: Option<String>,
    /// How many values a connection takes at a time. Above 1, they are used out of order.
    pub cache: i64,
}

/// The transaction ids around a snapshot, where the source has such ids.
#[derive(Debug, Clone, Copy, Default)]
pub struct Horizon {
    /// Every transaction before this one had ended.
    pub oldest_open: u64,
    /// No transaction from this one on had ended.
    pub next: u64,
}

#[derive(Debug, Clone)]
pub struct Read {
    /// Indexes into [`Description::columns`], and the schema that they arrive in.
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
    pub rows: Predicate,
    pub order: Option<Order>,
    /// Evaluated for each row, as [`Chunk::flags`].
    pub flag: Option<Predicate>,
    /// The source may stop after this many rows, which are then any of those that were asked for.
    pub limit: Option<u64>,
}

/// Some rows: about [`CHUNK_BYTES`] of them, unless a single row is larger.
#[derive(Debug)]
pub struct Chunk {
    pub rows: RecordBatch,
    pub flags: Option<BooleanArray>,
    /// Values that the lake's types cannot hold and that became NULL, by the source's column name.
    pub values_nulled: BTreeMap<String, u64>,
    /// Rows that the source gave, and that were left out because their key has been erased.
    pub rows_withheld: u64,
}

pub const CHUNK_BYTES: usize = 2 << 20;

pub type Chunks = BoxStream<'static, Result<Chunk>>;
