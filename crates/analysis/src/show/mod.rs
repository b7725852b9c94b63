//! One call as the rows of a tree, or step by step.

pub mod flow;
mod notes;
pub mod outline;
mod scope;
pub mod tree;
pub mod values;

pub use notes::{Remark, placed_remarks};
pub use scope::{Label, Scope};
