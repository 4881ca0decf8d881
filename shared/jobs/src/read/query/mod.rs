//! Reads a table by queries: every strategy but `cdc`, and the first load of that.

pub mod backfill;
pub mod bulk;
mod dense_keys;
pub mod fan_out;
pub mod member_watermarks;
pub mod overlap;
pub mod partitions;
pub mod reader;
pub mod snapshot;
pub mod spark;
pub mod stages;
pub mod start;
pub mod unload;
pub mod watermark;
