//! A table's columns, as they follow from the files that it takes.

use std::sync::Arc;

use indexmap::IndexMap;
use tidemark_core::ingest::Problem;
use tidemark_core::names::identity;
use tidemark_core::schema::{ColumnType, SourceColumn, TableSchema, take_id};
use tidemark_core::{Error, Result};

use crate::column_check::{Effect, check_columns};
use crate::contract::Contract;
use crate::expected::{Expected, origin};
use crate::shape::Shape;
use crate::survey::{Findings, Found};
use crate::target::Target;
use crate::{MOST_COLUMNS, too_many_columns};

/// The schema is stored in one DynamoDB item, with about a hundred bytes and the name twice for each column.
const MOST_NAME_BYTES: usize = 60_000;

/// Takes files one by one, and gives the types that hold them all, and the contract.
#[derive(Clone)]
pub struct Typing {
    /// With the contract as those files leave it.
    expected: Arc<Expected>,
    columns: IndexMap<String, Slot>,
}

#[derive(Clone, Default)]
struct Slot {
    name: String,
    shape: Shape,
    /// The type that files declare, for as long as all that have values do.
    hint: Option<ColumnType>,
}

pub struct Typed {
    pub schema: TableSchema,
    /// Columns whose values in the curated table must be converted to their new type.
    pub retyped: Vec<String>,
}

impl Typing {
    pub fn new(expected: &Arc<Expected>) -> Self {
        let known = expected.known.iter().map(|column| {
            (identity(&column.source_name), Slot { name: column.source_name.clone(), ..Slot::default() })
        });
        Self { expected: expected.clone(), columns: known.collect() }
    }

    /// What the next file is read by.
    pub fn expected(&self) -> &Arc<Expected> {
        &self.expected
    }

    /// A file that is refused, or that has no rows, changes nothing.
    pub fn admit(&mut self, findings: &mut Findings, effect: Effect) -> Result<(), Problem> {
        let name_of = |identity: &str| self.columns.get(identity).map(|slot| slot.name.as_str());
        check_columns(findings, effect, &self.expected, name_of)?;
        if findings.rows == 0 {
            return Ok(());
        }
        let is_shared = |identity: &String| self.columns.contains_key(identity);
        let mut changed = Vec::new();
        for (identity, found) in &findings.columns {
            let known = self.columns.get(identity).cloned();
            let slot = known.unwrap_or_else(|| Slot { name: found.name.clone(), ..Slot::default() }).join(found);
            let may_widen = self.expected.targets.get(identity).is_some_and(|target| target.wider.is_some());
            if may_widen && matches!(slot.shape, Shape::Numbers(it) if it.exceeds_long && it.has_long_whole_number) {
                return Err(Problem::new(format!(
                    "`{}` has fractions, and whole numbers too long for a double. Load the files as a new table, with a decimal type for it in `types`",
                    slot.name
                )));
            }
            changed.push((identity.clone(), slot));
        }
        let added = changed.iter().filter(|(identity, _)| !is_shared(identity)).map(|(_, slot)| slot);
        let (count, bytes) =
            self.columns.values().chain(added).fold((0, 0), |(n, b), slot| (n + 1, b + slot.name.len()));
        if count > MOST_COLUMNS {
            return Err(too_many_columns());
        }
        if bytes > MOST_NAME_BYTES {
            let reason =
                format!("the columns' names take more than {MOST_NAME_BYTES} bytes, which is the limit. Shorten them");
            return Err(Problem::new(reason));
        }
        self.columns.extend(changed);
        self.extend_contract(findings);
        Ok(())
    }

