use serde_json::json;
use tidemark_core::Result;
use tidemark_core::policy::Command;
use tidemark_jobs::commands::control::execute;
use tidemark_jobs::commands::drive::Request;
use tidemark_jobs::commands::quarantine::{Item, list};

use super::run;
use crate::arguments::{QuarantineCommand, Tables};
use crate::output::{Output, count, printable};
use crate::session::Session;

pub async fn quarantine(session: &Session, command: QuarantineCommand, output: Output) -> Result<bool> {
    match command {
        QuarantineCommand::List { tables, limit } => print(session, &tables, limit, output).await,
        QuarantineCommand::Retry { table, files } => {
            let table = session.definition.select_one(&table)?;
            execute(&session.context, table, &Command::Retry(files), false)
                .await
                .map_err(|error| error.at(&table.name))?;
            Ok(run::run_one(session, table, Request::SYNC, output).await)
        }
    }
}

async fn print(session: &Session, tables: &Tables, limit: usize, output: Output) -> Result<bool> {
    let mut objects = Vec::new();
    let mut is_empty = true;
    for table in session.definition.select(&tables.names)? {
        let items = list(&session.context, table, limit).await.map_err(|error| error.at(&table.name))?;
        for Item { file, bad_rows, line, reason, reports } in &items {
            let extent =
                bad_rows.map_or_else(|| "not loaded".to_owned(), |rows| format!("{} not loaded", count(rows, "row")));
            let line = line.map(|line| format!("line {line}: ")).unwrap_or_default();
            output.line(printable(&format!("{}  {file}  {extent}", table.name)));
            output.line(printable(&format!("  {line}{reason}")));
            reports.iter().for_each(|report| output.line(printable(&format!("  kept in {report}"))));
        }
        is_empty &= items.is_empty();
        objects.push(json!({"name": table.name, "quarantine": items}));
    }
    if is_empty {
        output.line("The quarantine is empty.");
    }
    output.tables(&objects);
    Ok(true)
}
