//! Cuts a rows event into row images, and matches their columns with those that are loaded.

use mysql_async::Value;
use mysql_async::binlog::events::{OptionalMetaExtractor, OptionalMetadataField, RowsEventData, TableMapEvent};
use mysql_async::consts::ColumnType as Wire;
use tidemark_core::bookmark;

use super::cells::Cell;
use super::charsets::{Charset, Charsets};
use crate::builder::RowBuffer;
use crate::changes::Image;
use crate::mysql::describe::TableInfo;
use crate::mysql::dialect::family;
use crate::mysql::types::{self, Form};

/// A table's columns when some rows were written.
pub struct TableMap {
    cells: Vec<Cell>,
    /// For each, the column that it is loaded as. None also if it has been retyped since.
    loaded: Vec<Option<(usize, Charset)>>,
}

/// Whether the log's type is the one that the column has now. Integers can have grown.
fn is_same_type(wire: Wire, family: &str) -> bool {
    match wire {
        Wire::MYSQL_TYPE_TINY
        | Wire::MYSQL_TYPE_SHORT
        | Wire::MYSQL_TYPE_INT24
        | Wire::MYSQL_TYPE_LONG
        | Wire::MYSQL_TYPE_LONGLONG => family.ends_with("int") && !family.ends_with("point"),
        Wire::MYSQL_TYPE_VARCHAR => ["varchar", "varbinary"].contains(&family),
        Wire::MYSQL_TYPE_STRING => ["char", "binary"].contains(&family),
        Wire::MYSQL_TYPE_BLOB => family.ends_with("text") || family.ends_with("blob"),
        Wire::MYSQL_TYPE_GEOMETRY => ["geom", "point", "line", "polygon"].iter().any(|part| family.contains(part)),
        Wire::MYSQL_TYPE_NEWDECIMAL => family == "decimal",
        Wire::MYSQL_TYPE_NEWDATE | Wire::MYSQL_TYPE_DATE => family == "date",
        other => {
            format!("{other:?}").trim_start_matches("MYSQL_TYPE_").trim_end_matches('2').eq_ignore_ascii_case(family)
        }
    }
}

impl TableMap {
    /// None if the event lacks its columns' names, or cannot be read.
    pub fn new(event: &TableMapEvent, info: &TableInfo, charsets: &Charsets, is_mariadb: bool) -> Option<Self> {
        let meta = OptionalMetaExtractor::new(event.iter_optional_meta()).ok()?;
        let mut names = meta.iter_column_name();
        let mut signs = meta.iter_signedness();
        let mut of_texts = meta.iter_charset();
        let mut of_labels = meta.iter_enum_and_set_charset();
        let (mut enums, mut sets) = labels(event).map(|(enums, sets)| (enums.into_iter(), sets.into_iter()))?;
        let mut map = Self { cells: Vec::new(), loaded: Vec::new() };
        for index in 0..event.columns_count() as usize {
            let wire = event.get_column_type(index).ok()??;
            let given = event.get_column_metadata(index)?;
            // The servers differ in which types count as having a character set.
            let has_charset = wire.is_character_type()
                || wire == if is_mariadb { Wire::MYSQL_TYPE_GEOMETRY } else { Wire::MYSQL_TYPE_VECTOR };
            let (labels, collation) = match wire {
                Wire::MYSQL_TYPE_ENUM => (enums.next()?, Some(of_labels.next()?.ok()?)),
                Wire::MYSQL_TYPE_SET => (sets.next()?, Some(of_labels.next()?.ok()?)),
                _ => (Vec::new(), if has_charset { Some(of_texts.next()?.ok()?) } else { None }),
            };
            let is_unsigned = if wire.is_numeric_type() { signs.next()? } else { false };
            map.cells.push(Cell {
                wire,
                meta: [0, 1].map(|it| given.get(it).copied().unwrap_or(0)),
                is_unsigned,
                labels,
            });

            let name = names.next()?.ok()?;
            let column = info.description.columns.iter().position(|column| column.name.as_bytes() == name.name_raw());
            let column = column.filter(|it| {
                is_same_type(wire, family(&info.description.columns[*it])) && !info.attributes[*it].is_virtual
            });
            let charset = match collation {
                Some(id) => charsets.get(&id).map_or(Charset::Unreadable, |(_, charset)| charset.clone()),
                None => Charset::AsItIs,
            };
            map.loaded.push(column.map(|column| (column, charset)));
        }
        Some(map)
    }

