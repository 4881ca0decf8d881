//! The messages and events that the functions gave up on.

use std::collections::HashSet;

use aws_config::SdkConfig;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{Message, MessageSystemAttributeName, QueueAttributeName};
use serde::Serialize;
use tidemark_core::ports::Job;
use tidemark_core::{Result, Timestamp, layout};

use crate::Stack;
use crate::errors::explain;
use crate::events::{self, Hint};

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

impl DeadLetters {
    pub fn new(config: &SdkConfig, stack: &Stack) -> Self {
        Self { client: Client::new(config), stack: stack.clone() }
    }

    /// SQS's estimate.
    pub async fn count(&self) -> Result<u64> {
        let mut count = 0;
        let name = QueueAttributeName::ApproximateNumberOfMessages;
        for (_, _, url) in &self.stack.dead_letter_queues {
            let reply = self.client.get_queue_attributes().queue_url(url).attribute_names(name.clone()).send().await;
            let attributes = reply.map_err(|error| explain(format!("look at {url}"), error))?.attributes;
            count += attributes.and_then(|attributes| attributes.get(&name)?.parse().ok()).unwrap_or(0);
        }
        Ok(count)
    }

    /// Up to `limit` of each queue. They stay where they are.
    pub async fn list(&self, limit: usize) -> Result<Vec<DeadLetter>> {
        let mut letters = Vec::new();
        for (queue, job, url) in &self.stack.dead_letter_queues {
            for message in self.receive(url, limit).await? {
                let request = self.client.change_message_visibility().queue_url(url).visibility_timeout(0);
                let reply = request.set_receipt_handle(message.receipt_handle.clone()).send().await;
                reply.map_err(|error| explain(format!("put a message back in {url}"), error))?;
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
                    let reply = self.client.send_message().queue_url(to).message_body(letter.body).send().await;
                    reply.map_err(|error| explain(format!("send to {to}"), error))?;
                }
                if letter.job.is_some() {
                    sent += 1;
                } else {
                    dropped += 1;
                }
                let reply = self.client.delete_message().queue_url(url).set_receipt_handle(receipt).send().await;
                reply.map_err(|error| explain(format!("delete from {url}"), error))?;
            }
        }
        Ok((sent, dropped))
    }

    async fn receive(&self, url: &str, limit: usize) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        let mut met = HashSet::new();
        while messages.len() < limit {
            // Without a wait, SQS asks only some of its servers.
            let request =
                self.client.receive_message().queue_url(url).wait_time_seconds(1).visibility_timeout(HIDDEN_SECONDS);
            let request = request.message_system_attribute_names(MessageSystemAttributeName::SentTimestamp);
            let reply = request.max_number_of_messages((limit - messages.len()).min(10) as i32).send().await;
            let mut more = reply.map_err(|error| explain(format!("read {url}"), error))?.messages.unwrap_or_default();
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
        let sent =
            message.attributes.as_ref().and_then(|it| it.get(&MessageSystemAttributeName::SentTimestamp)?.parse().ok());
        let body = message.body.unwrap_or_default();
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
