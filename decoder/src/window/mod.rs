//! The second stage: runs are given to threads in time order, and folded into one window per call.

pub mod calls;
mod context_tree;
mod counters;
mod cursor;
mod detail;
pub mod folding;
mod forest;
mod inlining;
mod learning;
mod machine;
pub mod merger;
mod open;
mod openings;
mod shapes;
pub mod sieve;
mod stack;
pub mod symbolizer;
mod transitions;
