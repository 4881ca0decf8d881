//! What has taken effect in a seed, as opposed to having been tried.

use std::collections::BTreeSet;

macro_rules! cases {
    ($($(#[$note:meta])* $case:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Case { $($(#[$note])* $case,)* }

        pub const EVERY_CASE: &[Case] = &[$(Case::$case,)*];
    };
}

cases! {
    LogDiscarded,
    /// A run committed a part of a transaction, and another went on from there.
    TransactionResumed,
    Truncated,
    ReadAgainByKey,
    /// The slot was confirmed without a table that held more than `hold_log`.
    HoldLogExceeded,
    /// A table committed changes from a reading that gave some to another too.
    LogShared,
    PolledPair,
    TiedTimes,
    NullTime,
    FutureTime,
    /// A time was committed behind one that had been read.
    LateTime,
    /// The same, for a time that had been read before its transaction began.
    LookbackNeeded,
    DefaultFilled,
    ColumnRenamed,
    TypeWidened,
    MergeRolledBack,
    AppendRolledBack,
    HistoryRolledBack,
    Reloaded,
}

pub type Coverage = BTreeSet<Case>;
