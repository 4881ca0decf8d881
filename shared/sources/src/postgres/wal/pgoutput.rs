//! The messages of `pgoutput`, version 1, with values as text.

use tidemark_core::bookmark::Value;

use crate::builder::RowBuffer;
use crate::changes::Image;
use crate::postgres::decode::Reader;
use crate::postgres::describe::TableInfo;
use crate::text;

#[derive(Clone, Copy)]
pub enum Datum<'a> {
    Null,
    /// A large value that the update left alone, and so out of the log.
    Unchanged,
    Text(&'a [u8]),
}

pub enum Message<'a> {
    Relation {
        id: u32,
        columns: Vec<RelationColumn<'a>>,
    },
    Change {
        relation: u32,
        old: Option<Vec<Datum<'a>>>,
        new: Option<Vec<Datum<'a>>>,
    },
    Truncate(Vec<u32>),
    /// The name of a type, or a transaction's origin.
    Ignored,
}

pub struct RelationColumn<'a> {
    name: &'a [u8],
    /// Whether a delete carries it, and an update its old value if that has changed.
    identifies: bool,
    declared: (u32, i32),
}

/// None if it is malformed, or of a kind that is not known.
pub fn parse(bytes: &[u8]) -> Option<Message<'_>> {
    let mut reader = Reader(bytes);
    let id = |reader: &mut Reader| reader.take().map(u32::from_be_bytes);
    Some(match reader.take()? {
        [b'R'] => {
            let relation = id(&mut reader)?;
            let _schema = string(&mut reader)?;
            let _name = string(&mut reader)?;
            let [_identity] = reader.take()?;
            let count = u16::from_be_bytes(reader.take()?);
            let column = |_| {
                let [flags] = reader.take()?;
                let name = string(&mut reader)?;
                let declared = (id(&mut reader)?, i32::from_be_bytes(reader.take()?));
                Some(RelationColumn { name, identifies: flags & 1 == 1, declared })
            };
            Message::Relation { id: relation, columns: (0..count).map(column).collect::<Option<_>>()? }
        }
        [b'I' | b'U' | b'D'] => {
            let relation = id(&mut reader)?;
            let mut old = None;
            let mut new = None;
            while let Some([kind]) = reader.take() {
                let values = Some(tuple(&mut reader)?);
                if kind == b'N' {
                    new = values;
                } else {
                    old = values;
                }
            }
            Message::Change { relation, old, new }
        }
        [b'T'] => {
            let count = id(&mut reader)?;
            let [_options] = reader.take()?;
            Message::Truncate((0..count).map(|_| id(&mut reader)).collect::<Option<_>>()?)
        }
        [b'Y' | b'O'] => Message::Ignored,
        _ => return None,
    })
}

fn string<'a>(reader: &mut Reader<'a>) -> Option<&'a [u8]> {
    let (text, rest) = reader.0.split_at(reader.0.iter().position(|byte| *byte == 0)?);
    reader.0 = &rest[1..];
    Some(text)
}

fn tuple<'a>(reader: &mut Reader<'a>) -> Option<Vec<Datum<'a>>> {
    let count = u16::from_be_bytes(reader.take()?);
    let mut values = Vec::with_capacity(count.into());
    for _ in 0..count {
        values.push(match reader.take()? {
            [b'n'] => Datum::Null,
            [b'u'] => Datum::Unchanged,
            [b't'] => Datum::Text(reader.value()??),
            _ => return None,
        });
    }
    Some(values)
}

/// For each column that is loaded, its place in the log's tuples. None where the log's value will not do: the column
/// is generated, was added or retyped later, or is read through a cast.
pub fn places(info: &TableInfo, key: &[usize], logged: &[RelationColumn]) -> Vec<Option<usize>> {
    let place = |(index, column): (usize, &tidemark_core::schema::SourceColumn)| {
        let place = logged.iter().position(|found| found.name == column.name.as_bytes())?;
        let is_usable = match key.contains(&index) {
            true => logged[place].identifies,
            false => info.declared[index] == Some(logged[place].declared) && info.transfers[index].is_logged_alike,
        };
        is_usable.then_some(place)
    };
    info.description.columns.iter().enumerate().map(place).collect()
}

pub struct Tuple<'a> {
    pub places: &'a [Option<usize>],
    pub values: &'a [Datum<'a>],
    /// For the new row of an update: the old one, which may hold what is unchanged.
    pub old: Option<&'a [Datum<'a>]>,
}

impl Tuple<'_> {
    fn get(&self, column: usize) -> Option<Option<&[u8]>> {
        let place = self.places[column]?;
        match (self.values.get(place)?, self.old.and_then(|old| old.get(place))) {
            (Datum::Null, _) => Some(None),
            (Datum::Text(text), _) | (Datum::Unchanged, Some(Datum::Text(text))) => Some(Some(text)),
            (Datum::Unchanged, _) => None,
        }
    }
}

impl Image for Tuple<'_> {
    fn has(&self, column: usize) -> bool {
        self.get(column).is_some()
    }

    fn append(&self, column: usize, rows: &mut RowBuffer) {
        rows.put(column, self.get(column).flatten(), |builder, bytes| match text::utf8(bytes) {
            Ok(text) => text::decode(builder, text),
            Err(error) => match builder {
                crate::builder::Builder::List(list) => list.append(Err(error), text::decode),
                _ => Err(error),
            },
        });
    }

    fn literal(&self, column: usize) -> Value {
        self.get(column).flatten().map_or(Value::Null, |text| Value::Text(String::from_utf8_lossy(text).into_owned()))
    }
}
