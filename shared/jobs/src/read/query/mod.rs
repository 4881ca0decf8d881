//! Reads a table by queries: every strategy but `cdc`, and the first load of that.

mod backfill;
mod bulk;
mod dense_keys;
pub mod fan_out;
mod member_watermarks;
pub mod overlap;
mod partitions;
pub mod reader;
pub mod snapshot;
pub mod spark;
mod stages;
pub mod start;
mod unload;
pub mod watermark;
