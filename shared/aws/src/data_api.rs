use async_trait::async_trait;
use aws_sdk_redshiftdata::Client;
use aws_sdk_redshiftdata::types::StatusString;
use tidemark_core::ports::{DataApi, Statement, Warehouse};
use tidemark_core::{Error, Result};

use crate::Account;
use crate::errors::explain;

#[async_trait]
impl DataApi for Account {
    async fn region(&self) -> Result<String> {
        self.own_region().await
    }

    async fn start(&self, Statement { warehouse, database, secret, sql, token }: Statement<'_>) -> Result<String> {
        let request = Client::new(self.config().await).execute_statement().database(database).sql(sql);
        let request = match warehouse {
            Warehouse::Cluster(name) => request.cluster_identifier(name),
            Warehouse::Workgroup(name) => request.workgroup_name(name),
        };
        let reply = request.set_secret_arn(secret.map(str::to_owned)).client_token(token).send().await;
        let reply = reply.map_err(|error| explain("start a statement in Redshift", error))?;
        reply.id.ok_or_else(|| Error::transient("Redshift gave no id for the statement"))
    }

    async fn has_finished(&self, id: &str) -> Result<bool> {
        let reply = Client::new(self.config().await).describe_statement().id(id).send().await;
        let reply = reply.map_err(|error| explain(format!("ask Redshift about the statement {id}"), error))?;
        match reply.status {
            Some(StatusString::Finished) => Ok(true),
            // Its message can quote a row's values.
            Some(StatusString::Failed | StatusString::Aborted) => {
                Err(Error::stopped(format!("Redshift's statement {id} failed"))
                    .private_detail(reply.error.unwrap_or_else(|| "it was cancelled".to_owned()))
                    .remedy(
                        "Check that `unload_role` may write to raw/ in the lake's bucket. The next run starts another.",
                    ))
            }
            _ => Ok(false),
        }
    }
}
