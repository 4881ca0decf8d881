//! What a run over files or records builds: its batch, its share of the quarantine, and the table's next state.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::filter_record_batch;
use tidemark_core::batch::RawFile;
use tidemark_core::definition::{IngestSpec, Table};
use tidemark_core::ingest::{FILE, FILE_NUMBER, FILE_TIME, IngestState, PROVENANCE, Problem};
use tidemark_core::names::identity as column_identity;
use tidemark_core::policy::Reader;
use tidemark_core::run::Run;
use tidemark_core::schema::{Column, ColumnType, TableSchema, take_id};
use tidemark_core::state::{SyncIdentity, SyncState};
use tidemark_core::{Error, Result};
use tidemark_formats::{Contract, Converted, Expected, Reject, Typed, Typing};
use tidemark_lake::raw::RawWriter;
use tidemark_runtime::Context;
use xxhash_rust::xxh3::xxh3_64;

use super::gaps::Gaps;
use super::ledger::{Ledger, Stamp};
use super::quarantine::QuarantineReport;
use crate::run::begin::RunParts;
use crate::run::delete_marker::marked_rows;
use crate::run::draft::Draft;
use crate::run::identity;
use crate::run::redaction::ingested::{apply_masks, mask_of};
use crate::run::redaction::redactor::Redactor;

const MOST_WARNINGS: usize = 20;
/// A wider type needs every row rewritten, in one invocation.
const MOST_ROWS_RETYPED: u64 = 50_000_000;

pub struct Delivery<'a> {
    pub context: &'a Context,
    pub table: &'a Table,
    pub spec: &'a IngestSpec,
    pub run: &'a mut Run,
    pub(super) draft: &'a mut Draft,
    /// Its ingest state is held apart until the run concludes.
    pub sync_state: SyncState,
    pub ingest: IngestState,
    pub ledger: Ledger,
    pub quarantine: QuarantineReport,
    pub identity: SyncIdentity,
    pub expected: Arc<Expected>,
    /// A hash of all that decides whether a file is refused.
    pub settings: String,
    /// The batch's, once it is settled.
    pub schema: TableSchema,
    pub redactor: Redactor,
    pub(super) retyped: Vec<String>,
    writer: Option<RawWriter>,
    pub(super) gaps: Gaps,
    pub(super) warnings_left_out: usize,
}

pub fn ingest_spec(table: &Table) -> Result<&IngestSpec> {
    table.ingest.as_ref().ok_or_else(|| Error::stopped("the table is fed neither by files nor by a stream"))
}

/// Until a batch of a first load or a reload is committed, the table's old types and contract bind nothing.
pub fn expected(
    table: &Table,
    spec: &IngestSpec,
    sync_state: &SyncState,
    contract: Option<&Contract>,
) -> Arc<Expected> {
    let schema = if sync_state.identity().is_some() { &sync_state.schema } else { &TableSchema::default() };
    let rows = sync_state.reader.ingest.as_ref().map_or(0, |ingest| ingest.rows);
    let contract = contract.filter(|_| sync_state.identity().is_some()).cloned().unwrap_or_default();
    Arc::new(Expected::new(table, spec, schema, contract, rows <= MOST_ROWS_RETYPED))
}

impl<'a> Delivery<'a> {
    pub async fn begin(context: &'a Context, table: &'a Table, parts: RunParts<'a>) -> Result<Self> {
        let RunParts { stored, last_batch, run, draft } = parts;
        let spec = ingest_spec(table)?;
        let redactor = Redactor::load(context, table).await?;
        let mut sync_state = stored.sync_state.clone();
        let identity = identity::of_ingested(table, &redactor)?;
        identity::check_fits(table, &sync_state, last_batch, &identity)?;
        sync_state.guarantee = table.strategy.traits().guarantee.map(str::to_owned);
        let index = sync_state.reader.ingest.as_ref().and_then(|ingest| ingest.ledger.as_ref());
        let ledger = Ledger::load(&context.objects, index).await?;
        let expected = expected(table, spec, &sync_state, ledger.contract());
        let ingest = sync_state.reader.ingest.take().unwrap_or_default();
        let types: Vec<_> = table.types.iter().collect();
        let renamed: Vec<_> = table.renamed.iter().collect();
        let source_table = spec.routing.pattern.as_ref().map(|pattern| pattern.text());
        let columns = (&table.key, &table.columns, types, renamed, table.curation.is_frozen);
        let settings = (&spec.parsing, &spec.order_by, spec.on_change, source_table, columns, table.timezone);
        let mut delivery = Self {
            ledger,
            quarantine: QuarantineReport::new(&context.objects, &table.id, run.number, &draft.id),
            settings: format!("{:016x}", xxh3_64(serde_json::json!(settings).to_string().as_bytes())),
            schema: sync_state.schema.clone(),
            retyped: Vec::new(),
            redactor,
            writer: None,
            gaps: Gaps::default(),
            warnings_left_out: 0,
            context,
            table,
            spec,
            run,
            draft,
            sync_state,
            ingest,
            identity,
            expected,
        };
        // A declared type that the table cannot take stops it now, and sends no file to the quarantine.
        delivery.settle_schema(&Typing::new(&delivery.expected.clone()))?;
        Ok(delivery)
    }

