use std::collections::BTreeMap;

use iceberg::spec::TableMetadata;
use serde::{Deserialize, Serialize};
use tidemark_core::batch::RawFile;
use tidemark_core::definition::Recipe;
use tidemark_core::receipt::Receipt;
use tidemark_core::{Result, TableId, is_default, stored};

/// A table property, because other engines' commits and expiry erase snapshot summaries.
pub(super) const PROPERTY: &str = "tidemark.applied";

/// The inner names that differ from their labels, by field id.
pub type Aliases = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delegation {
    pub batch: u64,
    pub token: String,
    pub sql: String,
}

/// The last batch that was applied. It changes in the same commit as the data.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub sequence: u64,
    pub batch_id: String,
    pub receipt: Receipt,
    /// Those of the batches before it that came in the same commit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub joined: Vec<Receipt>,
    /// Our last snapshot, and its sequence number.
    pub(super) snapshot_id: i64,
    pub(super) snapshot_sequence: i64,
    /// Whether that snapshot is on the staging branch, where readers do not see it, and its partition spec.
    pub staged: bool,
    pub(super) spec_id: i32,
    #[serde(rename = "graves")]
    pub(super) tombstone_index: Vec<RawFile>,
    pub recipe: Recipe,
    pub(super) aliases: Aliases,
    /// A hash of the key and the masks.
    pub(super) lineage: String,
    pub(super) dropped_columns: usize,
    /// The oldest batch that the table holds anything of.
    pub began_with: u64,
    /// The run that ordered the last rebuild, and the batch that publishes it.
    pub rebuilt_by: u64,
    pub hidden_until: u64,
    /// The sizes of recent batches, and of the replacement so far.
    pub(super) recent_rows: Vec<u64>,
    pub(super) replacement_rows: u64,
    /// Files and snapshots added since the last maintenance, and snapshots expired since files were last deleted.
    #[serde(rename = "litter")]
    pub maintenance_debt: u64,
    pub(super) expired: u64,
    /// Whether the last compaction left some for want of time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_files_to_compact: bool,
    /// A merge that Athena may be running, and the last batch whose merge there failed.
    pub delegation: Option<Delegation>,
    pub(super) taken_back: u64,
    /// Whether the staged replacement can take over rows of the table that it replaces.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) can_carry_over: bool,
    /// For `write: changes`, in which only the key shows which rows are current.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) key: Vec<String>,
}

impl Checkpoint {
    pub(super) fn of(metadata: &TableMetadata, table: &TableId) -> Result<Option<Self>> {
        let remedy = format!("Rename the curated table, then run `tidemark rebuild {table}`.");
        let decode = |text: &String| stored::decode(text.as_bytes(), format!("the property {PROPERTY}"), remedy);
        metadata.properties().get(PROPERTY).map(decode).transpose()
    }
}
