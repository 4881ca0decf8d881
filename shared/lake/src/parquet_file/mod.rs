//! Parquet files in the object store, written and read in bounded memory.

mod bounds;
mod column;
mod compression;
mod memory;
mod output;
mod pieces;
mod plain_bytes;
mod read;
mod splice;
#[cfg(test)]
mod tests;
mod write;

pub use bounds::Bounds;
pub use output::Written;
pub use read::{Match, ParquetReader, Rows, conform};
pub use splice::Splicer;
use tidemark_core::Error;
pub use write::ParquetWriter;

const FORMAT_VERSION_KEY: &str = "tidemark.format_version";

/// An error of the object store keeps its kind on the way through the Parquet library.
fn explain(error: parquet::errors::ParquetError, key: &str) -> Error {
    let failure = |error: &dyn std::fmt::Display| {
        Error::stopped(format!("{key} is not readable Parquet")).private_detail(error).remedy("Restore it.").or_reload()
    };
    match error {
        parquet::errors::ParquetError::External(inner) => {
            inner.downcast().map_or_else(|other| failure(&other), |own| *own)
        }
        other => failure(&other),
    }
}

fn unencodable(error: parquet::errors::ParquetError) -> Error {
    Error::stopped("rows could not be written as Parquet").private_detail(error)
}
