//! Masks and erased keys. Both take effect as rows leave their source, before anything is hashed or written.

pub mod ingested;
pub mod masks;
pub mod message;
pub mod redactor;
pub mod source;
