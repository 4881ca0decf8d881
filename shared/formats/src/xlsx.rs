//! Excel workbooks. The file is held whole, and one sheet is streamed out of it.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};

use bytes::Bytes;
use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};
use chrono::NaiveTime;
use tidemark_core::error::suggest;
use tidemark_core::ingest::Problem;

use crate::blocking::{Sink, blocking};
use crate::cells::{Cells, Kind, Reject};
use crate::expected::Expected;
use crate::footer::FOOTER_LINES;
use crate::header::{Header, Line, SAMPLE_ROWS, find_header};
use crate::object::Object;
use crate::place::Place;
use crate::syntax::Syntax;
use crate::{
    LARGEST_EXPANDED_WORKBOOK, LARGEST_WORKBOOK, LONGEST_RECORD, MOST_COLUMNS, Outcome, too_long, too_many_columns,
};

struct Workbook {
    sheets: Xlsx<Cursor<Bytes>>,
    /// Whether its writer has left the formulas to the program that opens it.
    awaits_calculation: bool,
}

impl Workbook {
    fn open(bytes: Bytes) -> Result<Self, Problem> {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes.clone())).map_err(damaged)?;
        let settings = archive.by_name("xl/workbook.xml").ok().and_then(|part| io::read_to_string(part).ok());
        let flags = ["fullCalcOnLoad=\"1\"", "fullCalcOnLoad=\"true\""];
        let awaits_calculation = settings.is_some_and(|settings| flags.iter().any(|flag| settings.contains(flag)));
        Ok(Self { sheets: Xlsx::new(Cursor::new(bytes)).map_err(damaged)?, awaits_calculation })
    }
}

/// A row's values that are not empty, each with its column.
type Values = Vec<(usize, Kind, String)>;

fn damaged(error: impl std::fmt::Display) -> Problem {
    Problem::new(format!(
        "it is not a readable xlsx workbook ({error}). Save it again; if it is a zip of other files, upload those"
    ))
}

fn too_large() -> Problem {
    let stored = LARGEST_WORKBOOK >> 20;
    let expanded = LARGEST_EXPANDED_WORKBOOK >> 20;
    Problem::new(format!("a workbook may take {stored} MiB, and {expanded} MiB once expanded. Save it as CSV"))
}

/// Chooses the sheet, finds its header, and sets `start` to the row below that.
pub(crate) async fn find_table(object: &Object, expected: &Expected, start: &mut Place) -> Outcome<Syntax> {
    if object.file.bytes > LARGEST_WORKBOOK {
        return Err(too_large().into());
    }
    let bytes = object.read(0..object.file.bytes).await?;
    let expected = expected.clone();
    let (syntax, line) = blocking(move || Ok(choose_sheet(bytes, &expected)?)).await?;
    start.line = line;
    Ok(syntax)
}

fn choose_sheet(bytes: Bytes, expected: &Expected) -> Result<(Syntax, u64), Problem> {
    check_size(bytes.clone())?;
    let mut workbook = Workbook::open(bytes)?;
    let sheets = workbook.sheets.sheets_metadata().to_vec();
    let is_wanted = |sheet: &&calamine::Sheet| match &expected.parsing.sheet {
        Some(name) => sheet.name.trim().to_lowercase() == name.trim().to_lowercase(),
        None => sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible,
    };
    if let Some(name) = expected.parsing.sheet.as_ref().filter(|_| !sheets.iter().any(|sheet| is_wanted(&sheet))) {
        let remedy = suggest(name, sheets.iter().map(|sheet| sheet.name.as_str()));
        return Err(Problem::new(format!("there is no sheet `{name}`. {remedy}")));
    }
    let mut filled = Vec::new();
    for sheet in sheets.iter().filter(is_wanted) {
        let lines = sample(&mut workbook, &sheet.name, expected)?;
        filled.extend((!lines.is_empty()).then_some((&sheet.name, lines)));
    }
    // A sheet of notes beside the table is passed over. Of two tables, neither is guessed at.
    let is_table = |lines: &[Line]| lines.iter().filter(|line| line.filled().count() > 1).count() > 1;
    let is_ours = |lines: &[Line]| lines.iter().any(|line| line.filled().any(|value| expected.has_heard_of(value)));
    let sheet_count = filled.len();
    for test in [&is_ours as &dyn Fn(&[Line]) -> bool, &is_table] {
        if filled.iter().any(|(_, lines)| test(lines)) {
            filled.retain(|(_, lines)| test(lines));
        }
    }
    let (sheet, lines) = match &filled[..] {
        [] => return Ok((Syntax::Empty, 1)),
        [only] => only,
        several => {
            let names: Vec<&str> = several.iter().map(|(name, _)| name.as_str()).collect();
            return Err(Problem::new(format!(
                "several sheets hold a table: {}. Name one as `sheet`",
                names.join(", ")
            )));
        }
    };
    let Some((mut header, first_row)) = find_header(lines, expected)? else { return Ok((Syntax::Empty, 1)) };
    if sheet_count > 1 {
        header.notes.push(format!("only the sheet `{sheet}` is read. `sheet` settles that"));
    }
    let line = lines.get(first_row).map_or_else(|| lines[first_row - 1].number + 1, |line| line.number);
    Ok((Syntax::Xlsx { sheet: (*sheet).clone(), header }, line))
}

