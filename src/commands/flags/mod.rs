//! The groups of flags that several commands share.

mod engine;
mod input;
mod lines;
mod pager;
mod raw;
mod select;
pub mod syscalls;
pub mod target;
mod time;

pub use input::{InputArgs, SourceArgs};
pub use lines::LineArgs;
pub use pager::PagerArgs;
pub use select::SelectArgs;

/// Reads `2%` or `2` as 2.
pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    number.filter(|n| n.is_finite() && *n >= 0.0).ok_or("give a percentage such as 2% or 0.5%")
}
