//! The records that an event source mapping brings. Each shard's offset moves in the commit of their batch.

pub mod backlog;

use std::collections::{BTreeMap, BTreeSet};

use tidemark_core::bookmark::Value;
use tidemark_core::definition::{Changes, IngestSpec};
use tidemark_core::ingest::{Offset, Problem, StreamRecord};
use tidemark_core::run::Outcome;
use tidemark_core::{Error, Result};
use tidemark_formats::{
    Cells, Conversion, Effect, Findings, Reject, SourceTable, StreamParser, Subject, Survey, Typing, subjects,
};

use self::backlog::Backlog;
use crate::run::ingest::delivery::Delivery;
use crate::run::outcome::ReadOutcome;

/// So that the state fits in a DynamoDB item. Those that were quiet longest are forgotten, as closed shards are.
const MOST_SHARDS: usize = 1_000;

/// Loads the table's backlog, and these records after it. `passed_over` gets the source tables that are not its own.
pub async fn read_records(
    mut delivery: Delivery<'_>,
    records: &[&StreamRecord],
    passed_over: &mut BTreeSet<SourceTable>,
) -> Result<ReadOutcome> {
    let backlog = Backlog { objects: &delivery.context.objects, table: &delivery.table.id };
    if backlog.is_empty().await? {
        load(&mut delivery, records, passed_over).await?;
        return delivery.conclude().await;
    }
    if delivery.ingest.offsets.is_empty() && delivery.has_earlier_batches() {
        let warning = "the backlog has moved the offsets that were forgotten. To have the stream's earlier records sent again, \
                       have them forgotten once more";
        delivery.warn(warning.to_owned());
    }
    backlog.add(records).await?;
    let taken = backlog.take().await?;
    load(&mut delivery, &taken.records.iter().collect::<Vec<_>>(), passed_over).await?;
    if taken.has_more {
        delivery.run.outcome = Outcome::Partial;
    }
    let mut outcome = delivery.conclude().await?;
    outcome.superseded.extend(taken.keys);
    Ok(outcome)
}

async fn load(
    delivery: &mut Delivery<'_>,
    records: &[&StreamRecord],
    passed_over: &mut BTreeSet<SourceTable>,
) -> Result<()> {
    let fresh = advance(&mut delivery.ingest.offsets, records).map_err(|error| {
        error.remedy(format!("If the topic was recreated, run `tidemark bookmark reset {}`.", delivery.table.id))
    })?;
    if let Some(last) = fresh.last().filter(|_| !delivery.sync_state.requests.paused) {
        delivery.sync_state.bookmark.position =
            Some(vec![Value::Text(last.shard.clone()), Value::Number(last.offset.clone())]);
    }
    let expected = delivery.expected.clone();
    let mut rejects = Vec::new();
    let mut indexed: Vec<(u64, &[u8])> = Vec::new();
    for (record, index) in fresh.iter().zip(0..) {
        match &record.data {
            Some(data) => indexed.push((index, data)),
            // Debezium sends one after each delete, for the sake of log compaction.
            None if delivery.spec.parsing.changes == Some(Changes::Debezium) => {}
            None => {
                rejects.push(reject(index, "the record has no value. To delete, send the row with an `operation`", b""))
            }
        }
    }

    // What would refuse a whole file must not hold up a stream, so records are halved until the culprit is alone.
    let mut typing = Typing::new(&expected);
    let mut passed = Vec::<(Cells, Findings)>::new();
    let parser = StreamParser::new(&indexed, &expected);
    let mut groups = vec![&indexed[..]];
    while let Some(group) = groups.pop() {
        let cells = parser.cells(group).map_err(|problem| Error::stopped(problem.reason))?;
        passed_over.extend(cells.passed_over().iter().cloned());
        let findings = Survey::of(&cells, typing.expected()).conclude(typing.expected(), None);
        let admitted = findings.and_then(|mut it| typing.admit(&mut it, Effect::Unchecked).map(|()| it));
        match (admitted, group) {
            (Ok(findings), _) => passed.push((cells, findings)),
            (Err(_), []) => {}
            (Err(problem), [(index, data)]) => rejects.push(reject(*index, &problem.reason, data)),
            (Err(_), _) => groups.extend([&group[group.len() / 2..], &group[..group.len() / 2]]),
        }
    }
    if !passed_over.is_empty() {
        rejects.extend(of_other_tables(delivery.spec, &indexed));
    }
    delivery.settle_schema(&typing)?;
    delivery.adopt_contract(typing.expected());
    let notes: BTreeSet<String> = passed.iter().flat_map(|(_, findings)| findings.notes.clone()).collect();
    notes.into_iter().for_each(|note| delivery.warn(note));
    for (cells, findings) in passed {
        let mut converted = Conversion::new(&expected, &delivery.schema, &findings).convert(cells)?;
        rejects.append(&mut converted.rejects);
        delivery.write(converted, None).await?;
    }
    rejects.extend(delivery.fill_unchanged_values().await?.into_iter().map(|(_, reject)| reject));
    for mut reject in rejects {
        let record = reject.problem.line.take().and_then(|index| fresh.get(index as usize));
        let origin = record.map(|record| format!("{}/{}", record.shard, record.offset)).unwrap_or_default();
        reject.record.retain(|_| delivery.table.columns.is_none());
        delivery.warn(format!("record {origin} is in quarantine: {}", reject.problem));
        delivery.reject_rows(&origin, &[reject]).await?;
    }
    Ok(())
}

/// A backlog holds records of other source tables if `table` has been set since they came. No other table has had them.
fn of_other_tables(spec: &IngestSpec, records: &[(u64, &[u8])]) -> Vec<Reject> {
    let Some((changes, pattern)) = spec.parsing.changes.zip(spec.routing.pattern.as_ref()) else { return Vec::new() };
    let is_other = |subject: Subject| matches!(subject, Subject::Table(named) if !named.matches(pattern));
    let others = records.iter().filter(|(_, data)| subjects(data, changes).all(is_other));
    let reason = "it waited in the backlog, and is of a source table that `table` leaves out. Have it sent again";
    others.map(|(index, data)| reject(*index, reason, data)).collect()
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
