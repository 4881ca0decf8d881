//! `check` for files and streams: what would be loaded, and how.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_select::filter::filter_record_batch;
use futures::{StreamExt, TryStreamExt};
use tidemark_core::batch::Batch;
use tidemark_core::definition::{Engine, IngestSpec, OnChange, Table};
use tidemark_core::ports::{FileInfo, Inbox};
use tidemark_core::schema::TableSchema;
use tidemark_core::state::SyncState;
use tidemark_core::{Error, Result};
use tidemark_formats::{Conversion, Effect, Failure, Findings, Outcome, Reader, Typing};
use tidemark_runtime::Context;

use super::checkup::{Checkup, Preview};
use crate::read::files::gather::takes;
use crate::read::files::load::effect;
use crate::read::files::table_format::TableFormats;
use crate::read::files::trial::{inherit_contract, try_file};
use crate::run::identity;
use crate::run::ingest::delivery::expected;
use crate::run::ingest::ledger::{Entry, Ledger};
use crate::run::redaction::ingested::{apply_masks, mask_of};
use crate::run::redaction::redactor::Redactor;

const FILES_TRIED: usize = 5;
const NAMES_LISTED: usize = 10_000;
const ROWS_SHOWN: usize = 5;

pub async fn check_files(
    context: &Context,
    table: &Table,
    spec: &IngestSpec,
    state: &SyncState,
    last_batch: Option<&Batch>,
) -> Result<Checkup> {
    let redactor = Redactor::load(context, table).await?;
    let identity = identity::of_ingested(table, &redactor)?;
    identity::check_fits(table, state, last_batch, &identity)?;
    let guarantee = table.strategy.traits().guarantee.unwrap_or_default().to_owned();
    let mut checkup = Checkup { guarantee, ..Checkup::default() };
    let Engine::Files(location) = &table.connection.engine else {
        checkup.advice.push("records arrive only on a stack, through an event source mapping".to_owned());
        return Ok(checkup);
    };
    checkup.cannot_see.push(
        match (identity.row_match.merges(), spec.on_change) {
            (true, _) => "deleted files, and rows that a changed file no longer has: they stay in the table",
            (_, OnChange::Replace) => {
                "deleted files: their rows stay in the table. A changed file's rows replace its old ones"
            }
            (_, OnChange::Append) => {
                "deleted files: their rows stay in the table. A changed file's rows join its old ones"
            }
        }
        .to_owned(),
    );

    let inbox = context.inboxes.open(location).await?;
    let index = state.reader.ingest.as_ref().and_then(|ingest| ingest.ledger.as_ref());
    let mut ledger = Ledger::load(&context.objects, index).await?;
    let mut expected = expected(table, spec, state, ledger.contract());
    if state.identity().is_some() && ledger.contract().is_none() {
        expected = inherit_contract(context, &inbox, &mut ledger, &expected).await?;
    }
    let files = files_to_try(&inbox, spec, &mut ledger).await?;
    if files.is_empty() {
        checkup.advice.push(format!("no file in {location} matches `{}` yet", spec.pattern.text()));
    }
    let mut typing = Typing::new(&expected);
    let mut table_formats = TableFormats::default();
    let mut first = None;
    for (file, entry) in files {
        let name = file.name.clone();
        let is_loaded = entry.as_ref().is_some_and(|entry| entry.version == file.version && entry.refusal.is_none());
        let trial: Outcome<(Reader, Findings)> = async {
            let (reader, mut findings) = try_file(context, &inbox, file, typing.expected()).await?;
            if reader.layout.is_parquet() {
                table_formats.check(inbox.as_ref(), &name).await?;
            }
            let effect =
                if is_loaded { Effect::Unchecked } else { effect(table, entry.as_ref(), reader.object.fingerprint()) };
            typing.admit(&mut findings, effect)?;
            Ok((reader, findings))
        }
        .await;
        match trial {
            Ok((reader, findings)) => {
                checkup
                    .advice
                    .extend(findings.notes.iter().map(|note| redactor.redact_text(&format!("{name}: {note}"))));
                first = first.or((findings.rows > 0).then_some((reader, findings)));
            }
            Err(Failure::Bad(problem)) => {
                let detail = redactor.redact_text(&problem.to_string());
                return Err(Error::stopped(format!("{name} would go to the quarantine")).private_detail(detail));
            }
            Err(Failure::Waiting(reason)) => checkup.advice.push(format!("{name}: {reason}")),
            Err(Failure::Store(error)) => return Err(error),
            Err(Failure::Changed) => {}
        }
    }
    // With the stored names, by which an erased key is known.
    let mut schema = typing.typed(&state.schema, true)?.schema;
    apply_masks(table, &redactor, &state.schema, &mut schema)?;
    let columns: Vec<String> =
        schema.columns.iter().map(|column| format!("{} {}", column.name, column.column_type)).collect();
    checkup.advice.extend(
        (!columns.is_empty()).then(|| format!("the columns would be {}. `types` overrides any", columns.join(", "))),
    );
    let rows = match first {
        Some((reader, findings)) => first_rows(&reader, &findings, &schema, &redactor)
            .await?
            .map(|rows| (reader.object.file.name.clone(), rows)),
        None => None,
    };
    let is_stored = state.identity().is_some() && ledger.contract().is_some();
    checkup.preview =
        Some(Preview { is_stored, contract: typing.expected().contract.describe(), columns: schema.columns, rows });
    Ok(checkup)
}

/// The first that the next run would read or, if there are none, the first of all. Each comes with its ledger entry.
async fn files_to_try(
    inbox: &Arc<dyn Inbox>,
    spec: &IngestSpec,
    ledger: &mut Ledger,
) -> Result<Vec<(FileInfo, Option<Entry>)>> {
    let mut listed = inbox.list(spec.pattern.prefix(), None).take(NAMES_LISTED);
    let mut new = Vec::new();
    let mut known = Vec::new();
    while new.len() < FILES_TRIED
        && let Some(file) = listed.try_next().await?
    {
        if takes(spec, &file.name) {
            let entry = ledger.get(&file.name).await?;
            let is_new = entry.as_ref().is_none_or(|entry| entry.version != file.version || entry.refusal.is_some());
            if is_new { &mut new } else { &mut known }.push((file, entry));
            known.truncate(FILES_TRIED);
        }
    }
    Ok(if new.is_empty() { known } else { new })
}

/// As they would be stored: masked, and without those that were erased.
async fn first_rows(
    reader: &Reader,
    findings: &Findings,
    schema: &TableSchema,
    redactor: &Redactor,
) -> Result<Option<RecordBatch>> {
    let mut blocks = reader.convert(Conversion::new(&reader.expected, schema, findings), reader.layout.start);
    let rows = match blocks.try_next().await {
        Ok(Some((converted, _))) => converted.rows,
        Err(Failure::Store(error)) => return Err(error),
        Ok(None) | Err(_) => return Ok(None),
    };
    let rows = match redactor.others(&rows)? {
        Some(kept) => filter_record_batch(&rows, &kept)?,
        None => rows,
    };
    let masked = schema.columns.iter().zip(rows.columns()).map(|(column, values)| {
        Ok((
            column.name.clone(),
            redactor.mask(mask_of(redactor, column), &values.slice(0, values.len().min(ROWS_SHOWN)))?,
        ))
    });
    Ok(RecordBatch::try_from_iter(masked.collect::<Result<Vec<_>>>()?).ok())
}
