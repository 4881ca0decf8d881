//! How a file's rows are written.

use serde::{Deserialize, Serialize};

use crate::csv::Dialect;
use crate::header::Header;
use crate::json::Framing;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Syntax {
    #[default]
    Empty,
    Csv(Dialect, Header),
    Json(Framing),
    Parquet,
    Xlsx {
        sheet: String,
        header: Header,
    },
}
