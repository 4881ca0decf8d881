//! Turns a batch's rows into the curated table's, by the table's recipe.
//!
//! Columns have *inner* names, which never change: a source column's is its name in the raw zone. Only the Iceberg
//! schema and its files have the *labels* that users see.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, BooleanArray, RecordBatch};
use arrow_schema::{Field, Schema, SchemaRef};
use arrow_select::filter::prep_null_mask_filter;
use tidemark_core::batch::Batch;
use tidemark_core::definition::Recipe;
use tidemark_core::error::suggest;
use tidemark_core::names::quote;
use tidemark_core::ports::{Expression, Expressions};
use tidemark_core::schema::{Column, ColumnType, TableSchema};
use tidemark_core::{Error, Result};

use crate::hash::hash_columns;
use crate::known::describe_key;
use crate::parquet_file::{Match, conform};
use crate::raw::ROW_HASH;

/// Starts the inner name of a column that is worked out. No raw name has it.
pub const COMPUTED: char = '=';

pub struct Transformer {
    /// The source's columns as expressions see them, by their raw names.
    inputs: SchemaRef,
    keep: Option<Formula>,
    /// Each puts its result at a place among the inputs, or just past them.
    steps: Vec<(usize, Formula)>,
    pub outputs: Vec<Column>,
    /// For each output that is worked out, its place once the steps are done.
    places: Vec<Option<usize>>,
    /// Columns that the table may hold, and the batch does not.
    pub absent: Vec<Column>,
    /// What the row's hash covers, in a table that needs it to find a row which it holds altered.
    hashed: Option<Vec<String>>,
    key: Vec<String>,
}

pub struct Formula {
    place: String,
    expression: Box<dyn Expression>,
}

impl Formula {
    /// `columns` are named by their labels.
    pub fn new(
        engine: &dyn Expressions,
        place: String,
        sql: &str,
        columns: &[Column],
        wanted: Option<&ColumnType>,
    ) -> Result<Self> {
        let field = |column: &Column| Field::new(column.label(), column.field().data_type().clone(), true);
        let input = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
        Ok(Self { expression: engine.compile(sql, &input, wanted).map_err(|error| error.at(&place))?, place })
    }

    pub fn condition(engine: &dyn Expressions, place: String, sql: &str, columns: &[Column]) -> Result<Self> {
        let formula = Self::new(engine, place, sql, columns, None)?;
        match formula.expression.column_type() {
            ColumnType::Boolean => Ok(formula),
            _ => Err(Error::stopped("it is not true or false").remedy("Compare it with something.").at(formula.place)),
        }
    }

    /// A failure names the row by its `key` among `rows`.
    pub fn evaluate(&self, columns: &[ArrayRef], rows: &RecordBatch, key: &[String]) -> Result<ArrayRef> {
        self.expression.evaluate(columns).map_err(|error| {
            let mut first = 0;
            let mut count = rows.num_rows();
            while count > 1 {
                let half: Vec<ArrayRef> = columns.iter().map(|column| column.slice(first, count / 2)).collect();
                let is_there = self.expression.evaluate(&half).is_err();
                (first, count) = if is_there { (first, count / 2) } else { (first + count / 2, count - count / 2) };
            }
            let row = (count == 1 && !key.is_empty()).then(|| format!("key {}", describe_key(rows, key, first)));
            row.into_iter().fold(error.at(&self.place), Error::more_private_detail)
        })
    }
}

pub fn place_of(columns: &[Column], label: &str, setting: &str) -> Result<usize> {
    columns.iter().position(|column| column.label() == label).ok_or_else(|| {
        Error::stopped(format!("there is no column `{label}`, which `{setting}` names"))
            .remedy(suggest(label, columns.iter().map(Column::label)))
    })
}

/// Every column that the table has had: the batch's, under their latest labels, and then the rest.
fn all_columns(batch: &Batch, latest: &TableSchema) -> Vec<Column> {
    let mut columns = batch.schema().columns.clone();
    for known in latest.columns.iter().chain(&latest.dropped) {
        let Some(own) = columns.iter_mut().find(|own| own.name == known.name) else {
            columns.push(known.clone());
            continue;
        };
        own.label = known.label.clone();
        // So that an expression has one type through a rebuild.
        if own.column_type.widens_to(&known.column_type) || batch.sync_state.reader.ingest.is_some() {
            own.column_type = known.column_type.clone();
        }
    }
    columns
}