    /// Calls `visit` with the images before and after each change. None if the event is malformed.
    pub fn visit_rows(
        &self,
        event: &RowsEventData,
        forms: &[Form],
        mut visit: impl FnMut(Option<Row>, Option<Row>, usize),
    ) -> Option<()> {
        let [before, after] = [event.columns_before_image(), event.columns_after_image()].map(|present| {
            present.map(|present| present.iter_ones().filter(|it| *it < self.cells.len()).collect::<Vec<_>>())
        });
        let mut rest = event.rows_data();
        while let length @ 1.. = rest.len() {
            let old = match &before {
                Some(present) => Some(self.row(&mut rest, present, false, forms)?),
                None => None,
            };
            // With PARTIAL_JSON, an option says that a bit follows for each document, which may be only its edits.
            let has_edits = matches!(event, RowsEventData::PartialUpdateRowsEvent(_)) && rest.split_off(..1)? != [0];
            if has_edits {
                rest.split_off(
                    ..self.cells.iter().filter(|cell| cell.wire == Wire::MYSQL_TYPE_JSON).count().div_ceil(8),
                )?;
            }
            let mut new = match &after {
                Some(present) => Some(self.row(&mut rest, present, has_edits, forms)?),
                None => None,
            };
            // A minimal image leaves out what has not changed, though a virtual column may have.
            if let (Some(old), Some(new), Some(present)) = (&old, &mut new, &after)
                && present.len() < self.cells.len()
            {
                let left_out = self.loaded.iter().enumerate().filter(|(index, _)| !present.contains(index));
                for (column, _) in left_out.filter_map(|(_, loaded)| loaded.as_ref()) {
                    new.values[*column] = old.values[*column].clone();
                }
            }
            visit(old, new, length.checked_sub(rest.len()).filter(|bytes| *bytes > 0)?);
        }
        Some(())
    }

    fn row<'a>(&self, image: &mut &[u8], present: &[usize], has_edits: bool, forms: &'a [Form]) -> Option<Row<'a>> {
        let nulls = image.split_off(..present.len().div_ceil(8))?;
        let mut values = vec![None; forms.len()];
        for (bit, index) in present.iter().enumerate() {
            let cell = &self.cells[*index];
            let bytes = if nulls[bit / 8] >> (bit % 8) & 1 == 1 { None } else { Some(cell.cut(image)?) };
            let Some((column, charset)) = &self.loaded[*index] else { continue };
            values[*column] = match bytes
                .map(|bytes| cell.value(bytes).filter(|_| !has_edits || cell.wire != Wire::MYSQL_TYPE_JSON))
            {
                None => Some(Value::NULL),
                Some(Some(Value::Bytes(mut bytes)))
                    if cell.wire == Wire::MYSQL_TYPE_STRING && forms[*column] == Form::Bytes =>
                {
                    // The log drops the zeros that pad it.
                    bytes.resize(cell.fixed_length(), 0);
                    Some(Value::Bytes(bytes))
                }
                Some(Some(Value::Bytes(bytes))) => charset.transcode(bytes).map(Value::Bytes),
                Some(value) => value,
            };
        }
        Some(Row { values, forms })
    }
}

type Labels = Vec<Vec<Vec<u8>>>;

/// Those of each enum, and those of each set.
fn labels(event: &TableMapEvent) -> Option<(Labels, Labels)> {
    let mut enums = Vec::new();
    let mut sets = Vec::new();
    for field in event.iter_optional_meta() {
        match field.ok()? {
            OptionalMetadataField::EnumStrValue(all) => {
                for labels in all.iter_values() {
                    enums.push(labels.ok()?.values().iter().map(|label| label.value_raw().to_vec()).collect());
                }
            }
            OptionalMetadataField::SetStrValue(all) => {
                for labels in all.iter_values() {
                    sets.push(labels.ok()?.values().iter().map(|label| label.value_raw().to_vec()).collect());
                }
            }
            _ => {}
        }
    }
    Some((enums, sets))
}

pub struct Row<'a> {
    values: Vec<Option<Value>>,
    forms: &'a [Form],
}

impl Image for Row<'_> {
    fn has(&self, column: usize) -> bool {
        self.values[column].is_some()
    }

    fn append(&self, column: usize, rows: &mut RowBuffer) {
        let value = self.values[column].as_ref().filter(|value| !matches!(value, Value::NULL));
        rows.put(column, value, |builder, value| types::decode(self.forms[column], builder, value));
    }

    fn literal(&self, column: usize) -> bookmark::Value {
        types::exact(self.forms[column], self.values[column].as_ref().unwrap_or(&Value::NULL))
    }
}
