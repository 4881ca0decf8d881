//! The ports on AWS, and the Lambda runtime. This is the only crate that sees the SDK.

mod account;
mod data_api;
mod dynamodb;
mod errors;
mod eventbridge;
pub mod events;
mod glue;
mod inbox;
pub mod lambda;
pub mod metrics;
mod s3;
mod sqs;
mod stack;
pub mod streams;

pub use account::Account;
pub use aws_config::SdkConfig;
pub use dynamodb::DynamoState;
pub use glue::GlueCatalog;
pub use inbox::S3Inboxes;
pub use s3::S3Objects;
pub use sqs::SqsQueues;
pub use stack::Stack;

/// Credentials and the region, from the SDK's usual places.
pub async fn load_config() -> SdkConfig {
    let timeouts = aws_config::timeout::TimeoutConfig::builder()
        .connect_timeout(std::time::Duration::from_secs(5))
        .operation_attempt_timeout(std::time::Duration::from_secs(60))
        .build();
    aws_config::defaults(aws_config::BehaviorVersion::latest()).timeout_config(timeouts).load().await
}
