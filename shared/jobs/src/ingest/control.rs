//! What an operator's commands mean for files and streams.
//!
//! No command edits the ledger. It leaves an order, and the next scan reads the files that the order selects.

use tidemark_core::bookmark::{Bookmark, Mark, Value};
use tidemark_core::definition::{Feed, Strategy, Table};
use tidemark_core::intake::{Intake, Reread, Scan, Selection};
use tidemark_core::state::{Backfill, Progress, Shape};
use tidemark_core::{Error, ErrorKind, Result, TableId, layout};

use super::delivery::shape;
use super::ledger::Ledger;
use crate::Context;
use crate::control::{Command, earlier_run, start_over};

/// `number` is the command's own, among the runs.
pub async fn obey(
    context: &Context,
    table: &Table,
    feed: &Feed,
    progress: &mut Progress,
    command: &Command,
    number: u64,
) -> Result<()> {
    let text = |value: &Option<Value>| value.as_ref().and_then(Value::text).map(str::to_owned);
    let files = match command {
        Command::Reset => {
            if let Some(stored) = &mut progress.shape {
                let Shape { relation, cursor, delete_marker, .. } = shape(table, feed);
                stored.relation = relation;
                stored.cursor = cursor;
                stored.delete_marker = delete_marker;
            }
            progress.bookmark = Bookmark::default();
            progress.intake.iter_mut().for_each(|intake| intake.offsets.clear());
            Selection::Range { from: None, to: None }
        }
        _ if table.strategy == Strategy::Stream => {
            return Err(Error::invalid("a stream's records come only when Lambda brings them").remedy(
                "To read some again, run `bookmark reset`, and then make the event source mapping anew with a starting position.",
            ));
        }
        Command::Set(position) => {
            let [name] = &position[..] else {
                return Err(
                    Error::invalid("the bookmark of files is one name").remedy("Give the last that counts as loaded.")
                );
            };
            let position = vec![Value::Text(name.to_string())];
            progress.bookmark = Bookmark { position: Some(position.clone()), settled: Some(Mark::After(position)) };
            Selection::After(name.to_string())
        }
        Command::Rewind(to) => {
            progress.bookmark = earlier_run(context, &table.id, progress, *to).await?.bookmark_after;
            Selection::Since(*to)
        }
        Command::Backfill(Backfill { from, to }) => {
            let from = text(from);
            let to = text(to);
            let is_reversed =
                from.as_ref().zip(to.as_ref()).is_some_and(|(from, to)| from > to && !from.starts_with(to));
            if is_reversed { Selection::Range { from: to, to: from } } else { Selection::Range { from, to } }
        }
        Command::Retry(names) => {
            let mut ledger =
                Ledger::load(&context.objects, progress.intake.as_ref().and_then(|it| it.ledger.as_ref())).await?;
            for name in names {
                if !ledger.get(name).await?.is_some_and(|entry| entry.is_quarantined()) {
                    let remedy = format!("`tidemark quarantine list {}` names those that are.", table.id);
                    return Err(Error::invalid(format!("{name} is not in quarantine")).remedy(remedy));
                }
            }
            Selection::Quarantined(names.clone())
        }
        _ => return Ok(()),
    };
    if table.strategy == Strategy::Files {
        let intake = progress.intake.get_or_insert_default();
        intake.rereads.retain(|order| order.files != files);
        intake.rereads.push(Reread { ordered_by: number, files });
        intake.scan = Some(Scan { begun_by: number + 1, after: None });
    }
    Ok(())
}

/// The objects of the ledgers that the state names.
pub async fn ledger_keys(context: &Context, progress: &Progress) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    for index in progress.intake.iter().flat_map(|intake| [&intake.ledger, &intake.ledger_of_last_batch]) {
        keys.extend(Ledger::load(&context.objects, index.as_ref()).await?.keys());
    }
    Ok(keys)
}

/// For a rebuild. Without its ledger, a table can tell new files from loaded ones only by loading them all anew.
pub async fn check_ledger(context: &Context, table: &TableId, progress: &mut Progress) -> Result<()> {
    let Some(Intake { ledger: Some(index), .. }) = &progress.intake else { return Ok(()) };
    let present = context.objects.list(&layout::digests(table)).await?;
    match Ledger::load(&context.objects, Some(index)).await {
        Ok(ledger) if ledger.keys().iter().all(|key| present.binary_search(key).is_ok()) => {}
        Err(error) if error.kind() == ErrorKind::Transient => return Err(error),
        _ => start_over(progress),
    }
    Ok(())
}
