//! What sources need of an AWS account.

use async_trait::async_trait;

use crate::Result;

#[derive(Debug, Clone, PartialEq)]
pub enum Warehouse {
    Cluster(String),
    Workgroup(String),
}

#[async_trait]
pub trait Logins: Send + Sync {
    /// The secret's current value, never a cached one, so that a rotation is picked up.
    async fn secret(&self, name: &str) -> Result<String>;

    /// A password for RDS's IAM authentication.
    async fn database_token(&self, host: &str, port: u16, user: &str) -> Result<String>;

    /// A user and a password in Redshift for the caller's IAM identity.
    async fn warehouse_login(&self, warehouse: &Warehouse, database: &str) -> Result<(String, String)>;
}

pub struct Statement<'a> {
    pub warehouse: &'a Warehouse,
    pub database: &'a str,
    /// With none, it runs as the caller's IAM identity.
    pub secret: Option<&'a str>,
    pub sql: &'a str,
    /// A request that is sent again with the same token starts nothing more.
    pub token: &'a str,
}

/// Redshift's Data API, whose statements outlive the process that starts them.
#[async_trait]
pub trait DataApi: Send + Sync {
    async fn region(&self) -> Result<String>;

    /// Returns the statement's id.
    async fn start(&self, statement: Statement<'_>) -> Result<String>;

    /// A statement that has failed, or that is no longer known, is an error of the kind `Stopped`.
    async fn has_finished(&self, id: &str) -> Result<bool>;
}
