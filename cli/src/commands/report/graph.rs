//! The lineage graph: sources, the raw zone, curated tables, and the jobs that follow them.

use maud::{Markup, html};
use tidemark_core::TableId;
use tidemark_core::definition::{EtlJob, Rule, Table};
use tidemark_jobs::commands::status::TableStatus;

use crate::output::{shortened, word};

const ROW: usize = 36;
const NODE_WIDTH: usize = 200;
const NODE_HEIGHT: usize = 26;
const COLUMN: usize = 270;
const TOP: usize = 26;
const MOST_LETTERS: usize = 26;

pub fn render(tables: &[&Table], statuses: &[TableStatus], jobs: &[EtlJob]) -> Markup {
    let row_of = |id: &TableId| tables.iter().position(|table| table.id == *id);
    let first_of_source = |table: &Table| tables.iter().position(|it| it.id.source() == table.id.source()).unwrap_or(0);
    let columns = ["Source", "Raw zone", "Curated", "Glue jobs"].into_iter().take(if jobs.is_empty() { 3 } else { 4 });
    html! {
        svg.graph viewBox={"0 0 " (4 * COLUMN) " " (TOP + tables.len().max(jobs.len()) * ROW)} role="img" aria-label="Lineage" {
            @for (column, name) in columns.enumerate() { text.zone x=(column * COLUMN + 1) y="14" { (name) } }
            @for (row, (table, status)) in tables.iter().zip(statuses).enumerate() {
                (edge(0, first_of_source(table), row))
                (edge(1, row, row))
                @if first_of_source(table) == row { (node(0, row, "", &table.connection.source, &table.connection.public_url())) }
                (node(1, row, "", &table.id.catalog_name(), &format!("{}, by {}", table.relation.text(), table.strategy.name())))
                a href={"#table-" (row)} { (node(2, row, &word(status.status), &table.name, &word(status.status))) }
                @for other in depends_on(table).filter_map(row_of).filter(|other| *other != row) {
                    @let x = 2 * COLUMN + NODE_WIDTH;
                    path.depends d={"M" (x) " " (middle(other)) "C" (x + 40) " " (middle(other)) " " (x + 40) " " (middle(row)) " " (x) " " (middle(row))} {
                        title { (table.name) " depends on " (tables[other].name) }
                    }
                }
            }
            @for (row, job) in jobs.iter().enumerate() {
                @for table in job.after.iter().filter_map(row_of) { (edge(2, table, row)) }
                (node(3, row, "", &job.name, "Glue job"))
            }
        }
    }
}

fn depends_on(table: &Table) -> impl Iterator<Item = &TableId> {
    let referenced = table.curation.checks.iter().filter_map(|check| match &check.rule {
        Rule::References { table, .. } => Some(table),
        _ => None,
    });
    table.after.iter().chain(referenced)
}

fn middle(row: usize) -> usize {
    TOP + row * ROW + NODE_HEIGHT / 2
}

fn edge(column: usize, from: usize, to: usize) -> Markup {
    let start = column * COLUMN + NODE_WIDTH;
    let end = (column + 1) * COLUMN;
    let between = (start + end) / 2;
    html! { path d={"M" (start) " " (middle(from)) "C" (between) " " (middle(from)) " " (between) " " (middle(to)) " " (end) " " (middle(to))} {} }
}

fn node(column: usize, row: usize, class: &str, label: &str, detail: &str) -> Markup {
    html! {
        g class=(class) {
            title { (label) ": " (detail) }
            rect x=(column * COLUMN + 1) y=(TOP + row * ROW) width=(NODE_WIDTH - 1) height=(NODE_HEIGHT) rx="5" {}
            text x=(column * COLUMN + 10) y=(middle(row) + 4) { (shortened(label, MOST_LETTERS)) }
        }
    }
}
