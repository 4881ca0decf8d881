//! Tidemark's model, and the ports through which its jobs reach the world. Nothing here does I/O.

pub mod batch;
pub mod bookmark;
pub mod definition;
pub mod error;
pub mod intake;
pub mod layout;
pub mod metric;
pub mod names;
pub mod ports;
pub mod pulse;
pub mod query;
pub mod receipt;
pub mod run;
pub mod schedule;
pub mod schema;
pub mod state;
pub mod stored;

pub use error::{Error, ErrorKind, Result};
pub use names::TableId;

pub type Timestamp = chrono::DateTime<chrono::Utc>;
