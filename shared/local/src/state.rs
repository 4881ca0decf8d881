use async_trait::async_trait;
use tidemark_core::ports::{Expect, Record, StateStore};
use tidemark_core::{Result, TableId};
use tokio::sync::oneshot;

use crate::database::Database;
use crate::io::lock;
use crate::records::{self, Write, commit_all, record};

#[async_trait]
impl StateStore for Database {
    async fn get(&self, table: &TableId, key: &str) -> Result<Option<Record>> {
        let table = table.to_string();
        let key = key.to_owned();
        self.read(move |connection| records::get(connection, &table, &key)).await
    }

    async fn last(&self, table: &TableId, prefix: &str, limit: usize) -> Result<Vec<Record>> {
        let sql = "SELECT key, version, body FROM records
                   WHERE tbl = ?1 AND key BETWEEN ?2 AND ?2 || char(1114111) ORDER BY key DESC LIMIT ?3";
        let parameters = (table.to_string(), prefix.to_owned(), i64::try_from(limit).unwrap_or(i64::MAX));
        self.read(move |connection| connection.prepare_cached(sql)?.query_map(parameters, record)?.collect()).await
    }

    async fn write(&self, table: &TableId, records: &[(Record, Expect)]) -> Result<bool> {
        let (reply, outcome) = oneshot::channel();
        lock(&self.writes).push(Write { table: table.to_string(), records: records.to_vec(), reply });
        let writes = self.writes.clone();
        let commit = move |connection: &mut _| {
            // The lock is not held during the commit, so that the next writes can gather.
            let gathered = std::mem::take(&mut *lock(&writes));
            commit_all(connection, gathered)
        };
        self.with(commit).await?;
        outcome.await.map_err(|_| self.failure("a write failed along with another"))
    }

    async fn delete(&self, table: &TableId, key: &str) -> Result<()> {
        let sql = "DELETE FROM records WHERE tbl = ?1 AND key = ?2";
        let parameters = (table.to_string(), key.to_owned());
        self.with(move |connection| connection.execute(sql, parameters).map(|_| ())).await
    }

    fn holder(&self) -> String {
        self.holder.clone()
    }

    async fn has_ended(&self, holder: &str) -> Result<bool> {
        Ok(self.process_has_ended(holder))
    }
}
