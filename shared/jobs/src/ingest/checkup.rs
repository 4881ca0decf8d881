//! `check` for files and streams: what would be loaded, and how.

use futures::{StreamExt, TryStreamExt};
use tidemark_core::definition::{Engine, Feed, OnChange, Table, WriteMode};
use tidemark_core::{Error, Result};
use tidemark_formats::{Failure, FileDialect, Fingerprint, Object, Outcome, Reader, Survey, Typing};

use super::delivery::{expected, shape};
use super::takes;
use crate::Context;
use crate::advice::Checkup;
use crate::extract::guarantee_of;

const FILES_TRIED: usize = 5;
const NAMES_LISTED: usize = 10_000;
const BLOCKS_TRIED: usize = 8;

pub async fn check(context: &Context, table: &Table, feed: &Feed) -> Result<Checkup> {
    let guarantee = guarantee_of(table.strategy).unwrap_or_default().to_owned();
    let mut checkup = Checkup { guarantee, ..Checkup::default() };
    let Engine::Files(location) = &table.connection.engine else {
        checkup.advice.push("records arrive only on a stack, through an event source mapping".to_owned());
        return Ok(checkup);
    };
    checkup.cannot_see.push(
        match (shape(table, feed).write, feed.on_change) {
            (WriteMode::Merge, _) => {
                "deleted files, and rows that a changed file no longer has: they stay in the table"
            }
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
    let listed = inbox.list(feed.pattern.prefix(), None).take(NAMES_LISTED);
    let files: Vec<_> =
        listed.try_filter(|file| std::future::ready(takes(feed, &file.name))).take(FILES_TRIED).try_collect().await?;
    if files.is_empty() {
        checkup.advice.push(format!("no file in {location} matches `{}` yet", feed.pattern.text()));
    }
    let progress = context.records(&table.id).state().await?.unwrap_or_default().progress;
    let expected = expected(table, feed, &progress);
    let mut typing = Typing::new(&expected);
    for file in files {
        let (name, object) = (file.name.clone(), Object::new(&inbox, file, Fingerprint::default()));
        let trial: Outcome<Vec<String>> = async {
            let layout = FileDialect::detect(&object, &expected).await?;
            let (mut survey, mut place, blocks) =
                (Survey::default(), layout.start, std::sync::atomic::AtomicUsize::new(1));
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
