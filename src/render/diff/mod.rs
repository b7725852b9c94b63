//! Comparisons, as text and as JSON.

pub mod calls;
mod changes;
pub mod recordings;
