//! What a lake may no longer touch once a stack has adopted it.

use tidemark_core::definition::{Connection, Table};
use tidemark_core::{Error, Result, layout};
use tidemark_runtime::Context;

pub async fn is_adopted(context: &Context) -> Result<bool> {
    Ok(!context.services.is_deployed && context.objects.get(layout::HANDED_OVER).await?.is_some())
}

/// The stack goes on with the same tables, where those are in a REST catalog.
pub async fn check_not_adopted(context: &Context, table: &Table) -> Result<()> {
    check(context, table.catalog.is_some(), "its curated tables").await
}

/// Were both to read one slot, each would confirm it past the other.
pub async fn check_slot_not_adopted(context: &Context, connection: &Connection) -> Result<()> {
    check(context, connection.has_slot(), "its replication slot").await
}

async fn check(context: &Context, is_shared: bool, shared: &str) -> Result<()> {
    if !is_shared || !is_adopted(context).await? {
        return Ok(());
    }
    let marker = context.objects.url(layout::HANDED_OVER);
    Err(Error::stopped(format!("a stack has adopted this lake, and {shared}"))
        .remedy(format!("Use --stack. If that stack is not to carry on, delete it, and then {marker}.")))
}
