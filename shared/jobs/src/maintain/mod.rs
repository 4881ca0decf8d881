//! Upkeep of a table: of its curated table, and of all else that would grow without end.

mod litter;
mod retention;

use serde::Serialize;
use tidemark_core::definition::Table;
use tidemark_core::state::CuratedState;
use tidemark_core::{Error, ErrorKind, Result};
use tidemark_lake::curated::{Policy, Tended, Version};

use crate::process::Standing;
use crate::{Budget, Context};

/// What compaction gets through in a second, with room to spare.
const COMPACTED_BYTES_A_SECOND: u64 = 2 << 20;
const MOST_CONFLICTS: u32 = 5;

#[derive(Debug, Default, Serialize)]
pub struct Maintained {
    #[serde(flatten)]
    pub tended: Tended,
    pub batches_expired: u64,
    pub runs_expired: u64,
}

/// All of it, now.
pub async fn maintain(context: &Context, table: &Table) -> Result<Maintained> {
    let budget = Budget::new(context, None);
    let mut done = Maintained::default();
    for _ in 0..MOST_CONFLICTS {
        let Some(version) = Standing::read(context, &table.id).await?.version else { return Ok(done) };
        if let Some(tended) = tend(context, table, &version, &budget, true).await? {
            done.tended = tended;
            return tidy(context, table, &version, &budget, &mut done).await.map(|_| done);
        }
    }
    Err(Error::busy("others keep committing to the curated table first"))
}

/// Returns whether there was anything to do. A failure is noted, and holds up no batch.
pub(crate) async fn if_due(
    context: &Context,
    table: &Table,
    version: &Version,
    budget: &Budget,
    seen: &mut CuratedState,
) -> bool {
    let now = context.clock.now();
    let is_daily = seen.is_due_for_tending(now);
    seen.tended_at.get_or_insert(now);
    if !is_daily && version.checkpoint.litter < context.limits.litter {
        return false;
    }
    let work = async {
        let is_tended = tend(context, table, version, budget, is_daily).await?.is_some();
        Ok(is_daily && tidy(context, table, version, budget, &mut Maintained::default()).await? && is_tended)
    };
    let too_slow = || Error::stopped("it takes longer than one invocation").remedy("Run `tidemark maintain`.");
    let outcome = budget.step(work).await.and_then(|is_done| is_done.ok_or_else(too_slow));
    let failure = outcome.as_ref().err().filter(|error| error.kind() == ErrorKind::Stopped);
    if let Err(error) = &outcome {
        tracing::warn!(table = %table.id, %error, "upkeep failed");
    }
    if is_daily && (matches!(outcome, Ok(true)) || failure.is_some()) {
        seen.tended_at = Some(now);
    }
    seen.upkeep_error = failure.map(Error::to_string);
    true
}

async fn tend(
    context: &Context,
    table: &Table,
    version: &Version,
    budget: &Budget,
    is_thorough: bool,
) -> Result<Option<Tended>> {
    let policy = Policy {
        now: context.clock.now(),
        snapshot_life: table.curation.retain.snapshots,
        most_snapshots: context.limits.most_snapshots,
        compacted_bytes: budget.slice().num_seconds().unsigned_abs() * COMPACTED_BYTES_A_SECOND,
        is_thorough,
    };
    context.curated(&table.id).tend(version, policy).await
}

/// Returns whether it got to the end.
async fn tidy(
    context: &Context,
    table: &Table,
    version: &Version,
    budget: &Budget,
    done: &mut Maintained,
) -> Result<bool> {
    let mut keeper = retention::Keeper::open(context, table, budget).await?;
    keeper.expire(version, done).await?;
    done.tended.objects_deleted += litter::sweep(&mut keeper).await?;
    Ok(!budget.is_pressed())
}

pub(crate) use litter::{batch_of, unused_digests};
