//! What lay where during one window, learnt by watching it run.
//!
//! A *label* says that a struct lies at an address. Pointers that functions take and return make
//! labels, and so do pointers that are loaded from labelled structs and typed variables. Since
//! labels are on addresses, it doesn't matter how the code computes them.

mod arrays;
mod calls;
mod casts;
mod current;
mod field;
mod links;
mod map;
mod observer;
mod opaque;
mod variables;

pub use field::{Field, Object, Origin};
pub use observer::Labels;
