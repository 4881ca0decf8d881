//! A merge in which the version of a key that ranks highest wins, wherever it is. Of equals, the last to come does.

use arrow_array::RecordBatch;
use arrow_row::{RowConverter, SortField};
use tidemark_core::Result;
use tidemark_core::batch::RawFile;

use super::Located;
use super::search::Search;
use crate::curated::scan::visit_groups;
use crate::hash::{ByHash, Hash, hash_columns};
use crate::parquet_file::{Match, ParquetReader, conform};
use crate::schema;

/// Bytes that sort as the values do.
type SortKey = std::sync::Arc<[u8]>;

impl Search<'_> {
    pub(super) async fn replace_by_ordering(&self, tombstone_index: &[RawFile], located: &mut Located) -> Result<()> {
        let key = &self.batch.key;
        let ordering = schema::arrow(self.schema, Some(&self.batch.ordering));
        let converter =
            RowConverter::new(ordering.fields().iter().map(|it| SortField::new(it.data_type().clone())).collect())?;
        let ordered = |rows: &RecordBatch| {
            let orderings = converter.convert_columns(conform(rows, &ordering, Match::ByName)?.columns())?;
            // The rows of a file mostly share their rank, and then its memory.
            let mut last = SortKey::default();
            let orderings = orderings.iter().map(|ordering| {
                if *last != *ordering.data() {
                    last = ordering.data().into();
                }
                last.clone()
            });
            Ok(hash_columns(rows, key)?.into_iter().zip(orderings).collect::<Vec<(Hash, SortKey)>>())
        };
        let mut columns = key.clone();
        columns.extend(self.batch.ordering.iter().filter(|name| !key.contains(name)).cloned());

        let mut best: ByHash<(SortKey, u64)> = ByHash::default();
        self.visit_batch(&columns, ordered, |key, ordering, position| match best.get(&key) {
            Some((higher, _)) if *higher > ordering => _ = located.skipped.insert(position),
            _ => located.skipped.extend(best.insert(key, (ordering, position)).map(|(_, loser)| loser)),
        })
        .await?;
        // The tombstone index has the field ids of the batches, and not those of the table.
        let leading = self.batch.schema().columns.iter().find(|column| Some(&column.name) == key.first());
        let interest = self.interest().await?;
        let in_tombstone_index = interest.as_ref().zip(leading).map(|(it, column)| it.with_field_id(column.id));
        let wanted = schema::arrow(self.schema, Some(&columns));
        for file in tombstone_index {
            let reader = ParquetReader::open(self.objects, &file.key, file.bytes).await?;
            visit_groups(&reader, &wanted, Match::ByName, in_tombstone_index.as_ref(), |rows, _| {
                let lost = ordered(rows)?
                    .into_iter()
                    .filter_map(|(key, deleted)| best.get(&key).filter(|(ours, _)| *ours < deleted));
                located.skipped.extend(lost.map(|(_, position)| *position));
                Ok(())
            })
            .await?;
        }
        self.visit_table(&columns, interest, ordered, |key, held, path, position| match best.get(&key) {
            Some((ours, place)) if *ours < held => _ = located.skipped.insert(*place),
            Some((_, place)) if !located.skipped.contains(*place) => located.remove(path, position),
            _ => {}
        })
        .await
    }
}
