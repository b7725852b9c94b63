//! The items that need a window's registers and memory.

mod lines;
mod pass;
mod requests;
mod sharing;

pub use pass::Source;
pub use sharing::{SharedLines, Sharing, Use};
