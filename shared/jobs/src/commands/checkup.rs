use serde::{Deserialize, Serialize};
use tidemark_core::batch::Batch;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Checkup {
    pub guarantee: String,
    pub cannot_see: Vec<String>,
    pub advice: Vec<String>,
    /// Statements that the first run will try, or that an administrator can run for it.
    pub setup: Vec<String>,
    /// A batch with the table's columns and no rows, to try its recipe on.
    pub sample: Option<Batch>,
}