/// The sizes that an archive declares can be false, so its parts are expanded and counted too.
fn check_size(bytes: Bytes) -> Result<(), Problem> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    let mut left = LARGEST_EXPANDED_WORKBOOK;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        let declared = Some(part.size()).filter(|size| *size <= left).ok_or_else(too_large)?;
        if io::copy(&mut part.take(declared + 1), &mut io::sink()).map_err(damaged)? > declared {
            return Err(damaged("a part is larger than it says"));
        }
        left -= declared;
    }
    Ok(())
}

/// The first rows, all as wide as the widest, with one blank line for each gap.
fn sample(workbook: &mut Workbook, sheet: &str, expected: &Expected) -> Result<Vec<Line>, Problem> {
    let mut lines: Vec<Line> = Vec::new();
    visit_rows(workbook, sheet, expected.parsing.skip_rows.unwrap_or(0).saturating_add(1), |number, values| {
        if lines.last().is_some_and(|last| last.number + 1 < number) {
            lines.push(Line { number: number - 1, ..Line::default() });
        }
        let mut line = Line { number, ..Line::default() };
        for (column, _, text) in values {
            line.values.resize(line.values.len().max(column + 1), String::new());
            line.values[column] = text;
        }
        lines.push(line);
        Ok(lines.len() < SAMPLE_ROWS)
    })?;
    let width = lines.iter().map(|line| line.values.len()).max().unwrap_or(0);
    lines.iter_mut().for_each(|line| line.values.resize(width, String::new()));
    Ok(lines)
}

pub fn read(
    bytes: Bytes,
    sheet: &str,
    header: &Header,
    expected: &Expected,
    first: u64,
    block_bytes: usize,
    send: Sink,
) -> Outcome<()> {
    let add = |cells: &mut Cells, line: u64, values: Values| {
        if values.iter().any(|(column, ..)| *column >= header.names.len()) {
            let problem =
                Problem::at(line, "a value stands to the right of the header. Give its column a name, or remove it");
            let record = serde_json::Value::from_iter(values.into_iter().map(|(_, _, text)| text)).to_string();
            cells.rejects.push(Reject { problem, rows: 1, record });
        } else if !header.is_repeated_by(values.iter().map(|(_, _, text)| text.as_str())) {
            values.iter().for_each(|(column, kind, text)| cells.put(*column, *kind, text));
            cells.end_row(line, 0..0);
        }
    };
    let hand_over = |mut cells: Cells, next: u64| {
        header.drop_unused(&mut cells);
        send(cells, next)
    };
    let mut cells = header.empty_cells();
    let mut next = first;
    // The last rows wait here, so that the last block has the footer and some rows above it.
    let mut waiting = VecDeque::new();
    visit_rows(&mut Workbook::open(bytes)?, sheet, first, |line, values| {
        waiting.push_back((line, values));
        next = line + 1;
        let Some((line, values)) = (waiting.len() > 2 * FOOTER_LINES).then(|| waiting.pop_front()).flatten() else {
            return Ok(true);
        };
        add(&mut cells, line, values);
        if cells.text.len() + 64 * cells.rejects.len() < block_bytes {
            return Ok(true);
        }
        Ok(hand_over(std::mem::replace(&mut cells, header.empty_cells()), line + 1))
    })?;
    waiting.into_iter().for_each(|(line, values)| add(&mut cells, line, values));
    cells.drop_footer(expected);
    hand_over(cells, next);
    Ok(())
}

