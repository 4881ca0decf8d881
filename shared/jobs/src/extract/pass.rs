//! One run's share of a pass: making or joining its plan, and what it leaves behind.

use std::sync::Arc;

use tidemark_core::batch::{Batch, Replacement};
use tidemark_core::bookmark::{Bookmark, Mark, Value};
use tidemark_core::definition::{Overlap, Strategy, Table};
use tidemark_core::ports::{CursorKind, Horizon};
use tidemark_core::query::Order;
use tidemark_core::run::{Action, Outcome, Run};
use tidemark_core::schema::TableSchema;
use tidemark_core::state::{Plan, Progress, Stage, TableState, Tally};
use tidemark_core::{Error, Result};
use tidemark_lake::digest::Digest;

use super::draft::Draft;
use super::reading::Reading;
use super::settle::{Settler, guarantee};
use super::{Extractor, Work, closing, open, shape, too_slow};
use crate::{Budget, Context};

const LARGE_WINDOW_ROWS: u64 = 1_000_000;

pub struct Pass<'a> {
    pub context: &'a Context,
    pub table: &'a Table,
    pub budget: &'a Budget,
    pub run: &'a mut Run,
    pub reading: Arc<Reading>,
    /// Its `plan` is held apart, in `plan`, until the run concludes.
    pub progress: Progress,
    pub plan: Plan,
    pub digest: Digest,
    /// The digest as the run found it, and the keys of its objects.
    found: (Digest, Vec<String>),
    /// Whether this run has finished a piece.
    pub has_advanced: bool,
}

impl<'a> Pass<'a> {
    pub async fn join_or_begin(
        extractor: Extractor<'a>,
        state: &TableState,
        budget: &'a Budget,
        run: &'a mut Run,
    ) -> Result<Self> {
        let Extractor { context, connector, table } = extractor;
        let mut progress = state.progress.clone();
        let source = connector.open(table).await?;
        let description = source.description();
        let shape = shape::resolve(table, &description)?;
        let afresh = progress.shape.is_none();
        match progress.shape.replace(shape.clone()) {
            Some(stored) => shape::check_unchanged(table, &stored, &shape)?,
            None => progress.shaped_by = run.number,
        }
        let cursor = Order { terms: description.cursor.clone(), direction: table.direction };
        progress.guarantee = Some(guarantee(table, &description));
        if let (None, Some(start)) = (&progress.bookmark.settled, &table.start) {
            progress.bookmark.settled = Some(Mark::From(Value::typed(start)));
        }

        let joined = progress.plan.take();
        let backfill = joined.as_ref().map_or(progress.orders.backfill.clone(), |plan| plan.backfill.clone());
        if backfill.is_some() && run.action == Action::Extract {
            run.action = Action::Backfill;
        }
        let may_advance = joined.is_none() && backfill.is_none() && !progress.orders.paused;
        let mut candidate = progress.bookmark.clone();
        if may_advance && table.strategy == Strategy::Cursor {
            let settler =
                Settler { context, source: source.as_ref(), table, description: &description, cursor: &cursor };
            candidate = settler.candidate(&mut progress, &mut run.warnings).await?;
        }
        let horizon = source.freeze().await?;
        if table.strategy == Strategy::Xmin {
            let next = transaction_mark(table, &progress.bookmark, horizon)?;
            candidate.settled = may_advance.then_some(next).or(candidate.settled);
        }

        let description = source.description();
        if shape::resolve(table, &description)? != shape {
            return Err(Error::transient("the table's key changed as the run began"));
        }
        // A table that is compared by whole rows can be made right again only by replacing them all.
        let is_whole_rows = shape.finds_deletes() && shape.key.is_empty();
        let starts_replacing = joined.is_none() && (afresh || table.strategy == Strategy::Full);
        let follow = |afresh| progress.schema.follow(&description.columns, afresh);
        let reload = format!("Run `tidemark bookmark reset {} --reload` to load the table again.", table.id);
        let mut schema = follow(starts_replacing).map_err(|error| error.remedy(reload))?;
        let reshaped = !afresh && !have_same_columns(&schema, &progress.schema);
        // Without a key the order rests on the columns, so a plan's positions are void once they change.
        let restarts = reshaped && shape.key.is_empty();
        let replaces = starts_replacing
            || (is_whole_rows && reshaped)
            || (restarts && joined.as_ref().is_some_and(|plan| plan.replaces));
        if replaces {
            schema = follow(true)?;
        }
        run.warnings.extend(schema_warnings(table, &progress.schema, &schema, replaces));
        if afresh && table.timezone.is_none() && description.cursor_kind == CursorKind::LocalTime {
            run.warnings
                .push("the cursor has no time zone, so each run reads up to a day again. Set `timezone`".to_owned());
        }

        let found = Digest::load(&context.objects, progress.digest.as_ref()).await;
        // A replacement starts with no digest, so a damaged one must not stand in its way.
        let found = if replaces { found.unwrap_or_default() } else { found? };
        let mut digest = if replaces { Digest::default() } else { found.clone() };
        let is_void = restarts && (joined.is_some() || digest.parts.iter().any(|part| part.until.is_some()));
        if is_void {
            digest.parts.clear();
        }
        let replay = !replaces && (progress.orders.replay || backfill.is_some() || is_void);
        let plan = match joined.filter(|_| !restarts) {
            Some(plan) => plan,
            None => {
                // Rows that close with the pass need no digest, and are worth a stage of their own when they are many.
                let is_bulk =
                    (replaces || replay) && digest.parts.is_empty() && candidate.settled != progress.bookmark.settled;
                let closes = is_bulk || backfill.is_some() || table.strategy == Strategy::Full;
                let from_the_start = progress.bookmark.settled.is_none() || cursor.terms.is_empty();
                Plan {
                    begun_by: run.number,
                    stage: if closes { Stage::Closing } else { Stage::Open { past_candidate: false, parts_done: 0 } },
                    by_key: description.key_is_enforced && !shape.key.is_empty() && from_the_start,
                    candidate,
                    backfill,
                    replaces,
                    has_batch: false,
                    replay,
                    resume_at: None,
                    piece_rows: context.limits.piece_rows,
                    rows_known: digest.parts.iter().map(|part| part.rows).sum(),
                    rows_deleted: 0,
                    tally: Tally::default(),
                }
            }
        };
        run.pass = plan.begun_by;
        if reshaped {
            progress.tally = progress.tally.map(Tally::void);
        }

        let key = shape.key.iter().filter_map(|name| Some(schema.by_source_name(name)?.name.clone())).collect();
        let (unique_keys, delete_marker) = (description.key_is_enforced, table.delete_marker.clone());
        let reading = Arc::new(Reading { source, shape, schema, key, unique_keys, cursor, delete_marker });
        let found_keys = found.keys(progress.digest.as_ref());
        Ok(Self {
            context,
            table,
            budget,
            run,
            reading,
            progress,
            plan,
            digest,
            found: (found, found_keys),
            has_advanced: false,
        })
    }

