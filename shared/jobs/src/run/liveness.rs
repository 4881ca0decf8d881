//! Ends a run whose source has stopped answering. A query that is merely slow is left alone.

use std::sync::atomic::Ordering;

use tidemark_core::definition::Connection;
use tidemark_core::ports::Connector;
use tidemark_core::{Error, Result};
use tidemark_runtime::Context;
use tokio::time::{Instant, sleep, timeout_at};

pub async fn while_answering<T>(
    context: &Context,
    connector: &dyn Connector,
    connection: &Connection,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        outcome = work => outcome,
        () = silence(context, connector, connection) => {
            let seconds = context.limits.longest_silence.as_secs();
            Err(Error::transient(format!("{} has shown no sign of life for {seconds} seconds", connection.public_url()))
                .remedy("Check the server and the network. The next run goes on from the last batch."))
        }
    }
}

/// A row is a sign of life. The server is asked for another only while none comes.
async fn silence(context: &Context, connector: &dyn Connector, connection: &Connection) {
    let longest = context.limits.longest_silence;
    let rows_read = || context.meter.rows_read.load(Ordering::Relaxed);
    let mut give_up_at = Instant::now() + longest;
    while Instant::now() < give_up_at {
        let before = rows_read();
        sleep((longest / 8).min(give_up_at - Instant::now())).await;
        if rows_read() > before || timeout_at(give_up_at, connector.is_answering(connection)).await == Ok(true) {
            give_up_at = Instant::now() + longest;
        }
    }
}
