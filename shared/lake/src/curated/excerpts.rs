//! What the [steps](super::steps) of a merge have found so far.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use futures::TryStreamExt;
use indexmap::IndexMap;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use tidemark_core::batch::RawFile;
use tidemark_core::schema::with_id;
use tidemark_core::{Result, stored};

use super::files::{LiveFile, describe_raw};
use super::scan::{rows_at, visit_file};
use crate::Objects;
use crate::raw::OWN_FIELD_IDS;

/// Steps may run at once. Each writes this whole, and it is true of its own excerpts whichever step comes last.
#[derive(Default, Serialize, Deserialize)]
pub struct Excerpts {
    /// A hash of the batch and of the columns that are copied.
    pub(super) subject: String,
    /// By the path of a data file, how many of its rows have been searched. Its place here is its number in the excerpts.
    pub(super) searched: IndexMap<String, u64>,
    pub(super) files: Vec<RawFile>,
}

fn key(folder: &str) -> String {
    format!("{folder}/progress.json")
}

impl Excerpts {
    /// They start anew if those that are stored are of another subject, or if one has expired or been erased.
    pub(super) async fn load(objects: &Objects, folder: &str, subject: String) -> Result<Self> {
        if let Some(bytes) = objects.get(&key(folder)).await? {
            let found: Self = stored::decode(&bytes, key(folder), "Delete it, and the merge starts again.")?;
            if found.are_all_in(objects, folder).await? && found.subject == subject {
                return Ok(found);
            }
        }
        Ok(Self { subject, ..Self::default() })
    }

    pub(super) async fn are_all_in(&self, objects: &Objects, folder: &str) -> Result<bool> {
        let listed = objects.list(folder).await?;
        Ok(self.files.iter().all(|file| listed.contains(&file.key)))
    }

    pub(super) async fn save(&self, objects: &Objects, folder: &str) -> Result<()> {
        objects.put(&key(folder), stored::encode(self)?.into()).await
    }

    /// As data files, in which each row is deleted unless `table` still has it.
    pub(super) async fn as_files(&self, objects: &Objects, table: &[LiveFile]) -> Result<Vec<LiveFile>> {
        let by_path: HashMap<&str, &LiveFile> = table.iter().map(|live| (live.path(), live)).collect();
        let searched: Vec<Option<&&LiveFile>> = self.searched.keys().map(|path| by_path.get(path.as_str())).collect();
        let mut files = Vec::new();
        for excerpt in &self.files {
            let whole = LiveFile { spec_id: 0, file: describe_raw(objects, excerpt)?, deleted: RoaringTreemap::new() };
            let mut deleted = RoaringTreemap::new();
            visit_file(objects, &whole, &origin_schema(), None, |rows, first| {
                let is_gone = |(file, position): (usize, u64)| {
                    searched.get(file).copied().flatten().is_none_or(|live| live.deleted.contains(position))
                };
                deleted.extend(origins(rows).zip(first..).filter(|(origin, _)| is_gone(*origin)).map(|(_, row)| row));
                Ok(())
            })
            .await?;
            files.push(LiveFile { deleted, ..whole });
        }
        Ok(files)
    }

    /// Turns positions in the files of [`Excerpts::as_files`] into those in the table's.
    pub(super) async fn trace_back(
        &self,
        objects: &Objects,
        files: &[LiveFile],
        positions: &BTreeMap<String, RoaringTreemap>,
    ) -> Result<BTreeMap<String, RoaringTreemap>> {
        let mut traced = vec![RoaringTreemap::new(); self.searched.len()];
        for excerpt in files {
            let Some(positions) = positions.get(excerpt.path()) else { continue };
            let mut all = rows_at(objects, excerpt, &origin_schema(), positions).await?;
            while let Some((rows, _)) = all.try_next().await? {
                origins(&rows).for_each(|(file, position)| _ = traced[file].insert(position));
            }
        }
        Ok(self.searched.keys().cloned().zip(traced).filter(|(_, positions)| !positions.is_empty()).collect())
    }
}

/// The last two columns of an excerpt.
pub fn origin_schema() -> SchemaRef {
    let field = |name, id| with_id(Field::new(name, DataType::Int64, true), OWN_FIELD_IDS + id);
    Arc::new(Schema::new(vec![field("_tm_origin_file", 4), field("_tm_origin_position", 5)]))
}

/// For rows of [`origin_schema`]: the number of each one's data file, and its position there.
fn origins(rows: &RecordBatch) -> impl Iterator<Item = (usize, u64)> {
    let column = |place| rows.column(place).as_primitive::<Int64Type>().values().iter();
    column(0).zip(column(1)).map(|(file, position)| (*file as usize, *position as u64))
}
