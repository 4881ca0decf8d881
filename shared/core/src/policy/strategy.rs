//! What each strategy is, in terms that the rest of the code can ask about.

use crate::mode::SyncStrategy;

/// What brings a table's rows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reader {
    Query,
    /// One reading serves all of a source's tables. A first load and a comparison still use queries.
    Log,
    Files,
    Stream,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WatermarkKind {
    None,
    Cursor,
    TransactionId,
    LogPosition,
}

/// When a sync has a bulk stage, whose rows are not compared with the row-hash index.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BulkRead {
    Always,
    WhenReplacing,
    /// In a first load, a redelivery or a backfill.
    WhenLarge,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Databases {
    Any,
    Postgres,
    PostgresAndMysql,
    Redshift,
}

#[derive(Debug, Clone, Copy)]
pub struct StrategyTraits {
    pub name: &'static str,
    pub reader: Reader,
    pub watermark: WatermarkKind,
    pub bulk_read: BulkRead,
    pub databases: Databases,
    /// Whether rows that may have been delivered before are read again, against the row-hash index.
    pub has_overlap_window: bool,
    /// Whether each run has the source scan the whole table.
    pub scans_table: bool,
    /// Whether a sync that finds any change replaces the table.
    pub replaces_on_change: bool,
    /// Whether every run notices the rows that are gone.
    pub sees_deletes: bool,
    /// Whether the source writes the raw files, so that no row passes through Tidemark.
    pub is_written_by_source: bool,
    pub allows_spark: bool,
    /// What it promises, unless that depends on the table.
    pub guarantee: Option<&'static str>,
}

impl SyncStrategy {
    /// For a database's table that names none.
    pub fn default_for(has_cursor: bool) -> Self {
        if has_cursor { Self::Cursor } else { Self::Hash }
    }

    /// Each arm gives every field, so that a new trait too must be decided for every strategy.
    pub fn traits(self) -> StrategyTraits {
        match self {
            Self::Cursor => StrategyTraits {
                name: "cursor",
                reader: Reader::Query,
                watermark: WatermarkKind::Cursor,
                bulk_read: BulkRead::WhenLarge,
                databases: Databases::Any,
                has_overlap_window: true,
                scans_table: false,
                replaces_on_change: false,
                sees_deletes: false,
                is_written_by_source: false,
                allows_spark: true,
                guarantee: None,
            },
            Self::Xmin => StrategyTraits {
                name: "xmin",
                reader: Reader::Query,
                watermark: WatermarkKind::TransactionId,
                bulk_read: BulkRead::WhenLarge,
                databases: Databases::Postgres,
                has_overlap_window: true,
                scans_table: true,
                replaces_on_change: false,
                sees_deletes: false,
                is_written_by_source: false,
                allows_spark: false,
                guarantee: Some("exact: every insert and update"),
            },
            Self::Hash => StrategyTraits {
                name: "hash",
                reader: Reader::Query,
                watermark: WatermarkKind::None,
                bulk_read: BulkRead::WhenLarge,
                databases: Databases::Any,
                has_overlap_window: true,
                scans_table: true,
                replaces_on_change: false,
                sees_deletes: true,
                is_written_by_source: false,
                allows_spark: false,
                guarantee: Some("exact: every insert, update and delete"),
            },
            Self::Full => StrategyTraits {
                name: "full",
                reader: Reader::Query,
                watermark: WatermarkKind::None,
                bulk_read: BulkRead::Always,
                databases: Databases::Any,
                has_overlap_window: false,
                scans_table: true,
                replaces_on_change: true,
                sees_deletes: true,
                is_written_by_source: false,
                allows_spark: false,
                guarantee: Some("exact: every insert, update and delete"),
            },
            Self::Cdc => StrategyTraits {
                name: "cdc",
                reader: Reader::Log,
                watermark: WatermarkKind::LogPosition,
                bulk_read: BulkRead::WhenReplacing,
                databases: Databases::PostgresAndMysql,
                has_overlap_window: false,
                scans_table: false,
                replaces_on_change: false,
                sees_deletes: true,
                is_written_by_source: false,
                allows_spark: true,
                guarantee: Some("exact: every insert, update, delete and truncate in the log"),
            },
            Self::Unload => StrategyTraits {
                name: "unload",
                reader: Reader::Query,
                watermark: WatermarkKind::Cursor,
                bulk_read: BulkRead::Always,
                databases: Databases::Redshift,
                has_overlap_window: false,
                scans_table: false,
                replaces_on_change: false,
                sees_deletes: false,
                is_written_by_source: true,
                allows_spark: false,
                guarantee: None,
            },
            Self::Files => StrategyTraits {
                name: "files",
                reader: Reader::Files,
                watermark: WatermarkKind::None,
                bulk_read: BulkRead::Always,
                databases: Databases::Any,
                has_overlap_window: false,
                scans_table: false,
                replaces_on_change: false,
                sees_deletes: false,
                is_written_by_source: false,
                allows_spark: false,
                guarantee: Some("exact: the latest version of every file, once"),
            },
            Self::Stream => StrategyTraits {
                name: "stream",
                reader: Reader::Stream,
                watermark: WatermarkKind::None,
                bulk_read: BulkRead::Always,
                databases: Databases::Any,
                has_overlap_window: false,
                scans_table: false,
                replaces_on_change: false,
                sees_deletes: false,
                is_written_by_source: false,
                allows_spark: false,
                guarantee: Some("exact: every record, once"),
            },
        }
    }

    pub fn name(self) -> &'static str {
        self.traits().name
    }

    pub fn reader(self) -> Reader {
        self.traits().reader
    }

    pub fn has_cursor(self) -> bool {
        self.traits().watermark == WatermarkKind::Cursor
    }

    pub fn has_watermark(self) -> bool {
        self.traits().watermark != WatermarkKind::None
    }

    pub fn reads_log(self) -> bool {
        self.reader() == Reader::Log
    }

    /// Whether rows are brought to the table, and not read from a database.
    pub fn is_ingested(self) -> bool {
        match self.reader() {
            Reader::Files | Reader::Stream => true,
            Reader::Query | Reader::Log => false,
        }
    }

    /// Whether it follows the database's own record of a table's writes, which a view or a query lacks.
    pub fn tracks_writes(self) -> bool {
        match self.traits().watermark {
            WatermarkKind::TransactionId | WatermarkKind::LogPosition => true,
            WatermarkKind::None | WatermarkKind::Cursor => false,
        }
    }

    /// Whether its bulk stage reads the whole table, and so is all of a sync.
    pub fn bulk_reads_all(self) -> bool {
        !self.traits().has_overlap_window && !self.has_cursor()
    }

    /// Whether each sync compares every row with the row-hash index: a snapshot diff.
    pub fn diffs_snapshots(self) -> bool {
        self.traits().has_overlap_window && !self.has_watermark()
    }
}
