//! What lies in a lake: raw batches, digests and Iceberg tables, all over the object store port.

pub mod curated;
pub mod digest;
pub mod hash;
pub mod known;
mod parquet_file;
pub mod raw;

use std::sync::Arc;

pub use parquet_file::Rows;
use tidemark_core::ports::ObjectStore;

pub type Objects = Arc<dyn ObjectStore>;

/// Deletes what nothing refers to. A failure leaves only litter, so it is logged and no more.
pub async fn discard(objects: &Objects, keys: impl IntoIterator<Item = String>) {
    for key in keys {
        if let Err(error) = objects.delete(&key).await {
            tracing::warn!(key, %error, "an unused object was left behind");
        }
    }
}
