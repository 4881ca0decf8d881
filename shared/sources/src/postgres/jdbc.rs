//! Queries for Spark. They give dates and times as counts from 1970, which no driver's calendar or zone can shift.

use tidemark_core::definition::Connection;
use tidemark_core::ports::JdbcReads;
use tidemark_core::schema::{ColumnType, SourceColumn};
use tidemark_core::{Error, Result};

use super::connect::Server;
use super::describe::TableInfo;
use super::dialect::SETTINGS;
use super::types::Transfer;
use crate::login::address;

/// An expression for each column. One that meets an infinite time or a decimal NaN fails.
pub fn outputs(info: &TableInfo) -> Result<Vec<String>> {
    let output = |(Transfer { select, column_type, .. }, column): (&Transfer, &SourceColumn)| {
        Ok(match column_type {
            ColumnType::Date => format!("({select} - DATE '1970-01-01')"),
            // In two parts, since before PostgreSQL 14 the epoch is a float.
            ColumnType::Timestamp | ColumnType::Timestamptz => format!(
                "(extract(epoch FROM date_trunc('second', {select}))::bigint * 1000000 \
                  + extract(microseconds FROM {select})::bigint % 1000000)"
            ),
            // The script refuses digits that do not fit, where a cast would round them.
            ColumnType::Decimal { .. } => format!("{select}::text"),
            ColumnType::List(_) => {
                return Err(Error::stopped(format!("`engine: glue` cannot read the array `{}`", column.name))
                    .remedy(format!("Give it `types: {{{}: text}}`, or leave it out with `columns`.", column.name)));
            }
            _ => select.clone(),
        })
    };
    info.transfers.iter().zip(&info.description.columns).map(output).collect()
}

pub fn reads(connection: &Connection, server: &Server, queries: Vec<String>) -> JdbcReads {
    let (host, port) = address(connection);
    let path = connection.engine.url().map_or("", |url| url.path());
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    JdbcReads {
        url: format!("jdbc:postgresql://{host}:{port}/{}", path.trim_start_matches('/')),
        user: server.config.get_user().map(str::to_owned),
        roots: server.roots.as_ref().map(|roots| roots.pem.clone()),
        session: format!("{} SET default_transaction_read_only = on", SETTINGS.replace("SET LOCAL", "SET")),
        queries,
    }
}
