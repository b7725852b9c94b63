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
