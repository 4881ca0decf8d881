use serde_json::json;
use tidemark_core::Result;
use tidemark_core::bookmark::Value;
use tidemark_core::definition::Table;
use tidemark_core::policy::{Command, Reader};
use tidemark_core::run::{Action, Run};
use tidemark_core::state::Backfill;
use tidemark_jobs::commands::control::execute;
use tidemark_jobs::commands::drive::Request;
use tidemark_jobs::commands::recover::recover_state;
use tidemark_jobs::commands::status::BookmarkView;

use super::{run, status};
use crate::arguments::{BookmarkCommand, Target};
use crate::output::{Output, printable};
use crate::session::Session;

pub async fn bookmark(session: &Session, command: BookmarkCommand, output: Output) -> Result<bool> {
    let harmless = |table| Target { table, yes: true };
    let (target, command) = match command {
        BookmarkCommand::Show(tables) => return status::bookmarks(session, &tables, output).await,
        BookmarkCommand::Rebuild { table } => {
            let table = session.definition.select_one(&table)?;
            let run = recover_state(&session.context, table).await.map_err(|error| error.at(&table.name))?;
            return Ok(report(table, &run, output));
        }
        BookmarkCommand::Pause { table } => (harmless(table), Command::Pause),
        BookmarkCommand::Resume { table } => (harmless(table), Command::Resume),
        BookmarkCommand::Set { target, values } => {
            (target, Command::Set(values.iter().map(|text| Value::typed(text)).collect()))
        }
        BookmarkCommand::Rewind { target, run } => (target, Command::Rewind(run)),
        BookmarkCommand::Reset { target, reload } => (target, if reload { Command::Reload } else { Command::Reset }),
    };
    let (table, run) = execute_on(session, &target, &command, output).await?;
    Ok(report(table, &run, output))
}

pub async fn backfill(
    session: &Session,
    target: &Target,
    from: Option<String>,
    to: Option<String>,
    output: Output,
) -> Result<bool> {
    let range = Backfill { from: from.as_deref().map(Value::typed), to: to.as_deref().map(Value::typed) };
    let (table, _) = execute_on(session, target, &Command::Backfill(range), output).await?;
    Ok(run::run_one(session, table, Request { action: Action::Backfill, ..Request::SYNC }, output).await)
}

async fn execute_on<'a>(
    session: &'a Session,
    target: &Target,
    command: &Command,
    output: Output,
) -> Result<(&'a Table, Run)> {
    let table = session.definition.select_one(&target.table)?;
    let run = execute(&session.context, table, command, target.yes).await.map_err(|error| error.at(&table.name))?;
    output.problems(&table.name, &run.warnings, None);
    Ok((table, run))
}

fn report(table: &Table, run: &Run, output: Output) -> bool {
    let is_stream = table.strategy.reader() == Reader::Stream;
    let next = match (run.action, &run.bookmark_after.low_watermark) {
        (Action::Pause, _) => table.defined_mode().while_paused().to_owned(),
        (Action::Resume, _) => "the bookmark advances again".to_owned(),
        (Action::Reload, _) if is_stream => "the next records to arrive replace the curated table".to_owned(),
        (Action::Reload, _) => "the next run reads every row, and replaces the curated table".to_owned(),
        (Action::RecoverState, _) if table.strategy.is_ingested() => {
            "the state is as the last batch left it".to_owned()
        }
        (Action::Rewind, _) if table.strategy.is_ingested() => "the next run reads the later files again".to_owned(),
        (_, Some(mark)) if table.strategy.is_ingested() => format!("the next run reads the files {mark}"),
        (_, None) if is_stream => "records that are delivered again will be loaded again".to_owned(),
        (_, Some(mark)) => format!("the next run reads rows {mark}"),
        (_, None) => "the next run reads every row".to_owned(),
    };
    output.line(printable(&format!("{}: {next}", table.name)));
    let bookmark = BookmarkView::of(&run.bookmark_after);
    output.tables(&[
        json!({"name": table.name, "status": "ok", "run": run.number, "bookmark": bookmark, "warnings": run.warnings}),
    ]);
    true
}