impl Transformer {
    /// `is_wanted` says whether the table takes a column of the source, by its raw name.
    pub fn new(
        engine: &dyn Expressions,
        recipe: &Recipe,
        batch: &Batch,
        latest: &TableSchema,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let transform = &recipe.transform;
        let own = &batch.schema().columns;
        let mut columns = all_columns(batch, latest);
        transform.rename.keys().try_for_each(|old| place_of(&columns, old, "rename").map(|_| ()))?;
        columns.iter_mut().for_each(|column| column.label = Some(transform.name_of(column).to_owned()));
        for new in transform.rename.values() {
            if columns.iter().filter(|column| column.label() == new).count() > 1 {
                return Err(
                    Error::stopped(format!("`rename` makes two columns `{new}`")).remedy("Rename the other too.")
                );
            }
        }
        let inputs = Arc::new(Schema::new(columns.iter().map(Column::field).collect::<Vec<_>>()));
        let keep = transform.r#where.as_ref().map(|sql| Formula::condition(engine, "`where`".into(), sql, &columns));

        let mut steps = Vec::new();
        let casts = transform.cast.iter().map(|(name, to)| ("cast", name, quote(name), Some(to)));
        let derived = transform.derive.iter().map(|(name, sql)| ("derive", name, sql.clone(), None));
        for (setting, name, sql, wanted) in casts.chain(derived) {
            let formula = Formula::new(engine, format!("`{setting}` of `{name}`"), &sql, &columns, wanted)?;
            let column = Column::own(0, &format!("{COMPUTED}{name}"), formula.expression.column_type().clone());
            let place = place_of(&columns, name, setting).unwrap_or(columns.len());
            put(&mut columns, place, Column { label: Some(name.clone()), ..column });
            steps.push((place, formula));
        }
        transform.drop.iter().try_for_each(|name| place_of(&columns, name, "drop").map(|_| ()))?;

        let mut outputs = Vec::new();
        let mut places = Vec::new();
        let mut absent = Vec::new();
        for (place, column) in columns.into_iter().enumerate() {
            let is_computed = column.name.starts_with(COMPUTED);
            match own.get(place) {
                _ if transform.drop.iter().any(|name| name == column.label()) => continue,
                _ if is_computed => outputs.push(column),
                Some(own) if is_wanted(&own.name) => outputs.push(Column { label: column.label, ..own.clone() }),
                _ => {
                    absent.push(column);
                    continue;
                }
            }
            places.push(is_computed.then_some(place));
        }
        let is_passed = |name: &String| outputs.iter().any(|column| column.name == *name);
        let is_merged = batch.row_match.merges() && !batch.key.is_empty();
        let swapped = batch.overwritten_partitions().iter().map(|term| &term.column);
        let mut needed = batch
            .key
            .iter()
            .chain(&batch.ordering)
            .chain(swapped)
            .chain(own.iter().map(|it| &it.name).filter(|it| it.starts_with("_tm_")));
        if let Some(name) = needed.find(|name| !is_passed(name)) {
            return Err(Error::stopped(format!("`transform` changes or drops `{name}`, by which rows are told apart"))
                .remedy("Only rename it. `derive` can add a changed copy."));
        }
        let alters = recipe.ignores_new_columns
            || own.iter().any(|column| !is_passed(&column.name))
            || !transform.drop.is_empty();
        let hashed = (alters && !is_merged && batch.sync_state.reader.ingest.is_none())
            .then(|| batch.row_match.compared_names(batch.schema()));
        outputs.extend(hashed.is_some().then(|| Column::own(0, ROW_HASH, ColumnType::Binary)));
        Ok(Self { inputs, keep: keep.transpose()?, steps, outputs, places, absent, hashed, key: batch.key.clone() })
    }

    /// The outputs that `cast` and `derive` work out.
    pub fn computed(&self) -> impl Iterator<Item = &Column> {
        self.outputs.iter().filter(|column| column.name.starts_with(COMPUTED))
    }

    pub fn has_filter(&self) -> bool {
        self.keep.is_some()
    }

    pub fn keeps(&self, raw: &RecordBatch) -> Result<BooleanArray> {
        let Some(keep) = &self.keep else { return Ok(vec![true; raw.num_rows()].into()) };
        let kept = keep.evaluate(conform(raw, &self.inputs, Match::ByName)?.columns(), raw, &self.key)?;
        Ok(if kept.nulls().is_some() { prep_null_mask_filter(kept.as_boolean()) } else { kept.as_boolean().clone() })
    }

    /// The outputs, by their inner names.
    pub fn transform(&self, raw: &RecordBatch) -> Result<RecordBatch> {
        let mut worked = Vec::new();
        if !self.steps.is_empty() {
            worked = conform(raw, &self.inputs, Match::ByName)?.columns().to_vec();
        }
        for (place, formula) in &self.steps {
            let values = formula.evaluate(&worked, raw, &self.key)?;
            let values = arrow_cast::cast(&values, &formula.expression.column_type().arrow(Some(0)))?;
            put(&mut worked, *place, values);
        }
        let mut columns = Vec::new();
        for (output, place) in self.outputs.iter().zip(&self.places) {
            columns.push(match place {
                Some(place) => worked[*place].clone(),
                None => raw.column(raw.schema_ref().index_of(&output.name)?).clone(),
            });
        }
        if let Some(hashed) = &self.hashed {
            let hashes = hash_columns(raw, hashed)?.into_iter().map(u128::to_be_bytes);
            columns.push(Arc::new(BinaryArray::from_iter_values(hashes)));
        }
        let fields: Vec<Field> = self.outputs.iter().map(Column::field).collect();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

fn put<T>(items: &mut Vec<T>, place: usize, item: T) {
    match items.get_mut(place) {
        Some(old) => *old = item,
        None => items.push(item),
    }
}
