use std::collections::HashMap;
use std::time::Instant;

use futures::{StreamExt, stream};
use tidemark_core::definition::{Rule, Table, in_waves};
use tidemark_core::policy::Command;
use tidemark_core::{Result, TableId};
use tidemark_jobs::commands::control::execute;
use tidemark_jobs::commands::drive::{Request, Start};
use tidemark_jobs::commands::report::{Report, Status};

use crate::arguments::RunArguments;
use crate::output::{Output, count, printable, summary, word};
use crate::parallel;
use crate::progress::Progress;
use crate::session::Session;

/// With more tables than this, those to which nothing happened are only counted.
const MOST_LISTED: usize = 20;

pub async fn run(session: &mut Session, arguments: &RunArguments, output: Output) -> Result<bool> {
    Ok(finish(&reports(session, arguments, output).await?, output))
}

pub async fn reports(session: &mut Session, arguments: &RunArguments, output: Output) -> Result<Vec<Report>> {
    let started = Instant::now();
    let found = session.discover(&arguments.tables.names, true).await?;
    let tables = session.definition.select(&arguments.tables.names)?;
    for table in tables.iter().filter(|_| arguments.allow_deletes) {
        execute(&session.context, table, &Command::AllowDeletes, false).await.map_err(|error| error.at(&table.name))?;
    }
    let request =
        Request { stop_after_raw: arguments.stop_after.is_some(), max_batches: arguments.max_batches, ..Request::SYNC };
    let progress = Progress::new(&tables, &session.context.meter, output);
    let mut reports = drive_all(session, &tables, request, session.jobs(arguments.jobs), progress).await;
    reports.iter_mut().for_each(|report| report.is_new = found.new.contains(&report.name));
    let failure = |(name, error)| Report { name, status: Status::Failed, error: Some(error), ..Report::default() };
    reports.extend(found.errors.into_iter().map(failure));
    print(&reports, started, output);
    Ok(reports)
}

/// Runs one table, and prints what that did.
pub async fn run_one(session: &Session, table: &Table, request: Request, output: Output) -> bool {
    let started = Instant::now();
    let progress = Progress::new(&[table], &session.context.meter, output);
    let reports = drive_all(session, &[table], request, 1, progress).await;
    print(&reports, started, output);
    finish(&reports, output)
}

pub async fn drive_all(
    session: &Session,
    tables: &[&Table],
    request: Request,
    jobs: usize,
    mut progress: Progress<'_>,
) -> Vec<Report> {
    let mut reports = Vec::new();
    for wave in in_waves(tables).unwrap_or_default() {
        let starts = starts(session, &wave, jobs).await;
        reports.extend(drive_wave(session, &wave, &starts, request, jobs, &mut progress));
    }
    reports
}

pub async fn starts(session: &Session, tables: &[&Table], jobs: usize) -> Vec<Result<Start>> {
    stream::iter(tables).map(|table| session.driver(table).start()).buffered(jobs).collect().await
}

/// For tables of which none comes `after` another.
pub fn drive_wave(
    session: &Session,
    wave: &[&Table],
    starts: &[Result<Start>],
    request: Request,
    jobs: usize,
    progress: &mut Progress,
) -> Vec<Report> {
    if let Some(connector) = session.connector() {
        connector.expect(&Vec::from_iter(wave.iter().copied().filter(|table| !table.strategy.reads_log())));
    }
    let mut done = Vec::new();
    for group in after_references(wave) {
        let run = async |index: &usize| session.driver(wave[*index]).run(starts[*index].clone(), request).await;
        done.extend(group.iter().copied().zip(parallel::map(&group, jobs, run, progress)));
    }
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, report)| report).collect()
}

/// The tables' places, in groups that run one after another. A table waits for those before it that its checks refer to.
fn after_references(tables: &[&Table]) -> Vec<Vec<usize>> {
    let mut group_of = HashMap::<&TableId, usize>::new();
    let mut groups = Vec::<Vec<usize>>::new();
    for (index, table) in tables.iter().enumerate() {
        let referred = table.curation.checks.iter().filter_map(|check| match &check.rule {
            Rule::References { table, .. } => group_of.get(table),
            _ => None,
        });
        let group = referred.max().map_or(0, |last| last + 1);
        groups.resize(groups.len().max(group + 1), Vec::new());
        groups[group].push(index);
        group_of.insert(&table.id, group);
    }
    groups
}

/// A summary, then the errors and warnings, and then the tables with those that need attention first.
fn print(reports: &[Report], started: Instant, output: Output) {
    let mut listed: Vec<&Report> = reports.iter().collect();
    listed.sort_by_key(|report| (report.status != Status::Failed, report.status == Status::Ok, !report.is_new));
    if reports.len() != 1 {
        let rows = count(reports.iter().map(|report| report.rows_extracted).sum(), "row");
        let tables = summary(listed.iter().map(|report| word(report.status)));
        output.line(format!("{tables}. {rows} in {:.1} s.", started.elapsed().as_secs_f64()));
    }
    output.shared_problems(
        listed.iter().map(|report| (report.name.as_str(), &report.warnings[..], report.error.as_ref())),
    );
    let is_idle = |report: &Report| {
        report.status == Status::Ok && !report.is_new && report.batches == 0 && report.reconciled.is_none()
    };
    listed.retain(|report| reports.len() <= MOST_LISTED || !is_idle(report));
    let width = listed.iter().map(|report| report.name.chars().count()).max().unwrap_or(0);
    for report in &listed {
        output.line(format!(
            "{:width$}  {:7}  {}",
            printable(&report.name),
            word(report.status),
            what_happened(report)
        ));
        if let Some(reconciled) = &report.reconciled {
            output.line(printable(&format!("{}: {reconciled}.", report.name)));
        }
    }
    if !listed.is_empty() && listed.len() < reports.len() {
        output.line(format!("{} had no changes.", count((reports.len() - listed.len()) as u64, "other table")));
    }
}

pub fn what_happened(report: &Report) -> String {
    if report.status == Status::Gone {
        return "the source no longer has it, and it keeps its rows".to_owned();
    }
    let deletes = (report.rows_deleted > 0).then(|| format!(" ({})", count(report.rows_deleted, "delete")));
    let files =
        (report.inflow.files_loaded > 0).then(|| format!(" from {}", count(report.inflow.files_loaded, "file")));
    let news = if report.is_new { ", newly matched by `include`" } else { "" };
    format!(
        "{}{}{} in {:.1} s{news}",
        count(report.rows_extracted, "row"),
        deletes.unwrap_or_default(),
        files.unwrap_or_default(),
        report.seconds
    )
}

fn finish(reports: &[Report], output: Output) -> bool {
    output.tables(&reports);
    reports.iter().all(|report| matches!(report.status, Status::Ok | Status::Partial | Status::Gone))
}
