//! What a table's strategy cannot see.

use serde::{Deserialize, Serialize};
use tidemark_core::Result;
use tidemark_core::batch::Batch;
use tidemark_core::definition::{Engine, Overlap, Strategy, Table, WriteMode};
use tidemark_core::ports::{Connector, CursorKind, Description, Inspection, Read, Source};
use tidemark_core::query::{Order, Predicate, Term};
use tidemark_core::schema::{ColumnType, TableSchema};
use tidemark_core::state::Progress;

use crate::draft::Draft;
use crate::extract::{guarantee, open_log, resolve_shape};
use crate::survey::SMALL_TABLE_ROWS;
use crate::{Context, ingest, privacy};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Checkup {
    pub guarantee: String,
    pub cannot_see: Vec<String>,
    pub advice: Vec<String>,
    /// Statements that the first run will try, or that an administrator can run for it.
    pub setup: Vec<String>,
    /// A batch with the table's columns and no rows, to try its recipe on.
    pub sample: Option<Batch>,
}

/// Fails if the table cannot be read as it is defined.
pub async fn check(context: &Context, connector: &dyn Connector, table: &Table) -> Result<Checkup> {
    if let Some(feed) = &table.feed {
        return ingest::check(context, table, feed).await;
    }
    let inspection = match table.strategy {
        Strategy::Cdc => open_log(context, connector, &table.connection).await?.inspect(table).await?,
        _ => Inspection::default(),
    };
    let source = privacy::open(context, connector, table).await?;
    let sees_sequence = source.sequence().await?.is_some();
    try_reading(source.as_ref(), table).await?;
    let description = source.description();
    let shape = resolve_shape(table, &description)?;
    let Inspection { setup, cannot_see, advice } = inspection;
    let mut checkup = Checkup { guarantee: guarantee(table, &description), cannot_see, advice, setup, sample: None };

    let polls = table.strategy.has_cursor() || table.strategy == Strategy::Xmin;
    if polls && shape.write == WriteMode::Merge && table.find_deletes.is_none() && table.delete_marker.is_none() {
        checkup
            .cannot_see
            .push("deleted rows. Add `find_deletes: rate(1 day)` or `soft_delete`, or use `strategy: hash`".into());
    }
    if shape.write == WriteMode::Append {
        checkup.cannot_see.push("deleted rows; and a row that changes is added beside its old version".into());
    }
    if !shape.key.is_empty() && !description.key_is_enforced && shape.write == WriteMode::Merge && polls {
        checkup
            .advice
            .push("the source does not keep the key unique. Of rows that share one, only the last is kept".into());
    }
    let known = context.records(&table.id).state().await?.unwrap_or_default().progress.schema;
    let schema = known.foreseen(&description.columns, &table.renamed)?;
    let key = schema.lake_names(&shape.key);
    let empty = Draft::new(&context.objects, &table.id, 1).batch(
        context,
        &table.id,
        0,
        &Progress { schema, ..Progress::default() },
    );
    checkup.sample = Some(Batch { key, write: shape.write, ..empty });
    let is_large = description.traits.estimated_rows.is_some_and(|rows| rows > SMALL_TABLE_ROWS);
    match table.strategy {
        Strategy::Cursor | Strategy::Unload => check_cursor(table, &description, sees_sequence, &mut checkup),
        Strategy::Cdc => {}
        _ if is_large => checkup.advice.push("every run scans this large table. An indexed cursor would not".into()),
        _ => {}
    }
    Ok(checkup)
}

/// Runs the statements of a pass, for no rows, which tries the grants, the filter, the cursor and the key.
async fn try_reading(source: &dyn Source, table: &Table) -> Result<()> {
    source.open_transactions().await?;
    source.freeze().await?;
    let description = source.description();
    let schema = TableSchema::default().follow(&description.columns, true)?;
    let terms: Vec<Term> =
        description.cursor.iter().cloned().chain(description.key.iter().cloned().map(Term::Column)).collect();
    let order = (!terms.is_empty()).then_some(Order { terms, direction: table.direction });
    let read = Read {
        columns: (0..schema.columns.len()).collect(),
        schema: schema.arrow(),
        rows: Predicate::FALSE,
        order,
        flag: None,
    };
    futures::TryStreamExt::try_next(&mut source.read(&read).await?).await.map(|_| ())
}

fn check_cursor(table: &Table, description: &Description, sees_sequence: bool, checkup: &mut Checkup) {
    let traits = &description.traits;
    let Checkup { cannot_see, advice, .. } = checkup;
    let instead = if traits.supports_xmin { "`strategy: xmin` or `hash`" } else { "`strategy: hash`" };
    if table.overlap == Overlap::None {
        cannot_see.push("rows that commit late or tie with the bookmark. Remove `overlap: none`".into());
    } else if let Some(reason) = description.unseen_writers {
        cannot_see.push(format!("transactions that outlast `lookback`, as {reason}"));
    }
    if matches!(description.cursor_kind, CursorKind::LocalTime | CursorKind::Date) && table.timezone.is_none() {
        advice.push("the cursor has no time zone, so each run reads up to a day again. Set `timezone`".into());
    }
    let Some(Term::Column(name)) = description.cursor.first() else {
        cannot_see.push(format!("changes that do not move the cursor. If there are any, use {instead}"));
        return;
    };
    let column = description.leading_column();
    if column.is_some_and(|column| column.source_type == "uuid") {
        cannot_see.push(format!(
            "most new rows, unless each `{name}` sorts after all before it, as random ones do not. Use {instead}"
        ));
    }
    if description.cursor_kind != CursorKind::Other
        && column.is_some_and(|column| column.column_type == ColumnType::String)
    {
        cannot_see.push(format!("times spelt in another way, since `{name}` is compared as text. If there are any, use `cursor: datetime({name})`"));
    }
    if traits.unordered.contains(name) {
        cannot_see.push(format!(
            "new rows whose `{name}` is lower than an older row's, as an IDENTITY's can be. Use a time, or {instead}"
        ));
    }
    if !traits.indexed.contains(name) && !matches!(table.connection.engine, Engine::Redshift(_)) {
        advice.push(format!("no index is known to start with `{name}`, so every run may scan the table. Create one"));
    }
    let serial = traits.serial.iter().find(|serial| serial.name == *name);
    if serial.is_some() || (description.cursor_kind == CursorKind::Other && !traits.set_on_update.contains(name)) {
        let seen = if traits.updates_seen > 0 {
            format!(" (the table has had {})", traits.updates_seen)
        } else {
            String::new()
        };
        cannot_see
            .push(format!("updates{seen}, and inserts that fill a gap behind `{name}`. For those, use {instead}"));
    } else if !traits.set_on_update.contains(name) {
        cannot_see
            .push(format!("updates that leave `{name}` as it is, since no trigger sets it. For those, use {instead}"));
    }
    if let Some((serial, sequence)) = serial.and_then(|serial| Some((serial, serial.sequence.as_ref()?))) {
        if serial.cache > 1 {
            cannot_see.push(format!(
                "ids that a connection holds for longer than `lookback`: {sequence} is cached, {} at a time. \
                 Set CACHE 1, or `lookback` to the life of a connection",
                serial.cache
            ));
        }
        if !sees_sequence {
            cannot_see.push(format!(
                "a restart of {sequence}, or ids given by hand ahead of it. Grant SELECT on the sequence"
            ));
        }
    }
    if column.is_some_and(|column| column.nullable) {
        advice.push(format!("rows whose `{name}` is NULL are read again on every run"));
    }
}
