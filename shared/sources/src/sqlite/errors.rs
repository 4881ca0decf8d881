//! SQLite's errors, as a cause and a remedy.

use rusqlite::ErrorCode;
use tidemark_core::Error;

pub fn explain(error: rusqlite::Error) -> Error {
    match error {
        // Without the statement, which holds the bookmark's values.
        rusqlite::Error::SqlInputError { msg, .. } => {
            Error::stopped(format!("SQLite says: {msg}")).remedy("Check the table's entry in the definition.")
        }
        error if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
            Error::transient("a writer keeps the SQLite database locked").remedy("Run again, or put it in WAL mode.")
        }
        error => Error::stopped(format!("SQLite says: {error}")).remedy("Check the database and the definition."),
    }
}
