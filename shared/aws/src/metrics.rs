//! CloudWatch metrics, as lines of the log in the embedded metric format.

use std::io::Write;

use serde_json::json;
use tidemark_core::Timestamp;

/// `lake` tells one stack's sources from another's.
pub fn report_retained_log(lake: &str, source: &str, bytes: u64, now: Timestamp) {
    let metrics = json!([{"Name": "RetainedLogBytes", "Unit": "Bytes"}]);
    let directive = json!({"Namespace": "Tidemark", "Dimensions": [["Lake", "Source"]], "Metrics": metrics});
    let header = json!({"Timestamp": now.timestamp_millis(), "CloudWatchMetrics": [directive]});
    let _ = writeln!(
        std::io::stdout(),
        "{}",
        json!({"_aws": header, "Lake": lake, "Source": source, "RetainedLogBytes": bytes})
    );
}
