//! One run over a table's files: which to read, and what is left for the next.

use tidemark_core::Result;
use tidemark_core::definition::Engine;
use tidemark_core::intake::Scan;
use tidemark_core::ports::Look;
use tidemark_core::run::{Action, Outcome, Run};
use tidemark_core::state::TableState;

use super::Ingester;
use super::delivery::Delivery;
use super::gather::{Gathered, Gatherer, Wanted};
use super::load::Loader;
use super::partitions::is_awaited_marker;
use crate::Budget;
use crate::draft::Draft;
use crate::running::Work;

/// Also returns what the next run should look for.
pub async fn work(
    ingester: Ingester<'_>,
    look: &Look,
    state: &TableState,
    budget: &Budget,
    run: &mut Run,
    draft: &mut Draft,
) -> Result<(Work, Option<Look>)> {
    let Engine::Files(location) = &ingester.table.connection.engine else {
        return Err(tidemark_core::Error::stopped("the table is not fed by files"));
    };
    let inbox = &ingester.context.inboxes.open(location).await?;
    let mut delivery = Delivery::begin(ingester, state, run, draft).await?;
    let mut names = if let Look::Files(names) = look { names.clone() } else { Vec::new() };
    names.sort();
    names.dedup();
    if delivery.intake.scan.is_none() && (*look == Look::Everything || delivery.is_afresh()) {
        delivery.intake.scan = Some(Scan { begun_by: delivery.run.number, after: None });
        names.clear();
    }

    if let Some(in_hand) = delivery.ledger.take_in_hand() {
        Loader { delivery: &mut delivery, inbox, budget }.resume(in_hand).await?;
    } else if !names.is_empty() {
        let mut gatherer = Gatherer { delivery: &mut delivery, inbox, budget };
        let gathered = gatherer.named(&names).await?;
        let markers: Vec<String> =
            names.iter().filter(|name| is_awaited_marker(ingester.table, name)).cloned().collect();
        let reached = gatherer.load_gathered(gathered, &markers).await?;
        names.retain(|name| reached.as_ref().is_some_and(|reached| name > reached));
        if let Some(reached) = reached.filter(|_| ingester.table.curation.replaces_partitions) {
            // The rest of a folder may be files that no event has named.
            let scan = delivery.intake.scan.get_or_insert(Scan { begun_by: 0, after: Some(reached.clone()) });
            scan.after = scan.after.take().min(Some(reached));
        }
    } else {
        list(&mut Gatherer { delivery: &mut delivery, inbox, budget }).await?;
    }

    let is_unfinished = delivery.intake.scan.is_some() || delivery.ledger.has_in_hand();
    let next = if names.is_empty() { is_unfinished.then_some(Look::Sweep) } else { Some(Look::Files(names)) };
    if next.is_some() {
        delivery.run.outcome = Outcome::Partial;
    }
    Ok((delivery.conclude().await?, next))
}

/// Sweeps, or goes on with the scan.
async fn list(gatherer: &mut Gatherer<'_, '_>) -> Result<()> {
    if gatherer.delivery.intake.scan.is_none()
        && let Some(wanted) = gatherer.sweep().await?
    {
        let gathered = Gathered { wanted, stopped_at: None };
        if let Some(reached) = gatherer.load_gathered(gathered, &[]).await? {
            // It has missed the start, so it must not pass for a scan that was asked for.
            gatherer.delivery.intake.scan = Some(Scan { begun_by: 0, after: Some(reached) });
        }
    } else if let Some(Scan { begun_by, after }) = gatherer.delivery.intake.scan.clone() {
        gatherer.delivery.run.action = Action::Extract;
        gatherer.delivery.run.pass = begun_by;
        let gathered = gatherer.after(after.as_deref(), usize::MAX).await?;
        let reached = gatherer.load_gathered(gathered, &[]).await?;
        gatherer.delivery.intake.scan = reached.map(|reached| Scan { begun_by, after: Some(reached) });
    }
    let delivery = &mut gatherer.delivery;
    if delivery.intake.scan.is_some() {
        return Ok(());
    }
    delivery.intake.rereads.clear();
    if delivery.intake.files == 0 && delivery.run.inflow == Default::default() && !delivery.ledger.has_changed() {
        let place = delivery.table.connection.public_url();
        let pattern = delivery.feed.pattern.text();
        delivery.warn(format!("no file in {place} matches `{pattern}` yet"));
    }
    gatherer.release_those_gone().await
}

impl Gatherer<'_, '_> {
    /// Returns the last name that is dealt with, unless all are and the listing has ended.
    async fn load_gathered(&mut self, mut gathered: Gathered, markers: &[String]) -> Result<Option<String>> {
        let replaces = self.delivery.table.curation.replaces_partitions;
        let gone = if replaces { self.complete_folders(&mut gathered, markers).await? } else { Vec::new() };
        let Gathered { wanted, stopped_at } = gathered;
        let names: Vec<String> = wanted.iter().map(|Wanted { file, .. }| file.name.clone()).collect();
        let done = Loader { delivery: self.delivery, inbox: self.inbox, budget: self.budget }.load(wanted).await?;
        self.retract(gone).await?;
        // A scan does not end on a file in hand, so that the run which ends it has seen every row in.
        let is_cut_short = done < names.len() || self.delivery.ledger.has_in_hand();
        Ok(if is_cut_short { names.into_iter().nth(done.saturating_sub(1)) } else { stopped_at })
    }
}