    /// Reads as much as the run has time and room for, and returns whether that completes the pass.
    pub async fn read(&mut self, draft: &mut Draft) -> Result<bool> {
        if self.plan.stage == Stage::Closing {
            if !closing::read(self, draft).await? {
                return Ok(false);
            }
            if self.plan.backfill.is_some() || self.table.strategy == Strategy::Full {
                return Ok(true);
            }
            (self.plan.stage, self.plan.resume_at) = (Stage::Open { past_candidate: true, parts_done: 0 }, None);
        }
        open::read(self, draft).await
    }

    pub fn is_batch_full(&self, draft: &Draft) -> bool {
        let is_large = self.run.rows_read >= self.table.batch_rows || draft.bytes() >= self.context.limits.batch_bytes;
        self.has_advanced && (is_large || self.budget.is_half_spent())
    }

    /// After a piece ran out of time. If it had the whole run to itself, the next run must try a smaller one.
    pub fn shrink_pieces(&mut self, tried_rows: u64) -> Result<()> {
        if !self.has_advanced && tried_rows <= 1 {
            return Err(too_slow());
        }
        if !self.has_advanced {
            self.plan.piece_rows = (tried_rows / 8).max(1);
        }
        Ok(())
    }

    pub fn guard_deletes(&self, deleted: u64, held: u64) -> Result<()> {
        if deleted < self.context.limits.mass_delete_rows || deleted <= held / 2 || self.progress.orders.allow_deletes {
            return Ok(());
        }
        Err(Error::stopped(format!("the run would delete {deleted} of the table's {held} rows"))
            .remedy(format!("If the source is right, confirm with `tidemark run {} --allow-deletes`.", self.table.id)))
    }

