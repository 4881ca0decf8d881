//! Statements that wait for a lock which our snapshot holds. A role may see and end its own sessions with no grant.

use async_trait::async_trait;
use tidemark_core::Result;
use tokio_postgres::Client;

use super::connect::Link;
use super::errors::unexpected;
use super::query::text_column;
use crate::lock_watch::Watcher;

/// Returns the process that serves the transaction. It also lifts PostgreSQL 17's limit on a transaction's length.
pub async fn enter_transaction(client: &Client) -> Result<u64> {
    let sql = "SELECT pg_backend_pid(),
        CASE WHEN current_setting('transaction_timeout', true) <> '0' THEN set_config('transaction_timeout', '0', true) END";
    text_column(client, sql).await?.first().and_then(|id| id.parse().ok()).ok_or_else(|| unexpected("process id"))
}

fn blockers(sessions: &[u64]) -> String {
    format!(
        "SELECT DISTINCT blocker FROM pg_locks, unnest(pg_blocking_pids(pid)) AS blocker
         WHERE NOT granted AND locktype = 'relation' AND blocker = ANY (ARRAY{sessions:?}::int[])"
    )
}

#[async_trait]
impl Watcher for Link {
    async fn is_anyone_waiting(&mut self, sessions: &[u64]) -> Result<bool> {
        Ok(!text_column(self, &blockers(sessions)).await?.is_empty())
    }

    /// Only those that are in the way, since a pooler may have given another's process to another client.
    async fn end_sessions(&mut self, sessions: &[u64]) -> Result<()> {
        let sql = format!("SELECT pg_terminate_backend(blocker) FROM ({}) AS blockers", blockers(sessions));
        text_column(self, &sql).await.map(drop)
    }
}
