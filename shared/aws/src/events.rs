//! The events that reach the functions, reduced to what the jobs need.

use aws_lambda_events::s3::S3Event;
use aws_lambda_events::sqs::SqsEvent;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidemark_core::ports::Task;
use tidemark_core::{Error, Result};

const MOST_WRAPPINGS: u32 = 2;

#[derive(Debug, Clone, PartialEq)]
pub enum Hint {
    Task(Task),
    Object {
        bucket: String,
        key: String,
    },
    /// A run of a Glue job has ended.
    JobRun {
        job: String,
        id: String,
    },
}

/// One thing to do, and the SQS message that asked for it, if one did.
#[derive(Debug)]
pub struct Item {
    pub message_id: Option<String>,
    pub hint: Result<Hint>,
}

/// Reads a task, an S3 notification, S3's test event, or EventBridge's of S3 or Glue: bare, or in SQS, SNS or both.
pub fn parse(event: Value) -> Result<Vec<Item>> {
    let item = |message_id: &Option<String>, hint| Item { message_id: message_id.clone(), hint };
    if event.pointer("/Records/0/eventSource").is_none_or(|source| source != "aws:sqs") {
        return Ok(hints(event, MOST_WRAPPINGS)?.into_iter().map(|hint| item(&None, Ok(hint))).collect());
    }
    let mut items = Vec::new();
    for message in typed::<SqsEvent>(event, "SQS event")?.records {
        match unwrap(message.body.as_deref(), MOST_WRAPPINGS) {
            Ok(hints) => items.extend(hints.into_iter().map(|hint| item(&message.message_id, Ok(hint)))),
            Err(error) => items.push(item(&message.message_id, Err(error))),
        }
    }
    Ok(items)
}

fn unwrap(body: Option<&str>, wrappings: u32) -> Result<Vec<Hint>> {
    hints(serde_json::from_str(body.unwrap_or_default()).unwrap_or_default(), wrappings)
}

fn hints(event: Value, wrappings: u32) -> Result<Vec<Hint>> {
    let text = |pointer: &str| event.pointer(pointer).and_then(Value::as_str);
    let object =
        |bucket: Option<&str>, key: String| Hint::Object { bucket: bucket.unwrap_or_default().to_owned(), key };
    let from_sns = text("/Records/0/Sns/Message").or(text("/Message").filter(|_| event["Type"] == "Notification"));
    if from_sns.is_some() && wrappings > 0 {
        return unwrap(from_sns, wrappings - 1);
    }
    if event["Event"] == "s3:TestEvent" {
        return Ok(Vec::new());
    }
    if let Some((job, id)) =
        text("/detail/jobName").zip(text("/detail/jobRunId")).filter(|_| event["source"] == "aws.glue")
    {
        return Ok(vec![Hint::JobRun { job: job.to_owned(), id: id.to_owned() }]);
    }
    if event["source"] == "aws.s3" {
        // AWS does not say whether this key is encoded. It is only a hint, so both readings are looked for.
        let key = text("/detail/object/key").unwrap_or_default();
        let mut keys = vec![key.to_owned(), decode_key(key)];
        keys.dedup();
        keys.retain(|_| event["detail-type"] == "Object Created");
        return Ok(keys.into_iter().map(|key| object(text("/detail/bucket/name"), key)).collect());
    }
    if text("/Records/0/eventSource") != Some("aws:s3") {
        return Ok(vec![Hint::Task(typed(event, "task")?)]);
    }
    let records = typed::<S3Event>(event.clone(), "S3 notification")?.records.into_iter();
    let created = records.filter(|record| record.event_name.as_ref().is_none_or(|name| name.contains("ObjectCreated")));
    Ok(created
        .map(|it| object(it.s3.bucket.name.as_deref(), decode_key(&it.s3.object.key.unwrap_or_default())))
        .collect())
}

pub fn typed<T: DeserializeOwned>(event: Value, what: &str) -> Result<T> {
    serde_json::from_value(event).map_err(|error| {
        Error::invalid(format!("the event is not a valid {what}: {error}")).remedy("See the samples in events/.")
    })
}

/// Keys in notifications are form-encoded, exactly once.
pub(crate) fn decode_key(key: &str) -> String {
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
