//! A deployed stack's adapters, put together.

use std::sync::Arc;

use aws_config::SdkConfig;
use tidemark_core::ports::{Ports, Services, SystemClock, Zone};

use crate::athena::Workgroup;
use crate::dynamodb::DynamoState;
use crate::eventbridge::EventBridge;
use crate::glue::GlueCatalog;
use crate::glue_jobs::Jobs;
use crate::s3::S3Objects;
use crate::sqs::SqsQueues;
use crate::{Account, RestCatalogs, S3Inboxes, Stack};

impl Stack {
    pub fn ports(&self, config: &SdkConfig) -> Ports {
        Ports {
            objects: Arc::new(S3Objects::new(config, &self.bucket)),
            state: Arc::new(DynamoState::new(config, &self.state_table)),
            catalog: Arc::new(GlueCatalog::new(config, &self.database_prefix)),
            queue: Arc::new(SqsQueues::new(config, self)),
            inboxes: Arc::new(S3Inboxes::new(config, &self.bucket)),
            clock: Arc::new(SystemClock),
            services: Services {
                is_deployed: true,
                bucket_uses_kms: self.bucket_uses_kms,
                events: Some(Arc::new(EventBridge::new(config))),
                logins: Some(Arc::new(Account::new(config))),
                glue_jobs: Some(Arc::new(Jobs::new(config, self.spark_job.clone()))),
                athena: self.athena_workgroup.as_ref().map(|name| {
                    Arc::new(Workgroup::new(config, name, format!("{}_{}", self.database_prefix, Zone::Curated.name())))
                        as _
                }),
                rest: Some(Arc::new(RestCatalogs::new(Account::new(config)))),
                metrics: None,
            },
        }
    }
}
