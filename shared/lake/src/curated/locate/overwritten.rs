//! The rows of the partitions that a batch replaces. The batch says how it was cut, so it means the same in a table that
//! has since been partitioned in another way.

use std::collections::HashSet;

use futures::TryStreamExt;
use iceberg::spec::Struct;
use roaring::RoaringTreemap;
use tidemark_core::Result;

use super::{Held, Located};
use crate::curated::changes::Changes;
use crate::curated::partition;
use crate::curated::scan::visit_file;
use crate::parquet_file::{Match, conform};
use crate::{raw, schema};

pub async fn remove_partitions(changes: &Changes<'_>, held: &Held<'_>, located: &mut Located) -> Result<()> {
    let Changes { objects, batch, .. } = changes;
    let layout = held.layout;
    if batch.overwritten_partitions().is_empty() {
        return Ok(());
    }
    let names: Vec<String> = batch.overwritten_partitions().iter().map(|term| term.column.clone()).collect();
    let terms: Vec<_> =
        batch.overwritten_partitions().iter().map(|term| partition::transform(term.grain)).enumerate().collect();
    let wanted = schema::arrow(&layout.inner, Some(&names));
    let mut touched = HashSet::<Struct>::new();
    let mut all = raw::read(objects, &batch.files, wanted.fields().iter().map(|field| field.as_ref().clone()));
    while let Some(rows) = all.try_next().await? {
        touched.extend(partition::split(&conform(&rows, &wanted, Match::ByName)?, &terms)?.into_iter().map(|it| it.0));
    }

    let of_table = layout.spec.fields().iter().map(|it| (layout.inner.name_by_field_id(it.source_id), it.transform));
    let is_cut_alike = of_table.eq(names.iter().zip(&terms).map(|(name, (_, by))| (Some(name.as_str()), *by)));
    for live in held.files {
        let mut positions = RoaringTreemap::new();
        if !is_cut_alike || live.spec_id != layout.spec.spec_id() {
            visit_file(objects, live, &wanted, None, |rows, first| {
                let groups = partition::split(rows, &terms)?.into_iter().filter(|(it, _)| touched.contains(it));
                positions.extend(groups.flat_map(|(_, rows)| rows).map(|row| first + u64::from(row)));
                Ok(())
            })
            .await?;
        } else if touched.contains(live.file.partition()) {
            positions.insert_range(0..live.file.record_count());
        }
        if !positions.is_empty() {
            *located.removed.entry(live.path().to_owned()).or_default() |= positions - &live.deleted;
        }
    }
    Ok(())
}
