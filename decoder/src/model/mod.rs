//! The types that several stages share.

mod branch;

pub use branch::Branch;