/// Visits the rows that are not blank, from `first` on, for as long as `visit` returns true.
fn visit_rows(
    workbook: &mut Workbook,
    sheet: &str,
    first: u64,
    mut visit: impl FnMut(u64, Values) -> Result<bool, Problem>,
) -> Result<(), Problem> {
    let awaits_calculation = workbook.awaits_calculation;
    let mut cells = workbook.sheets.worksheet_cells_reader(sheet).map_err(damaged)?;
    let mut line = 0;
    let mut values = Values::new();
    let mut bytes = 0;
    loop {
        let cell = cells.next_cell_with_formula_metadata().map_err(damaged)?;
        let row = cell.as_ref().map(|cell| u64::from(cell.pos.0) + 1);
        if row != Some(line) {
            let is_filled = values.iter().any(|(_, _, text)| !text.trim().is_empty());
            if line >= first && is_filled {
                let wants_more = visit(line, std::mem::take(&mut values))?;
                if !wants_more {
                    return Ok(());
                }
            }
            values = Vec::new();
            bytes = 0;
        }
        let (Some(cell), Some(row)) = (cell, row) else { return Ok(()) };
        let column = cell.pos.1 as usize;
        if row < line || (row == line && values.last().is_some_and(|(last, ..)| *last >= column)) {
            return Err(damaged("its cells are out of order"));
        }
        line = row;
        // XlsxWriter stores 0 as the result of every formula.
        let is_zero = matches!(cell.value, DataRef::Int(0) | DataRef::Float(0.0))
            || matches!(&cell.value, DataRef::DateTime(time) if time.as_f64() == 0.0);
        let lacks_result = cell.value == DataRef::Empty || (awaits_calculation && is_zero);
        if cell.formula.is_some() && lacks_result && line >= first {
            return Err(Problem::at(
                line,
                "a formula has never been calculated. Open the workbook in a spreadsheet program, and save it",
            ));
        }
        if let Some((kind, text)) = value(&cell.value) {
            bytes += text.len();
            if column >= MOST_COLUMNS || bytes > LONGEST_RECORD {
                return Err(if bytes > LONGEST_RECORD { too_long(line) } else { too_many_columns() });
            }
            values.push((column, kind, text));
        }
    }
}

fn value(cell: &DataRef) -> Option<(Kind, String)> {
    Some(match cell {
        DataRef::Empty => return None,
        DataRef::String(text) => (Kind::Loose, text.clone()),
        DataRef::SharedString(text) => (Kind::Loose, (*text).to_owned()),
        DataRef::Error(error) => (Kind::Loose, error.to_string()),
        DataRef::Int(number) => (Kind::Literal, number.to_string()),
        DataRef::Float(number) if number.abs() < 1e21 && number.abs() > 1e-7 || *number == 0.0 => {
            (Kind::Literal, number.to_string())
        }
        DataRef::Float(number) => (Kind::Literal, format!("{number:e}")),
        DataRef::Bool(value) => (Kind::Literal, value.to_string()),
        DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => (Kind::Literal, text.clone()),
        DataRef::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let millis = (time.as_f64().abs() * 86_400_000.0).round() as u64;
            let sign = if time.as_f64() < 0.0 { "-" } else { "" };
            let fraction = millis % 1_000;
            let fraction = if fraction > 0 { format!(".{fraction:03}") } else { String::new() };
            let hours = millis / 3_600_000;
            let minutes = millis / 60_000 % 60;
            let seconds = millis / 1_000 % 60;
            (Kind::Text, format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"))
        }
        DataRef::DateTime(time) => match time.as_datetime() {
            Some(time) if time.time() == NaiveTime::MIN => (Kind::Literal, time.date().to_string()),
            Some(time) => (Kind::Literal, time.to_string()),
            None => (Kind::Literal, time.as_f64().to_string()),
        },
    })
}
