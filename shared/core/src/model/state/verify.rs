//! Whether the curated table is known to equal its source, and what stands in the way.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::comparison::{ComparisonPlan, Reconciled};

const MOST_CAUSES: usize = 5;

#[derive(Debug, Clone, Default)]
pub struct VerifyState {
    /// When each kind of comparison was last finished.
    pub deletes_sought_at: Option<Timestamp>,
    pub verified_at: Option<Timestamp>,
    /// When a scheduled comparison last turned out too long for an invocation. It is tried again when it next falls due.
    pub gave_up_at: Option<Timestamp>,
    /// How many rows differed at `verified_at`, and were not repaired.
    pub drift: u64,
    /// When the last comparison began that left the table equal to its source.
    pub proved_equal_at: Option<Timestamp>,
    pub doubt: Option<Doubt>,
    pub last_reconcile: Option<Reconciled>,
    /// A scheduled comparison or a reconcile that is under way. An operator's travels with the command.
    pub plan: Option<ComparisonPlan>,
    /// A comparison that was begun by this run, or before it, must start again.
    pub voided_by: u64,
}

/// Rows may have changed at the source in a way that the table's strategy does not see.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Doubt {
    pub causes: Vec<String>,
    /// The run that noticed the latest cause.
    pub noticed_by: u64,
    /// Whether a whole sync has followed. Every change that is read from then on is younger than the causes.
    pub is_passed: bool,
    /// Whether an operator has agreed to the reconcile, as `on_doubt: stop` requires.
    pub is_accepted: bool,
    /// How many runs have sent the reconcile back to its start, or have ended a sync that was too long for it to follow.
    pub setbacks: u32,
    /// The members of a union that it is confined to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<BTreeSet<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct DoubtCause {
    pub text: String,
    /// The one member of a union that it touches.
    pub member: Option<String>,
    /// Whether it can only add rows, so that `on_doubt: stop` has nothing to guard.
    pub is_accepted: bool,
}

impl DoubtCause {
    pub fn of_member(member: &str, text: &str) -> Self {
        Self { text: format!("{member}: {text}"), member: Some(member.to_owned()), is_accepted: false }
    }
}

impl From<String> for DoubtCause {
    fn from(text: String) -> Self {
        Self { text, member: None, is_accepted: false }
    }
}

impl VerifyState {
    pub fn raise_doubt(&mut self, cause: impl Into<DoubtCause>, run: u64) {
        let DoubtCause { text, member, is_accepted } = cause.into();
        let mut doubt = self.doubt.take().unwrap_or(Doubt {
            causes: Vec::new(),
            noticed_by: run,
            is_passed: false,
            is_accepted: true,
            setbacks: 0,
            members: Some(BTreeSet::new()),
        });
        if doubt.causes.len() < MOST_CAUSES && !doubt.causes.contains(&text) {
            doubt.causes.push(text);
        }
        doubt.setbacks += u32::from(doubt.noticed_by != run);
        doubt.is_accepted &= is_accepted;
        match doubt.members.as_mut().zip(member) {
            Some((members, member)) => _ = members.insert(member),
            None => doubt.members = None,
        }
        self.doubt = Some(Doubt { noticed_by: run, is_passed: false, ..doubt });
        self.void_comparisons(run);
    }

    pub fn void_comparisons(&mut self, run: u64) {
        self.plan = None;
        self.voided_by = run;
    }
}
