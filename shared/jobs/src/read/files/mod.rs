//! Reads dropped files.

pub mod gather;
pub mod load;
mod one_pass;
pub mod partitions;
mod provisional;
mod rows;
pub mod scan;
pub mod table_format;
pub mod trial;
