//! Lists a source's tables, so that its `include` takes in the new ones and marks those that are gone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidemark_core::definition::{Definition, Included, Inventories, Table};
use tidemark_core::names::lake_name;
use tidemark_core::ports::{Connector, FileSearch};
use tidemark_core::{Error, Result, TableId};
use tidemark_runtime::schedule::task_to_read;
use tidemark_runtime::{Context, inventory};

use crate::curate::announce;
use crate::run::leased::report_failure;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Discovery {
    pub inventories: Inventories,
    /// By source: why it could not be listed, or what is wrong with its patterns.
    pub errors: BTreeMap<String, String>,
}

/// A source that cannot be listed keeps the tables that it had. Unless it `stores`, it changes nothing.
pub async fn discover(
    context: &Context,
    connector: &dyn Connector,
    definition: &Definition,
    sources: &[String],
    stores: bool,
) -> Result<Discovery> {
    let mut errors = BTreeMap::new();
    let mut current = definition.clone();
    for included in definition.included.iter().filter(|included| sources.contains(&included.connection.source)) {
        let source = &included.connection.source;
        match list(context, connector, &current, included, stores).await {
            Ok(next) => {
                current = next;
                let found = &current.inventories[source].errors;
                errors.extend((!found.is_empty()).then(|| (source.clone(), found.join(" And "))));
            }
            Err(error) => _ = errors.insert(source.clone(), error.for_operator()),
        }
    }
    Ok(Discovery { inventories: current.inventories, errors })
}

/// The same for every source, and the definition that results.
pub async fn preview_definition(
    context: &Context,
    connector: &dyn Connector,
    definition: &Definition,
) -> Result<(Definition, BTreeMap<String, String>)> {
    let sources: Vec<String> = definition.included.iter().map(|included| included.connection.source.clone()).collect();
    let Discovery { inventories, errors } = discover(context, connector, definition, &sources, false).await?;
    Ok((definition.with_inventories(inventories)?, errors))
}

async fn list(
    context: &Context,
    connector: &dyn Connector,
    definition: &Definition,
    included: &Included,
    stores: bool,
) -> Result<Definition> {
    let source = &included.connection.source;
    let listed = connector.list_tables(&included.connection).await?;
    let change = |known: &_| definition.next_inventory(included, known, &listed);
    let mut inventories = definition.inventories.clone();
    let next = match stores {
        true => inventory::update(context.objects.as_ref(), source, change).await?,
        false => change(&inventories.remove(source).unwrap_or_default()),
    };
    inventories.insert(source.clone(), next);
    let next = definition.with_inventories(inventories)?;
    if stores && let Err(error) = announce_all(context, &changed(definition, &next)).await {
        // In a VPC, EventBridge may be out of reach, and the tables must be loaded all the same.
        tracing::warn!(source, %error, "the tables that are new or gone were not announced");
    }
    Ok(next)
}

async fn announce_all(context: &Context, tables: &[&Table]) -> Result<()> {
    let kind = |table: &Table| if table.is_gone() { "Table Gone" } else { "Table Found" };
    tables.iter().for_each(|table| tracing::info!(table = %table.id, kind = kind(table), "listed"));
    for table in tables {
        announce::emit(context, kind(table), &table.id, json!({"source_table": table.relation.text()})).await?;
    }
    Ok(())
}

/// The tables that are new, that are back or that have gone.
pub fn changed<'a>(before: &Definition, after: &'a Definition) -> Vec<&'a Table> {
    let was_gone: BTreeMap<&TableId, bool> = before.tables.iter().map(|table| (&table.id, table.is_gone())).collect();
    after.tables.iter().filter(|table| was_gone.get(&table.id) != Some(&table.is_gone())).collect()
}

/// The source whose listing a task is, if it is one.
pub fn source_of_task<'a>(definition: &'a Definition, id: &TableId) -> Option<&'a Included> {
    let is_it = |included: &&Included| lake_name(&included.connection.source) == id.source();
    definition.included.iter().find(is_it).filter(|_| *id == TableId::of_inventory(id.source()))
}

/// A stack's listing, which has each new table loaded at once. Returns how many those are.
pub async fn handle(
    context: &Context,
    connector: &dyn Connector,
    definition: &Definition,
    included: &Included,
) -> Result<usize> {
    let source = &included.connection.source;
    let id = TableId::of_inventory(source);
    let next = list(context, connector, definition, included, true)
        .await
        .inspect_err(|error| report_failure(context, &id, &context.run_id, error, 1))?;
    for error in &next.inventories[source].errors {
        report_failure(context, &id, &context.run_id, &Error::stopped(error), 1);
    }
    let found: Vec<&Table> = changed(definition, &next).into_iter().filter(|table| !table.is_gone()).collect();
    for (job, task) in found.iter().filter_map(|table| task_to_read(table, FileSearch::Sweep)) {
        context.queue.send(job, &task).await?;
    }
    Ok(found.len())
}
