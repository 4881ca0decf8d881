//! CloudWatch metrics, as lines of the log in the embedded metric format.

use std::io::Write;

use serde_json::json;
use tidemark_core::TableId;
use tidemark_core::metric::Metric;
use tidemark_core::ports::{Clock, Metrics, SystemClock};

pub struct EmbeddedMetrics {
    /// Tells one stack's metrics from another's.
    pub lake: String,
    /// CloudWatch charges for each table's metrics. Without this, the table is only a field of the line.
    pub are_by_table: bool,
}

impl Metrics for EmbeddedMetrics {
    fn record(&self, table: Option<&TableId>, figures: &[(Metric, f64)]) {
        let mut dimensions = vec![vec!["Lake"]];
        dimensions.extend(table.filter(|_| self.are_by_table).map(|_| vec!["Lake", "Table"]));
        let metrics: Vec<_> =
            figures.iter().map(|(metric, _)| json!({"Name": metric, "Unit": metric.unit()})).collect();
        let directive = json!({"Namespace": "Tidemark", "Dimensions": dimensions, "Metrics": metrics});
        let header = json!({"Timestamp": SystemClock.now().timestamp_millis(), "CloudWatchMetrics": [directive]});
        let mut line = json!({"_aws": header, "Lake": self.lake, "Table": table});
        figures.iter().for_each(|(metric, figure)| line[format!("{metric:?}")] = json!(figure));
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}
