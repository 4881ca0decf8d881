use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_eventbridge::Client;
use aws_sdk_eventbridge::types::PutEventsRequestEntry;
use tidemark_core::ports::Events;
use tidemark_core::{Error, Result};

use crate::errors::explain;

/// The account's default bus.
pub struct EventBridge(Client);

impl EventBridge {
    pub fn new(config: &SdkConfig) -> Self {
        Self(Client::new(config))
    }
}

#[async_trait]
impl Events for EventBridge {
    async fn emit(&self, kind: &str, detail: &serde_json::Value) -> Result<()> {
        let entry = PutEventsRequestEntry::builder().source("tidemark").detail_type(kind).detail(detail.to_string());
        let reply = self.0.put_events().entries(entry.build()).send().await;
        let reply = reply.map_err(|error| explain("send an event to EventBridge", error))?;
        // The request succeeds even when its entries do not.
        match reply.entries().iter().find_map(|entry| entry.error_code()) {
            Some(code) => Err(Error::transient(format!("EventBridge refused an event: {code}"))),
            None => Ok(()),
        }
    }
}
