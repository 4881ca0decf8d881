//! Opens a source's log, and gives up a table's place in it.

use tidemark_core::Result;
use tidemark_core::definition::Connection;
use tidemark_core::definition::Table;
use tidemark_core::names::lake_name;
use tidemark_core::policy::Cause;
use tidemark_core::ports::{Connector, Log};
use tidemark_core::run::Run;
use tidemark_core::state::SyncState;
use tidemark_runtime::Context;
use xxhash_rust::xxh3::xxh3_64;

use super::doubt;
use super::transition::transition;

/// What is created in the database is named after the source and the lake, so that two lakes never share a slot.
pub async fn open_log(context: &Context, connector: &dyn Connector, connection: &Connection) -> Result<Box<dyn Log>> {
    connector.open_log(connection, &log_name(context, connection)).await
}

pub fn log_name(context: &Context, connection: &Connection) -> String {
    let source = lake_name(&connection.source);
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
