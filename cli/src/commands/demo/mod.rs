use std::path::Path;

use rusqlite::Connection;
use serde_json::json;
use tidemark_core::{Error, Result};
use tidemark_jobs::commands::report::Status;

use super::{attach, run, show};
use crate::arguments::{Format, RunArguments};
use crate::output::Output;
use crate::session::Session;

const DEFINITION: &str = include_str!("tidemark.yaml");
/// Marks a folder as one that the demo made, and may therefore start afresh in.
const MARKER: &str = ".tidemark-demo";

pub async fn demo(folder: &Path, output: Output) -> Result<bool> {
    prepare(folder)?;
    let config = folder.join("tidemark.yaml");
    let shop = Connection::open(folder.join("shop.db")).map_err(|error| cannot_write(folder, error))?;
    let mut session = Session::open(&config, None, true).await?;
    let steps = [
        ("1. A shop in SQLite. The first run loads it all.", include_str!("shop.sql")),
        (
            "\n2. An order ships, one is placed, and one turns up late with a time that the bookmark has already\n   \
             reached. A customer moves and another leaves. The next run loads those five changes and nothing else.",
            include_str!("changes.sql"),
        ),
        ("\n3. With nothing new, a run writes nothing.", ""),
    ];
    let mut runs = Vec::new();
    for (story, sql) in steps {
        output.line(format!("{story}\n"));
        shop.execute_batch(sql).map_err(|error| cannot_write(folder, error))?;
        runs.push(run::reports(&mut session, &RunArguments::default(), output).await?);
    }
    if !output.json {
        output.line("\n4. The curated Iceberg table, shop.orders:\n");
        show::show(&session, "shop.orders", Format::Table, None, false, output).await?;
    }
    let config = config.display();
    output.line(format!("\nThe shop and its lake are in {}. Try:\n", folder.display()));
    ["status", "verify", "show shop.customers", "report"]
        .iter()
        .for_each(|next| output.line(format!("  tidemark -c {config} {next}")));
    if let Some(scan) = attach::scan(&session, session.definition.select_one("shop.orders")?).await? {
        output.line(format!(
            "\nIn DuckDB, this reads the table. `tidemark -c {config} attach` prints the SQL for all of them.\n"
        ));
        output.line(format!("  SELECT * FROM {scan};"));
    }
    let objects: Vec<_> = runs.iter().map(|tables| json!({"tables": tables})).collect();
    output.object(&json!({"config": config.to_string(), "runs": objects}));
    Ok(runs.iter().flatten().all(|report| report.status == Status::Ok))
}

fn prepare(folder: &Path) -> Result<()> {
    let is_ours = folder.join(MARKER).exists();
    if !is_ours && folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(
            Error::invalid(format!("{} holds other files", folder.display())).remedy("Name another folder with --dir.")
        );
    }
    let write = || {
        std::fs::create_dir_all(folder.join("lake"))?;
        std::fs::write(folder.join(MARKER), "")?;
        std::fs::remove_dir_all(folder.join("lake"))?;
        std::fs::write(folder.join("shop.db"), "")?;
        std::fs::write(folder.join("tidemark.yaml"), DEFINITION)
    };
    write().map_err(|error| cannot_write(folder, error))
}

fn cannot_write(folder: &Path, error: impl std::fmt::Display) -> Error {
    Error::stopped(format!("cannot write the demo to {}: {error}", folder.display()))
        .remedy("Name another folder with --dir.")
}