    pub async fn conclude(self, is_complete: bool, draft: &mut Draft) -> Result<Work> {
        let Self { context, table, run, reading, mut progress, mut plan, digest, found: (found, found_keys), .. } =
            self;
        if digest != found || digest.parts.is_empty() {
            progress.digest = digest.save(&context.objects, &table.id).await?;
            progress.digest.iter().for_each(|reference| draft.note(&reference.index));
        }
        let kept = digest.keys(progress.digest.as_ref());
        let superseded = found_keys.into_iter().filter(|key| !kept.contains(key)).collect();

        // A replacement's first and last batches are committed even if empty: they are what replaces the table.
        let replacement = plan.replaces.then_some(Replacement { first: !plan.has_batch, last: is_complete });
        let has_batch = !draft.files.is_empty() || replacement.is_some_and(|part| part.first || part.last);
        if replacement.is_some_and(|part| part.first) {
            progress.base_sequence = draft.sequence;
        }
        progress.schema = reading.schema.clone();
        plan.has_batch |= has_batch;
        let replay = plan.replay;
        if is_complete {
            complete(&mut progress, plan, table, run);
        } else {
            (run.outcome, progress.plan) = (Outcome::Partial, Some(plan));
        }
        let batch = has_batch.then(|| Batch {
            table: table.id.clone(),
            sequence: draft.sequence,
            id: draft.id.clone(),
            run: run.number,
            committed_at: context.clock.now(),
            folder: draft.folder.clone(),
            files: draft.files.clone(),
            write: reading.shape.write,
            key: reading.key.clone(),
            unique_keys: reading.unique_keys,
            replay,
            replacement,
            progress: progress.clone(),
        });
        Ok(Work { progress, batch, comparison: None, superseded })
    }
}

fn complete(progress: &mut Progress, plan: Plan, table: &Table, run: &mut Run) {
    if plan.backfill.is_some() {
        progress.orders.backfill = None;
        return;
    }
    progress.bookmark = plan.candidate;
    progress.tally = (table.strategy == Strategy::Full).then_some(plan.tally);
    progress.orders.allow_deletes = false;
    progress.orders.replay = false;
    let open_rows = progress.digest.as_ref().map_or(0, |digest| digest.rows);
    if table.strategy == Strategy::Cursor && table.overlap == Overlap::Settled && open_rows > LARGE_WINDOW_ROWS {
        run.warnings.push(format!(
            "{open_rows} rows are in the open window, and each run reads them again. \
             If the cursor only ever rises, in the order of commits, set `overlap: none`"
        ));
    }
}

/// Every transaction before the oldest open one has ended, so no row can still appear with a lower `xmin`.
fn transaction_mark(table: &Table, bookmark: &Bookmark, horizon: Horizon) -> Result<Mark> {
    match bookmark.settled {
        Some(Mark::Transaction(settled)) if settled > horizon.next => {
            Err(Error::stopped("the server's transaction ids are behind the bookmark, so it was restored or replaced")
                .remedy(format!("Run `tidemark bookmark reset {} --reload`.", table.id)))
        }
        Some(Mark::Transaction(settled)) => Ok(Mark::Transaction(settled.max(horizon.oldest_open))),
        _ => Ok(Mark::Transaction(horizon.oldest_open)),
    }
}

fn have_same_columns(a: &TableSchema, b: &TableSchema) -> bool {
    a.columns.iter().map(|c| (&c.name, &c.column_type)).eq(b.columns.iter().map(|c| (&c.name, &c.column_type)))
}

fn schema_warnings(table: &Table, before: &TableSchema, after: &TableSchema, replaces: bool) -> Vec<String> {
    let added = after.columns.iter().filter(|column| !replaces && before.by_source_name(&column.source_name).is_none());
    let added = added.filter(|_| table.strategy != Strategy::Hash).map(|column| {
        let (name, id) = (&column.source_name, &table.id);
        format!(
            "column `{name}` is new, and NULL in rows loaded earlier. `tidemark bookmark reset {id} --reload` fills it"
        )
    });
    let dropped = after.dropped.iter().skip(before.dropped.len());
    added
        .chain(
            dropped
                .map(|column| format!("column `{}` is gone from the source, and NULL from now on", column.source_name)),
        )
        .collect()
}
