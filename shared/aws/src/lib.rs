//! The ports on AWS, and the Lambda runtime. This is the only crate that sees the SDK.

mod account;
mod athena;
mod bucket_lake;
mod client;
mod data_api;
mod dead_letters;
mod dynamodb;
mod errors;
mod eventbridge;
pub mod events;
mod glue;
mod glue_jobs;
mod inbox;
pub mod lambda;
mod metrics;
mod ports;
mod rest;
mod s3;
mod service;
mod sqs;
mod stack;
pub mod streams;

use std::time::Duration;

pub use account::Account;
pub use aws_config::SdkConfig;
pub use bucket_lake::S3Lake;
pub use dead_letters::DeadLetters;
pub use inbox::S3Inboxes;
pub use rest::RestCatalogs;
pub use stack::Stack;

/// Credentials and the region, from the SDK's usual places.
pub async fn load_config() -> SdkConfig {
    let timeouts = aws_config::timeout::TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(5))
        .operation_attempt_timeout(Duration::from_secs(60))
        .build();
    // A throttled request waits up to a second, and twice as long each time, at random.
    let retries =
        aws_config::retry::RetryConfig::standard().with_max_attempts(6).with_max_backoff(Duration::from_secs(4));
    aws_config::defaults(aws_config::BehaviorVersion::latest())
        .timeout_config(timeouts)
        .retry_config(retries)
        .load()
        .await
}
