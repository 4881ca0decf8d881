//! The low watermarks of a union. Each member has its own, and all wait for the same transactions.

use std::collections::BTreeMap;

use tidemark_core::Result;
use tidemark_core::bookmark::{Bookmark, Value, Watermark};
use tidemark_core::definition::Overlap;
use tidemark_core::state::SyncState;

use super::watermark::{WatermarkTracker, is_ahead_of};
use crate::run::members::rewind;

/// The bookmark that the sync will end at.
pub async fn candidate(
    tracker: WatermarkTracker<'_>,
    state: &mut SyncState,
    warnings: &mut Vec<String>,
) -> Result<Bookmark> {
    let members = &tracker.description.members;
    let watermark_of = |state: &SyncState, name: &str| state.bookmark.low_watermark.as_ref()?.of_member(name).cloned();
    let now = tracker.source.clock().await?;
    let mut tops = BTreeMap::new();
    let mut moved = BTreeMap::new();
    for member in members.iter().filter(|member| member.digest.is_ok()) {
        let name = &member.name;
        let own = WatermarkTracker { member: Some(member), ..tracker };
        let sequence = own.sequence().await?;
        let sequence = sequence.as_ref();
        let floor = |state: &SyncState| {
            let pending = state.reader.pending_watermarks.iter().rev().find_map(|pending| pending.members.get(name));
            pending.cloned().or_else(|| watermark_of(state, name)?.leading_value().cloned())
        };
        // One that was emptied or made anew may count from its beginning again.
        let is_doubted =
            state.verify.doubt.iter().flat_map(|doubt| &doubt.members).any(|doubted| doubted.contains(name));
        if let Some(floor) = floor(state)
            && (sequence.is_some_and(|sequence| is_ahead_of(sequence, &floor))
                || (is_doubted && own.reached(sequence, Some(&Watermark::From(floor)), now).await?.is_none()))
        {
            rewind(tracker.table, state, name);
        }
        if tracker.table.overlap == Overlap::None {
            let reached = own.reached(sequence, watermark_of(state, name).as_ref(), now).await?;
            moved.extend(reached.map(|position| (name.clone(), Watermark::After(position))));
        } else {
            tops.extend(own.top_beyond(sequence, floor(state).as_ref(), now).await?.map(|top| (name.clone(), top)));
        }
    }
    let ripe = tracker.settle((!tops.is_empty()).then_some((Value::Null, tops)), state, warnings).await?;
    moved.extend(ripe.into_iter().flat_map(|ripe| ripe.members).map(|(name, top)| (name, Watermark::From(top))));

    let watermarks = members.iter().filter_map(|member| {
        let moved = moved.remove(&member.name).filter(|_| member.digest.is_ok());
        Some((member.name.clone(), moved.or_else(|| watermark_of(state, &member.name))?))
    });
    let watermarks: BTreeMap<String, Watermark> = watermarks.collect();
    Ok(Bookmark { position: None, low_watermark: (!watermarks.is_empty()).then_some(Watermark::ByMember(watermarks)) })
}
