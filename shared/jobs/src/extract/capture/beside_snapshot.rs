//! The log of one table, read to a point after its snapshot. A comparison then knows every key that is on its way.

use tidemark_core::bookmark::Bookmark;
use tidemark_core::run::Outcome;
use tidemark_core::{Error, Result};

use super::follower::Follower;
use super::{open_log, patience, too_slow};
use crate::draft::Draft;
use crate::extract::pass::Pass;
use crate::privacy::VeiledLog;

/// Returns whether the log was read to its end. The pass ends at the position reached in either case.
pub async fn read(pass: &mut Pass<'_>, draft: &mut Draft) -> Result<bool> {
    let context = pass.context;
    let connector = pass.connector;
    let table = pass.table;
    let from =
        pass.progress.bookmark.log_position().ok_or_else(|| Error::stopped("the table has no place in the log"))?;
    let mut log = open_log(context, connector, &table.connection).await?;
    log.mark_end().await?;
    let followed = log.follow(table, from).await?;
    pass.run.warnings.extend(followed.warnings);
    let veiled = VeiledLog::new(context, table, &followed.description).await?;
    let mut follower = Follower::new(context, connector, table, veiled, pass.reading.schema.clone(), from);

    let mut has_ended = false;
    while !has_ended && !pass.is_batch_full(draft) && pass.run.rows_read <= context.limits.compared_rows {
        let pull = pass.budget.step(log.pull(u64::MAX, patience(pass.budget))).await?.ok_or_else(too_slow)?;
        for share in pull.shares {
            pass.has_advanced |= follower.absorb(share?, pass.run, draft).await?;
        }
        has_ended = pull.has_ended;
    }
    follower.end_file(draft).await?;
    pass.plan.candidate = Bookmark::in_log(follower.position);
    pass.plan.replaces = follower.is_truncated;
    pass.run.outcome = if has_ended { Outcome::Ok } else { Outcome::Partial };
    Ok(has_ended)
}
