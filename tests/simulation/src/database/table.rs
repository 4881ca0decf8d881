//! One table of the model database: its committed rows, and its columns as they change.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int32Array, Int64Array, TimestampMicrosecondArray};
use tidemark_core::ports::{CursorKind, Description, Traits};
use tidemark_core::query::Term;
use tidemark_core::schema::{ColumnType, SourceColumn};

use crate::row::{ADDED, DEFAULT, History, ID, NAMES, NEW_NAME, Row, VALUE, VERSION};
use crate::scenario::Kind;

#[derive(Clone, Copy)]
pub struct Stored {
    pub row: Row,
    pub written_by: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Alteration {
    AddColumn,
    Rename,
    Widen(usize),
}

pub struct Table {
    pub kind: Kind,
    pub columns: Arc<Vec<SourceColumn>>,
    /// By an address that the source does not show.
    pub committed: BTreeMap<i64, Stored>,
    pub deleted: Vec<i64>,
    pub history: History,
    pub alterations: Vec<Alteration>,
    /// The furthest time that a read has returned, of those that were not in the future.
    pub latest_read: Option<i64>,
}

pub fn name(table: usize) -> String {
    format!("t{table}")
}

pub fn index(name: &str) -> usize {
    name[1..].parse().unwrap()
}

fn column(index: usize, column_type: ColumnType) -> SourceColumn {
    SourceColumn {
        name: NAMES[index].to_owned(),
        source_type: column_type.to_string(),
        column_type,
        nullable: true,
        origin: Some((1, index as i16 + 1)),
    }
}

impl Table {
    pub fn new(kind: Kind) -> Self {
        let version_type = if kind.is_timed() { ColumnType::Timestamptz } else { ColumnType::Long };
        let columns = vec![column(ID, ColumnType::Int), column(VERSION, version_type), column(VALUE, ColumnType::Int)];
        Self {
            kind,
            columns: columns.into(),
            committed: BTreeMap::new(),
            deleted: Vec::new(),
            history: History::default(),
            alterations: Vec::new(),
            latest_read: None,
        }
    }

    pub fn rows(&self) -> Vec<Row> {
        self.committed.values().map(|stored| stored.row).collect()
    }

    pub fn has_had(&self, alteration: Alteration) -> bool {
        self.alterations.contains(&alteration)
    }

    /// No row is logged, and neither a cursor nor `xmin` moves.
    pub fn alter(&mut self, alteration: Alteration) {
        self.alterations.push(alteration);
        let columns = Arc::make_mut(&mut self.columns);
        match alteration {
            Alteration::AddColumn => {
                columns.push(column(ADDED, ColumnType::Long));
                for stored in self.committed.values_mut() {
                    stored.row[ADDED] = Some(DEFAULT);
                    self.history.gain_default(stored.row);
                }
            }
            Alteration::Rename => columns[VALUE].name = NEW_NAME.to_owned(),
            Alteration::Widen(index) => {
                columns[index].column_type = ColumnType::Long;
                columns[index].source_type = ColumnType::Long.to_string();
            }
        }
    }

    pub fn describe(&self, cursor: &[String]) -> Arc<Description> {
        let defaulted = self.columns.iter().skip(ADDED).map(|column| column.name.clone()).collect();
        Arc::new(Description {
            columns: self.columns.to_vec(),
            key: self.kind.keyed.then(|| NAMES[ID].to_owned()).into_iter().collect(),
            key_is_enforced: self.kind.keyed,
            cursor: cursor.iter().cloned().map(Term::Column).collect(),
            cursor_kind: if self.kind.is_timed() { CursorKind::Instant } else { CursorKind::Other },
            lake_orders: self.columns.iter().map(|it| (it.name.clone(), Term::Column(it.name.clone()))).collect(),
            traits: Traits { supports_xmin: true, defaulted, ..Traits::default() },
            ..Description::default()
        })
    }
}

pub fn array(column: &SourceColumn, values: impl Iterator<Item = Option<i64>>) -> ArrayRef {
    match column.column_type {
        ColumnType::Int => Arc::new(Int32Array::from_iter(values.map(|value| Some(i32::try_from(value?).unwrap())))),
        ColumnType::Timestamptz => {
            let micros = values.map(|seconds| Some(seconds? * 1_000_000));
            Arc::new(TimestampMicrosecondArray::from_iter(micros).with_timezone("+00:00"))
        }
        _ => Arc::new(Int64Array::from_iter(values)),
    }
}
