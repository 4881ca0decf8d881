//! The records that an event source mapping brings. Each shard's offset moves in the commit of their batch.

use std::collections::BTreeMap;

use tidemark_core::bookmark::Value;
use tidemark_core::definition::{Changes, Definition, Engine, Table};
use tidemark_core::intake::{Offset, Problem, StreamRecord};
use tidemark_core::run::{Action, Run};
use tidemark_core::{Error, Result};
use tidemark_formats::{Cells, Conversion, Findings, Reject, Survey, Typing, stream_cells};

use super::delivery::Delivery;
use super::{Ingester, too_slow};
use crate::lease::when_free;
use crate::running::{Running, Work};
use crate::{Budget, Context};

/// So that the state fits in a DynamoDB item. Those that were quiet longest are forgotten, as closed shards are.
const MOST_SHARDS: usize = 1_000;

/// Gives each table its share of the records. An error means that all must come again, and those that are loaded
/// by then are skipped. `names` are what the event calls its stream.
pub async fn deliver_records(
    context: &Context,
    definition: &Definition,
    names: &[String],
    records: &[StreamRecord],
    budget: &Budget,
) -> Result<Vec<(String, Run)>> {
    let is_fed = |table: &&Table| matches!(&table.connection.engine, Engine::Stream(stream) if names.contains(stream));
    let tables: Vec<&Table> = definition.tables.iter().filter(is_fed).collect();
    if tables.is_empty() {
        let name = names.first().map_or("", String::as_str);
        return Err(Error::stopped(format!("no source in the definition has `stream: {name}`"))
            .remedy("Add one, and apply it."));
    }
    let mut runs = Vec::new();
    let mut failure = None;
    for table in tables {
        let ingester = Ingester { context, table };
        let feed = ingester.feed()?;
        let own: Vec<&StreamRecord> = records.iter().filter(|record| feed.pattern.matches(&record.subject)).collect();
        if !own.is_empty() {
            // Each shard has an invocation of its own, and they take turns at the table.
            match when_free(budget.slice().to_std().unwrap_or_default() / 4, || run(ingester, &own, budget)).await {
                Ok(run) => runs.push((table.name.clone(), run)),
                Err(error) => failure = Some(error.at(&table.id)),
            }
        }
    }
    failure.map_or(Ok(runs), Err)
}

async fn run(ingester: Ingester<'_>, records: &[&StreamRecord], budget: &Budget) -> Result<Run> {
    let mut running = Running::start(ingester.context, &ingester.table.id, Action::Arrival, budget).await?;
    let Running { claim, run, draft, .. } = &mut running;
    let work =
        budget.job(async { deliver(Delivery::begin(ingester, &claim.state, run, draft).await?, records).await }).await;
    Ok(running.finish(work.and_then(|work| Ok((work.ok_or_else(too_slow)?, ())))).await?.0)
}

async fn deliver(mut delivery: Delivery<'_>, records: &[&StreamRecord]) -> Result<Work> {
    let fresh = advance(&mut delivery.intake.offsets, records).map_err(|error| {
        error.remedy(format!("If the topic was made anew, run `tidemark bookmark reset {}`.", delivery.table.id))
    })?;
    if let Some(last) = fresh.last().filter(|_| !delivery.progress.orders.paused) {
        delivery.progress.bookmark.position =
            Some(vec![Value::Text(last.shard.clone()), Value::Number(last.offset.clone())]);
    }
    let expected = delivery.expected.clone();
    let mut rejects = Vec::new();
    let mut indexed: Vec<(u64, &[u8])> = Vec::new();
    for (record, index) in fresh.iter().zip(0..) {
        match &record.data {
            Some(data) => indexed.push((index, data)),
            // Debezium sends one after each delete, for the sake of log compaction.
            None if delivery.feed.parsing.changes == Some(Changes::Debezium) => {}
            None => {
                rejects.push(reject(index, "the record has no value. To delete, send the row with an `operation`", b""))
            }
        }
    }

    // What would refuse a whole file must not hold up a stream, so records are halved until the culprit is alone.
    let mut typing = Typing::new(&expected);
    let mut passed = Vec::<(Cells, Findings)>::new();
    let mut groups = vec![&indexed[..]];
    while let Some(group) = groups.pop() {
        let cells = stream_cells(group.iter().copied(), &expected);
        let findings = Survey::of(&cells, &expected).conclude(&expected, false);
        match (findings.and_then(|findings| typing.admit(&findings).map(|()| findings)), group) {
            (Ok(findings), _) => passed.push((cells, findings)),
            (Err(_), []) => {}
            (Err(problem), [(index, data)]) => rejects.push(reject(*index, &problem.reason, data)),
            (Err(_), _) => groups.extend([&group[group.len() / 2..], &group[..group.len() / 2]]),
        }
    }
    delivery.settle_schema(&typing)?;
    for (cells, findings) in passed {
        let mut converted = Conversion::new(&expected, &delivery.schema, &findings).convert(cells)?;
        rejects.append(&mut converted.rejects);
        delivery.write(converted, None).await?;
    }
    for mut reject in rejects {
        let record = reject.problem.line.take().and_then(|index| fresh.get(index as usize));
        let origin = record.map(|record| format!("{}/{}", record.shard, record.offset)).unwrap_or_default();
        reject.record.retain(|_| delivery.table.columns.is_none());
        delivery.warn(format!("record {origin} is in quarantine: {}", reject.problem));
        delivery.reject_rows(&origin, &[reject]).await?;
    }
    delivery.conclude().await
}

fn reject(index: u64, reason: &str, data: &[u8]) -> Reject {
    Reject { problem: Problem::at(index, reason), rows: 1, record: String::from_utf8_lossy(data).into_owned() }
}

/// Moves the offsets past the records, and returns those that were not behind them already.
fn advance<'a>(offsets: &mut BTreeMap<String, Offset>, records: &[&'a StreamRecord]) -> Result<Vec<&'a StreamRecord>> {
    let numeric = |digits: &'_ str| (digits.trim_start_matches('0').len(), digits.trim_start_matches('0').to_owned());
    let mut fresh = Vec::new();
    for record in records {
        let known = offsets.get(&record.shard);
        match known.filter(|known| numeric(&record.offset) <= numeric(&known.number)) {
            // A redelivered record cannot be later than all that came before it.
            Some(known) if record.time > known.latest => {
                return Err(Error::stopped(format!(
                    "{} has new records at offsets that are loaded already",
                    record.shard
                )));
            }
            Some(_) => {}
            None => {
                let latest = known.map_or(record.time, |known| known.latest.max(record.time));
                offsets.insert(record.shard.clone(), Offset { number: record.offset.clone(), latest });
                fresh.push(*record);
            }
        }
    }
    while offsets.len() > MOST_SHARDS
        && let Some(quietest) = offsets.iter().min_by_key(|(_, offset)| offset.latest).map(|(shard, _)| shard.clone())
    {
        offsets.remove(&quietest);
    }
    Ok(fresh)
}
