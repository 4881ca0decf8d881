//! What the source's catalog says of a table, reduced to what shows that rows may have changed without a trace.
//!
//! The list that is kept is of harmless changes: a nullable column with no default, a wider type, another enum label,
//! a new and empty partition, and a rewrite that touches no column. Indexes, grants and comments are not recorded.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::is_default;

/// A source leaves empty what it cannot tell. The texts mean nothing but that they differ.
#[derive(Debug, Clone, Default)]
pub struct TableFacts {
    /// What another table of the same name would not share.
    pub identity: String,
    /// What changes when the table is rewritten.
    pub storage: String,
    /// A view's query, and the tables that have brought their own rows into this one.
    pub members: String,
    /// Oldest first.
    pub partitions: Vec<String>,
    /// Those that are loaded.
    pub columns: BTreeMap<String, ColumnFacts>,
}

#[derive(Debug, Clone, Default)]
pub struct ColumnFacts {
    /// Its identity, the family of its type, its collation and how it is generated.
    pub kind: String,
    /// Its place in the table, where a column has no identity. One that was dropped and added again has moved.
    pub place: usize,
    /// Within a family, a type of greater width holds every value of a lesser one.
    pub width: u64,
    /// Of its enums, oldest first.
    pub labels: Vec<String>,
    /// What changes whenever the column is altered.
    pub version: String,
    /// What changes whenever its default is made anew, as a change of type does.
    pub default: String,
    /// Whether older rows have their value from the catalog. Any rewrite ends that, and so alters the column.
    pub is_filled_by_catalog: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    #[serde(default, skip_serializing_if = "is_default")]
    identity: String,
    #[serde(default, skip_serializing_if = "is_default")]
    storage: String,
    #[serde(default, skip_serializing_if = "is_default")]
    members: String,
    #[serde(default, skip_serializing_if = "is_default")]
    partitions: Option<ListHash>,
    /// Of the definition's `columns` and `exclude_columns`.
    #[serde(default, skip_serializing_if = "is_default")]
    chosen: String,
    columns: BTreeMap<String, ColumnFingerprint>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct ColumnFingerprint {
    kind: String,
    #[serde(default, skip_serializing_if = "is_default")]
    place: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    width: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    labels: Option<ListHash>,
    #[serde(default, skip_serializing_if = "is_default")]
    version: String,
    /// The default, while the catalog fills older rows.
    #[serde(default, skip_serializing_if = "is_default")]
    filled_by: String,
}

/// Of a list that may grow at its end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct ListHash {
    count: usize,
    hash: String,
}

/// Hashes keep the state small, whatever the catalog holds.
fn hash(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{:016x}", xxh3_64(text.as_bytes())) }
}

impl TableFacts {
    /// It changes with any of them. A union has no room for a fingerprint of each member.
    pub fn digest(&self) -> String {
        let columns = self
            .columns
            .iter()
            .map(|(name, it)| serde_json::json!([name, it.kind, it.place, it.width, it.labels, it.version]));
        let facts = serde_json::json!([
            self.identity,
            self.storage,
            self.members,
            self.partitions,
            columns.collect::<Vec<_>>()
        ]);
        hash(&facts.to_string())
    }
}

impl ListHash {
    fn of(items: &[String]) -> Option<Self> {
        (!items.is_empty()).then(|| Self { count: items.len(), hash: hash(&serde_json::json!(items).to_string()) })
    }

    fn begins(known: &Option<Self>, items: &[String]) -> bool {
        known.as_ref().is_none_or(|known| items.get(..known.count).and_then(Self::of).as_ref() == Some(known))
    }
}

impl Fingerprint {
    /// `chosen` is what the definition says of which columns are loaded.
    pub fn of(facts: &TableFacts, chosen: Option<&[String]>) -> Self {
        let column = |facts: &ColumnFacts| ColumnFingerprint {
            kind: hash(&facts.kind),
            place: facts.place,
            width: facts.width,
            labels: ListHash::of(&facts.labels),
            version: facts.version.clone(),
            filled_by: if facts.is_filled_by_catalog { facts.default.clone() } else { String::new() },
        };
        Self {
            identity: hash(&facts.identity),
            storage: hash(&facts.storage),
            members: hash(&facts.members),
            partitions: ListHash::of(&facts.partitions),
            chosen: hash(&chosen.unwrap_or_default().join("\0")),
            columns: facts.columns.iter().map(|(name, facts)| (name.clone(), column(facts))).collect(),
        }
    }