    fn extend_contract(&mut self, findings: &Findings) {
        let own = || findings.columns.iter().filter(|(identity, _)| !findings.folders.contains(identity));
        // A column that has had no values has none to lose.
        let required = own().filter(|(_, found)| !found.is_sparse && found.shape != Shape::Empty);
        let shown =
            Contract { columns: required.map(|(identity, _)| identity.clone()).collect(), ..findings.contract.clone() };
        let sparse: Vec<&String> = own().filter(|(_, found)| found.is_sparse).map(|(identity, _)| identity).collect();
        let mut contract = self.expected.contract.clone();
        contract.extend(&shown, &sparse);
        if contract != self.expected.contract || own().any(|(identity, _)| !self.expected.has_heard_of(identity)) {
            let expected = Arc::make_mut(&mut self.expected);
            expected.contract = contract;
            own().for_each(|(identity, _)| expected.hear_of(identity));
        }
    }

    /// `before` has the table's names and ids. With `afresh`, every row is about to be replaced.
    pub fn typed(&self, before: &TableSchema, afresh: bool) -> Result<Typed> {
        let mut before = before.clone();
        let mut retyped = Vec::new();
        let mut found = Vec::new();
        for (identity, slot) in self.columns.iter().filter(|(identity, _)| self.expected.is_selected(identity)) {
            let target = self.expected.targets.get(identity);
            let mut known = before.columns.iter_mut().find(|column| column.source_name == slot.name && !afresh);
            let (column_type, mut source_type) = slot.column_type(target);
            if let Some(known) = known.as_mut() {
                let has_widened = target.is_some_and(|target| target.wider.as_ref() == Some(&column_type));
                if known.column_type != column_type && (has_widened || known.source_type == origin::OPEN) {
                    known.column_type = column_type.clone();
                    known.id = take_id(&mut before.last_id);
                    retyped.push(known.name.clone());
                } else if !known.column_type.widens_to(&column_type) {
                    let name = &slot.name;
                    let was = &known.column_type;
                    return Err(Error::stopped(format!(
                        "`types` makes `{name}` {column_type}, and the table has it as {was}"
                    )));
                } else if source_type == origin::INFERRED
                    && ![origin::INFERRED, origin::OPEN].contains(&&*known.source_type)
                {
                    // What the older rows hold is no longer known, or is known to be large.
                    source_type = origin::LARGE;
                }
            }
            let name = slot.name.clone();
            let source_type = source_type.to_owned();
            found.push(SourceColumn { name, column_type, source_type, nullable: true, origin: None });
        }
        Ok(Typed { schema: before.follow(&found, afresh)?, retyped })
    }
}

impl Slot {
    fn join(self, found: &Found) -> Self {
        let is_open = |shape: Shape, hint: &Option<ColumnType>| shape == Shape::Empty && hint.is_none();
        let hint = match (self.hint.clone(), found.hint.clone()) {
            (hint, _) if is_open(found.shape, &found.hint) => hint,
            (_, hint) if is_open(self.shape, &self.hint) => hint,
            (ours, theirs) => ours.filter(|ours| theirs.as_ref() == Some(ours)),
        };
        Self { shape: self.shape.join(found.shape), hint, ..self }
    }

    fn column_type(&self, target: Option<&Target>) -> (ColumnType, &'static str) {
        let (is_large, outgrows) = match self.shape {
            Shape::Numbers(numbers) => (numbers.exceeds_double, numbers.exceeds_long),
            Shape::Times(times) => (false, times.exceeds_date),
            _ => (false, false),
        };
        let inferred = if is_large { origin::LARGE } else { origin::INFERRED };
        let seen = self.shape.column_type();
        match (target, &self.hint) {
            (Some(target), _) if target.is_declared => (target.column_type.clone(), origin::DECLARED),
            (Some(Target { wider: Some(wider), .. }), _) if outgrows => (wider.clone(), inferred),
            (Some(target), _) => (target.column_type.clone(), inferred),
            // Nanoseconds, and years past 9999, are kept as text.
            (None, Some(ColumnType::Date | ColumnType::Timestamp | ColumnType::Timestamptz))
                if self.shape != Shape::Empty && seen == ColumnType::String =>
            {
                (seen, inferred)
            }
            (None, Some(hint)) => (hint.clone(), inferred),
            (None, None) if self.shape == Shape::Empty => (seen, origin::OPEN),
            (None, None) => (seen, inferred),
        }
    }
}
