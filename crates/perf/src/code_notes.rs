//! The notes about kernel code that appears, changes or goes without a record of perf's. They lie
//! among the other notes, whose reader passes over them.

use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A `time` is on perf's clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum CodeNote {
    /// The functions in a range of a module that was loaded.
    #[serde(rename = "code_named")]
    Named { time: u64, range: Range<u64>, module: ModuleFunctions },
    /// The bytes that are recorded for the range at this time may be those of later code.
    #[serde(rename = "code_missed")]
    Missed { time: u64, range: Range<u64> },
    /// From this time on, other code may lie in the range.
    #[serde(rename = "code_freed")]
    Freed { time: u64, range: Range<u64> },
    /// The range was as in kcore at this time, and later it was not.
    #[serde(rename = "code_changed")]
    Changed { time: u64, range: Range<u64> },
    /// From the emulator: a page as it ran from this TSC on, in hexadecimal.
    #[serde(rename = "code_page")]
    Page { tsc: u64, address: u64, module: Option<ModuleFunctions>, bytes: String },
    /// From the emulator: no page is missing up to this TSC.
    #[serde(rename = "code_logged_until")]
    LoggedUntil { tsc: u64 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModuleFunctions {
    pub name: String,
    pub functions: Vec<Function>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Function {
    pub address: u64,
    /// 0 if it is not known.
    pub size: u64,
    pub name: String,
}
