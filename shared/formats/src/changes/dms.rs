//! What AWS DMS writes: JSON for Kinesis and Kafka, and files with a column of operations for S3.

use tidemark_core::ingest::Problem;
use tidemark_core::names::identity;

use super::subject::{Subject, TRUNCATED};
use crate::cells::{Cell, Cells, Column};
use crate::excerpt;
use crate::expected::{DMS_OPERATION, Expected};
use crate::json_record::{Members, Row};
use crate::source_table::SourceTable;

/// What the rule `add-before-image-columns` puts before a name, unless it is told otherwise.
const BEFORE_IMAGE_PREFIX: &str = "bi_";

pub fn subject(record: &Members) -> Subject {
    let Some(metadata) = record.object("metadata") else { return Subject::Unnamed };
    if metadata.is("record-type", "control") && !is_truncate(&metadata) {
        return Subject::Control;
    }
    let schema = metadata.text("schema-name").unwrap_or_default();
    metadata.text("table-name").map_or(Subject::Unnamed, |table| Subject::Table(SourceTable { schema, table }))
}

fn is_truncate(metadata: &Members) -> bool {
    metadata.text("operation").is_some_and(|operation| identity(&operation) == "truncatetable")
}

/// For a record that is not [`Subject::Control`].
pub fn rows<'a>(record: &Members<'a>, expected: &Expected) -> Result<Vec<Row<'a>>, String> {
    let metadata = Members::parse(record.get("metadata").unwrap_or_default())?;
    match (metadata.text("operation").as_deref(), record.get("data")) {
        (Some(operation @ ("load" | "insert" | "delete")), Some(data)) => {
            Ok(vec![Row::of(Members::parse(data)?, operation == "delete")?])
        }
        (Some("update"), Some(data)) => {
            let after = Row::of(Members::parse(data)?, false)?;
            // The task's settings name the member that holds the before image.
            let mut others = record.0.iter().filter(|(name, _)| name != "data" && name != "metadata");
            let before = others.find_map(|(name, _)| record.object(name)).map(|it| Row::of(it, true)).transpose()?;
            Ok(before.and_then(|before| after.under_old_key(&before, expected)).into_iter().chain([after]).collect())
        }
        _ if is_truncate(&metadata) => Err(TRUNCATED.to_owned()),
        _ => Err("the record is not a change as DMS writes it. Check `changes`".to_owned()),
    }
}

impl Cells {
    /// Turns the column of operations into deletes, and adds a delete for each key that has changed.
    pub(crate) fn apply_dms_operations(&mut self, expected: &Expected) {
        // A JSON record has its operation apart from its row, so a column that it names is the source's own.
        let is_operation = |column: &Column| column.identity == DMS_OPERATION && column.named_by.is_none();
        if let Some(index) = self.columns.iter().position(is_operation) {
            for cell in self.columns.remove(index).cells {
                let row = cell.row as usize;
                match self.value(&cell).trim() {
                    "" | "I" | "U" => {}
                    "D" => self.rows[row].is_delete = true,
                    other => {
                        let reason = format!("the operation is {}, and not I, U or D. Check `names`", excerpt(other));
                        self.rows[row].problem = Some(Box::new(Problem::at(self.rows[row].line, reason)));
                    }
                }
            }
        }
        self.delete_old_keys(expected);
        // A before image would show what a mask hides.
        self.columns.retain(|column| imaged_column(column, expected).is_none_or(|it| !expected.is_masked(&it)));
    }

    /// Puts a copy of the row before it, as a delete, with the before image's key.
    fn delete_old_keys(&mut self, expected: &Expected) {
        let before_image = |column: &Column| {
            let mut images = self.columns.iter().filter(|_| expected.key.contains(&column.identity));
            images.find(|image| imaged_column(image, expected).as_ref() == Some(&column.identity))
        };
        let images: Vec<Option<&Column>> = self.columns.iter().map(before_image).collect();
        if images.iter().all(Option::is_none) {
            return;
        }
        let old_cell = |index: usize, row: usize| {
            let is_set = |cell: &&Cell| !self.value(cell).is_empty() && !expected.is_null(self.value(cell), cell.kind);
            images[index]?.cell_at(row).filter(is_set)
        };
        let has_moved = |row: usize| {
            let differs = |(index, column)| {
                old_cell(index, row).is_some_and(|old| Some(self.value(old)) != self.value_at(column, row))
            };
            !self.rows[row].is_delete
                && self.rows[row].problem.is_none()
                && self.columns.iter().enumerate().any(differs)
        };
        let mut rows = Vec::new();
        let mut cells = vec![Vec::new(); self.columns.len()];
        for row in 0..self.rows.len() {
            for is_old in [true, false].into_iter().filter(|is_old| !is_old || has_moved(row)) {
                for (index, column) in self.columns.iter().enumerate() {
                    let cell = old_cell(index, row).filter(|_| is_old).or(column.cell_at(row));
                    cells[index].extend(cell.map(|cell| Cell { row: rows.len() as u32, ..*cell }));
                }
                let own = self.rows[row].clone();
                rows.push(crate::cells::Row { is_delete: is_old || own.is_delete, ..own });
            }
        }
        self.rows = rows;
        self.columns.iter_mut().zip(cells).for_each(|(column, cells)| column.cells = cells);
    }
}

/// The identity of the table's column that this is the before image of.
fn imaged_column(image: &Column, expected: &Expected) -> Option<String> {
    let (prefix, name) = image.name.split_at_checked(BEFORE_IMAGE_PREFIX.len())?;
    prefix.eq_ignore_ascii_case(BEFORE_IMAGE_PREFIX).then(|| expected.own_identity(name))
}
