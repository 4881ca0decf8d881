//! A model of a database, with transactions and a log, behind the product's ports.

mod application;
mod connector;
mod engine;
mod follower;
mod log;
mod query;
mod server;
mod source;
pub mod table;
mod wal;

pub use application::Application;
pub use connector::Driver;
pub use log::LOG_GAP;
pub use query::time_literal;
pub use server::Server;
pub use wal::CHANGE_BYTES;
