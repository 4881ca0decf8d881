//! An operator's commands about the curated table. They only record a verdict, which the zone processor carries out.

use tidemark_core::batch::Batch;
use tidemark_core::definition::{Keeps, Strategy, Table, WriteMode};
use tidemark_core::state::{Progress, TableState};
use tidemark_core::{Error, Result};

use crate::Context;
use crate::control::{earlier_run, move_to, start_over};
use crate::process::Standing;

/// Publishes a blocked batch, or leaves it out.
pub async fn judge(
    context: &Context,
    table: &Table,
    progress: &mut Progress,
    batch: u64,
    publishes: bool,
) -> Result<()> {
    let standing = Standing::read(context, &table.id).await?;
    if !(standing.next..=standing.state.sequence).contains(&batch) {
        let remedy = format!("`tidemark status {}` names the one that is blocked.", table.id);
        return Err(Error::invalid(format!("batch {batch} is not waiting to be applied")).remedy(remedy));
    }
    if publishes {
        progress.verdicts.released.push(batch);
        return Ok(());
    }
    let record = context.records(&table.id).batch(batch).await?;
    let checkpoint = standing.version.map(|version| version.checkpoint).unwrap_or_default();
    if checkpoint.delegation.is_some_and(|delegation| delegation.batch == batch) {
        return Err(
            Error::invalid(format!("Athena is merging batch {batch}")).remedy("Use `tidemark rollback` after it.")
        );
    }
    let is_staged = checkpoint.staged && batch > checkpoint.hidden_until;
    if record.replacement.is_some() || record.is_held_back || is_staged || is_built_on(&record) {
        return Err(Error::invalid(format!("batch {batch} is a part of a load, or later batches build on it")).remedy(
            format!("Release it, or mend the source and run `tidemark bookmark reset {} --reload`.", table.id),
        ));
    }
    progress.verdicts.undone.push((batch, batch));
    Ok(())
}

/// The ledger of files counts on a type having changed, and on a file's old rows having gone.
fn is_built_on(batch: &Batch) -> bool {
    !batch.retyped.is_empty()
        || (batch.progress.intake.is_some() && batch.write == WriteMode::Append && batch.deletes() > 0)
}

/// `number` is the command's own, among the runs.
pub async fn order_rebuild(context: &Context, table: &Table, progress: &mut Progress, number: u64) -> Result<()> {
    let records = context.records(&table.id);
    let mut from = progress.base_sequence;
    let expired = records.expiry().await?.batches;
    let gone = |needed: u64| {
        Error::stopped(format!("the table needs batches from {needed} on, and those up to {expired} have expired"))
            .remedy(format!("Load it from the source with `tidemark bookmark reset {} --reload`.", table.id))
    };
    if from == 0 {
        return Err(Error::invalid("the table has not been loaded yet").remedy("Run `tidemark run` first."));
    }
    if from <= expired {
        return Err(gone(from));
    }
    let keeps = table.curation.recipe.keeps;
    if keeps != Keeps::Current {
        // Its past is in the batches before its last reload too.
        let lineage = |batch: Batch| (batch.key, batch.write, batch.progress.shape.map(|shape| shape.masks));
        let latest = lineage(records.batch(from).await?);
        let mut earlier = from;
        while earlier > expired + 1 {
            earlier = records.batch(earlier - 1).await?.progress.base_sequence;
            if earlier <= expired || lineage(records.batch(earlier).await?) != latest {
                break;
            }
            from = if progress.verdicts.is_undone(earlier) { from } else { earlier };
        }
        let held = context.curated(&table.id).load().await?.map(|version| version.checkpoint);
        if let Some(held) = held.filter(|held| held.recipe.keeps == keeps && held.began_with <= expired) {
            return Err(gone(held.began_with));
        }
    }
    progress.verdicts.rebuilt_by = number;
    progress.verdicts.rebuilt_from = from;
    Ok(())
}

/// Undoes the batches after a run, and has their rows read again where a source allows it. Returns the last that stays.
pub async fn roll_back(
    context: &Context,
    table: &Table,
    state: &TableState,
    progress: &mut Progress,
    (to, number): (u64, u64),
) -> Result<u64> {
    let records = context.records(&table.id);
    let run = earlier_run(context, &table.id, progress, to).await?;
    let refuse = |cause: String, remedy: &str| Err(Error::invalid(cause).remedy(remedy));
    if progress.is_loading() {
        return refuse("a full load is under way".into(), "Finish it with `tidemark run`.");
    }
    let mut sequence = state.sequence;
    let expiry = records.expiry().await?;
    let kept = loop {
        if sequence <= expiry.batch_records {
            return refuse(format!("no batch of run {to} or before it is kept"), "Choose a later run.");
        }
        match records.batch(sequence).await? {
            batch if batch.run <= to => break batch,
            batch if is_built_on(&batch) => {
                let cause = format!("run {} replaced a file's rows or changed a type", batch.run);
                return refuse(cause, "Choose a later run, or upload the earlier files again.");
            }
            _ => sequence -= 1,
        }
    };
    if kept.sequence == state.sequence {
        return refuse(format!("nothing has been loaded since run {to}"), "Choose an earlier run.");
    }
    if kept.replacement.is_some_and(|it| !it.last) || kept.is_held_back || progress.verdicts.is_undone(kept.sequence) {
        return refuse(
            format!("readers never saw the table as run {to} left it, or it was undone"),
            "Choose another run.",
        );
    }
    progress.verdicts.undone.push((kept.sequence + 1, state.sequence));
    progress.base_sequence = kept.progress.base_sequence;
    if !context.curated(&table.id).load().await?.is_some_and(|version| version.can_restore(&kept)) {
        order_rebuild(context, table, progress, number).await?;
    }
    match table.strategy {
        Strategy::Cursor | Strategy::Unload | Strategy::Xmin => move_to(progress, run.bookmark_after),
        Strategy::Hash | Strategy::Full | Strategy::Cdc => start_over(progress),
        Strategy::Files | Strategy::Stream => {}
    }
    Ok(kept.sequence)
}
