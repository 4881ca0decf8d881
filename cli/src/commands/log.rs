use serde_json::json;
use tidemark_core::error::suggest;
use tidemark_core::names::lake_name;
use tidemark_core::{Error, Result};
use tidemark_jobs::extract::open_log;

use crate::output::{Output, count};
use crate::session::Session;

pub async fn drop(session: &Session, source: &str, yes: bool, output: Output) -> Result<bool> {
    let connections = &session.definition.connections;
    let connection = connections.iter().find(|connection| connection.source == source).ok_or_else(|| {
        Error::invalid(format!("the definition has no source `{source}`"))
            .remedy(suggest(source, connections.iter().map(|connection| connection.source.as_str())))
    })?;
    let followers = session.definition.captured(&lake_name(source)).len() as u64;
    if followers > 0 && !yes {
        let cause = format!("{} of {source} would have to be reloaded", count(followers, "`cdc` table"));
        return Err(Error::invalid(cause).remedy("Take them out of the definition first, or add --yes."));
    }
    let dropped = open_log(&session.context, &session.databases, connection).await?.remove().await?;
    dropped.iter().for_each(|what| output.line(format!("Dropped {what}.")));
    if dropped.is_empty() {
        output.line("Tidemark keeps nothing in this database.");
    }
    output.object(&json!({"source": source, "dropped": dropped}));
    Ok(true)
}
