//! What a run over files or records builds: its batch, its share of the quarantine, and the table's next state.

mod conclusion;

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::filter_record_batch;
use tidemark_core::definition::{Feed, Mask, Strategy, Table, WriteMode};
use tidemark_core::intake::{FILE, FILE_NUMBER, FILE_TIME, Intake, PROVENANCE, Problem};
use tidemark_core::run::Run;
use tidemark_core::schema::{Column, ColumnType, TableSchema, take_id};
use tidemark_core::state::{Progress, Shape, TableState};
use tidemark_core::{Error, Result};
use tidemark_formats::{Converted, Expected, Reject, Typed, Typing, identity};
use tidemark_lake::raw::RawWriter;
use xxhash_rust::xxh3::xxh3_64;

use super::Ingester;
use super::ledger::{Ledger, Stamp};
use super::quarantine::Report;
use crate::draft::Draft;
use crate::extract::{check_unchanged, guarantee_of, marked_rows};
use crate::privacy::Veil;
use crate::{Context, manifest};

const MOST_WARNINGS: usize = 20;
/// A wider type needs every row rewritten, in one invocation.
const MOST_ROWS_RETYPED: u64 = 50_000_000;

pub struct Delivery<'a> {
    pub context: &'a Context,
    pub table: &'a Table,
    pub feed: &'a Feed,
    pub run: &'a mut Run,
    draft: &'a mut Draft,
    /// Its `intake` is held apart until the run concludes.
    pub progress: Progress,
    pub intake: Intake,
    pub ledger: Ledger,
    pub quarantine: Report,
    pub shape: Shape,
    pub expected: Arc<Expected>,
    /// A hash of all that decides whether a file is refused.
    pub settings: String,
    /// The batch's, once it is settled.
    pub schema: TableSchema,
    pub veil: Veil,
    retyped: Vec<String>,
    writer: Option<RawWriter>,
    warnings_left_out: usize,
}

pub fn shape(table: &Table, feed: &Feed) -> Shape {
    let key = table.key.clone().unwrap_or_default();
    Shape {
        relation: table.connection.public_url(),
        strategy: table.strategy,
        cursor: feed.order_by.clone(),
        direction: table.direction,
        write: table.write.unwrap_or(if key.is_empty() { WriteMode::Append } else { WriteMode::Merge }),
        key,
        filter: None,
        delete_marker: table.delete_marker.clone(),
        collations: Default::default(),
        masks: Default::default(),
    }
}

/// Until a batch of a first load or a reload is committed, the table's old types bind nothing.
pub fn expected(table: &Table, feed: &Feed, progress: &Progress) -> Arc<Expected> {
    let schema = if progress.shape.is_some() { &progress.schema } else { &TableSchema::default() };
    let rows = progress.intake.as_ref().map_or(0, |intake| intake.rows);
    Arc::new(Expected::new(table, feed, schema, rows <= MOST_ROWS_RETYPED))
}

impl<'a> Delivery<'a> {
    pub async fn begin(
        ingester: Ingester<'a>,
        state: &TableState,
        run: &'a mut Run,
        draft: &'a mut Draft,
    ) -> Result<Self> {
        let Ingester { context, table } = ingester;
        let feed = ingester.feed()?;
        manifest::reconcile(context, &table.id, state.sequence).await?;
        let veil = Veil::load(context, table).await?;
        let mut progress = state.progress.clone();
        let shape = Shape { masks: veil.settings(), ..shape(table, feed) };
        let mut needed = shape
            .key
            .iter()
            .chain(&feed.order_by)
            .map(String::as_str)
            .chain(shape.delete_marker.as_ref().map(|it| it.column()));
        if let Some(name) = needed.find(|name| table.masks.keys().any(|masked| identity(masked) == identity(name))) {
            return Err(Error::stopped(format!(
                "`{name}` is masked, and the key, `order_by` or the delete marker needs it"
            ))
            .remedy("Choose another."));
        }
        if let Some(stored) = &progress.shape {
            check_unchanged(table, stored, &shape)?;
        }
        progress.guarantee = guarantee_of(table.strategy).map(str::to_owned);
        let expected = expected(table, feed, &progress);
        let intake = progress.intake.take().unwrap_or_default();
        let types: Vec<_> = table.types.iter().collect();
        let settings = (&feed.parsing, &feed.order_by, &table.key, &table.columns, types, table.timezone);
        let mut delivery = Self {
            ledger: Ledger::load(&context.objects, intake.ledger.as_ref()).await?,
            quarantine: Report::new(&context.objects, &table.id, run.number, &draft.id),
            settings: format!("{:016x}", xxh3_64(serde_json::json!(settings).to_string().as_bytes())),
            schema: progress.schema.clone(),
            retyped: Vec::new(),
            veil,
            writer: None,
            warnings_left_out: 0,
            context,
            table,
            feed,
            run,
            draft,
            progress,
            intake,
            shape,
            expected,
        };
        // A declared type that the table cannot take stops it now, and sends no file to the quarantine.
        delivery.settle_schema(&Typing::new(&delivery.expected.clone()))?;
        Ok(delivery)
    }

    /// Whether the next batch replaces the table.
    pub fn is_afresh(&self) -> bool {
        self.progress.shape.is_none()
    }

