//! PostgreSQL's errors, as a cause and a remedy.

use tidemark_core::Error;
use tidemark_core::error::with_sources;

pub fn explain(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        return Error::transient(format!("the connection to the database failed: {}", with_sources(&error)));
    };
    let code = refusal.code().code();
    let message = refusal.message();
    let said = format!("the database says: {message}");
    match (code, &code[..2.min(code.len())]) {
        ("42501", _) if message.contains("row-level security") => Error::stopped(said)
            .remedy("A policy would hide rows. Give the role BYPASSRLS, or read a view that has the rows you want."),
        ("42501", _) => Error::stopped(said).remedy("Grant the role SELECT on the table and USAGE on its schema."),
        ("42883" | "0A000", _) if message.contains("ordering operator") || message.contains("anonymous composite") => {
            Error::stopped(said).remedy(
                "A column of the key or cursor has a type that cannot be ordered. Choose another, or cast it in a `query`.",
            )
        }
        ("55P03", _) => Error::transient(said).remedy("A change of schema holds the table; the next run tries again."),
        ("26000", _) => Error::transient("a column was given a new type as the run began"),
        ("22021", _) => Error::stopped("the table has text that is not UTF-8").private_detail(message)
            .remedy("Fix the value, leave its column out with `columns`, or read it with `convert_from` in a `query`."),
        (_, "08" | "40" | "53" | "57" | "58") => Error::transient(said),
        (_, "42") => {
            Error::stopped(said).remedy(refusal.hint().unwrap_or("Check the table's entry in the definition."))
        }
        // Other messages can quote a row's values.
        _ => Error::stopped(format!("the database refused the query with code {code}"))
            .private_detail(message)
            .remedy("Check the table's query, filter, cursor, types and bookmark."),
    }
}

/// With no error, the server did not answer in time.
pub fn explain_login(error: Option<tokio_postgres::Error>, address: &str) -> Error {
    let cause = match &error {
        Some(error) => error.as_db_error().map_or_else(|| with_sources(error), |refusal| refusal.message().to_owned()),
        None => "no answer in time".to_owned(),
    };
    let line = format!("cannot connect to {address}: {cause}");
    match error.as_ref().and_then(|error| error.code()).map(|code| code.code()) {
        Some("28P01" | "28000") => Error::stopped(line).remedy("Check the user and password in the URL or the secret."),
        Some("3D000") => Error::stopped(line).remedy("Check the database's name in the URL."),
        Some(_) => Error::transient(line),
        None if cause.contains("password missing") => {
            Error::stopped(line).remedy("Put it in the URL or PGPASSWORD, or name a `secret`.")
        }
        None if cause.contains("unknown authentication tag") => Error::stopped(line).remedy(
            "Redshift asks so for a password that is stored with SHA-256. Give the user an MD5 one, or use `auth: iam`.",
        ),
        None if cause.contains("does not support TLS") => {
            Error::stopped(line).remedy("Turn TLS on, or add ?sslmode=disable to the URL.")
        }
        None if cause.contains("certificate") => Error::stopped(line).remedy(
            "Use the host name in the server's certificate, and name a private authority with ?sslrootcert=FILE.",
        ),
        None => Error::transient(line).remedy("Check the host and port, and that the network lets this machine in."),
    }
}

pub fn unexpected(what: &str) -> Error {
    Error::stopped(format!("the server's {what} was not as PostgreSQL gives it"))
        .remedy("Tidemark reads PostgreSQL 12 and later.")
}
