use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::bookmark::{Bookmark, PendingWatermark, Position};
use crate::comparison::{ComparisonPlan, Reconciled};
use crate::fingerprint::Fingerprint;
use crate::health::RunHealth;
use crate::ingest::IngestState;
use crate::is_default;
use crate::mode::{RowMatch, SyncStrategy};
use crate::schema::TableSchema;
use crate::settings::{DeleteMarker, Direction};
use crate::state::{
    Backfill, BatchOverrides, Checksum, Doubt, FanOut, HashIndexRef, Lease, Phase, ReaderState, Requests, Resume,
    RowSelection, Stage, SyncIdentity, SyncKind, SyncState, TableState, Unload, VerifyState,
};

stored_as!(TableState, State);

#[derive(Serialize, Deserialize)]
struct State {
    epoch: u64,
    lease: Option<Lease>,
    sequence: u64,
    progress: Progress,
    #[serde(default, skip_serializing_if = "is_default")]
    pulse: RunHealth,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Progress {
    shape: Option<Shape>,
    shaped_by: u64,
    schema: TableSchema,
    bookmark: Bookmark,
    guarantee: Option<String>,
    sightings: Vec<PendingWatermark>,
    digest: Option<HashIndexRef>,
    plan: Option<Plan>,
    base_sequence: u64,
    tally: Option<Checksum>,
    orders: Orders,
    deletes_sought_at: Option<Timestamp>,
    verified_at: Option<Timestamp>,
    drift: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    intake: Option<IngestState>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    log_bytes_retained: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    verdicts: BatchOverrides,
    #[serde(default, skip_serializing_if = "is_default")]
    log_rows_deleted: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fingerprint: Option<Fingerprint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    proved_equal_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    doubt: Option<Doubt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_reconcile: Option<Reconciled>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    comparison: Option<ComparisonPlan>,
    #[serde(default, skip_serializing_if = "is_default")]
    comparisons_voided_by: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    comparison_given_up_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    members: BTreeMap<String, Option<String>>,
}

#[derive(Serialize, Deserialize)]
struct Orders {
    paused: bool,
    replay: bool,
    allow_deletes: bool,
    backfill: Option<Backfill>,
    /// Only read. It is what earlier releases stored for a new column that has values.
    #[serde(default, skip_serializing_if = "is_default")]
    refill: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    guard_reload: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    drop: bool,
}

#[derive(Serialize, Deserialize)]
struct Shape {
    relation: String,
    strategy: SyncStrategy,
    cursor: Vec<String>,
    direction: Direction,
    key: Vec<String>,
    write: RowMatch,
    filter: Option<String>,
    delete_marker: Option<DeleteMarker>,
    collations: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    masks: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Plan {
    begun_by: u64,
    candidate: Bookmark,
    backfill: Option<Backfill>,
    replaces: bool,
    has_batch: bool,
    replay: bool,
    stage: Stage,
    by_key: bool,
    resume_at: Option<Position>,
    piece_rows: u64,
    rows_known: u64,
    rows_deleted: u64,
    tally: Checksum,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unload: Option<Unload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    spread: Option<FanOut>,
}

impl From<TableState> for State {
    fn from(TableState { epoch, lease, sequence, sync_state, health }: TableState) -> Self {
        Self { epoch, lease, sequence, progress: sync_state.into(), pulse: health }
    }
}

impl From<State> for TableState {
    fn from(State { epoch, lease, sequence, progress, pulse }: State) -> Self {
        Self { epoch, lease, sequence, sync_state: progress.into(), health: pulse }
    }
}

impl From<SyncState> for Progress {
    fn from(state: SyncState) -> Self {
        let (shape, plan) = match state.phase {
            Phase::New | Phase::ReloadDue => (None, None),
            Phase::Idle(identity) => (Some(identity.into()), None),
            Phase::Syncing(identity, resume) => (Some(identity.into()), Some((*resume).into())),
        };
        let Requests { paused, redelivery, allow_deletes, backfill, guard_reload, drop } = state.requests;
        let ReaderState { pending_watermarks, hash_index, checksum, ingest, log_rows_deleted, log_bytes_retained } =
            state.reader;
        let VerifyState {
            deletes_sought_at,
            verified_at,
            drift,
            proved_equal_at,
            doubt,
            last_reconcile,
            plan: comparison,
            gave_up_at,
            voided_by,
        } = state.verify;
        Self {
            shape,
            shaped_by: state.identified_by,
            schema: state.schema,
            bookmark: state.bookmark,
            guarantee: state.guarantee,
            sightings: pending_watermarks,
            digest: hash_index,
            plan,
            base_sequence: state.base_sequence,
            tally: checksum,
            orders: Orders { paused, replay: redelivery, allow_deletes, backfill, refill: false, guard_reload, drop },
            deletes_sought_at,
            verified_at,
            drift,
            intake: ingest,
            log_bytes_retained,
            verdicts: state.overrides,
            log_rows_deleted,
            fingerprint: state.fingerprint,
            proved_equal_at,
            doubt,
            last_reconcile,
            comparison,
            comparisons_voided_by: voided_by,
            comparison_given_up_at: gave_up_at,
            members: state.members,
        }
    }
}

impl From<Progress> for SyncState {
    fn from(progress: Progress) -> Self {
        let phase = match (progress.shape, progress.plan) {
            (None, _) if progress.base_sequence == 0 => Phase::New,
            (None, _) => Phase::ReloadDue,
            (Some(shape), None) => Phase::Idle(shape.into()),
            (Some(shape), Some(plan)) => Phase::Syncing(shape.into(), Box::new(plan.into())),
        };
        let Orders { paused, replay, allow_deletes, backfill, refill, guard_reload, drop } = progress.orders;
        let owed_refill = refill.then(|| Doubt {
            causes: vec!["a new column has values in rows that were loaded earlier".to_owned()],
            noticed_by: 0,
            is_passed: false,
            is_accepted: true,
            setbacks: 0,
            members: None,
        });
        Self {
            phase,
            identified_by: progress.shaped_by,
            schema: progress.schema,
            bookmark: progress.bookmark,
            guarantee: progress.guarantee,
            base_sequence: progress.base_sequence,
            reader: ReaderState {
                pending_watermarks: progress.sightings,
                hash_index: progress.digest,
                checksum: progress.tally,
                ingest: progress.intake,
                log_rows_deleted: progress.log_rows_deleted,
                log_bytes_retained: progress.log_bytes_retained,
            },
            requests: Requests { paused, redelivery: replay, allow_deletes, backfill, guard_reload, drop },
            members: progress.members,
            fingerprint: progress.fingerprint,
            overrides: progress.verdicts,
            verify: VerifyState {
                deletes_sought_at: progress.deletes_sought_at,
                verified_at: progress.verified_at,
                drift: progress.drift,
                proved_equal_at: progress.proved_equal_at,
                doubt: progress.doubt.or(owed_refill),
                last_reconcile: progress.last_reconcile,
                plan: progress.comparison,
                gave_up_at: progress.comparison_given_up_at,
                voided_by: progress.comparisons_voided_by,
            },
        }
    }
}

impl From<SyncIdentity> for Shape {
    fn from(SyncIdentity { strategy, row_match, key, selection, collations, masks }: SyncIdentity) -> Self {
        let RowSelection { relation, cursor, direction, filter, delete_marker } = selection;
        Self { relation, strategy, cursor, direction, key, write: row_match, filter, delete_marker, collations, masks }
    }
}

impl From<Shape> for SyncIdentity {
    fn from(shape: Shape) -> Self {
        let Shape { relation, strategy, cursor, direction, key, write, filter, delete_marker, collations, masks } =
            shape;
        let selection = RowSelection { relation, cursor, direction, filter, delete_marker };
        Self { strategy, row_match: write, key, selection, collations, masks }
    }
}

impl From<Resume> for Plan {
    fn from(resume: Resume) -> Self {
        Self {
            backfill: resume.backfill().cloned(),
            replaces: resume.replaces(),
            begun_by: resume.begun_by,
            candidate: resume.candidate,
            has_batch: resume.has_batch,
            replay: resume.is_redelivery,
            stage: resume.stage,
            by_key: resume.by_key,
            resume_at: resume.resume_at,
            piece_rows: resume.split_rows,
            rows_known: resume.rows_known,
            rows_deleted: resume.rows_deleted,
            tally: resume.checksum,
            unload: resume.unload,
            spread: resume.fan_out,
        }
    }
}

impl From<Plan> for Resume {
    fn from(plan: Plan) -> Self {
        let kind = match plan.backfill {
            Some(range) => SyncKind::Backfill(range),
            None if plan.replaces => SyncKind::Replace,
            None => SyncKind::Incremental,
        };
        Self {
            begun_by: plan.begun_by,
            candidate: plan.candidate,
            kind,
            has_batch: plan.has_batch,
            is_redelivery: plan.replay,
            stage: plan.stage,
            by_key: plan.by_key,
            resume_at: plan.resume_at,
            split_rows: plan.piece_rows,
            rows_known: plan.rows_known,
            rows_deleted: plan.rows_deleted,
            checksum: plan.tally,
            unload: plan.unload,
            fan_out: plan.spread,
        }
    }
}
