use serde::{Deserialize, Serialize};

use super::state::Progress;
use crate::batch::{self as model, BatchOp, RawFile};
use crate::is_default;
use crate::mode::RowMatch;
use crate::settings::PartitionTerm;
use crate::{TableId, Timestamp};

stored_as!(model::Batch, Batch);

#[derive(Serialize, Deserialize)]
struct Batch {
    table: TableId,
    sequence: u64,
    id: String,
    run: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    run_id: String,
    committed_at: Timestamp,
    folder: String,
    files: Vec<RawFile>,
    write: RowMatch,
    key: Vec<String>,
    unique_keys: bool,
    replay: bool,
    replacement: Option<Replacement>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    rank: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    retyped: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    swaps: Vec<PartitionTerm>,
    #[serde(default, skip_serializing_if = "is_default")]
    is_held_back: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restores: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    read_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    truncated_at: Option<Timestamp>,
    progress: Progress,
}

#[derive(Serialize, Deserialize)]
struct Replacement {
    first: bool,
    last: bool,
}

impl From<model::Batch> for Batch {
    fn from(batch: model::Batch) -> Self {
        Self {
            replacement: batch.replacement().map(|model::Replacement { first, last }| Replacement { first, last }),
            swaps: batch.overwritten_partitions().to_vec(),
            restores: batch.restores(),
            table: batch.table,
            sequence: batch.sequence,
            id: batch.id,
            run: batch.run,
            run_id: batch.run_id,
            committed_at: batch.committed_at,
            folder: batch.folder,
            files: batch.files,
            write: batch.row_match,
            key: batch.key,
            unique_keys: batch.unique_keys,
            replay: batch.is_redelivery,
            rank: batch.ordering,
            retyped: batch.retyped,
            is_held_back: batch.is_held_back,
            read_at: batch.read_at,
            truncated_at: batch.truncated_at,
            progress: batch.sync_state.into(),
        }
    }
}

impl From<Batch> for model::Batch {
    fn from(batch: Batch) -> Self {
        let op = match (batch.restores, batch.replacement) {
            (Some(to), _) => BatchOp::Restore { to },
            (None, Some(Replacement { first, last })) => BatchOp::Replace(model::Replacement { first, last }),
            (None, None) if batch.swaps.is_empty() => BatchOp::Increment,
            (None, None) => BatchOp::OverwritePartitions(batch.swaps),
        };
        Self {
            table: batch.table,
            sequence: batch.sequence,
            id: batch.id,
            run: batch.run,
            run_id: batch.run_id,
            committed_at: batch.committed_at,
            folder: batch.folder,
            files: batch.files,
            op,
            row_match: batch.write,
            key: batch.key,
            unique_keys: batch.unique_keys,
            is_redelivery: batch.replay,
            ordering: batch.rank,
            retyped: batch.retyped,
            is_held_back: batch.is_held_back,
            read_at: batch.read_at,
            truncated_at: batch.truncated_at,
            sync_state: batch.progress.into(),
        }
    }
}
