//! Makes one share of a reading out of those of a union's members.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt32Array, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{Field, SchemaRef};
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use tidemark_core::bookmark::{LogPosition, Value};
use tidemark_core::ports::{Chunk, Commit, Description, Share, Stale};
use tidemark_core::run::add_counts;
use tidemark_core::schema::MEMBER;
use tidemark_core::state::DoubtCause;
use tidemark_core::{Error, Result};

use crate::changes::schema_of;

pub struct Subscription {
    schema: SchemaRef,
    keeps_every_change: bool,
    /// The members that have a share, in the order of those.
    pub following: Vec<String>,
    /// Those that are followed from the next reading on.
    pub joined: BTreeMap<String, LogPosition>,
}

impl Subscription {
    pub fn new(description: &Description, keeps_every_change: bool) -> Self {
        Self { schema: schema_of(description), keeps_every_change, following: Vec::new(), joined: BTreeMap::new() }
    }

    pub fn share_of(&self, shares: impl Iterator<Item = Result<Share>>) -> Result<Share> {
        let mut positions = self.joined.clone();
        let mut doubts = Vec::new();
        let mut is_cut_short = false;
        let mut changes = Gathered::default();
        let mut stale = Gathered::default();
        let mut stale_keys = Vec::new();
        for (member, share) in self.following.iter().zip(shares) {
            let share = share.map_err(|error| error.at(member))?;
            positions.insert(member.clone(), share.position);
            is_cut_short |= share.is_cut_short;
            doubts.extend(share.doubts.iter().map(|cause| DoubtCause::of_member(member, &cause.text)));
            doubts.extend(share.truncated_at.map(|_| DoubtCause::of_member(member, "it was truncated")));
            if let Some(Chunk { rows, flags, values_nulled, .. }) = share.changes {
                changes.deleted.extend(flags.iter().flat_map(|flags| flags.values()));
                add_counts(&mut changes.values_nulled, &values_nulled);
                changes.rows.push(self.widen(&rows, member)?);
                changes.commits.extend(share.commits);
            }
            if let Some(Stale { keys, tombstones, commits }) = share.stale {
                stale_keys.extend(keys.into_iter().map(|key| [vec![Value::Text(member.clone())], key].concat()));
                stale.rows.push(self.widen(&tombstones, member)?);
                stale.commits.extend(commits);
            }
        }
        let (rows, commits) = self.in_order(changes)?;
        let tombstones = concat_batches(&self.schema, &stale.rows)?;
        Ok(Share {
            truncated_at: None,
            changes: rows,
            commits,
            stale: (!stale_keys.is_empty()).then_some(Stale { keys: stale_keys, tombstones, commits: stale.commits }),
            doubts,
            position: LogPosition::of_members(&positions),
            is_cut_short,
        })
    }

    /// A member's rows, with the union's columns.
    fn widen(&self, rows: &RecordBatch, member: &str) -> Result<RecordBatch> {
        let exact = CastOptions { safe: false, ..CastOptions::default() };
        let column = |field: &Arc<Field>| match rows.column_by_name(field.name()) {
            Some(values) => cast_with_options(values, field.data_type(), &exact)
                .map_err(|_| Error::transient(format!("the columns of {member} changed as the run began"))),
            None if field.name() == MEMBER => {
                Ok(Arc::new(StringArray::from_iter_values(std::iter::repeat_n(member, rows.num_rows()))) as ArrayRef)
            }
            None => Ok(new_null_array(field.data_type(), rows.num_rows())),
        };
        Ok(RecordBatch::try_new(self.schema.clone(), self.schema.fields().iter().map(column).collect::<Result<_>>()?)?)
    }

    /// Where every change is kept, the members' transactions take turns as they did in the log.
    fn in_order(
        &self,
        Gathered { rows, deleted, commits, values_nulled }: Gathered,
    ) -> Result<(Option<Chunk>, Vec<Commit>)> {
        if rows.is_empty() {
            return Ok((None, Vec::new()));
        }
        let rows = concat_batches(&self.schema, &rows)?;
        if !self.keeps_every_change {
            return Ok((Some(Chunk { rows, flags: Some(deleted.into()), values_nulled, rows_withheld: 0 }), commits));
        }
        let mut order: Vec<usize> = (0..commits.len()).collect();
        order.sort_by_key(|row| commits[*row].serial);
        let flags: BooleanArray = order.iter().map(|row| Some(deleted[*row])).collect();
        let rows = take_record_batch(&rows, &UInt32Array::from_iter_values(order.iter().map(|row| *row as u32)))?;
        Ok((
            Some(Chunk { rows, flags: Some(flags), values_nulled, rows_withheld: 0 }),
            order.iter().map(|row| commits[*row]).collect(),
        ))
    }
}

#[derive(Default)]
struct Gathered {
    rows: Vec<RecordBatch>,
    deleted: Vec<bool>,
    commits: Vec<Commit>,
    values_nulled: BTreeMap<String, u64>,
}