    pub fn settle_schema(&mut self, typing: &Typing) -> Result<()> {
        let mut before = self.progress.schema.clone();
        let own: Vec<Column> =
            before.columns.extract_if(.., |column| PROVENANCE.contains(&column.name.as_str())).collect();
        let typed =
            typing.typed(&before, self.is_afresh()).map_err(|error| error.remedy(self.table.reload_remedy()))?;
        Typed { schema: self.schema, retyped: self.retyped } = typed;
        let veil = &self.veil;
        self.schema.columns.retain(|column| mask_of(veil, column) != Some(Mask::Drop));
        let types = [ColumnType::String, ColumnType::Timestamptz, ColumnType::Long];
        for (name, column_type) in PROVENANCE.into_iter().zip(types).filter(|_| self.table.strategy == Strategy::Files)
        {
            let id = own.iter().find(|column| column.name == name).map(|column| column.id);
            let id = id.unwrap_or_else(|| take_id(&mut self.schema.last_id));
            self.schema.columns.push(Column::own(id, name, column_type));
        }
        Ok(())
    }

    /// The column that the definition means by a name.
    fn column(&self, name: &str) -> Option<&Column> {
        let columns = self.schema.columns.iter();
        let wanted = identity(name);
        let own = columns.clone().find(|column| PROVENANCE.contains(&name) && column.name == name);
        own.or_else(|| columns.clone().find(|column| identity(&column.source_name) == wanted))
    }

    pub fn warn(&mut self, warning: String) {
        match self.run.warnings.len() {
            ..MOST_WARNINGS => self.run.warnings.push(self.veil.discreet(&warning)),
            _ => self.warnings_left_out += 1,
        }
    }

    pub fn is_batch_full(&self) -> bool {
        let bytes = self.draft.bytes() + self.writer.as_ref().map_or(0, RawWriter::uploaded);
        self.run.rows_read >= self.table.batch_rows || bytes >= self.context.limits.batch_bytes
    }

    pub async fn write(
        &mut self,
        Converted { rows, mut deleted, .. }: Converted,
        file: Option<(&str, Stamp)>,
    ) -> Result<()> {
        self.run.rows_read += rows.num_rows() as u64;
        self.context.meter.rows_read.fetch_add(rows.num_rows() as u64, std::sync::atomic::Ordering::Relaxed);
        if let Some(marker) = &self.shape.delete_marker
            && let Some(column) = self.column(marker.column()).and_then(|column| rows.column_by_name(&column.name))
        {
            deleted = &deleted | &marked_rows(marker, column);
        }
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let own = file.map(|(name, stamp)| provenance(name, stamp, rows.num_rows()));
        let mut columns: Vec<_> = names.zip(rows.columns().iter().cloned()).chain(own.into_iter().flatten()).collect();
        if rows.num_rows() == 0 {
            return Ok(());
        }
        for (name, values) in columns.iter_mut().filter(|_| !self.veil.masks().is_empty()) {
            let column = self.schema.columns.iter().find(|column| column.name == *name);
            *values = self.veil.mask(column.and_then(|column| mask_of(&self.veil, column)), values)?;
        }
        let mut rows = RecordBatch::try_from_iter(columns)?;
        if let Some(kept) = self.veil.others(&rows)? {
            deleted = deleted.iter().zip(kept.values()).filter(|(_, is_kept)| *is_kept).map(|it| it.0).collect();
            rows = filter_record_batch(&rows, &kept)?;
        }
        self.writer().write(&rows, deleted).await
    }

    /// Writes the one tombstone that takes all rows of a file's version out of an `append` table.
    pub async fn retract(&mut self, name: &str, stamp: Stamp) -> Result<()> {
        self.writer().write(&RecordBatch::try_from_iter(provenance(name, stamp, 1))?, BooleanBuffer::new_set(1)).await
    }

    fn writer(&mut self) -> &mut RawWriter {
        self.writer.get_or_insert_with(|| self.draft.writer(&self.schema))
    }

    pub async fn end_raw_file(&mut self) -> Result<()> {
        match self.writer.take() {
            Some(writer) => self.draft.add(writer).await,
            None => Ok(()),
        }
    }

    /// Drops the rows written since [`Delivery::end_raw_file`].
    pub fn abandon_raw_file(&mut self) {
        self.writer = None;
    }

    pub async fn reject_rows(&mut self, origin: &str, rejects: &[Reject]) -> Result<()> {
        self.run.inflow.rows_quarantined += rejects.iter().map(|reject| reject.rows).sum::<u64>();
        // A row that could not be read cannot be masked, nor told to be erased.
        let problems: Vec<Problem> = rejects.iter().map(|reject| self.discreet(&reject.problem)).collect();
        let records = rejects.iter().map(|reject| self.veil.is_clear().then_some(reject.record.as_str()));
        self.quarantine.add(origin, problems.iter().zip(records)).await
    }

    pub fn discreet(&self, problem: &Problem) -> Problem {
        Problem { line: problem.line, reason: self.veil.discreet(&problem.reason) }
    }

    pub async fn refuse_file(&mut self, name: &str, problem: &Problem) -> Result<()> {
        self.run.inflow.files_quarantined += 1;
        self.warn(format!("{name} is in quarantine: {problem}"));
        self.quarantine.add(name, [(problem, None)]).await
    }
}

fn mask_of(veil: &Veil, column: &Column) -> Option<Mask> {
    veil.masks().iter().find(|(name, _)| identity(name) == identity(&column.source_name)).map(|(_, mask)| *mask)
}

fn provenance(name: &str, stamp: Stamp, rows: usize) -> [(&'static str, ArrayRef); 3] {
    let times = TimestampMicrosecondArray::from_value(stamp.time.timestamp_micros(), rows);
    [
        (FILE, Arc::new(StringArray::from_iter_values(std::iter::repeat_n(name, rows)))),
        (FILE_TIME, Arc::new(times.with_data_type(ColumnType::Timestamptz.arrow(None)))),
        (FILE_NUMBER, Arc::new(Int64Array::from_value(stamp.number as i64, rows))),
    ]
}
