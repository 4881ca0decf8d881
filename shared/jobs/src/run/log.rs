//! Opens a source's log, and gives up a table's place in it.

use tidemark_core::definition::{Connection, Definition, Relation, Table};
use tidemark_core::inventory::ListedTable;
use tidemark_core::names::lake_name;
use tidemark_core::policy::Cause;
use tidemark_core::ports::{Connector, Log};
use tidemark_core::run::Run;
use tidemark_core::state::SyncState;
use tidemark_core::{Result, TableId};
use tidemark_runtime::Context;
use xxhash_rust::xxh3::xxh3_64;

use super::adoption::check_slot_not_adopted;
use super::doubt;
use super::transition::transition;

/// What is created in the database is named after the source and the lake, so that two lakes never share a slot.
pub async fn open_log(context: &Context, connector: &dyn Connector, connection: &Connection) -> Result<Box<dyn Log>> {
    check_slot_not_adopted(context, connection).await?;
    connector.open_log(connection, &log_name(context, connection)).await
}

pub fn log_name(context: &Context, connection: &Connection) -> String {
    connection.slot.clone().unwrap_or_else(|| usual_log_name(context, &connection.source))
}

pub fn usual_log_name(context: &Context, source: &str) -> String {
    let source = lake_name(source);
    format!(
        "tidemark_{source:.40}_{:08x}",
        xxh3_64(format!("{}/{source}", context.objects.root_url()).as_bytes()) as u32
    )
}

/// The table's next run takes a new position, and is followed by a reconcile.
pub fn give_up_position(table: &Table, mut state: SyncState, cause: String, run: &Run) -> Result<SyncState> {
    doubt::raise(&mut state, run, [cause]);
    transition(table, state, Cause::LogGap, run.number)
}

/// Takes the tables out of the publication, but for those that an entry other than `leaving` reads from the log.
pub async fn unpublish(
    context: &Context,
    connector: &dyn Connector,
    definition: &Definition,
    source: &str,
    leaving: &TableId,
    relations: &[String],
) -> Result<()> {
    let connection = definition.connection(source)?;
    let others: Vec<&Table> =
        definition.captured(leaving.source()).into_iter().filter(|it| it.id != *leaving && !it.is_gone()).collect();
    let is_read_by = |table: &Table, listed: &ListedTable| match &table.relation {
        Relation::Named(name) => listed.is_called(name),
        Relation::Union(union) => union.has(listed),
        Relation::Query(_) => false,
    };
    let mut log = open_log(context, connector, connection).await?;
    for listed in connector.list_tables(connection).await? {
        if relations.iter().any(|relation| listed.is_called(relation))
            && !others.iter().any(|table| is_read_by(table, &listed))
        {
            log.leave(&listed.relation).await?;
        }
    }
    Ok(())
}

/// The source's tables that a state was read from the log of.
pub fn published_by(state: &SyncState) -> Option<Vec<String>> {
    let identity = state.identity().filter(|identity| identity.strategy.reads_log())?;
    Some(if state.members.is_empty() {
        vec![identity.selection.relation.clone()]
    } else {
        state.members.keys().cloned().collect()
    })
}
