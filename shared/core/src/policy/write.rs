//! What each write mode is, in terms that the rest of the code can ask about.

use crate::mode::{Keeps, OnDelete, RowMatch, ValidFrom, WriteMode};
use crate::schema::TableSchema;
use crate::state::SyncIdentity;

#[derive(Debug, Clone, Copy)]
pub struct WriteTraits {
    /// As the definition spells it.
    pub setting: &'static str,
    /// None where that depends on the strategy and the key.
    pub row_match: Option<RowMatch>,
    pub keeps: Keeps,
    pub replaces_partitions: bool,
}

impl WriteMode {
    pub fn traits(self) -> WriteTraits {
        let by_row = |setting, row_match, keeps| WriteTraits {
            setting,
            row_match: Some(row_match),
            keeps,
            replaces_partitions: false,
        };
        match self {
            Self::Append => by_row("write: append", RowMatch::Append, Keeps::Current),
            Self::Merge(OnDelete::Remove) => by_row("write: merge", RowMatch::Merge, Keeps::Current),
            Self::Merge(OnDelete::Flag) => by_row("deletes: flag", RowMatch::Merge, Keeps::Deleted),
            Self::History(ValidFrom::Load) => by_row("write: history", RowMatch::Merge, Keeps::History),
            Self::History(ValidFrom::Source) => by_row("valid_from: source", RowMatch::Merge, Keeps::Versions),
            Self::Changes => by_row("write: changes", RowMatch::Merge, Keeps::Changes),
            Self::ReplacePartitions => WriteTraits {
                setting: "write: replace_partitions",
                row_match: None,
                keeps: Keeps::Current,
                replaces_partitions: true,
            },
        }
    }

    pub fn only_appends(self) -> bool {
        self.traits().row_match.is_some_and(RowMatch::appends)
    }

    pub fn only_merges(self) -> bool {
        self.traits().row_match.is_some_and(RowMatch::merges)
    }
}

impl RowMatch {
    /// Whether a row takes the place of its earlier version, and a tombstone removes it.
    pub fn merges(self) -> bool {
        match self {
            Self::Merge => true,
            Self::Append => false,
        }
    }

    pub fn appends(self) -> bool {
        !self.merges()
    }

    /// The columns by which whole rows are told apart. An `append` table's older rows lack those added later.
    pub fn compared_names(self, schema: &TableSchema) -> Vec<String> {
        match self {
            Self::Append => schema.original_names(),
            Self::Merge => schema.names(),
        }
    }
}

impl SyncIdentity {
    /// Whether a reconcile gives the rows that were loaded earlier the values of a new column.
    pub fn can_refill(&self) -> bool {
        let is_merged = self.row_match.merges() && !self.key.is_empty();
        is_merged && !self.selection.is_change_log() && !self.strategy.is_ingested()
    }
}

impl Keeps {
    /// Whether the table holds versions that the source has changed or deleted. A reload then leaves those.
    pub fn has_history(self) -> bool {
        match self {
            Self::Current => false,
            Self::Deleted | Self::History | Self::Versions | Self::Changes => true,
        }
    }

    /// Whether a change counts even if the same batch has a later one of its key.
    pub fn has_every_change(self) -> bool {
        match self {
            Self::Current | Self::Deleted | Self::History => false,
            Self::Versions | Self::Changes => true,
        }
    }

    /// Whether no column marks the rows that the source has now, so that only their order shows those.
    pub fn is_change_log(self) -> bool {
        match self {
            Self::Current | Self::Deleted | Self::History | Self::Versions => false,
            Self::Changes => true,
        }
    }

    /// What an operator must be told, if the table is reloaded under a definition that keeps something else.
    pub fn notice_of_reload_as(self, defined: Self) -> Option<&'static str> {
        (self.has_history() && self != defined).then_some(
            "the reload drops the table's earlier versions and deleted rows. To undo it, change `write`, `deletes` \
             or `valid_from` back and run `tidemark rebuild`, for as long as `retain` keeps the raw zone",
        )
    }
}
