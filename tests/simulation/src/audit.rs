//! The invariants, checked as a reader would see the lake at one instant.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use futures::TryStreamExt;
use tidemark_core::batch::Batch;
use tidemark_core::state::Expiry;
use tidemark_core::{TableId, layout, stored};
use tidemark_jobs::Context;

use crate::cloud::Contents;
use crate::database::Row;

pub const WRONG_ROWS: &str = "wrong rows";

pub type Verdict<T = ()> = Result<T, String>;

pub fn ensure(holds: bool, failure: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(failure()) }
}

pub async fn curated_rows(context: &Context, table: &TableId) -> Verdict<Vec<Row>> {
    let read = async {
        let curated = context.curated(table);
        let Some(version) = curated.load().await? else { return Ok(Vec::new()) };
        curated.check_objects(&version).await?;
        curated.read_as_source(&version, version.schema()).await?.try_collect().await
    };
    let batches = read.await.map_err(|error| format!("the curated table is unreadable: {error}"))?;
    let rows = batches.iter().flat_map(|batch| {
        let columns = [0, 1, 2].map(|index| batch.column(index).as_primitive::<Int64Type>().iter().collect::<Vec<_>>());
        (0..batch.num_rows()).map(move |row| [columns[0][row], columns[1][row], columns[2][row]])
    });
    Ok(rows.collect())
}

/// At any moment: no row that the source never committed, none more often than it did, and no key twice.
pub fn nothing_doubled(rows: &[Row], history: &HashMap<Row, usize>, keyed: bool) -> Verdict {
    let (mut copies, mut keys) = (HashMap::new(), HashMap::new());
    for row in rows {
        let (copies, keys) = (copies.entry(row).or_insert(0), keys.entry(row[0]).or_insert(0));
        (*copies, *keys) = (*copies + 1, *keys + 1);
        let is_possible = *copies <= history.get(row).copied().unwrap_or(0) && (!keyed || *keys == 1);
        ensure(is_possible, || format!("{WRONG_ROWS}: {row:?} is doubled or made up"))?;
    }
    Ok(())
}

pub fn are_equal(mut rows: Vec<Row>, mut expected: Vec<Row>) -> Verdict {
    rows.sort();
    expected.sort();
    let only_in = |a: &[Row], b: &[Row]| a.iter().filter(|row| !b.contains(row)).copied().collect::<Vec<_>>();
    ensure(rows == expected, || {
        let (missing, extra) = (only_in(&expected, &rows), only_in(&rows, &expected));
        format!("{WRONG_ROWS}: {} for {}; missing {missing:?}, extra {extra:?}", rows.len(), expected.len())
    })
}

/// Batches have no gaps, each has its manifest, and the raw table shows exactly their files. Returns them.
pub fn raw_zone_is_whole(contents: &Contents) -> Verdict<Vec<Batch>> {
    let decode = |bytes: &[u8]| stored::decode::<Batch>(bytes, "a batch", "").unwrap();
    let records = contents.records.values().filter(|record| record.key.starts_with("batch#"));
    let batches: Vec<Batch> = records.map(|record| decode(record.body.as_bytes())).collect();
    let expiry = contents.records.get("expiry").map(|it| stored::decode::<Expiry>(it.body.as_bytes(), "", "").unwrap());
    let expired = expiry.unwrap_or_default().batches;
    for (batch, sequence) in batches.iter().filter(|batch| batch.sequence > expired).zip(expired + 1..) {
        ensure(batch.sequence == sequence, || format!("batch {sequence} is missing"))?;
        let manifest = contents.objects.get(&layout::manifest(&batch.table, sequence)).map(|bytes| decode(bytes));
        ensure(manifest.as_ref() == Some(batch), || format!("batch {sequence} lacks its manifest"))?;
        let in_folder = contents.objects.keys().filter(|key| key.starts_with(&batch.folder));
        ensure(in_folder.eq(batch.files.iter().map(|file| &file.key)), || format!("batch {sequence} has other files"))?;
        let location = (!batch.files.is_empty()).then(|| format!("s3://lake/{}/", batch.folder));
        ensure(contents.partitions.get(&sequence.to_string()) == location.as_ref(), || {
            format!("partition {sequence} is wrong")
        })?;
    }
    Ok(batches)
}
