//! Statements that wait for the table. The server does not say for whom, so any that names it counts. It takes PROCESS.

use async_trait::async_trait;
use mysql_async::Conn;
use tidemark_core::Result;

use super::connect::{texts, texts_if_allowed};
use super::statement::{Statement, TableName};
use crate::lock_watch::Watcher;

pub struct Waiters {
    pub conn: Conn,
    pub database: String,
    pub table: String,
}

#[async_trait]
impl Watcher for Waiters {
    async fn is_anyone_waiting(&mut self, _: &[u64]) -> Result<bool> {
        let sql = "SELECT info, db FROM information_schema.processlist WHERE state LIKE 'Waiting for table %'";
        let table = TableName { database: &self.database, name: &self.table, folds_case: true };
        Ok(texts(&mut self.conn, sql)
            .await?
            .iter()
            .any(|[sql, database]| Statement::parse(sql, database).names(&table)))
    }

    async fn end_sessions(&mut self, sessions: &[u64]) -> Result<()> {
        for session in sessions {
            // It is refused for one that has ended.
            texts_if_allowed::<1>(&mut self.conn, &format!("KILL {session}")).await?;
        }
        Ok(())
    }
}
