//! A bulk stage that one run has not finished is cut into ranges, which several invocations read at once.
//!
//! A range is read without the table's lease. Its reader then takes the lease for an ordinary run, which commits the
//! files as a batch if the state still lists the range, and cuts the next.

use tidemark_core::Result;
use tidemark_core::bookmark::Position;
use tidemark_core::run::{Action, Run, add_counts};
use tidemark_core::schema::TableSchema;
use tidemark_core::state::{Checksum, FanOut, KeyRange, Resume, TableState};
use tidemark_runtime::Budget;

use super::bulk;
use super::reader::QueryReader;
use super::start::QuerySource;
use crate::run::draft::Draft;

/// What was read of one range.
pub struct SplitResult {
    range: KeyRange,
    /// With the sync that it is of, and its counts.
    run: Run,
    schema: TableSchema,
    draft: Draft,
    checksum: Checksum,
    split_rows: u64,
    /// Where the rest starts, if there was no time for all.
    rest: Option<Option<Position>>,
}

/// After a run that has left some of the stage. Each range gets as many rows as that run managed.
pub async fn begin(reader: &mut QueryReader<'_>) -> Result<()> {
    let snapshot = &reader.snapshot;
    let resume = &mut reader.resume;
    // Where a key can repeat, the last batch would win, and not the last row.
    let has_any_order = snapshot.unique_keys || snapshot.key.is_empty() || snapshot.identity.row_match.appends();
    let may_fan_out = reader.context.services.is_deployed && reader.table.scaling.workers > 1 && has_any_order;
    if !may_fan_out || !reader.has_advanced || reader.table.replaces_partitions() {
        return Ok(());
    }
    resume.fan_out = Some(FanOut { range_rows: reader.run.rows_read.max(1), ..FanOut::default() });
    cut_ranges(reader).await
}

/// Returns whether the stage is complete.
pub async fn collect(
    reader: &mut QueryReader<'_>,
    draft: &mut Draft,
    split_result: Option<SplitResult>,
) -> Result<bool> {
    if let (Some(split_result), Some(fan_out)) = (split_result, &mut reader.resume.fan_out) {
        let is_wanted =
            split_result.run.sync_begun_by == reader.resume.begun_by && split_result.schema == reader.snapshot.schema;
        match fan_out.ranges.iter().position(|range| is_wanted && *range == split_result.range) {
            Some(place) => {
                let end = fan_out.ranges.remove(place).end;
                split_result.rest.into_iter().for_each(|start| fan_out.add(start, end.clone()));
                reader.resume.checksum.add(split_result.checksum.rows, split_result.checksum.sum);
                reader.resume.split_rows = split_result.split_rows;
                reader.has_advanced = true;
                reader.run.rows_read = split_result.run.rows_read;
                reader.run.started_at = split_result.run.started_at;
                add_counts(&mut reader.run.values_nulled, &split_result.run.values_nulled);
                let sequence = std::mem::replace(draft, split_result.draft).sequence;
                draft.sequence = sequence;
            }
            None => split_result.draft.discard().await,
        }
    }
    cut_ranges(reader).await?;
    Ok(reader.resume.fan_out.take_if(|fan_out| fan_out.is_cut && fan_out.ranges.is_empty()).is_some())
}

pub fn has_room(fan_out: &FanOut, workers: usize) -> bool {
    !fan_out.is_cut && fan_out.ranges.len() < workers
}

/// The source counts the rows, so ranges are even whatever the keys are like.
async fn cut_ranges(reader: &mut QueryReader<'_>) -> Result<()> {
    let Some(mut fan_out) = reader.resume.fan_out.take() else { return Ok(()) };
    while has_room(&fan_out, reader.table.scaling.workers) {
        let cutting = bulk::cut(reader, reader.resume.resume_at.as_ref(), fan_out.range_rows);
        let Some(end) = reader.step(cutting).await? else {
            if !reader.has_advanced {
                fan_out.range_rows = fan_out.range_rows.div_ceil(2);
            }
            break;
        };
        fan_out.is_cut = end.is_none();
        reader.has_advanced = true;
        fan_out.add(std::mem::replace(&mut reader.resume.resume_at, end.clone()), end);
    }
    reader.resume.fan_out = Some(fan_out);
    Ok(())
}

/// Reads one range with no lease. None if a change of columns has voided the sync.
pub async fn read_range(
    source: QuerySource<'_>,
    stored: &TableState,
    range: &KeyRange,
    budget: &Budget,
) -> Result<Option<SplitResult>> {
    let QuerySource { context, table, .. } = source;
    let mut run = Run::begin(stored.epoch + 1, Action::Extract, context.clock.now(), &stored.sync_state.bookmark);
    let mut reader = source.start(stored.sync_state.clone(), None, budget, &mut run).await?;
    if reader.resume.fan_out.is_none() {
        return Ok(None);
    }
    reader.resume.resume_at = range.start.clone();
    reader.range_end = range.end.clone();
    reader.resume.checksum = Checksum::default();
    let mut draft = Draft::ahead(&context.objects, &table.id, stored.sequence + 1);
    let is_read = bulk::read(&mut reader, &mut draft).await?;
    let schema = reader.snapshot.schema.clone();
    let Resume { checksum, split_rows, resume_at, .. } = reader.resume;
    let rest = (!is_read).then_some(resume_at);
    Ok(Some(SplitResult { range: range.clone(), run, schema, draft, checksum, split_rows, rest }))
}
