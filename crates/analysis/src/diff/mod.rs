//! What differs between two calls, or between two recordings. In each pair, the first is the one before.

pub mod calls;
pub mod edits;
pub mod forks;
pub mod functions;
mod gate;
mod listed;
pub mod overall;
pub mod recordings;
mod scope;
mod tokens;
pub mod usual;

pub use gate::{Gate, Outcome};
pub use listed::Listed;
pub use scope::Scope;