    /// Whether the next batch replaces the table.
    pub fn is_afresh(&self) -> bool {
        self.sync_state.identity().is_none()
    }

    pub fn has_earlier_batches(&self) -> bool {
        self.draft.sequence > 1
    }

    pub fn settle_schema(&mut self, typing: &Typing) -> Result<()> {
        let mut before = self.sync_state.schema.clone();
        let own: Vec<Column> =
            before.columns.extract_if(.., |column| PROVENANCE.contains(&column.name.as_str())).collect();
        let typed = typing.typed(&before, self.is_afresh()).map_err(|error| error.or_reload())?;
        Typed { schema: self.schema, retyped: self.retyped } = typed;
        apply_masks(self.table, &self.redactor, &before, &mut self.schema)?;
        let types = [ColumnType::String, ColumnType::Timestamptz, ColumnType::Long];
        for (name, column_type) in
            PROVENANCE.into_iter().zip(types).filter(|_| self.table.strategy.reader() == Reader::Files)
        {
            let id = own.iter().find(|column| column.name == name).map(|column| column.id);
            let id = id.unwrap_or_else(|| take_id(&mut self.schema.last_id));
            self.schema.columns.push(Column::own(id, name, column_type));
        }
        Ok(())
    }

    /// The column that the definition means by a name.
    pub(super) fn column(&self, name: &str) -> Option<&Column> {
        let columns = self.schema.columns.iter();
        let wanted = column_identity(name);
        let own = columns.clone().find(|column| PROVENANCE.contains(&name) && column.name == name);
        own.or_else(|| columns.clone().find(|column| column_identity(&column.source_name) == wanted))
    }

    /// By their names in the lake.
    pub(super) fn key(&self) -> Vec<String> {
        self.lake_names(&self.identity.key)
    }

    /// The columns that rank the versions of a key.
    pub(super) fn ordering(&self) -> Vec<String> {
        let mut ordering = self.lake_names(&self.spec.order_by);
        if self.table.strategy.reader() == Reader::Files && self.identity.row_match.merges() {
            ordering.extend([FILE_TIME, FILE_NUMBER].map(str::to_owned));
        }
        ordering
    }

    fn lake_names(&self, names: &[String]) -> Vec<String> {
        names.iter().filter_map(|name| Some(self.column(name)?.name.clone())).collect()
    }

    /// Later files are read by the contract of `expected`, which is stored with the ledger.
    pub fn adopt_contract(&mut self, expected: &Arc<Expected>) {
        self.ledger.set_contract(&expected.contract);
        self.expected = expected.clone();
    }

    pub fn warn(&mut self, warning: String) {
        match self.run.warnings.len() {
            ..MOST_WARNINGS => self.run.warnings.push(self.redactor.redact_text(&warning)),
            _ => self.warnings_left_out += 1,
        }
    }

    pub fn is_batch_full(&self) -> bool {
        self.would_be_full(0, 0)
    }

    pub fn would_be_full(&self, more_rows: u64, more_bytes: u64) -> bool {
        let bytes = more_bytes + self.draft.bytes() + self.writer.as_ref().map_or(0, RawWriter::uploaded);
        self.run.rows_read + more_rows >= self.table.batch_rows
            || bytes >= self.context.limits.batch_bytes
            || self.gaps.is_full()
    }

    pub async fn write(&mut self, converted: Converted, file: Option<(&str, Stamp)>) -> Result<()> {
        self.run.rows_read += converted.rows.num_rows() as u64;
        let (rows, deleted) = self.raw_rows(converted, file)?;
        let outcome = self.writer().write(&rows, deleted).await;
        self.writer.take_if(|writer| writer.is_empty());
        outcome
    }

