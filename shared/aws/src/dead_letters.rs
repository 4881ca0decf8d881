//! The messages and events that the functions gave up on.

use std::collections::HashSet;

use aws_config::SdkConfig;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidemark_core::ports::Job;
use tidemark_core::{Result, Timestamp, layout};

use crate::Stack;
use crate::client::Client;
use crate::errors::explain;
use crate::events::{self, Hint};
use crate::service::SQS;

/// Long enough to get through a queue without meeting a message twice.
const HIDDEN_SECONDS: i32 = 120;

pub struct DeadLetters {
    client: Client,
    stack: Stack,
}

#[derive(Debug, Serialize)]
pub struct DeadLetter {
    pub queue: &'static str,
    pub sent_at: Option<Timestamp>,
    /// The tables and the objects that it names.
    pub about: Vec<String>,
    pub body: String,
    /// Which function's queue takes it. A tick, or what no function can read, has none.
    #[serde(skip)]
    job: Option<Job>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Received {
    #[serde(default)]
    messages: Vec<Message>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Message {
    message_id: String,
    receipt_handle: String,
    body: String,
    #[serde(default)]
    attributes: Value,
}

impl DeadLetters {
    pub fn new(config: &SdkConfig, stack: &Stack) -> Self {
        Self { client: Client::new(config, SQS), stack: stack.clone() }
    }

    async fn call<T: DeserializeOwned>(&self, action: &'static str, input: Value, doing: String) -> Result<T> {
        self.client.call(action, input).await.map_err(|error| explain(doing, error))
    }

    /// SQS's estimate.
    pub async fn count(&self) -> Result<u64> {
        let mut count = 0;
        let name = "ApproximateNumberOfMessages";
        for (_, _, url) in &self.stack.dead_letter_queues {
            let input = json!({"QueueUrl": url, "AttributeNames": [name]});
            let reply: Value = self.call("GetQueueAttributes", input, format!("look at {url}")).await?;
            count += reply["Attributes"][name].as_str().and_then(|count| count.parse().ok()).unwrap_or(0);
        }
        Ok(count)
    }

    /// Up to `limit` of each queue. They stay where they are.
    pub async fn list(&self, limit: usize) -> Result<Vec<DeadLetter>> {
        let mut letters = Vec::new();
        for (queue, job, url) in &self.stack.dead_letter_queues {
            for message in self.receive(url, limit).await? {
                let input = json!({"QueueUrl": url, "ReceiptHandle": message.receipt_handle, "VisibilityTimeout": 0});
                self.call::<Value>("ChangeMessageVisibility", input, format!("put a message back in {url}")).await?;
                letters.push(DeadLetter::new(queue, *job, message));
            }
        }
        Ok(letters)
    }

    /// Returns how many were sent again, and how many were dropped as of no use.
    pub async fn redrive(&self, limit: usize) -> Result<(u64, u64)> {
        let mut sent = 0;
        let mut dropped = 0;
        for (queue, job, url) in &self.stack.dead_letter_queues {
            for message in self.receive(url, limit).await? {
                let receipt = message.receipt_handle.clone();
                let letter = DeadLetter::new(queue, *job, message);
                if let Some(to) = letter.job.map(|job| self.stack.queue(job)) {
                    let input = json!({"QueueUrl": to, "MessageBody": letter.body});
                    self.call::<Value>("SendMessage", input, format!("send to {to}")).await?;
                    sent += 1;
                } else {
                    dropped += 1;
                }
                let input = json!({"QueueUrl": url, "ReceiptHandle": receipt});
                self.call::<Value>("DeleteMessage", input, format!("delete from {url}")).await?;
            }
        }
        Ok((sent, dropped))
    }

    async fn receive(&self, url: &str, limit: usize) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        let mut met = HashSet::new();
        while messages.len() < limit {
            let input = json!({
                "QueueUrl": url,
                // Without a wait, SQS asks only some of its servers.
                "WaitTimeSeconds": 1,
                "VisibilityTimeout": HIDDEN_SECONDS,
                "MessageSystemAttributeNames": ["SentTimestamp"],
                "MaxNumberOfMessages": (limit - messages.len()).min(10),
            });
            let mut more = self.call::<Received>("ReceiveMessage", input, format!("read {url}")).await?.messages;
            more.retain(|message| met.insert(message.message_id.clone()));
            if more.is_empty() {
                break;
            }
            messages.extend(more);
        }
        Ok(messages)
    }
}

impl DeadLetter {
    fn new(queue: &'static str, job: Option<Job>, message: Message) -> Self {
        let sent = message.attributes["SentTimestamp"].as_str().and_then(|millis| millis.parse().ok());
        let body = message.body;
        let items = serde_json::from_str(&body).ok().and_then(|event| events::parse(event).ok()).unwrap_or_default();
        let name = |hint| match hint {
            Hint::Task(task) => task.table.to_string(),
            Hint::Object { key, .. } => key,
            Hint::JobRun { job, .. } => job,
        };
        let about: Vec<String> = items.into_iter().filter_map(|item| item.hint.ok()).map(name).collect();
        let by_key = |key: &String| if key == layout::DEFINITION { Job::Register } else { Job::Process };
        let job = about.first().map(|first| job.unwrap_or_else(|| by_key(first)));
        Self { queue, sent_at: sent.and_then(Timestamp::from_timestamp_millis), about, body, job }
    }
}
