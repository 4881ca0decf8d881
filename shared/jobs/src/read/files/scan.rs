//! One run over a table's files: which to read, and what is left for the next.

use tidemark_core::definition::Engine;
use tidemark_core::ingest::Scan;
use tidemark_core::ports::FileSearch;
use tidemark_core::run::{Action, Outcome};
use tidemark_core::{Error, Result};
use tidemark_runtime::Budget;

use super::gather::{Gathered, Gatherer, Wanted};
use super::load::Loader;
use super::partitions::is_awaited_marker;
use super::trial::inherit_contract;
use crate::run::ingest::delivery::Delivery;

/// Returns what the next run should look for.
pub async fn read_files(
    delivery: &mut Delivery<'_>,
    search: &FileSearch,
    budget: &Budget,
) -> Result<Option<FileSearch>> {
    let table = delivery.table;
    let Engine::Files(location) = &table.connection.engine else {
        return Err(Error::stopped("the table is not fed by files"));
    };
    let inbox = &delivery.context.inboxes.open(location).await?;
    let mut names = if let FileSearch::Files(names) = search { names.clone() } else { Vec::new() };
    names.sort();
    names.dedup();
    if delivery.ingest.scan.is_none() && (*search == FileSearch::Everything || delivery.is_afresh()) {
        delivery.ingest.scan = Some(Scan { begun_by: delivery.run.number, after: None });
        names.clear();
    }

    if !delivery.is_afresh() && delivery.ledger.contract().is_none() {
        let expected = inherit_contract(delivery.context, inbox, &mut delivery.ledger, &delivery.expected).await?;
        delivery.adopt_contract(&expected);
    }
    let partial_file = delivery.ledger.take_partial_file();
    if let Some(partial_file) = partial_file {
        Loader { delivery, inbox, budget }.resume(partial_file).await?;
    } else if !names.is_empty() {
        let mut gatherer = Gatherer { delivery, inbox, budget };
        let gathered = gatherer.named(&names).await?;
        let markers: Vec<String> = names.iter().filter(|name| is_awaited_marker(table, name)).cloned().collect();
        let reached = gatherer.load_gathered(gathered, &markers).await?;
        names.retain(|name| reached.as_ref().is_some_and(|reached| name > reached));
        if let Some(reached) = reached.filter(|_| table.replaces_partitions()) {
            // The rest of a folder may be files that no event has named.
            let scan = delivery.ingest.scan.get_or_insert(Scan { begun_by: 0, after: Some(reached.clone()) });
            scan.after = scan.after.take().min(Some(reached));
        }
    } else {
        list(&mut Gatherer { delivery, inbox, budget }).await?;
    }

    Loader { delivery, inbox, budget }.fill_unchanged_values().await?;
    let is_unfinished = delivery.ingest.scan.is_some() || delivery.ledger.has_partial_file();
    let next =
        if names.is_empty() { is_unfinished.then_some(FileSearch::Sweep) } else { Some(FileSearch::Files(names)) };
    if next.is_some() {
        delivery.run.outcome = Outcome::Partial;
    }
    Ok(next)
}

/// Sweeps, or goes on with the scan.
async fn list(gatherer: &mut Gatherer<'_, '_>) -> Result<()> {
    let swept = if gatherer.delivery.ingest.scan.is_none() { gatherer.sweep().await? } else { None };
    if let Some(wanted) = swept {
        let gathered = Gathered { wanted, ..Gathered::default() };
        if let Some(reached) = gatherer.load_gathered(gathered, &[]).await? {
            // It has missed the start, so it must not pass for a scan that was asked for.
            gatherer.delivery.ingest.scan = Some(Scan { begun_by: 0, after: Some(reached) });
        }
    } else if let Some(Scan { begun_by, after }) = gatherer.delivery.ingest.scan.clone() {
        gatherer.delivery.run.action = Action::Extract;
        gatherer.delivery.run.sync_begun_by = begun_by;
        let gathered = gatherer.after(after.as_deref(), usize::MAX).await?;
        let reached = gatherer.load_gathered(gathered, &[]).await?;
        gatherer.delivery.ingest.scan = reached.map(|reached| Scan { begun_by, after: Some(reached) });
    }
    let delivery = &mut gatherer.delivery;
    if delivery.ingest.scan.is_some() {
        return Ok(());
    }
    delivery.ingest.rereads.clear();
    if delivery.ingest.files == 0
        && delivery.run.inflow == Default::default()
        && !delivery.ledger.has_changed()
        && delivery.run.warnings.is_empty()
    {
        let place = delivery.table.connection.public_url();
        let pattern = delivery.spec.pattern.text();
        delivery.warn(format!("no file in {place} matches `{pattern}` yet"));
    }
    gatherer.release_those_gone().await
}

impl Gatherer<'_, '_> {
    /// Returns the last name that is dealt with, unless all are and the listing has ended.
    async fn load_gathered(&mut self, mut gathered: Gathered, markers: &[String]) -> Result<Option<String>> {
        let replaces = self.delivery.table.replaces_partitions();
        let gone = if replaces { self.complete_folders(&mut gathered, markers).await? } else { Vec::new() };
        let Gathered { wanted, stopped_at, .. } = gathered;
        let names: Vec<String> = wanted.iter().map(|Wanted { file, .. }| file.name.clone()).collect();
        let done = Loader { delivery: self.delivery, inbox: self.inbox, budget: self.budget }.load(wanted).await?;
        self.retract(gone).await?;
        // A scan does not end on a file that is partly read, so that the run which ends it has seen every row in.
        let is_cut_short = done < names.len() || self.delivery.ledger.has_partial_file();
        Ok(if is_cut_short { names.into_iter().nth(done.saturating_sub(1)) } else { stopped_at })
    }
}
