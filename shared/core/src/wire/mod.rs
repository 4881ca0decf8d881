//! What is stored and queued, as JSON. A released format never changes.

pub mod stored;
mod v1;
