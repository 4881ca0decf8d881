//! The start of a run: advances the low watermark, takes the snapshot, and resumes the unfinished sync or begins one.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tidemark_core::batch::Batch;
use tidemark_core::bookmark::{Bookmark, Value, Watermark};
use tidemark_core::definition::Table;
use tidemark_core::policy::{BulkRead, WatermarkKind};
use tidemark_core::ports::{Connector, CursorKind, Description, Horizon, Source};
use tidemark_core::query::Order;
use tidemark_core::run::{Action, Run};
use tidemark_core::schema::SourceColumn;
use tidemark_core::state::{Checksum, Resume, Stage, SyncIdentity, SyncKind, SyncState};
use tidemark_core::{Error, Result};
use tidemark_lake::hash_index::HashIndex;
use tidemark_runtime::{Budget, Context};

use super::member_watermarks;
use super::reader::QueryReader;
use super::snapshot::{Pace, Snapshot};
use super::watermark::{WatermarkTracker, guarantee};
use crate::run::evolution::{SchemaChange, follow_source};
use crate::run::identity;
use crate::run::log::open_log;
use crate::run::redaction::source::open_redacted;

#[derive(Clone, Copy)]
pub struct QuerySource<'a> {
    pub context: &'a Context,
    pub connector: &'a dyn Connector,
    pub table: &'a Table,
}

impl<'a> QuerySource<'a> {
    pub async fn start(
        self,
        mut state: SyncState,
        last_batch: Option<&Batch>,
        budget: &'a Budget,
        run: &'a mut Run,
    ) -> Result<QueryReader<'a>> {
        let Self { context, connector, table } = self;
        let backfill = state.resume().map_or(state.requests.backfill.as_ref(), Resume::backfill).cloned();
        if backfill.is_some() && run.action == Action::Extract {
            run.action = Action::Backfill;
        }
        let source = open_redacted(context, connector, table).await?;
        let opened = source.description();
        let identity = follow_source(context, table, &opened, &mut state, last_batch, run).await?;
        prepare_bookmark(table, &opened, &mut state, run)?;

        // An unload takes several runs, and a reconcile follows only a sync that fits in one. So its new rows wait.
        let is_reconciling = state.verify.doubt.as_ref().is_some_and(|doubt| doubt.is_passed);
        let yields = is_reconciling && table.strategy.traits().is_written_by_source;
        let may_advance = !yields && state.resume().is_none() && backfill.is_none() && !state.requests.paused;
        let candidate = take_snapshot(self, source.as_ref(), may_advance, &mut state, run).await?;
        let description = source.description();
        check_still_the_same(table, &opened, &description, &identity, &state)?;

        let change = SchemaChange::of(table, &description, &identity, &state)?;
        let order = cursor(table, &description);
        let low_watermark = state.bookmark.low_watermark.clone();
        let probe = (!table.strategy.reads_log()).then_some((source.as_ref(), &order, low_watermark.as_ref()));
        change.fill(table, &description, &identity, probe, &mut state, run).await?;
        run.warnings.extend(change.warnings(&state.schema));
        let found = HashIndex::load(&context.objects, state.reader.hash_index.as_ref()).await;
        // A replacement starts with no index, so a damaged one must not stand in its way.
        let found = if change.replaces { found.unwrap_or_default() } else { found? };
        let mut hash_index = found.clone();
        let rows_known = rows_known(&state);
        change.invalidate(&mut state, &mut hash_index);

        let resume = state.take_resume().unwrap_or_else(|| {
            let kind = match backfill {
                Some(range) => SyncKind::Backfill(range),
                None if change.replaces => SyncKind::Replace,
                None => SyncKind::Incremental,
            };
            let from_the_start = state.bookmark.low_watermark.is_none() || description.cursor.is_empty();
            let is_redelivery =
                kind != SyncKind::Replace && (state.requests.redelivery || kind != SyncKind::Incremental);
            let has_rows_behind =
                hash_index.parts.is_empty() && candidate.low_watermark != state.bookmark.low_watermark;
            Resume {
                begun_by: run.number,
                stage: first_stage(table, &kind, is_redelivery, has_rows_behind),
                by_key: description.key_is_enforced && !identity.key.is_empty() && from_the_start,
                candidate,
                kind,
                has_batch: false,
                is_redelivery,
                resume_at: None,
                split_rows: context.limits.split_rows,
                rows_known,
                rows_deleted: 0,
                checksum: Checksum::default(),
                unload: None,
                fan_out: None,
            }
        });
        run.sync_begun_by = resume.begun_by;
        let expected =
            description.traits.estimated_rows.filter(|_| resume.replaces() || table.strategy.diffs_snapshots());
        context.meter.rows_expected.store(expected.unwrap_or(0), Ordering::Relaxed);
        let snapshot = Arc::new(Snapshot {
            key: change.schema.lake_names(&identity.key),
            unique_keys: description.key_is_enforced,
            cursor: order,
            pace: Pace::new(&context.meter, table.connection.rows_per_second),
            schema: change.schema,
            mode: table.stored_mode(Some(&identity)),
            source,
            identity,
        });
        Ok(QueryReader {
            context,
            connector,
            table,
            budget,
            run,
            snapshot,
            state,
            resume,
            hash_index,
            found,
            has_advanced: false,
            precedes_comparison: false,
            range_end: None,
            deletes: Vec::new(),
        })
    }
}

