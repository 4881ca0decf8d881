//! The events that reach the functions, reduced to what the jobs need.

use aws_lambda_events::s3::S3Event;
use aws_lambda_events::sqs::SqsEvent;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidemark_core::ports::Task;
use tidemark_core::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub enum Hint {
    Task(Task),
    Object { bucket: String, key: String },
}

/// One thing to do, and the SQS message that asked for it, if one did.
#[derive(Debug)]
pub struct Item {
    pub message_id: Option<String>,
    pub hint: Result<Hint>,
}

/// Reads an SQS batch of tasks, an S3 notification, S3's test event, or a bare task.
pub fn parse(event: Value) -> Result<Vec<Item>> {
    let direct = |hint| Item { message_id: None, hint };
    match event.pointer("/Records/0/eventSource").and_then(Value::as_str) {
        Some("aws:sqs") => {
            let messages = typed::<SqsEvent>(event, "SQS event")?.records.into_iter();
            let task = |body: Option<String>| {
                typed(serde_json::from_str(&body.unwrap_or_default()).unwrap_or_default(), "task")
            };
            Ok(messages
                .map(|message| Item { message_id: message.message_id, hint: task(message.body).map(Hint::Task) })
                .collect())
        }
        Some("aws:s3") => {
            let objects = typed::<S3Event>(event, "S3 notification")?.records.into_iter().map(|record| record.s3);
            let hint = |bucket: Option<String>, key: Option<String>| {
                Ok(Hint::Object { bucket: bucket.unwrap_or_default(), key: decode_key(&key.unwrap_or_default()) })
            };
            Ok(objects.map(|object| direct(hint(object.bucket.name, object.object.key))).collect())
        }
        _ if event["Event"] == "s3:TestEvent" => Ok(Vec::new()),
        _ => Ok(vec![direct(Ok(Hint::Task(typed(event, "task")?)))]),
    }
}

pub fn typed<T: DeserializeOwned>(event: Value, what: &str) -> Result<T> {
    serde_json::from_value(event).map_err(|error| {
        Error::invalid(format!("the event is not a valid {what}: {error}")).remedy("See the samples in events/.")
    })
}

/// Keys in notifications are form-encoded, exactly once.
fn decode_key(key: &str) -> String {
    percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sample(text: &str) -> Value {
        serde_json::from_str(text).unwrap()
    }

    #[test]
    fn keys_are_decoded_exactly_once() {
        for (sent, key) in [
            ("in/day%3D1/q1+sales.csv", "in/day=1/q1 sales.csv"),
            ("in/day%3D1/q1%2Bsales.csv", "in/day=1/q1+sales.csv"),
            ("in/50%2525.csv", "in/50%25.csv"),
            ("in/%C3%A9.csv", "in/é.csv"),
        ] {
            let mut event = sample(include_str!("../../../events/zone-processor/s3-manifest.json"));
            event["Records"][0]["s3"]["object"]["key"] = json!(sent);
            let hint = parse(event).unwrap().remove(0).hint.unwrap();
            assert!(matches!(&hint, Hint::Object { key: decoded, .. } if decoded == key), "{hint:?}");
        }
    }

    #[test]
    fn a_bad_message_does_not_spoil_its_batch() {
        let mut event = sample(include_str!("../../../events/extractor/sqs.json"));
        let mut bad = event["Records"][0].clone();
        bad["body"] = json!("{\"table\": 7");
        event["Records"].as_array_mut().unwrap().push(bad);
        let items = parse(event).unwrap();
        assert_eq!(items.iter().map(|item| item.hint.is_ok()).collect::<Vec<_>>(), [true, false]);
    }

    #[test]
    fn an_unknown_event_is_an_error_and_the_test_event_is_nothing() {
        assert!(parse(json!({"hello": 1})).is_err());
        assert!(parse(sample(include_str!("../../../events/zone-processor/s3-test.json"))).unwrap().is_empty());
    }
}
