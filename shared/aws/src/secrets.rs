use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_secretsmanager::Client;
use aws_sdk_secretsmanager::error::ProvideErrorMetadata;
use tidemark_core::ports::Secrets;
use tidemark_core::{Error, Result};
use tokio::sync::OnceCell;

use crate::errors::explain;

/// By default it looks for AWS credentials only when a secret is first needed, so a local run without one never does.
#[derive(Default)]
pub struct SecretsManager {
    client: OnceCell<Client>,
}

impl SecretsManager {
    pub fn new(config: &SdkConfig) -> Self {
        Self { client: Client::new(config).into() }
    }
}

#[async_trait]
impl Secrets for SecretsManager {
    async fn get(&self, name: &str) -> Result<String> {
        let client = self.client.get_or_init(|| async { Client::new(&crate::load_config().await) }).await;
        let reply = client.get_secret_value().secret_id(name).send().await.map_err(|error| {
            let remedy = match error.code() {
                Some("ResourceNotFoundException") => Some("Create it; `tidemark apply` prints the command."),
                Some("AccessDeniedException") => {
                    Some("A stack reads only the secrets whose names start with its SecretPrefix.")
                }
                _ => None,
            };
            let error = explain(format!("read the secret {name}"), error);
            remedy.into_iter().fold(error, Error::remedy)
        })?;
        reply
            .secret_string
            .ok_or_else(|| Error::stopped(format!("the secret {name} is binary")).remedy("Store it as JSON text."))
    }
}
