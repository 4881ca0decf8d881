use async_trait::async_trait;
use rusqlite::{OptionalExtension, Row, TransactionBehavior};
use tidemark_core::ports::{Expect, Record, StateStore};
use tidemark_core::{Result, TableId};

use crate::Database;

const GET: &str = "SELECT key, version, body FROM records WHERE tbl = ?1 AND key = ?2";

fn record(row: &Row) -> rusqlite::Result<Record> {
    Ok(Record { key: row.get(0)?, version: row.get(1)?, body: row.get(2)? })
}

#[async_trait]
impl StateStore for Database {
    async fn get(&self, table: &TableId, key: &str) -> Result<Option<Record>> {
        let parameters = (table.to_string(), key.to_owned());
        self.with(move |connection| connection.query_row(GET, parameters, record).optional()).await
    }

    async fn last(&self, table: &TableId, prefix: &str, limit: usize) -> Result<Vec<Record>> {
        let sql = "SELECT key, version, body FROM records
                   WHERE tbl = ?1 AND key BETWEEN ?2 AND ?2 || char(1114111) ORDER BY key DESC LIMIT ?3";
        let parameters = (table.to_string(), prefix.to_owned(), i64::try_from(limit).unwrap_or(i64::MAX));
        self.with(move |connection| connection.prepare(sql)?.query_map(parameters, record)?.collect()).await
    }

    async fn write(&self, table: &TableId, records: &[(Record, Expect)]) -> Result<bool> {
        let table = table.to_string();
        let records = records.to_vec();
        self.with(move |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for (Record { key, version, body }, expect) in &records {
                let found = transaction.query_row(GET, (&table, key), record).optional()?;
                if !expect.is_met_by(found.as_ref().map(|found| found.version.as_str())) {
                    return Ok(false);
                }
                transaction.execute("REPLACE INTO records VALUES (?1, ?2, ?3, ?4)", (&table, key, version, body))?;
            }
            transaction.commit().map(|()| true)
        })
        .await
    }

    async fn delete(&self, table: &TableId, key: &str) -> Result<()> {
        let sql = "DELETE FROM records WHERE tbl = ?1 AND key = ?2";
        let parameters = (table.to_string(), key.to_owned());
        self.with(move |connection| connection.execute(sql, parameters).map(|_| ())).await
    }

    fn holder(&self) -> String {
        self.holder.clone()
    }

    fn has_ended(&self, holder: &str) -> bool {
        self.process_has_ended(holder)
    }
}
