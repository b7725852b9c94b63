//! What a reader moves through at will: all windows, one call's tree, and one function's steps.

pub mod find;
pub mod folds;
pub mod list;
pub mod part;
