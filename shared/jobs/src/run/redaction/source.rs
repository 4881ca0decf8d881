//! A database's table and its log, as the redactor lets them be seen.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::{Field, Schema, SchemaRef};
use arrow_select::filter::{filter, filter_record_batch};
use async_trait::async_trait;
use futures::StreamExt;
use tidemark_core::bookmark::Position;
use tidemark_core::definition::{Mask, Table};
use tidemark_core::error::suggest;
use tidemark_core::names::names_column;
use tidemark_core::ports::{Chunk, Chunks, Connector, Description, Horizon, Read, Sequence, Share, Source};
use tidemark_core::query::{Order, Predicate, Term};
use tidemark_core::schema::{ColumnType, SourceColumn};
use tidemark_core::{Error, Result, TableId, Timestamp};
use tidemark_lake::erased::Erased;
use tidemark_runtime::Context;

use super::redactor::{MASKED, Redactor};

pub async fn open_redacted(context: &Context, connector: &dyn Connector, table: &Table) -> Result<Arc<dyn Source>> {
    let source = connector.open(table).await?;
    let redactor = Redactor::load(context, table).await?;
    if redactor.is_clear() {
        return Ok(source);
    }
    if table.strategy.traits().is_written_by_source {
        return Err(Error::stopped("keys of this table were erased, and `unload` would bring them back")
            .remedy("Use `strategy: cursor`."));
    }
    let description = std::sync::Mutex::new(redacted(table, &redactor, &source.description())?);
    Ok(Arc::new(RedactedSource { source, redactor: Arc::new(redactor), table: table.clone(), description }))
}

/// A bookmark holds values of the cursor and of the key, so those cannot be masked.
pub fn masked_description(table: &Table, source: &Description) -> Result<Description> {
    for key in table.masks.keys().filter(|key| !table.inherited_masks.contains(key)) {
        if source.columns.iter().all(|column| !table.is_masked_by(key, &column.name)) {
            return Err(Error::stopped(format!("there is no column `{key}`, which `mask` names"))
                .remedy(suggest(key, source.columns.iter().map(|column| column.name.as_str()))));
        }
    }
    for name in source.columns.iter().map(|column| &column.name).filter(|name| table.mask_of(name).is_some()) {
        let is_in = |term: &String| names_column(term, name);
        if source.key.contains(name)
            || table.cursor.iter().any(is_in)
            || table.delete_marker.as_ref().is_some_and(|it| it.column() == name)
        {
            return Err(Error::stopped(format!(
                "`{name}` is masked, and the key, the cursor or the delete marker needs it"
            ))
            .remedy("Choose another, or hash it in a `query`."));
        }
    }
    let column = |column: &SourceColumn| {
        let column_type = match table.mask_of(&column.name) {
            None => return Some(column.clone()),
            Some(Mask::Drop) => return None,
            Some(Mask::Null) => column.column_type.clone(),
            Some(_) => ColumnType::String,
        };
        Some(SourceColumn { column_type, source_type: MASKED.to_owned(), nullable: true, ..column.clone() })
    };
    Ok(Description { columns: source.columns.iter().filter_map(column).collect(), ..source.clone() })
}

fn redacted(table: &Table, redactor: &Redactor, source: &Description) -> Result<Arc<Description>> {
    let setting = |column: &SourceColumn| Some((column.name.clone(), redactor.setting(table.mask_of(&column.name)?)));
    let masks = source.columns.iter().filter_map(setting).collect();
    let mut description = Description { masks, ..masked_description(table, source)? };
    // A stored position must not hold an erased key, and only one of plain columns can be checked for that.
    description.lake_orders.retain(|name, term| {
        table.mask_of(name).is_none() && (redactor.erased.is_empty() || matches!(term, Term::Column(_)))
    });
    Ok(Arc::new(description))
}

/// Each column that is not dropped: its place in the source, and its mask.
fn columns(table: &Table, source: &Description) -> Vec<(usize, Option<Mask>)> {
    let masks = source.columns.iter().map(|column| table.mask_of(&column.name));
    masks.enumerate().filter(|(_, mask)| *mask != Some(Mask::Drop)).collect()
}

impl Redactor {
    /// Takes these columns of a chunk, as `schema`. Also returns which rows stayed.
    fn apply(
        &self,
        chunk: Chunk,
        columns: &[(usize, Option<Mask>)],
        schema: &SchemaRef,
    ) -> Result<(Chunk, Option<BooleanArray>)> {
        let masked = columns.iter().map(|(place, mask)| self.mask(*mask, chunk.rows.column(*place)));
        let names = schema.fields().iter().map(|field| field.name());
        let masked = names.zip(masked).map(|(name, values)| Ok((name, values?, true))).collect::<Result<Vec<_>>>()?;
        let rows = RecordBatch::try_from_iter_with_nullable(masked)?;
        let rows = tidemark_lake::conform(&rows, schema, tidemark_lake::Match::ByName)?;
        if !self.erased.key.iter().all(|name| rows.column_by_name(name).is_some()) {
            return Err(Error::stopped(format!(
                "keys were erased by {}, which is no longer loaded",
                self.erased.key.join(", ")
            ))
            .remedy("Load it again."));
        }
        let Some(kept) = self.others(&rows)? else { return Ok((Chunk { rows, ..chunk }, None)) };
        let flags = chunk.flags.map(|flags| filter(&flags, &kept)).transpose()?.map(|flags| flags.as_boolean().clone());
        let rows_withheld = chunk.rows_withheld + kept.false_count() as u64;
        let rows = filter_record_batch(&rows, &kept)?;
        Ok((Chunk { rows, flags, values_nulled: chunk.values_nulled, rows_withheld }, Some(kept)))
    }
}

