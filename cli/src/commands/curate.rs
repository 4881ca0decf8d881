//! Commands about curated tables.

use serde_json::json;
use tidemark_core::policy::Command;
use tidemark_core::{Error, Result};
use tidemark_jobs::curate::maintain;
use tidemark_jobs::curate::retention::Maintained;

use crate::arguments::Tables;
use crate::output::{Output, count, printable};
use crate::session::Session;

pub async fn order(session: &Session, name: &str, command: Command, output: Output) -> Result<bool> {
    let table = session.definition.select_one(name)?;
    let run = session.driver(table).order(&command).await.map_err(|error| error.at(&table.name))?;
    let done = match command {
        Command::Release(batch) => format!("batch {batch} is published"),
        Command::Skip(batch) => format!("batch {batch} is left out"),
        Command::Rollback(to) if table.strategy.is_ingested() => {
            format!("back at run {to}. What came later is not loaded again by itself")
        }
        Command::Rollback(to) => format!("back at run {to}. The next run reads what has changed since then again"),
        _ => "the curated table is rebuilt".to_owned(),
    };
    output.line(printable(&format!("{}: {done}", table.name)));
    output.problems(&table.name, &run.warnings, None);
    output.tables(&[json!({"name": table.name, "status": "ok", "run": run.number, "warnings": run.warnings})]);
    Ok(true)
}

pub async fn erase(session: &Session, name: &str, values: &[String], yes: bool, output: Output) -> Result<bool> {
    let table = session.definition.select_one(name)?;
    let mut erasure = session.driver(table).erase(values, yes).await.map_err(|error| error.at(&table.name))?;
    let copies =
        session.definition.tables.iter().filter(|other| other.id != table.id && other.reads_the_rows_of(table));
    erasure
        .warnings
        .extend(copies.map(|copy| format!("{} is loaded from the same table. Erase the key there too", copy.name)));
    let curated = count(erasure.curated_rows, "curated row");
    let raw = count(erasure.raw_rows, "raw row");
    output.line(printable(&format!("{}: erased {curated} and {raw}", table.name)));
    output.problems(&table.name, &erasure.warnings, None);
    output.tables(&[json!({
        "name": table.name, "status": "ok", "curated_rows": erasure.curated_rows, "raw_rows": erasure.raw_rows,
        "warnings": erasure.warnings,
    })]);
    Ok(true)
}

pub async fn mask(session: &Session, name: &str, yes: bool, output: Output) -> Result<bool> {
    let table = session.definition.select_one(name)?;
    let masking = session.driver(table).mask(yes).await.map_err(|error| error.at(&table.name))?;
    let raw = count(masking.raw_rows, "raw row");
    output.line(printable(&format!("{}: masked {raw}, and rebuilt the curated table", table.name)));
    output.problems(&table.name, &masking.warnings, None);
    output.tables(&[
        json!({"name": table.name, "status": "ok", "raw_rows": masking.raw_rows, "warnings": masking.warnings}),
    ]);
    Ok(true)
}

pub async fn maintain(session: &Session, tables: &Tables, output: Output) -> Result<bool> {
    let mut objects = Vec::new();
    let mut all_pass = true;
    for table in session.definition.select(&tables.names)? {
        let outcome = maintain::maintain(&session.context, table).await;
        let error = outcome.as_ref().err().map(Error::for_operator);
        let done = outcome.unwrap_or_default();
        let status = if error.is_none() { "ok" } else { "failed" };
        let Maintained { curated, batches_expired, runs_expired } = &done;
        output.line(printable(&format!(
            "{}  {status}  compacted {}; expired {}, {} and {}; deleted {}",
            table.name,
            count(curated.files_compacted, "file"),
            count(curated.snapshots_expired, "snapshot"),
            count(*batches_expired, "raw batch"),
            count(*runs_expired, "run"),
            count(curated.objects_deleted, "unused object"),
        )));
        output.problems(&table.name, &[], error.as_ref());
        all_pass &= error.is_none();
        let mut object = json!(done);
        object["name"] = json!(table.name);
        object["status"] = json!(status);
        object["error"] = json!(error);
        objects.push(object);
    }
    output.tables(&objects);
    Ok(all_pass)
}
