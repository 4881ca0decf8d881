use std::io::{BufWriter, ErrorKind, IsTerminal, Write};

use arrow_array::Array;
use arrow_schema::{DataType, Schema};
use futures::TryStreamExt;
use serde_json::{Value, json};
use tidemark_core::ingest::PROVENANCE;
use tidemark_core::{Error, Result};
use tidemark_jobs::CuratedTables;

use crate::arguments::Format;
use crate::output::{Output, json_text, printable};
use crate::session::Session;
use crate::values::{cell, csv_field, safe_csv_field, value};

const ROWS_IN_A_TABLE: usize = 100;

pub async fn show(
    session: &Session,
    name: &str,
    format: Format,
    limit: Option<usize>,
    provenance: bool,
    output: Output,
) -> Result<bool> {
    let table = session.definition.select_one(name)?;
    let curated = session.context.curated(table);
    let version = curated.load().await?.ok_or_else(|| {
        Error::stopped(format!("{} has no curated table", table.name))
            .remedy(format!("Run `tidemark run {}`.", table.id))
    })?;
    let mut fields = version.schema().fields().to_vec();
    fields.retain(|field| provenance || !PROVENANCE.contains(&field.name().as_str()));
    let names: Vec<String> = fields.iter().map(|field| field.name().clone()).collect();
    let mut batches = curated.read(&version, Schema::new(fields).into()).await?;
    let is_grid = format == Format::Table && !output.json;
    let limit = limit.unwrap_or(if is_grid { ROWS_IN_A_TABLE } else { usize::MAX });

    let (opening, closing) = match format {
        _ if output.json => (format!("{{\"name\":{},\"rows\":[", json!(table.name)), "]}\n"),
        Format::Csv => (names.join(",") + "\n", ""),
        Format::SafeCsv => {
            (names.iter().map(|name| safe_csv_field(&json!(name), true)).collect::<Vec<_>>().join(",") + "\n", "")
        }
        _ => (String::new(), ""),
    };
    let mut stdout = BufWriter::new(std::io::stdout());
    let mut grid = Vec::new();
    let mut shown = 0;
    let mut has_more = false;
    let is_terminal = std::io::stdout().is_terminal();
    let csv = |fields: Vec<String>| {
        let line = fields.join(",");
        if is_terminal { printable(&line) } else { line }
    };
    let mut written = stdout.write_all(opening.as_bytes());
    while !has_more
        && written.is_ok()
        && let Some(rows) = batches.try_next().await?
    {
        has_more = rows.num_rows() > limit - shown;
        for row in 0..rows.num_rows().min(limit - shown) {
            let values: Vec<Value> = rows.columns().iter().map(|column| value(column, row)).collect();
            let object = || Value::from_iter(names.iter().cloned().zip(values.iter().cloned()));
            let is_text = rows.columns().iter().map(|column| column.data_type() == &DataType::Utf8);
            let text = match format {
                _ if output.json => format!("{}{}", if shown == 0 { "" } else { "," }, json_text(&object())),
                Format::Jsonl => json_text(&object()) + "\n",
                Format::Csv => csv(values.iter().map(csv_field).collect()) + "\n",
                Format::SafeCsv => {
                    csv(values.iter().zip(is_text).map(|(it, is_text)| safe_csv_field(it, is_text)).collect()) + "\n"
                }
                Format::Table => {
                    grid.push(values.iter().map(cell).collect());
                    String::new()
                }
            };
            written = written.and(stdout.write_all(text.as_bytes()));
            shown += 1;
        }
    }
    match written.and(stdout.write_all(closing.as_bytes())).and(stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            return Err(Error::stopped(format!("cannot write the rows: {error}")));
        }
        _ => {}
    }
    if is_grid {
        output.grid(&names, grid);
        if has_more {
            output.note(format!("These are the first {limit} rows. For more, use --limit or --format csv."));
        }
    }
    Ok(true)
}
