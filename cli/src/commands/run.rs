use futures::{StreamExt, stream};
use tidemark_core::Result;
use tidemark_core::definition::{Table, in_waves};
use tidemark_core::policy::Command;
use tidemark_core::run::Action;
use tidemark_jobs::commands::control::execute;
use tidemark_jobs::commands::drive::{Request, Venue};
use tidemark_jobs::commands::report::{Report, Status};

use crate::arguments::RunArguments;
use crate::output::{Output, count, printable, word};
use crate::progress::watch;
use crate::session::Session;

const TABLES_AT_ONCE_ON_A_STACK: usize = 16;

pub async fn run(session: &Session, arguments: &RunArguments, output: Output) -> Result<bool> {
    Ok(finish(&reports(session, arguments, output).await?, output))
}

pub async fn reports(session: &Session, arguments: &RunArguments, output: Output) -> Result<Vec<Report>> {
    let tables = session.definition.select(&arguments.tables.names)?;
    for table in tables.iter().filter(|_| arguments.allow_deletes) {
        execute(&session.context, table, &Command::AllowDeletes, false).await.map_err(|error| error.at(&table.name))?;
    }
    let request = Request {
        action: Action::Extract,
        stop_after_raw: arguments.stop_after.is_some(),
        max_batches: arguments.max_batches,
    };
    Ok(drive(session, &tables, request, output).await)
}

/// Prints a line as each table ends.
pub async fn drive(session: &Session, tables: &[&Table], request: Request, output: Output) -> Vec<Report> {
    let width = tables.iter().map(|table| table.name.chars().count()).max().unwrap_or(0);
    let print = |report: &Report| {
        let deletes = if report.rows_deleted > 0 {
            format!(" ({})", count(report.rows_deleted, "delete"))
        } else {
            String::new()
        };
        let files = Some(report.inflow.files_loaded)
            .filter(|files| *files > 0)
            .map(|files| format!(" from {}", count(files, "file")));
        let name = printable(&report.name);
        let verdict = word(report.status);
        let rows = count(report.rows_extracted, "row");
        output.line(format!(
            "{name:width$}  {verdict:7}  {rows}{deletes}{} in {:.1} s",
            files.unwrap_or_default(),
            report.seconds
        ));
        report
            .reconciled
            .iter()
            .for_each(|reconciled| output.line(printable(&format!("{}: {reconciled}.", report.name))));
        output.problems(&report.name, &report.warnings, report.error.as_ref());
    };
    let at_once = if session.venue == Venue::Stack { TABLES_AT_ONCE_ON_A_STACK } else { 1 };
    let mut reports = Vec::new();
    for wave in in_waves(tables).unwrap_or_default() {
        let starts: Vec<_> =
            stream::iter(&wave).map(|table| session.driver(table).start()).buffered(at_once).collect().await;
        let mut running = stream::iter(wave.iter().zip(starts))
            .map(|(table, start)| session.driver(table).run(start, request))
            .buffered(at_once);
        for table in &wave {
            let report = watch(&table.name, &session.context.meter, output, running.next()).await;
            reports.extend(report.inspect(print));
        }
    }
    reports
}

pub fn finish(reports: &[Report], output: Output) -> bool {
    output.tables(&reports);
    reports.iter().all(|report| matches!(report.status, Status::Ok | Status::Partial))
}
