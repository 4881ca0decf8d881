//! `check` for files and streams: what would be loaded, and how.

use futures::{StreamExt, TryStreamExt};
use tidemark_core::batch::Batch;
use tidemark_core::definition::{Engine, IngestSpec, OnChange, Table};
use tidemark_core::state::SyncState;
use tidemark_core::{Error, Result};
use tidemark_formats::{Failure, FileDialect, Fingerprint, Object, Outcome, Reader, Survey, Typing};
use tidemark_runtime::Context;

use super::checkup::Checkup;
use crate::read::files::gather::takes;
use crate::run::identity;
use crate::run::ingest::delivery::expected;
use crate::run::redaction::redactor::Redactor;

const FILES_TRIED: usize = 5;
const NAMES_LISTED: usize = 10_000;
const BLOCKS_TRIED: usize = 8;

pub async fn check_files(
    context: &Context,
    table: &Table,
    spec: &IngestSpec,
    state: &SyncState,
    last_batch: Option<&Batch>,
) -> Result<Checkup> {
    let identity = identity::of_ingested(table, &Redactor::load(context, table).await?)?;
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
    let listed = inbox.list(spec.pattern.prefix(), None).take(NAMES_LISTED);
    let files: Vec<_> =
        listed.try_filter(|file| std::future::ready(takes(spec, &file.name))).take(FILES_TRIED).try_collect().await?;
    if files.is_empty() {
        checkup.advice.push(format!("no file in {location} matches `{}` yet", spec.pattern.text()));
    }

    let expected = expected(table, spec, state);
    let mut typing = Typing::new(&expected);
    for file in files {
        let name = file.name.clone();
        let object = Object::new(&inbox, file, Fingerprint::default());
        let trial: Outcome<Vec<String>> = async {
            let layout = FileDialect::detect(&object, &expected).await?;
            let mut survey = Survey::default();
            let mut place = layout.start;
            let blocks = std::sync::atomic::AtomicUsize::new(1);
            let mut reader =
                Reader { object, layout, expected: expected.clone(), block_bytes: context.limits.block_bytes };
            reader
                .survey(&mut survey, &mut place, || {
                    blocks.fetch_add(1, std::sync::atomic::Ordering::Relaxed) >= BLOCKS_TRIED
                })
                .await?;
            let findings = reader.conclude(survey)?;
            typing.admit(&findings)?;
            Ok(findings.notes)
        }
        .await;
        match trial {
            Ok(notes) => checkup.advice.extend(notes.iter().map(|note| format!("{name}: {note}"))),
            Err(Failure::Bad(problem)) => {
                return Err(Error::stopped(format!("{name} would go to the quarantine")).private_detail(problem));
            }
            Err(Failure::Store(error)) => return Err(error),
            Err(Failure::Changed) => {}
        }
    }
    let columns = typing.typed(&Default::default(), true)?.schema.columns;
    let columns: Vec<String> = columns.iter().map(|column| format!("{} {}", column.name, column.column_type)).collect();
    checkup.advice.extend(
        (!columns.is_empty()).then(|| format!("the columns would be {}. `types` overrides any", columns.join(", "))),
    );
    Ok(checkup)
}
