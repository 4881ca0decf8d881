//! One try at applying a batch within the invocation's time, at once or in steps.

use futures::FutureExt;
use tidemark_core::state::LongMerges;
use tidemark_core::{Error, Result};
use tidemark_lake::curated::{ApplyRequest, Curated, Step, Version};
use tidemark_runtime::Budget;

/// Shares of the invocation, in percent. A step leaves time to store what it has found, and an apply to note that it failed.
const NEGLIGIBLE: i32 = 10;
const SEARCH_UNTIL: i32 = 65;
const APPLY_AFTER_SEARCH_UNTIL: i32 = 25;
const APPLY_UNTIL: i32 = 88;

pub enum Attempt {
    /// With the table as it is now. `has_committed` is false if another writer came first.
    Ended { version: Box<Option<Version>>, has_committed: bool },
    /// The next invocation goes on with it.
    OutOfTime,
}

pub struct Merge<'a> {
    pub curated: &'a Curated,
    pub request: ApplyRequest<'a>,
    pub budget: &'a Budget,
    pub follows_other_work: bool,
}

impl Merge<'_> {
    pub async fn attempt(self, current: Option<&Version>, long_merges: &mut LongMerges) -> Result<Attempt> {
        let Self { curated, request, budget, follows_other_work } = self;
        let last = request.batch.sequence;
        let mut has_whole_invocation = !follows_other_work || !budget.has_spent_percent(NEGLIGIBLE);
        long_merges.unfinished = None;
        let mut excerpts = None;
        if let Some(current) = current.filter(|current| long_merges.are_in_steps && request.has_effect(Some(current))) {
            let is_time_up = || budget.has_spent_percent(SEARCH_UNTIL);
            match curated.search_in_steps(current, &request, is_time_up).boxed().await {
                Err(error) => return Err(curated.unless_moved_on(current, error).await),
                Ok(Step::Unsuited) => {}
                Ok(Step::Complete(found)) => excerpts = Some(found),
                Ok(Step::Advanced { complete: Some(found) }) if !budget.has_spent_percent(APPLY_AFTER_SEARCH_UNTIL) => {
                    excerpts = Some(found);
                    has_whole_invocation = false;
                }
                Ok(Step::Advanced { .. }) => {
                    long_merges.unfinished = Some(last);
                    return Ok(Attempt::OutOfTime);
                }
            }
        }
        let request = ApplyRequest { excerpts: excerpts.as_ref(), ..request };
        let Some((version, has_committed)) =
            budget.until_percent(APPLY_UNTIL, curated.apply(current, &request)).await?
        else {
            long_merges.unfinished = Some(last);
            if has_whole_invocation {
                make_smaller(long_merges, &request)?;
            }
            return Ok(Attempt::OutOfTime);
        };
        if has_committed && last == request.last_batch {
            long_merges.most_joined = None;
        }
        if has_committed && excerpts.is_some() {
            curated.delete_excerpts_up_to(last).await?;
        }
        Ok(Attempt::Ended { version: Box::new(version), has_committed })
    }
}

/// After a merge has had a whole invocation. Fails if nothing is left to try.
fn make_smaller(long_merges: &mut LongMerges, request: &ApplyRequest) -> Result<()> {
    match request.joined.len() as u64 {
        _ if !long_merges.are_in_steps => long_merges.are_in_steps = true,
        0 => return Err(too_slow()),
        others => long_merges.most_joined = Some(others.div_ceil(2)),
    }
    Ok(())
}

pub fn too_slow() -> Error {
    Error::stopped("applying a batch takes longer than one invocation")
        .remedy("Raise the stack's MemoryMb, which gives it more CPU too. For later batches, lower `batch_rows`.")
}
