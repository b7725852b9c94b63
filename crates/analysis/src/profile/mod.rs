//! Where the instructions of many calls went: by calling context, by source line, and by sample.

pub mod contexts;
pub mod coverage;
mod executed;
pub mod forest;
pub mod graph;
mod names;
pub mod sampled;