    /// Each change since this fingerprint that is not known to be harmless, but for those of the `explained` columns.
    pub fn doubts(&self, facts: &TableFacts, chosen: Option<&[String]>, explained: &[String]) -> Vec<String> {
        let now = Self::of(facts, chosen);
        if !self.identity.is_empty() && !now.identity.is_empty() && self.identity != now.identity {
            return vec!["the table was recreated, or another has taken its name".to_owned()];
        }
        let mut doubts = Vec::new();
        if self.members != now.members || !ListHash::begins(&self.partitions, &facts.partitions) {
            doubts.push("the table's partitions or children, or the view's query, have changed".to_owned());
        }
        let places = facts.columns.iter().filter_map(|(name, now)| Some((self.columns.get(name)?.place, now.place)));
        if !places.collect::<BTreeMap<_, _>>().values().is_sorted() {
            doubts.push("the table's columns have changed places".to_owned());
        }
        let is_rewritten = self.storage != now.storage;
        let is_chosen_anew = self.chosen != now.chosen;
        for (name, facts) in facts.columns.iter().filter(|(name, _)| !explained.contains(name)) {
            let change = match self.columns.get(name) {
                Some(known) => known.change(facts, is_rewritten),
                None if is_chosen_anew => Some("is loaded now, and was not before"),
                None => is_rewritten.then_some("was added, and the table was rewritten"),
            };
            doubts.extend(change.map(|change| format!("column `{name}` {change}")));
        }
        let gone = self.columns.keys().filter(|name| !is_chosen_anew && !facts.columns.contains_key(*name));
        doubts.extend(gone.map(|name| format!("column `{name}` was dropped or renamed")));
        doubts
    }
}

impl ColumnFingerprint {
    fn change(&self, now: &ColumnFacts, is_rewritten: bool) -> Option<&'static str> {
        let is_only_filled = !self.filled_by.is_empty() && self.filled_by == now.default;
        if self.kind != hash(&now.kind) || now.width < self.width {
            Some("has another type, collation or expression")
        } else if !ListHash::begins(&self.labels, &now.labels) {
            Some("has a type whose labels or fields have changed")
        } else if is_rewritten && self.version != now.version && !is_only_filled {
            Some("was altered, and the table was rewritten")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn doubts_after(change: impl FnOnce(&mut TableFacts, &mut ColumnFacts)) -> usize {
        let texts = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect::<Vec<_>>();
        let mut column = ColumnFacts { width: 4, labels: texts(&["a", "b"]), ..ColumnFacts::default() };
        let mut table = TableFacts { identity: "1".into(), partitions: texts(&["7", "8"]), ..TableFacts::default() };
        table.columns.insert("v".into(), column.clone());
        let before = Fingerprint::of(&table, None);
        change(&mut table, &mut column);
        table.columns.insert("v".into(), column);
        before.doubts(&table, None, &[]).len()
    }

    #[test]
    fn what_only_grows_is_harmless() {
        assert_eq!(doubts_after(|_, column| column.width = 8), 0);
        assert_eq!(doubts_after(|_, column| column.labels.push("c".into())), 0);
        assert_eq!(doubts_after(|table, _| table.partitions.push("9".into())), 0);
        assert_eq!(doubts_after(|table, _| _ = table.columns.insert("w".into(), ColumnFacts::default())), 0);
        assert_eq!(doubts_after(|_, column| column.width = 2), 1);
        assert_eq!(doubts_after(|_, column| column.labels.swap(0, 1)), 1);
        assert_eq!(doubts_after(|table, _| table.partitions[0] = "9".into()), 1);
    }

    #[test]
    fn a_rewrite_is_doubt_only_where_a_column_was_altered_too() {
        assert_eq!(doubts_after(|table, _| table.storage = "2".into()), 0);
        assert_eq!(doubts_after(|_, column| column.version = "2".into()), 0);
        let both = |table: &mut TableFacts, column: &mut ColumnFacts| {
            table.storage = "2".into();
            column.version = "2".into();
        };
        assert_eq!(doubts_after(both), 1);
    }

    #[test]
    fn an_identity_that_can_no_longer_be_read_has_not_changed() {
        assert_eq!(doubts_after(|table, _| table.identity.clear()), 0);
        assert_eq!(doubts_after(|table, _| table.identity = "2".into()), 1);
    }
}
