use std::io::{BufWriter, ErrorKind, Write};
use tidemark_jobs::CuratedTables;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, TimestampMicrosecondType};
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Schema};
use futures::TryStreamExt;
use serde_json::{Value, json};
use tidemark_core::ingest::PROVENANCE;
use tidemark_core::{Error, Result};

use crate::arguments::Format;
use crate::output::{Output, shortened};
use crate::session::Session;

const ROWS_IN_A_TABLE: usize = 100;
const WIDEST_CELL: usize = 60;

pub async fn show(
    session: &Session,
    name: &str,
    format: Format,
    limit: Option<usize>,
    provenance: bool,
    output: Output,
) -> Result<bool> {
    let table = session.definition.select_one(name)?;
    let curated = session.context.curated(&table.id);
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
        _ => (String::new(), ""),
    };
    let mut stdout = BufWriter::new(std::io::stdout());
    let mut grid = Vec::new();
    let mut shown = 0;
    let mut has_more = false;
    let mut written = stdout.write_all(opening.as_bytes());
    while !has_more
        && written.is_ok()
        && let Some(rows) = batches.try_next().await?
    {
        has_more = rows.num_rows() > limit - shown;
        for row in 0..rows.num_rows().min(limit - shown) {
            let values: Vec<Value> = rows.columns().iter().map(|column| value(column, row)).collect();
            let object = || Value::from_iter(names.iter().cloned().zip(values.iter().cloned()));
            match format {
                _ if output.json => {
                    written = written.and(write!(stdout, "{}{}", if shown == 0 { "" } else { "," }, object()))
                }
                Format::Jsonl => written = written.and(writeln!(stdout, "{}", object())),
                Format::Csv => {
                    written =
                        written.and(writeln!(stdout, "{}", values.iter().map(csv_field).collect::<Vec<_>>().join(",")))
                }
                Format::Table => grid.push(values.iter().map(cell).collect()),
            }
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

/// Decimals, NaN and the infinities are strings, since JSON's numbers cannot be trusted with them.
fn value(column: &dyn Array, row: usize) -> Value {
    if column.is_null(row) {
        return Value::Null;
    }
    let text = || array_value_to_string(column, row).unwrap_or_default();
    match column.data_type() {
        DataType::List(_) => {
            let elements = column.as_list::<i32>().value(row);
            (0..elements.len()).map(|index| value(&elements, index)).collect()
        }
        DataType::Boolean | DataType::Int32 | DataType::Int64 | DataType::Float32 | DataType::Float64 => {
            serde_json::from_str(&text()).unwrap_or_else(|_| json!(text()))
        }
        // PostgreSQL's calendar reaches further than the one that formats dates.
        DataType::Date32 if column.as_primitive::<Date32Type>().value_as_date(row).is_none() => {
            json!(format!("1970-01-01 + {} days", column.as_primitive::<Date32Type>().value(row)))
        }
        DataType::Timestamp(..)
            if column.as_primitive::<TimestampMicrosecondType>().value_as_datetime(row).is_none() =>
        {
            json!(format!("1970-01-01 + {} microseconds", column.as_primitive::<TimestampMicrosecondType>().value(row)))
        }
        _ => json!(text()),
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// As in PostgreSQL's CSV, NULL is an empty field and an empty string is a quoted one. CSV libraries write the two alike.
fn csv_field(value: &Value) -> String {
    match plain(value) {
        _ if value.is_null() => String::new(),
        text if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        text => text,
    }
}

fn cell(value: &Value) -> String {
    let text = if value.is_null() { "NULL".to_owned() } else { plain(value) };
    shortened(&text, WIDEST_CELL)
}
