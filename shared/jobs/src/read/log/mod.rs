//! Reads a source's log.

pub mod change_writer;
pub mod reader;
