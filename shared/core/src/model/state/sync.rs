//! How far a table has been read. Each batch carries a copy, from which lost state is recovered.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{BatchOverrides, Checksum, Requests, Resume, SyncIdentity, SyncKind, VerifyState};
use crate::bookmark::Watermark;
use crate::bookmark::{Bookmark, LogPosition, PendingWatermark};
use crate::fingerprint::Fingerprint;
use crate::ingest::IngestState;
use crate::schema::TableSchema;

#[derive(Debug, Clone, Default)]
pub struct SyncState {
    pub phase: Phase,
    /// The run that set the phase's identity. Earlier runs' bookmarks mean nothing under it.
    pub identified_by: u64,
    pub schema: TableSchema,
    /// None until a run has read a database's catalog.
    pub fingerprint: Option<Fingerprint>,
    /// Those of a union, each with a hash of what the catalog says of it. None for one that could not be read.
    pub members: BTreeMap<String, Option<String>>,
    pub bookmark: Bookmark,
    pub guarantee: Option<String>,
    /// The batch that began the latest first load or reload. The curated table needs none before it.
    pub base_sequence: u64,
    pub reader: ReaderState,
    pub requests: Requests,
    pub overrides: BatchOverrides,
    pub verify: VerifyState,
}

#[derive(Debug, Clone, Default)]
pub enum Phase {
    /// Never loaded.
    #[default]
    New,
    /// The next sync replaces the curated table.
    ReloadDue,
    Idle(SyncIdentity),
    /// A run has left a sync for the next to join.
    Syncing(SyncIdentity, Box<Resume>),
}

/// What a reader keeps between runs, beside the bookmark. A reload forgets all of it.
#[derive(Debug, Clone, Default)]
pub struct ReaderState {
    /// Oldest first.
    pub pending_watermarks: Vec<PendingWatermark>,
    pub hash_index: Option<HashIndexRef>,
    /// Of what the last `full` sync delivered.
    pub checksum: Option<Checksum>,
    pub ingest: Option<IngestState>,
    /// Rows that the log has deleted since it was last read to its end.
    pub log_rows_deleted: u64,
    /// In the state of a source's log: how much of it the server keeps for Tidemark.
    pub log_bytes_retained: Option<u64>,
}

/// Points to the row-hash index, which lies in the lake.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HashIndexRef {
    pub index: String,
    pub rows: u64,
    /// Its keys still hold, but every row counts as changed.
    pub stale: bool,
    /// A small one is held here, and there is then no object at `index`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inline: Option<InlineHashes>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InlineHashes {
    pub columns: Vec<String>,
    /// In hexadecimal, one after another.
    pub hashes: String,
}

impl SyncState {
    /// None until a first load or a reload has begun.
    pub fn identity(&self) -> Option<&SyncIdentity> {
        match &self.phase {
            Phase::New | Phase::ReloadDue => None,
            Phase::Idle(identity) | Phase::Syncing(identity, _) => Some(identity),
        }
    }

    pub fn identity_mut(&mut self) -> Option<&mut SyncIdentity> {
        match &mut self.phase {
            Phase::New | Phase::ReloadDue => None,
            Phase::Idle(identity) | Phase::Syncing(identity, _) => Some(identity),
        }
    }

    pub fn resume(&self) -> Option<&Resume> {
        match &self.phase {
            Phase::Syncing(_, resume) => Some(resume),
            Phase::New | Phase::ReloadDue | Phase::Idle(_) => None,
        }
    }

    pub fn resume_mut(&mut self) -> Option<&mut Resume> {
        match &mut self.phase {
            Phase::Syncing(_, resume) => Some(resume),
            Phase::New | Phase::ReloadDue | Phase::Idle(_) => None,
        }
    }

    /// Takes the unfinished sync, if there is one, and leaves the table idle.
    pub fn take_resume(&mut self) -> Option<Resume> {
        let (phase, resume) = match std::mem::take(&mut self.phase) {
            Phase::Syncing(identity, resume) => (Phase::Idle(identity), Some(*resume)),
            phase => (phase, None),
        };
        self.phase = phase;
        resume
    }

    pub fn phase_name(&self) -> &'static str {
        match &self.phase {
            Phase::New => "new",
            Phase::ReloadDue => "reload due",
            Phase::Idle(_) => "idle",
            Phase::Syncing(_, resume) => match resume.kind {
                SyncKind::Incremental => "syncing",
                SyncKind::Replace => "replacing",
                SyncKind::Backfill(_) => "backfilling",
            },
        }
    }

    /// Where the log must be kept from. A first load has its place from its start.
    pub fn log_position(&self) -> Option<&LogPosition> {
        self.resume().map_or(&self.bookmark, |resume| &resume.candidate).log_position()
    }

    /// Has a member of a union read again, from `start` or else from its beginning.
    pub fn rewind_member(&mut self, member: &str, start: Option<&Watermark>) {
        self.reader.pending_watermarks.iter_mut().for_each(|pending| _ = pending.members.remove(member));
        let rewind = |bookmark: &mut Bookmark| {
            if let Some(Watermark::ByMember(marks)) = &mut bookmark.low_watermark {
                marks.remove(member);
                marks.extend(start.map(|start| (member.to_owned(), start.clone())));
            }
        };
        rewind(&mut self.bookmark);
        self.resume_mut().into_iter().for_each(|resume| rewind(&mut resume.candidate));
    }

    /// For the copy in a batch, which would keep the hashes of values that must go.
    pub fn forget_inline_hashes(&mut self) {
        self.reader.hash_index.iter_mut().for_each(|index| index.inline = None);
    }

    /// Whether a first load or a reload is still to begin or to end.
    pub fn is_loading(&self) -> bool {
        self.identity().is_none() || self.resume().is_some_and(Resume::replaces)
    }

    /// Whether a run has left work for the next.
    pub fn is_unfinished(&self) -> bool {
        let ingest = self.reader.ingest.as_ref();
        let has_files = ingest.is_some_and(|ingest| ingest.has_partial_file || ingest.scan.is_some());
        let is_comparing = (self.verify.doubt.is_some() || self.verify.plan.is_some()) && !self.requests.paused;
        self.resume().is_some() || self.requests.backfill.is_some() || has_files || is_comparing
    }
}
