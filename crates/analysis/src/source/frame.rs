//! A line of source, as debug information names it.

use serde::{Deserialize, Serialize};
use std::fmt;

/// A line of a function that was running, inlined or not.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Frame {
    /// Its name, if the debug information has one.
    pub function: Option<String>,
    /// For people: a kernel file is named from the top of its tree.
    pub file: String,
    /// As the compiler had it.
    pub path: String,
    /// 0 for code that the compiler gave no line.
    pub line: u32,
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}
