//! Works out which rows of a table a batch removes, and which of its own rows it must not add.

mod located;
mod matched_by;
mod ordered;
mod overwritten;
mod search;

use iceberg::spec::Schema;
pub use located::{Held, Located};
pub use matched_by::MatchedBy;
use search::Search;
use tidemark_core::Result;
use tidemark_core::batch::Batch;
use tidemark_core::ingest::FILE_NUMBER;

use super::changes::Changes;
use crate::hash::Round;

const ORDERED_ROWS_IN_A_ROUND: u64 = 800_000;

/// How a batch names the rows that it removes.
#[derive(Clone, Copy)]
enum Removal {
    None,
    ByKey,
    /// By key, where the version that is last by the ordering columns wins.
    ByOrdering,
    ByFile,
    ByRowHash,
}

impl Removal {
    fn of(batch: &Batch) -> Self {
        let is_of_files = batch.schema().columns.iter().any(|column| column.name == FILE_NUMBER);
        if is_merged_by_key(batch) {
            if batch.ordering.is_empty() { Self::ByKey } else { Self::ByOrdering }
        } else if batch.deletes() == 0 {
            Self::None
        } else if is_of_files {
            Self::ByFile
        } else {
            Self::ByRowHash
        }
    }
}

pub fn is_merged_by_key(batch: &Batch) -> bool {
    batch.row_match.merges() && !batch.key.is_empty()
}

pub fn depends_on_table(batch: &Batch) -> bool {
    let removes_rows = is_merged_by_key(batch) || batch.deletes() > 0 || !batch.overwritten_partitions().is_empty();
    batch.rows() > 0 && (removes_rows || batch.is_redelivery)
}

/// None unless one hash tells which rows of the table [`locate`] can have any use for.
pub fn matched_by(batch: &Batch, table: &Schema) -> Option<MatchedBy> {
    let needs_other_rows =
        !batch.overwritten_partitions().is_empty() || (batch.is_redelivery && batch.row_match.appends());
    match Removal::of(batch) {
        _ if needs_other_rows || !depends_on_table(batch) => None,
        Removal::None | Removal::ByFile => None,
        Removal::ByKey | Removal::ByOrdering => Some(MatchedBy::Key(batch.key.clone())),
        Removal::ByRowHash => Some(MatchedBy::row_hash(batch, table)),
    }
}

pub async fn locate(changes: &Changes<'_>, held: &Held<'_>) -> Result<Located> {
    let Changes { objects, batch, .. } = changes;
    let mut located = Located { skipped: changes.ignored.clone(), ..Located::default() };
    let may_repeat_keys = is_merged_by_key(batch) && !batch.unique_keys;
    if !depends_on_table(batch) || (held.files.is_empty() && held.tombstone_index.is_empty() && !may_repeat_keys) {
        return Ok(located);
    }
    let removal = Removal::of(batch);
    let rounds = match removal {
        Removal::ByFile => Round::all(1, 1),
        Removal::ByOrdering => Round::all(batch.rows(), ORDERED_ROWS_IN_A_ROUND),
        Removal::None | Removal::ByKey | Removal::ByRowHash => Round::all(batch.rows(), Round::ROWS),
    };
    let invalid = &changes.invalid();
    for round in rounds {
        let search = Search { objects, batch, invalid, files: held.files, schema: &held.layout.inner, round };
        match removal {
            Removal::None => {}
            Removal::ByKey => search.replace_by_key(&mut located).await?,
            Removal::ByOrdering => search.replace_by_ordering(held.tombstone_index, &mut located).await?,
            Removal::ByFile => search.remove_by_file(&mut located).await?,
            Removal::ByRowHash => search.remove_by_row(&mut located).await?,
        }
        if batch.is_redelivery && batch.row_match.appends() {
            search.skip_rows_held(&mut located).await?;
        }
    }
    overwritten::remove_partitions(changes, held, &mut located).await?;
    Ok(located)
}
