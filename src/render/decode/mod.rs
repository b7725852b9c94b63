//! A decoded recording: the report, the list of windows, and the same as JSON.

pub mod json;
pub mod listing;
pub mod report;
pub mod shapes;
