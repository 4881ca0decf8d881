use async_trait::async_trait;
use iceberg::spec::TableMetadata;
use tidemark_core::Result;
use tidemark_core::ports::CatalogEntry;

use crate::Objects;

/// Holds a replacement until its last batch, when `main` moves to it.
pub const STAGING_BRANCH: &str = "tidemark_reload";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CatalogKind {
    /// It swaps whole versions of tables whose files are in the lake.
    Pointer,
    /// It fences only a commit that adds a snapshot. It chooses a table's folder, which may hold others' files too, so
    /// that is never listed.
    Rest,
    /// The same, and the service compacts `main`, expires its snapshots and deletes files.
    S3Tables,
}

impl CatalogKind {
    /// Whether a table's folder is the lake's own. Otherwise the catalog chooses it, by creating the table empty.
    pub fn keeps_files_in_lake(self) -> bool {
        match self {
            Self::Pointer => true,
            Self::Rest | Self::S3Tables => false,
        }
    }

    /// Whether it checks only where the branches stand, so that each commit must move one.
    pub fn fences_only_snapshots(self) -> bool {
        match self {
            Self::Pointer => false,
            Self::Rest | Self::S3Tables => true,
        }
    }

    pub fn maintains_tables(self) -> bool {
        match self {
            Self::Pointer | Self::Rest => false,
            Self::S3Tables => true,
        }
    }
}

#[async_trait]
pub trait IcebergCatalog: Send + Sync {
    fn kind(&self) -> CatalogKind;

    async fn metadata_location(&self, name: &str) -> Result<Option<String>>;

    /// A table whose metadata has been deleted is as good as dropped.
    async fn load(&self, name: &str) -> Result<Option<LoadedTable>>;

    /// Where a table must exist before its first commit, makes an empty one like `wanted` unless there is one, and
    /// returns what there is. The catalog chooses its location, its UUID and the ids of its fields.
    async fn reserve(&self, name: &str, wanted: &TableMetadata) -> Result<Option<LoadedTable>>;

    /// Replaces `base`, on condition that no one else has, or with none creates the table.
    /// After an error the commit may yet land, so none of its files may be deleted.
    async fn commit(&self, name: &str, base: Option<&LoadedTable>, metadata: &TableMetadata) -> Result<Commit>;

    /// Updates whatever leads other readers to the table, and is not written by the commit itself. Safe to repeat.
    async fn update_references(&self, name: &str) -> Result<()>;

    /// Files in the lake stay, and others are the catalog's to delete. Succeeds if there is no such table.
    async fn remove(&self, name: &str) -> Result<()>;
}

pub struct LoadedTable {
    pub location: String,
    pub metadata: TableMetadata,
    /// Reaches the table's files, and the lake's.
    pub objects: Objects,
    /// What a commit on top of it is conditional on. None after a commit of ours, since the catalog does not say.
    pub(super) entry: Option<CatalogEntry>,
}

impl LoadedTable {
    pub(crate) fn with_metadata(&self, metadata: TableMetadata) -> Self {
        Self { location: self.location.clone(), metadata, objects: self.objects.clone(), entry: None }
    }
}

pub struct Commit {
    pub outcome: CommitOutcome,
    /// As this commit left it, or as it is now if another has written it.
    pub table: Option<LoadedTable>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CommitOutcome {
    Committed,
    /// Another writer came first, so this commit never will land.
    Conflict,
    /// The table has moved on, and does not show whether this commit has landed or will. Its files must stay.
    Unknown,
}