struct RedactedSource {
    source: Arc<dyn Source>,
    redactor: Arc<Redactor>,
    table: Table,
    description: std::sync::Mutex<Arc<Description>>,
}

#[async_trait]
impl Source for RedactedSource {
    fn description(&self) -> Arc<Description> {
        self.description.lock().unwrap_or_else(std::sync::PoisonError::into_inner).clone()
    }

    async fn clock(&self) -> Result<Timestamp> {
        self.source.clock().await
    }

    async fn sequence(&self) -> Result<Option<Sequence>> {
        self.source.sequence().await
    }

    async fn open_transactions(&self) -> Result<Vec<String>> {
        self.source.open_transactions().await
    }

    async fn still_open(&self, transactions: &[String]) -> Result<Vec<String>> {
        self.source.still_open(transactions).await
    }

    fn has_given_way(&self) -> bool {
        self.source.has_given_way()
    }

    async fn has_silent_cascades(&self) -> Result<bool> {
        self.source.has_silent_cascades().await
    }

    async fn freeze(&self) -> Result<Horizon> {
        let horizon = self.source.freeze().await?;
        let description = redacted(&self.table, &self.redactor, &self.source.description())?;
        *self.description.lock().unwrap_or_else(std::sync::PoisonError::into_inner) = description;
        Ok(horizon)
    }

    /// Positions are stored, so an erased key's is passed over.
    async fn nth(&self, order: &Order, rows: &Predicate, mut skip: u64) -> Result<Option<Position>> {
        let key = &self.source.description().key;
        loop {
            let Some(position) = self.source.nth(order, rows, skip).await? else { return Ok(None) };
            let value = |name: &String| {
                position.get(order.terms.iter().position(|term| *term == Term::Column(name.clone()))?)?.text()
            };
            match key.iter().map(value).collect::<Option<Vec<_>>>() {
                Some(values)
                    if !self.redactor.erased.is_empty() && !key.is_empty() && self.redactor.erased.has(&values)? =>
                {
                    skip += 1
                }
                _ => return Ok(Some(position)),
            }
        }
    }

    async fn read(&self, read: &Read) -> Result<Chunks> {
        let source = self.source.description();
        let all = columns(&self.table, &source);
        let (places, masks): (Vec<usize>, Vec<Option<Mask>>) = read.columns.iter().map(|index| all[*index]).unzip();
        let field = |(place, field): (&usize, &Arc<Field>)| {
            Field::new(field.name(), source.columns[*place].column_type.arrow(None), true)
        };
        let schema = Arc::new(Schema::new(places.iter().zip(read.schema.fields()).map(field).collect::<Vec<_>>()));
        let chunks = self.source.read(&Read { columns: places, schema, ..read.clone() }).await?;
        let redactor = self.redactor.clone();
        let schema = read.schema.clone();
        let masks = masks.into_iter().enumerate().collect::<Vec<_>>();
        Ok(chunks.map(move |chunk| Ok(redactor.apply(chunk?, &masks, &schema)?.0)).boxed())
    }
}

/// One table's share of a log.
pub struct RedactedLog {
    redactor: Redactor,
    /// The erased keys are read with the first change, since most readings have none.
    knows_erased: bool,
    columns: Vec<(usize, Option<Mask>)>,
    pub description: Arc<Description>,
}

impl RedactedLog {
    pub async fn new(context: &Context, table: &Table, source: &Description) -> Result<Self> {
        let redactor = Redactor::of_masks(context, table).await?;
        let description = redacted(table, &redactor, source)?;
        Ok(Self { columns: columns(table, source), description, redactor, knows_erased: false })
    }

    /// Its rows come out with `schema`.
    pub async fn apply(
        &mut self,
        context: &Context,
        table: &TableId,
        mut share: Share,
        schema: &SchemaRef,
    ) -> Result<Share> {
        if !self.knows_erased && (share.changes.is_some() || share.stale.is_some()) {
            self.redactor.erased = Erased::load(&context.objects, table).await?;
            self.knows_erased = true;
        }
        let apply = |chunk| self.redactor.apply(chunk, &self.columns, schema);
        if let Some((chunk, kept)) = share.changes.take().map(apply).transpose()? {
            retain(&mut share.commits, kept.as_ref());
            share.changes = Some(chunk);
        }
        if let Some(stale) = &mut share.stale {
            let (chunk, kept) = apply(Chunk {
                rows: stale.tombstones.clone(),
                flags: None,
                values_nulled: Default::default(),
                rows_withheld: 0,
            })?;
            retain(&mut stale.keys, kept.as_ref());
            retain(&mut stale.commits, kept.as_ref());
            stale.tombstones = chunk.rows;
        }
        Ok(share)
    }
}

fn retain<T>(items: &mut Vec<T>, kept: Option<&BooleanArray>) {
    let mut kept = kept.into_iter().flat_map(|kept| kept.values());
    items.retain(|_| kept.next().unwrap_or(true));
}