/// `has_rows_behind` says that the low watermark moves, and that no index covers the rows which it passes.
fn first_stage(table: &Table, kind: &SyncKind, is_redelivery: bool, has_rows_behind: bool) -> Stage {
    let has_bulk = match (table.strategy.traits().bulk_read, kind) {
        (BulkRead::Always, _) | (BulkRead::WhenLarge, SyncKind::Backfill(_)) => true,
        (BulkRead::WhenReplacing, _) => *kind == SyncKind::Replace,
        (BulkRead::WhenLarge, SyncKind::Replace) => has_rows_behind,
        (BulkRead::WhenLarge, SyncKind::Incremental) => is_redelivery && has_rows_behind,
    };
    if has_bulk { Stage::Bulk } else { Stage::Overlap { past_candidate: false, parts_done: 0 } }
}

/// Those that the table had when its sync began, as far as the state shows that.
fn rows_known(state: &SyncState) -> u64 {
    let indexed = state.reader.hash_index.as_ref().map(|index| index.rows);
    let counted = state.reader.checksum.map(|checksum| checksum.rows).or(indexed);
    state.resume().map_or(counted.unwrap_or(0), |resume| resume.rows_known)
}

fn check_still_the_same(
    table: &Table,
    opened: &Description,
    description: &Description,
    before: &SyncIdentity,
    state: &SyncState,
) -> Result<()> {
    let now = identity::of_database(table, description)?;
    let renames = state.schema.clone().follow_renames(&description.columns, &table.renamed);
    let is_retyped = |column: &SourceColumn| {
        opened.columns.iter().any(|it| it.name == column.name && !it.column_type.widens_to(&column.column_type))
    };
    let has_new_type = state.schema.last_id > 0 && description.columns.iter().any(is_retyped);
    if !has_new_type && now.key == before.key && now.collations == before.collations && renames.is_empty() {
        return Ok(());
    }
    Err(Error::transient("the table's key or columns changed as the run began"))
}

fn prepare_bookmark(table: &Table, description: &Description, state: &mut SyncState, run: &mut Run) -> Result<()> {
    if state.identity().is_none() {
        if description.leading_column().is_some_and(|column| column.source_type == "uuid") {
            run.warnings.push("the cursor is a uuid. If it is random, most new rows will be missed".to_owned());
        }
        if table.timezone.is_none() && description.cursor_kind == CursorKind::LocalTime {
            let warning = "the cursor has no time zone, so each run reads up to a day again. Set `timezone`";
            run.warnings.push(warning.to_owned());
        }
    }
    state.guarantee = Some(guarantee(table, description));
    run.warnings.extend(description.warnings.iter().cloned());
    // A command cannot check its values before the table's first run, nor against a cursor that has just changed.
    let low_watermark = state.bookmark.low_watermark.as_ref();
    let set = low_watermark.filter(|mark| state.requests.redelivery && matches!(mark, Watermark::After(_)));
    let range = state.requests.backfill.iter().flat_map(|range| [&range.from, &range.to]).flatten();
    for value in range.chain(set.and_then(Watermark::leading_value)) {
        value.check_fits(&description.leading_type()).map_err(|error| error.at("`bookmark set` or `backfill`"))?;
    }
    if let (None, None, Some(start)) = (state.resume(), low_watermark, &table.start) {
        state.bookmark.low_watermark = Some(Watermark::From(Value::typed(start)));
    }
    Ok(())
}

pub fn cursor(table: &Table, description: &Description) -> Order {
    Order { terms: description.cursor.clone(), direction: table.direction }
}

/// Returns the bookmark that a sync under this snapshot may end at.
async fn take_snapshot(
    QuerySource { context, connector, table }: QuerySource<'_>,
    source: &dyn Source,
    may_advance: bool,
    state: &mut SyncState,
    run: &mut Run,
) -> Result<Bookmark> {
    let mut candidate = state.bookmark.clone();
    if may_advance && table.strategy.has_cursor() {
        let description = &source.description();
        let tracker =
            WatermarkTracker { member: None, context, source, table, description, cursor: &cursor(table, description) };
        candidate = match description.members.is_empty() {
            true => tracker.candidate(state, &mut run.warnings).await?,
            false => member_watermarks::candidate(tracker, state, &mut run.warnings).await?,
        };
    }
    if table.strategy.reads_log() && state.log_position().is_none() {
        candidate = Bookmark::in_log(open_log(context, connector, &table.connection).await?.join(table).await?);
        if state.identity().is_some() {
            // The table has had a gap, and is in doubt. It follows the log from here.
            state.bookmark = candidate.clone();
        }
    }
    let horizon = source.freeze().await?;
    if table.strategy.traits().watermark == WatermarkKind::TransactionId {
        let next = transaction_watermark(&state.bookmark, horizon)?;
        candidate.low_watermark = may_advance.then_some(next).or(candidate.low_watermark);
    }
    Ok(candidate)
}

/// Every transaction before the oldest open one has ended, so no row can still appear with a lower `xmin`.
fn transaction_watermark(bookmark: &Bookmark, horizon: Horizon) -> Result<Watermark> {
    match bookmark.low_watermark {
        Some(Watermark::Transaction(low_watermark)) if low_watermark > horizon.next => {
            Err(Error::stopped("the server's transaction ids are behind the bookmark, so it was restored or replaced")
                .or_reload())
        }
        Some(Watermark::Transaction(low_watermark)) => {
            Ok(Watermark::Transaction(low_watermark.max(horizon.oldest_open)))
        }
        _ => Ok(Watermark::Transaction(horizon.oldest_open)),
    }
}
