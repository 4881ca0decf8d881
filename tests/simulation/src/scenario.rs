//! The tables that a database's seeds take turns with.

/// What the application puts in `version`.
#[derive(Clone, Copy, PartialEq)]
pub enum Cursor {
    Rising,
    Falling,
    /// The time at which the transaction began, by a clock that is up to this many seconds slow.
    Time {
        lag: u64,
    },
}

/// A table's entry in the definition, and what the application does to the table.
#[derive(Clone, Copy)]
pub struct Kind {
    pub entry: &'static str,
    pub cursor: Cursor,
    pub keyed: bool,
    pub updates: bool,
    pub deletes: bool,
}

const fn inserted(entry: &'static str) -> Kind {
    Kind { entry, cursor: Cursor::Rising, keyed: true, updates: false, deletes: false }
}

const fn updated(entry: &'static str) -> Kind {
    Kind { updates: true, ..inserted(entry) }
}

const fn churned(entry: &'static str) -> Kind {
    Kind { deletes: true, ..updated(entry) }
}

impl Kind {
    const fn keyless(self) -> Self {
        Self { keyed: false, ..self }
    }

    const fn falling(self) -> Self {
        Self { cursor: Cursor::Falling, ..self }
    }

    const fn timed(self, lag: u64) -> Self {
        Self { cursor: Cursor::Time { lag }, ..self }
    }

    const fn purged(self) -> Self {
        Self { deletes: true, ..self }
    }

    pub fn is_timed(&self) -> bool {
        matches!(self.cursor, Cursor::Time { .. })
    }

    pub fn is_logged(&self) -> bool {
        self.entry.contains("strategy: cdc")
    }

    pub fn appends(&self) -> bool {
        self.entry.contains("write: append") || (!self.keyed && self.entry.contains("cursor"))
    }

    pub fn keeps_history(&self) -> bool {
        self.entry.contains("write: history")
    }

    pub fn finds_deletes(&self) -> bool {
        self.entry.contains("find_deletes")
    }

    /// Whether the lake keeps rows that the source has purged.
    pub fn is_archive(&self) -> bool {
        self.appends() && self.deletes
    }
}

/// Each is the tables of one source.
const SCENARIOS: &[&[Kind]] = &[
    &[inserted("cursor: version").keyless()],
    &[churned("strategy: cdc"), churned("strategy: cdc")],
    &[updated("cursor: [version, id]")],
    &[updated("cursor: version, order: desc").falling()],
    &[churned("cursor: version, find_deletes: rate(2 minutes), verify: rate(3 minutes)")],
    &[inserted("cursor: version, write: append"), inserted("cursor: version, order: desc").keyless().falling()],
    &[churned("strategy: hash")],
    &[churned("strategy: hash").keyless()],
    &[updated("strategy: xmin"), churned("strategy: full")],
    &[updated("cursor: [version, id], partition_by: 'bucket(2, version)'")],
    &[churned("strategy: hash, write: history")],
    &[updated("cursor: version, retain: {raw: 0s, runs: 0s}")],
    &[inserted("strategy: hash, write: append").purged()],
    &[churned("strategy: cdc, verify: rate(3 minutes)")],
    &[churned("strategy: cdc, write: history"), churned("strategy: cdc")],
    &[churned("strategy: cdc"), updated("cursor: [version, id]").timed(60)],
    &[inserted("cursor: version, lookback: 0s").keyless().timed(0)],
    &[updated("cursor: version, lookback: 3m, write: history").timed(180)],
];

/// So many seeds meet each scenario once.
pub const ROUND: u64 = SCENARIOS.len() as u64;

pub fn tables(seed: u64) -> &'static [Kind] {
    SCENARIOS[(seed % ROUND) as usize]
}
