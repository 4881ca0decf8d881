use std::time::Duration;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_sqs::Client;
use tidemark_core::ports::{Job, Queue, Task};
use tidemark_core::{Error, Result};

use crate::Stack;
use crate::errors::explain;

const LONGEST_DELAY: u64 = 900;

pub struct SqsQueues {
    client: Client,
    stack: Stack,
}

impl SqsQueues {
    pub fn new(config: &SdkConfig, stack: &Stack) -> Self {
        Self { client: Client::new(config), stack: stack.clone() }
    }
}

#[async_trait]
impl Queue for SqsQueues {
    async fn send_after(&self, job: Job, task: &Task, delay: Duration) -> Result<()> {
        let url = self.stack.queue(job);
        let body = serde_json::to_string(task).map_err(Error::stopped)?;
        let reply = self
            .client
            .send_message()
            .queue_url(url)
            .message_body(body)
            .delay_seconds(delay.as_secs().min(LONGEST_DELAY) as i32)
            .send()
            .await;
        reply.map(|_| ()).map_err(|error| explain(format!("send to {url}"), error))
    }
}