    /// The rows as a raw file takes them, with their provenance and masks, and which of them are tombstones.
    pub fn raw_rows(
        &mut self,
        Converted { rows, mut deleted, mut incomplete, logged_deletes, .. }: Converted,
        file: Option<(&str, Stamp)>,
    ) -> Result<(RecordBatch, BooleanBuffer)> {
        if rows.num_rows() == 0 {
            return Ok((rows, deleted));
        }
        self.context.meter.rows_read.fetch_add(rows.num_rows() as u64, std::sync::atomic::Ordering::Relaxed);
        if let Some(marker) = &self.identity.selection.delete_marker
            && let Some(column) = self.column(marker.column()).and_then(|column| rows.column_by_name(&column.name))
        {
            deleted = &deleted | &marked_rows(marker, column);
            incomplete.retain(|it| !deleted.value(it.row));
        }
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let own = file.map(|(name, stamp)| provenance(name, stamp, rows.num_rows()));
        let mut columns: Vec<_> = names.zip(rows.columns().iter().cloned()).chain(own.into_iter().flatten()).collect();
        let key = self.key();
        let gap_numbers = self.gaps.add(&rows, &key, incomplete, logged_deletes, file.map(|(name, _)| name))?;
        columns.extend(gap_numbers);
        for (name, values) in columns.iter_mut().filter(|_| !self.redactor.masks().is_empty()) {
            let column = self.schema.columns.iter().find(|column| column.name == *name);
            *values = self.redactor.mask(column.and_then(|column| mask_of(&self.redactor, column)), values)?;
        }
        let mut rows = RecordBatch::try_from_iter(columns)?;
        if let Some(kept) = self.redactor.others(&rows)? {
            deleted = deleted.iter().zip(kept.values()).filter(|(_, is_kept)| *is_kept).map(|it| it.0).collect();
            rows = filter_record_batch(&rows, &kept)?;
        }
        Ok((rows, deleted))
    }

    /// Writes the one tombstone that takes all rows of a file's version out of an `append` table.
    pub async fn retract(&mut self, name: &str, stamp: Stamp) -> Result<()> {
        self.writer().write(&RecordBatch::try_from_iter(provenance(name, stamp, 1))?, BooleanBuffer::new_set(1)).await
    }

    fn writer(&mut self) -> &mut RawWriter {
        self.writer.get_or_insert_with(|| self.draft.writer(&self.schema))
    }

    pub fn new_raw_file(&mut self) -> RawWriter {
        self.draft.writer(&self.schema)
    }

    pub async fn finish_without_adding(&mut self, writer: RawWriter) -> Result<Option<RawFile>> {
        self.draft.finish_without_adding(writer).await
    }

    /// Takes a file from [`Delivery::finish_without_adding`] into the batch.
    pub fn adopt_raw_file(&mut self, file: RawFile, rows_read: u64) {
        self.run.rows_read += rows_read;
        self.draft.files.push(file);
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
        let problems: Vec<Problem> = rejects.iter().map(|reject| self.redact_problem(&reject.problem)).collect();
        let records = rejects.iter().map(|reject| self.redactor.is_clear().then_some(reject.record.as_str()));
        self.quarantine.add(origin, problems.iter().zip(records)).await
    }

    pub fn redact_problem(&self, problem: &Problem) -> Problem {
        Problem { line: problem.line, reason: self.redactor.redact_text(&problem.reason) }
    }

    pub async fn refuse_file(&mut self, name: &str, problem: &Problem) -> Result<()> {
        self.run.inflow.files_quarantined += 1;
        self.warn(format!("{name} is in quarantine: {problem}"));
        self.quarantine.add(name, [(problem, None)]).await
    }
}

fn provenance(name: &str, stamp: Stamp, rows: usize) -> [(&'static str, ArrayRef); 3] {
    let times = TimestampMicrosecondArray::from_value(stamp.time.timestamp_micros(), rows);
    [
        (FILE, Arc::new(StringArray::from_iter_values(std::iter::repeat_n(name, rows)))),
        (FILE_TIME, Arc::new(times.with_data_type(ColumnType::Timestamptz.arrow(None)))),
        (FILE_NUMBER, Arc::new(Int64Array::from_value(stamp.number as i64, rows))),
    ]
}
