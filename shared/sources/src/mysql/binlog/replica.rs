//! A MariaDB server that is, or was, a replica. What it logs by itself takes numbers that its primary uses too, so the
//! last number alone does not say which transactions its log has.

use mysql_async::Conn;
use tidemark_core::Result;

use super::position::BinlogPosition;
use crate::mysql::connect::one_row;

pub struct Replica {
    /// The last transaction of each server in each domain.
    logged: Vec<BinlogPosition>,
    replicated: String,
}

impl Replica {
    pub async fn read(conn: &mut Conn) -> Result<Self> {
        let [logged, replicated] = one_row(conn, "SELECT @@gtid_binlog_state, @@gtid_slave_pos").await?;
        Ok(Self { logged: logged.split(',').filter_map(BinlogPosition::domains).collect(), replicated })
    }

    fn last_number(&self, domain: u32, server: u32) -> Option<u64> {
        let mut all = self.logged.iter().flat_map(BinlogPosition::last_in_domains);
        all.find(|(found, _, by)| (*found, *by) == (domain, server)).map(|(_, number, _)| number)
    }

    pub fn has(&self, position: &BinlogPosition) -> bool {
        let is_logged = |(domain, number, server)| self.last_number(domain, server) >= Some(number);
        matches!(position, BinlogPosition::Domains(_)) && position.last_in_domains().into_iter().all(is_logged)
    }

    /// `replicated_then` is how far it had got before `position` was taken.
    pub fn may_reuse_numbers(&self, position: &BinlogPosition, replicated_then: Option<&str>, own_id: &str) -> bool {
        let own_id = own_id.parse().unwrap_or(0);
        let replicated = BinlogPosition::domains(&self.replicated).map(|it| it.last_in_domains()).unwrap_or_default();
        let is_ahead = |(domain, number, _): (u32, u64, u32)| {
            replicated.iter().any(|(shared, ..)| *shared == domain) && self.last_number(domain, own_id) >= Some(number)
        };
        replicated_then != Some(&self.replicated) && position.last_in_domains().into_iter().any(is_ahead)
    }
}
