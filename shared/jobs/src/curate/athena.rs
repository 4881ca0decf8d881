//! Sees a merge in Athena through.

use std::time::Duration;

use tidemark_core::definition::Table;
use tidemark_core::ports::Execution;
use tidemark_core::{Error, ErrorKind, Result};
use tidemark_lake::curated::{ApplyRequest, Delegation, Version};
use tidemark_runtime::{Budget, Context};
use tokio::time::{Instant, sleep};

use super::announce;
use crate::run::curated::CuratedTables;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The highest quota for a query is four hours, and it may have been queued first.
const LONGEST_QUERY: chrono::TimeDelta = chrono::TimeDelta::hours(5);
/// After this the statement is left to a later invocation.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub fn should_merge(context: &Context, table: &Table, current: &Version, request: &ApplyRequest) -> Result<bool> {
    let is_large = table.scaling.athena_above.is_some_and(|limit| request.batch.bytes() > limit);
    Ok(is_large && context.services.athena.is_some() && context.curated(table).can_delegate(current, request)?)
}

/// Whether the statement succeeded, or none while it is running. `is_ours` says that this invocation has handed it over.
pub async fn outcome(
    context: &Context,
    table: &Table,
    current: &Version,
    delegation: &Delegation,
    is_ours: bool,
    budget: &Budget,
) -> Result<Option<bool>> {
    let athena = context.services.athena.as_ref().ok_or_else(|| {
        Error::stopped("a merge was handed to Athena, which the stack no longer has")
            .remedy("Deploy it with Athena=true.")
    })?;
    let take_back = async |cause: String| {
        let message = format!("{cause}, so the function merges batch {} itself", delegation.batch);
        announce::alert(context, &table.id, &message).await.map(|()| Some(false))
    };
    // An earlier invocation may have started the statement before Athena came to refuse it.
    let may_be_running = !is_ours && context.clock.now() - current.committed_at() < LONGEST_QUERY;
    let id = match athena.start(&delegation.sql, &delegation.token).await {
        Err(error) if error.kind() == ErrorKind::Stopped && !may_be_running => {
            return take_back(format!("Athena refused the merge ({error})")).await;
        }
        started => started?,
    };
    let give_up_at = Instant::now() + PATIENCE;
    loop {
        match athena.execution(&id).await? {
            Execution::Running if Instant::now() >= give_up_at || budget.is_half_spent() => return Ok(None),
            Execution::Running => sleep(POLL_INTERVAL).await,
            Execution::Succeeded => return Ok(Some(true)),
            Execution::Failed(_) => return take_back(format!("Athena's query {id} failed")).await,
        }
    }
}
