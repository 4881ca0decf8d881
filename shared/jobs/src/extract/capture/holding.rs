//! How much of its log the server must keep. Too much fills its disk; too little would lose changes.

use tidemark_core::Result;
use tidemark_core::definition::Table;
use tidemark_core::ports::Log;
use tidemark_core::run::Outcome;

use crate::Context;
use crate::control::{Command, execute};
use crate::lease::{Claim, is_held};

/// Confirms the log as far as every table's stored state allows, and returns how many bytes the server still keeps.
///
/// The states are read after the log's end was marked, so a table that joins later starts past all that is confirmed.
pub async fn release(context: &Context, log: &mut dyn Log, tables: &[&Table]) -> Result<Option<u64>> {
    let mut needed = Vec::new();
    for table in tables {
        let state = Claim::read(context, &table.id).await.map_err(|error| error.at(&table.id))?.state;
        let Some(position) = state.progress.log_position() else {
            if is_held(context, state.lease.as_ref()) {
                // A first load has taken a position, and has not stored it yet.
                needed.push(None);
            }
            continue;
        };
        let is_over = log.bytes_held_by(position).await?.is_some_and(|bytes| bytes > table.connection.hold_log);
        let has_failed = async || {
            Result::<_>::Ok(context.records(&table.id).runs(1).await?.iter().any(|run| run.outcome == Outcome::Failed))
        };
        if is_over && (state.progress.orders.paused || has_failed().await?) {
            tracing::warn!(table = %table.id, "the table holds more of the log than `hold_log`, and is marked for a reload");
            execute(context, table, &Command::Reload).await?;
        } else {
            needed.push(Some(position.clone()));
        }
    }
    log.confirm(needed.into_iter().collect::<Option<Vec<_>>>().as_deref()).await
}
