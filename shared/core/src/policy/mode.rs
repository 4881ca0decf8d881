//! A strategy, a write mode and a key that go together, and what such a table can do.

use super::strategy::Reader;
use crate::mode::{KeyKind, OnDelete, RowMatch, SyncStrategy, ValidFrom, WriteMode};
use crate::state::SyncIdentity;
use crate::{Error, Result, TableId};

#[derive(Debug, Clone, Copy)]
pub struct SyncMode {
    strategy: SyncStrategy,
    write: WriteMode,
    key: KeyKind,
}

#[derive(Debug, Clone, Copy)]
pub struct Capabilities {
    pub row_match: RowMatch,
    pub reread: Reread,
    /// Whether the row-hash index covers the whole table, so that a row which it has and the source lacks is a delete.
    pub diffs_deletes: bool,
    /// Whether the mass-delete guard applies. A file's or a stream's deletes are records that their sender wrote, and a
    /// stream that waited for an operator would expire.
    pub guards_deletes: bool,
    pub replacing_loses: Loss,
    pub doubt_ends_with: DoubtEnd,
    /// Whether a union can go on while a member fails. Otherwise the sync would take that member's rows for deleted.
    pub can_leave_member_out: bool,
}

/// What makes a table that is in doubt right again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DoubtEnd {
    Reconcile,
    /// Each sync compares every row anyway, or there is nothing to compare with.
    Sync,
}

/// How rows that were loaded can be had again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reread {
    /// From any earlier bookmark, into the table as it is.
    FromBookmark,
    /// All of them, into the table as it is.
    All,
    /// All of them, in place of the table's, which cannot be matched with them.
    ByReplacing,
    /// Those of the files that are still there.
    Files,
    Never,
}

/// What only the lake may still have, and a reload therefore drops.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Loss {
    Nothing,
    /// The table is meant to equal its source, but keeps the rows whose deletes its strategy has not seen.
    UnseenDeletes,
    /// The table is an archive.
    RowsGoneFromSource,
    EveryRow,
}

/// Refuses the pairs that no key can make work.
pub fn check_pair(strategy: SyncStrategy, write: WriteMode) -> Result<()> {
    use SyncStrategy::*;
    match write {
        WriteMode::Merge(_) | WriteMode::History(ValidFrom::Load) => Ok(()),
        WriteMode::History(ValidFrom::Source) => match strategy {
            Cdc => Ok(()),
            Cursor | Unload | Hash | Full | Xmin | Files | Stream => {
                Err(Error::invalid("`valid_from: source` needs the commit times in a database's log")
                    .remedy("Use `strategy: cdc`, or remove it."))
            }
        },
        WriteMode::Changes => match strategy {
            Cursor | Unload | Hash | Full | Xmin | Cdc => Ok(()),
            Files | Stream => Err(Error::invalid("`write: changes` is only for a database")
                .remedy("Use `write: append`, or `write: history`.")),
        },
        WriteMode::Append => match strategy {
            Cursor | Unload | Hash | Files | Stream => Ok(()),
            Full | Xmin | Cdc => {
                let cause = format!("`write: append` does not go with `strategy: {}`", strategy.name());
                Err(Error::invalid(cause).remedy("Remove one of them."))
            }
        },
        WriteMode::ReplacePartitions => match strategy {
            Cursor | Files => Ok(()),
            Unload | Hash | Full | Xmin | Cdc | Stream => Err(Error::invalid(
                "`write: replace_partitions` needs files, or a cursor that shows which partitions have changed",
            )
            .remedy("Use `write: merge`.")),
        },
    }
}

/// Whether one table can be read from many of the source's.
pub fn allows_union(strategy: SyncStrategy) -> bool {
    use SyncStrategy::*;
    match strategy {
        Cursor | Xmin | Hash | Full | Cdc => true,
        Unload | Files | Stream => false,
    }
}

/// Whether rows can be merged with no key, because a sync sees all that the table should hold.
fn merges_whole_rows(strategy: SyncStrategy) -> bool {
    use SyncStrategy::*;
    match strategy {
        Hash | Full => true,
        Cursor | Unload | Xmin | Cdc | Files | Stream => false,
    }
}

impl SyncMode {
    /// `write` is what the definition gives, and `key` what the source has.
    pub fn resolve(strategy: SyncStrategy, write: Option<WriteMode>, key: KeyKind) -> Result<Self> {
        let mode = Self::assume(strategy, write, key);
        check_pair(strategy, mode.write)?;
        if strategy.tracks_writes() {
            mode.require_key(&format!("strategy: {}", strategy.name()))?;
        }
        let needs_key = match mode.write {
            WriteMode::Append | WriteMode::ReplacePartitions => false,
            WriteMode::Merge(OnDelete::Remove) => !merges_whole_rows(strategy),
            WriteMode::Merge(OnDelete::Flag) | WriteMode::History(_) | WriteMode::Changes => true,
        };
        if needs_key {
            mode.require_key(mode.write.traits().setting)?;
        }
        Ok(mode)
    }

