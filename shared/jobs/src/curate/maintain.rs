//! Maintenance of a table: of its curated table, and of all else that would grow without end.

use futures::future::BoxFuture;
use tidemark_core::definition::Table;
use tidemark_core::state::CuratedState;
use tidemark_core::{Error, ErrorKind, Result};
use tidemark_lake::curated::{MaintenanceCounts, MaintenanceSettings, Version};
use tidemark_runtime::{Budget, Context};

use super::orphans;
use super::position::ApplyPosition;
use super::retention::{Expirer, Maintained};
use crate::run::adoption::check_not_adopted;
use crate::run::curated::CuratedTables;

/// What compaction gets through in a second, with room to spare.
const COMPACTED_BYTES_A_SECOND: u64 = 2 << 20;
const MOST_CONFLICTS: u32 = 5;

/// All of it, now.
pub fn maintain<'f>(context: &'f Context, table: &'f Table) -> BoxFuture<'f, Result<Maintained>> {
    Box::pin(async move {
        check_not_adopted(context, table).await?;
        let budget = Budget::new(context, None);
        let mut done = Maintained::default();
        let mut conflicts = 0;
        while conflicts < MOST_CONFLICTS {
            let position = ApplyPosition::read(context, table).await?;
            if position.awaits_restore() {
                return Err(
                    Error::busy("a rollback has not reached the curated table yet").remedy("Run `tidemark run` first.")
                );
            }
            let Some(version) = position.version else { return Ok(done) };
            let Some(maintained) = maintain_curated(context, table, &version, &budget, true).await? else {
                conflicts += 1;
                continue;
            };
            done.curated += maintained;
            if !maintained.has_files_to_compact {
                return expire_and_sweep(context, table, &version, &budget, &mut done).await.map(|_| done);
            }
        }
        Err(Error::busy("others keep committing to the curated table first"))
    })
}

pub fn is_due(context: &Context, version: &Version, seen: &CuratedState) -> bool {
    seen.is_due_for_maintenance(context.clock.now())
        || version.checkpoint.maintenance_debt >= context.limits.maintenance_debt
        || version.checkpoint.has_files_to_compact
}

/// Returns whether there was anything to do. A failure is noted, and holds up no batch.
pub async fn if_due(
    context: &Context,
    table: &Table,
    version: &Version,
    budget: &Budget,
    seen: &mut CuratedState,
) -> bool {
    let now = context.clock.now();
    let is_daily = seen.is_due_for_maintenance(now);
    seen.maintained_at.get_or_insert(now);
    if !is_due(context, version, seen) {
        return false;
    }
    let work = async {
        let is_maintained = maintain_curated(context, table, version, budget, is_daily).await?.is_some();
        if !is_daily {
            // A day of a table that commits every few seconds would take hours to expire at once.
            Expirer::open(context, table, budget).await?.expire(version, &mut Maintained::default()).await?;
            return Ok(false);
        }
        let is_swept = expire_and_sweep(context, table, version, budget, &mut Maintained::default()).await?;
        Ok(is_swept && is_maintained)
    };
    let too_slow = || Error::stopped("it takes longer than one invocation").remedy("Run `tidemark maintain`.");
    let outcome = budget.step(work).await.and_then(|is_done| is_done.ok_or_else(too_slow));
    let failure = outcome.as_ref().err().filter(|error| error.kind() == ErrorKind::Stopped);
    if let Err(error) = &outcome {
        tracing::warn!(table = %table.id, %error, "upkeep failed");
    }
    if is_daily && (matches!(outcome, Ok(true)) || failure.is_some()) {
        seen.maintained_at = Some(now);
    }
    seen.upkeep_error = failure.map(Error::to_string);
    true
}

async fn maintain_curated(
    context: &Context,
    table: &Table,
    version: &Version,
    budget: &Budget,
    is_thorough: bool,
) -> Result<Option<MaintenanceCounts>> {
    let settings = MaintenanceSettings {
        now: context.clock.now(),
        snapshot_life: table.curation.retain.snapshots,
        most_snapshots: context.limits.most_snapshots,
        compacted_bytes: budget.slice().num_seconds().unsigned_abs().max(1) * COMPACTED_BYTES_A_SECOND,
        is_thorough,
    };
    context.curated(table).maintain(version, settings).await
}

/// Returns whether it got to the end.
async fn expire_and_sweep(
    context: &Context,
    table: &Table,
    version: &Version,
    budget: &Budget,
    done: &mut Maintained,
) -> Result<bool> {
    let mut expirer = Expirer::open(context, table, budget).await?;
    expirer.expire(version, done).await?;
    done.curated.objects_deleted += orphans::sweep(&mut expirer).await?;
    Ok(!budget.is_pressed())
}
