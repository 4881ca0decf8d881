//! A Parquet file of the raw zone.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RawFile {
    pub key: String,
    pub rows: u64,
    /// How many of `rows` are tombstones.
    pub deletes: u64,
    pub bytes: u64,
    /// XXH3-128 of the file's bytes, in hexadecimal. Empty if Redshift or Spark wrote it.
    pub checksum: String,
}