    /// Fills in the defaults, and refuses nothing.
    pub(crate) fn assume(strategy: SyncStrategy, write: Option<WriteMode>, key: KeyKind) -> Self {
        let key = match key {
            // Such a table has no use for a key but to name rows, and merging by one that repeats would drop some.
            KeyKind::Declared if strategy.traits().replaces_on_change => KeyKind::None,
            KeyKind::None | KeyKind::Declared | KeyKind::Enforced => key,
        };
        let merges = key != KeyKind::None || merges_whole_rows(strategy) || strategy.tracks_writes();
        let usual = if merges { WriteMode::Merge(OnDelete::Remove) } else { WriteMode::Append };
        Self { strategy, write: write.unwrap_or(usual), key }
    }

    /// The identity stores only how rows are matched. `defined` tells the rest, if it still agrees with that.
    pub fn of_identity(identity: &SyncIdentity, defined: Option<WriteMode>) -> Self {
        let key = if identity.key.is_empty() { KeyKind::None } else { KeyKind::Enforced };
        let mode = |write| Self { strategy: identity.strategy, write, key };
        let plain = match identity.row_match {
            RowMatch::Append => WriteMode::Append,
            RowMatch::Merge => WriteMode::Merge(OnDelete::Remove),
        };
        defined.map(mode).filter(|defined| defined.row_match() == identity.row_match).unwrap_or(mode(plain))
    }

    pub fn strategy(self) -> SyncStrategy {
        self.strategy
    }

    pub fn has_key(self) -> bool {
        self.key != KeyKind::None
    }

    pub fn has_history(self) -> bool {
        self.write.traits().keeps.has_history()
    }

    pub fn require_key(self, setting: &str) -> Result<()> {
        if self.has_key() {
            return Ok(());
        }
        Err(Error::stopped(format!("`{setting}` needs a key, and the table has no primary key"))
            .remedy("Name the columns that identify a row as `key`."))
    }

    fn row_match(self) -> RowMatch {
        let merges = self.has_key() && !self.strategy.is_ingested();
        self.write.traits().row_match.unwrap_or(if merges { RowMatch::Merge } else { RowMatch::Append })
    }

    pub fn capabilities(self) -> Capabilities {
        let row_match = self.row_match();
        Capabilities {
            row_match,
            reread: self.reread(),
            diffs_deletes: self.strategy.diffs_snapshots() && row_match.merges(),
            guards_deletes: !self.strategy.is_ingested(),
            replacing_loses: self.replacing_loses(),
            doubt_ends_with: self.doubt_ends_with(),
            can_leave_member_out: self.can_leave_member_out(),
        }
    }

    fn can_leave_member_out(self) -> bool {
        use SyncStrategy::*;
        match self.strategy {
            Cursor | Xmin | Cdc => !self.write.traits().replaces_partitions,
            // The row-hash index tells a member's rows only by their keys.
            Hash => self.has_key() && self.row_match().merges(),
            Full | Unload | Files | Stream => false,
        }
    }

    fn doubt_ends_with(self) -> DoubtEnd {
        use SyncStrategy::*;
        match self.strategy {
            Cursor | Unload | Xmin | Cdc => DoubtEnd::Reconcile,
            Hash | Full | Files | Stream => DoubtEnd::Sync,
        }
    }

    fn reread(self) -> Reread {
        use SyncStrategy::*;
        match self.strategy {
            Cursor | Unload | Xmin => Reread::FromBookmark,
            // With no key, a row that is delivered again cannot replace its earlier copy.
            Hash if !self.has_key() && self.row_match().merges() => Reread::ByReplacing,
            Hash | Full => Reread::All,
            Cdc => Reread::ByReplacing,
            Files => Reread::Files,
            Stream => Reread::Never,
        }
    }

    fn replacing_loses(self) -> Loss {
        match self.strategy.reader() {
            Reader::Stream => Loss::EveryRow,
            Reader::Files => Loss::RowsGoneFromSource,
            Reader::Query | Reader::Log => match self.write {
                WriteMode::Append | WriteMode::ReplacePartitions => Loss::RowsGoneFromSource,
                WriteMode::History(_) | WriteMode::Changes | WriteMode::Merge(OnDelete::Flag) => Loss::Nothing,
                WriteMode::Merge(OnDelete::Remove) if self.strategy.traits().sees_deletes => Loss::Nothing,
                WriteMode::Merge(OnDelete::Remove) => Loss::UnseenDeletes,
            },
        }
    }

    /// For an error that a reload would get past. It recommends one only for a table that mirrors its source.
    pub fn reload_advice(self, table: &TableId) -> String {
        match self.replacing_loses() {
            Loss::Nothing | Loss::UnseenDeletes => {
                format!("To load the table again, run `tidemark bookmark reset {table} --reload`.")
            }
            Loss::RowsGoneFromSource | Loss::EveryRow => {
                "To start afresh, define the table under a new name. This one \
                 keeps its rows, some of which the source may no longer have."
                    .to_owned()
            }
        }
    }

    /// What runs do while the bookmark is paused.
    pub fn while_paused(self) -> &'static str {
        use SyncStrategy::*;
        match self.strategy {
            Cursor | Xmin | Hash | Full | Files | Stream => {
                "runs go on loading changes, and the bookmark stays where it is"
            }
            Unload => "runs load nothing until it is resumed, and its changes wait in the source",
            Cdc => {
                "runs load nothing until it is resumed, and its changes wait in the source's log. If the log is not \
                 kept that long, the table is compared with its source"
            }
        }
    }
}
