//! A position in a file.

use serde::{Deserialize, Serialize};

/// The place after the last block of a text.
pub(crate) const END: Place = Place { offset: u64::MAX, line: 0 };

/// Where a block starts. Reading can be taken up there by another process.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// In the text, once that is decompressed and in UTF-8.
    pub(crate) offset: u64,
    /// In a format that is not text, the row.
    pub(crate) line: u64,
}

impl Default for Place {
    fn default() -> Self {
        Self { offset: 0, line: 1 }
    }
}

impl Place {
    /// Whether nothing is known to follow.
    pub fn is_end(self) -> bool {
        self == END
    }
}
